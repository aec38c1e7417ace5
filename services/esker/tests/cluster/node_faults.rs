//! Nodes that die, freeze, or lose their disk.

use std::time::Duration;

use anyhow::{Result, ensure};
use esker_client::wire::ClusterDescription;
use futures::future::try_join_all;

use crate::scene::{Scene, is_up, is_written_to, serves_all};

pub async fn kill_broker(scene: &mut Scene) -> Result<()> {
    let survivor = scene.id_of("broker-2").await?;
    scene.cluster["broker-1"].kill()?;
    scene.writes_go_on().await?;
    scene.until_status("broker-2", "the survivor serves every shard", |status| serves_all(status, &survivor)).await?;
    scene.cluster.start_node("broker-1").await
}

pub async fn kill_bookie(scene: &mut Scene) -> Result<()> {
    let id = scene.id_of("bookie-1").await?;
    scene.cluster["bookie-1"].kill()?;
    scene.writes_go_on().await?;
    scene.until_status("broker-1", "no shard writes to it", |status| !is_written_to(status, &id)).await?;
    scene.cluster.start_node("bookie-1").await?;
    scene.cluster.settled().await?;
    ensure!(scene.id_of("bookie-1").await? == id, "it came back with its disk, but as another node");
    Ok(())
}

/// It wakes believing that it owns its shards, with requests in its sockets that have since been retried elsewhere.
pub async fn freeze_broker(scene: &mut Scene) -> Result<()> {
    let (survivor, frozen) = (scene.id_of("broker-1").await?, scene.cluster["broker-2"].client()?);
    scene.cluster["broker-2"].pause()?;
    scene.until_status("broker-1", "the other serves every shard", |status| serves_all(status, &survivor)).await?;
    scene.writes_go_on().await?;

    let ends = scene.workload.acknowledged_ends();
    let asking = try_join_all(ends.iter().map(async |(topic, end)| {
        let answer = frozen.describe(topic).await?.end_offset;
        ensure!(answer >= *end, "the woken broker says that {topic} ends at {answer}, after {end} was acknowledged");
        Ok(())
    }));
    let waking = async {
        // The questions should be waiting when it wakes. If they are not, they are only easier.
        tokio::time::sleep(Duration::from_millis(200)).await;
        scene.cluster["broker-2"].resume()
    };
    tokio::try_join!(asking, waking).map(drop)
}

pub async fn freeze_bookie(scene: &mut Scene) -> Result<()> {
    let id = scene.id_of("bookie-2").await?;
    scene.cluster["bookie-2"].pause()?;
    scene.writes_go_on().await?;
    let is_left_out = |status: &_| !is_up(status, &id) && !is_written_to(status, &id);
    scene.until_status("broker-1", "its lease has lapsed and no shard writes to it", is_left_out).await?;
    // Offload must not wait for it either.
    scene.client.offload_cluster().await?;
    scene.cluster["bookie-2"].resume()
}

/// With the bucket down, every bookie in turn: what was written first survives only if repair has copied it.
pub async fn wipe_bookies(scene: &mut Scene) -> Result<()> {
    scene.cluster.s3.kill();
    scene.writes_go_on().await?;
    for name in ["bookie-1", "bookie-2", "bookie-3"] {
        let old = scene.id_of(name).await?;
        scene.cluster[name].wipe()?;
        scene.cluster.start_node(name).await?;
        let is_repaired = |status: &ClusterDescription| !is_up(status, &old) && status.under_replicated_segments == 0;
        scene.until_status("broker-1", &format!("the copies on {name} are made good"), is_repaired).await?;
        ensure!(scene.id_of(name).await? != old, "{name} came back empty under its old id");
    }
    // So that no broker's memory can stand in for the copies.
    scene.cluster["broker-1"].kill()?;
    scene.cluster["broker-2"].kill()?;
    scene.cluster.s3.restart().await;
    scene.cluster.start_stopped_nodes().await
}

pub async fn kill_all(scene: &mut Scene) -> Result<()> {
    // Frozen first, so that none outlives another by long enough to react.
    scene.cluster.nodes.iter_mut().try_for_each(|node| node.pause())?;
    scene.cluster.etcd.kill(0);
    scene.cluster.s3.kill();
    scene.cluster.nodes.iter_mut().try_for_each(|node| node.kill())?;
    tokio::join!(scene.cluster.etcd.restart(0), scene.cluster.s3.restart());
    scene.cluster.start_stopped_nodes().await
}
