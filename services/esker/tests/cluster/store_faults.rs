//! etcd or the bucket goes away.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use esker_client::wire::ClusterDescription;
use esker_loadtests::{Race, wait_until};
use futures::future::try_join_all;

use crate::scene::{JOURNAL_BYTES, Scene};

const ETCD_AWAY: Duration = Duration::from_secs(60);
/// Twice a lease.
const ETCD_FROZEN: Duration = Duration::from_secs(6);

/// Open segments go on taking writes, and readers and consumers go on, also when a bookie dies meanwhile.
pub async fn etcd_away(scene: &mut Scene) -> Result<()> {
    // A shard caught between two segments has none open, and must wait for etcd. `freeze_etcd` covers that.
    scene.workload.hold().await?;
    let held = try_join_all(scene.races.iter().map(Race::hold)).await?;
    scene.workload.consumers_finish(&scene.client).await?;
    scene.client.offload_cluster().await?;
    let is_still = |status: &ClusterDescription| {
        status.shards.iter().all(|shard| shard.serving && shard.hot_segments == 1 && shard.hot_bytes == 0)
    };
    scene.until_status("broker-1", "each shard has only an empty open segment", is_still).await?;
    scene.cluster.etcd.kill(0);
    drop(held);
    let (left_at, before) = (Instant::now(), scene.workload.tally());
    scene.workload.release();
    for (share, victim) in [(0.5, Some("bookie-3")), (1.0, None)] {
        while left_at.elapsed() < ETCD_AWAY.mul_f64(share) {
            tokio::try_join!(scene.writes_go_on(), scene.workload.consumers_advance())?;
            scene.workload.readers_catch_up().await?;
        }
        victim.map_or(Ok(()), |name| scene.cluster[name].kill())?;
    }
    let refused = scene.workload.tally().refused - before.refused;
    ensure!(refused == 0, "{refused} appends were refused while etcd was away");
    ensure!(scene.client.cluster().await?.stale, "the status does not say that it is stale");
    scene.cluster.etcd.restart(0).await;
    scene.cluster.start_node("bookie-3").await
}

/// Under load, so that updates to segments hang with their outcome unknown, and every lease runs out.
pub async fn freeze_etcd(scene: &mut Scene) -> Result<()> {
    scene.cluster.etcd.pause(0);
    tokio::time::sleep(ETCD_FROZEN).await;
    scene.until_status("broker-1", "the status is stale", |status| status.stale).await?;
    scene.cluster.etcd.resume(0);
    Ok(())
}

/// Writes go on until the journals are full, are then refused, and resume with no help.
pub async fn bucket_outage(scene: &mut Scene) -> Result<()> {
    let flood = scene.flood(Duration::from_millis(20)).await?;
    flood.hold().await?;
    scene.cluster.s3.pause();
    scene.writes_go_on().await?;
    let refused_before = flood.tally().refused;
    flood.release();
    wait_until("writes are pushed back", async || {
        ensure!(flood.tally().refused > refused_before, "{:?}", flood.tally());
        Ok(())
    })
    .await?;
    let hot: u64 = scene.client.cluster().await?.shards.iter().map(|shard| shard.hot_bytes).sum();
    let expected = JOURNAL_BYTES / 2..=JOURNAL_BYTES;
    ensure!(expected.contains(&hot), "writes were refused with {hot} bytes in journals of {JOURNAL_BYTES}");
    scene.workload.readers_catch_up().await?;
    scene.cluster.s3.resume();
    scene.end_flood(flood).await
}
