//! What an operator does on purpose, through the commands that an operator uses.

use anyhow::{Context, Result, ensure};
use esker_client::wire::ClusterDescription;
use esker_types::Role;

use crate::scene::{Scene, is_written_to, serves_all};

pub async fn rolling_restart(scene: &mut Scene) -> Result<()> {
    for name in ["broker-1", "bookie-1", "broker-2"] {
        scene.cluster[name].terminate().await?;
        scene.writes_go_on().await?;
        scene.cluster.start_node(name).await?;
        scene.cluster.settled().await?;
    }
    Ok(())
}

pub async fn new_broker(scene: &mut Scene) -> Result<()> {
    let name = scene.cluster.add(Role::Broker);
    scene.cluster.start_node(&name).await?;
    let id = scene.id_of(&name).await?;
    let serves = |status: &ClusterDescription| {
        status.shards.iter().any(|shard| shard.serving && shard.owner.as_ref() == Some(&id))
    };
    scene.until_status(&name, "the new broker serves a shard", serves).await?;
    retire_newest(scene, &name).await
}

pub async fn new_bookie(scene: &mut Scene) -> Result<()> {
    let name = scene.cluster.add(Role::Bookie);
    scene.cluster.start_node(&name).await?;
    let id = scene.id_of(&name).await?;
    scene.until_status("broker-1", "a shard writes to the new bookie", |status| is_written_to(status, &id)).await?;
    retire_newest(scene, &name).await
}

async fn retire_newest(scene: &mut Scene, name: &str) -> Result<()> {
    scene.writes_go_on().await?;
    drain_node(scene, name).await?;
    scene.cluster[name].terminate().await?;
    scene.cluster.check_nodes()?;
    scene.cluster.nodes.pop();
    Ok(())
}

async fn drain_node(scene: &Scene, name: &str) -> Result<()> {
    scene.cluster.esker(&["cluster", "drain", &scene.cluster[name].address]).await?;
    let status = scene.client.cluster().await?;
    let entry = scene.cluster[name].entry(&status).context("the drained node is not listed")?;
    ensure!(entry.is_drained() && entry.shards + entry.hot_segments == 0, "drain returned with {entry:?}");
    Ok(())
}

pub async fn drain(scene: &mut Scene) -> Result<()> {
    let other = scene.id_of("broker-1").await?;
    drain_node(scene, "broker-2").await?;
    scene.until_status("broker-2", "the other serves every shard", |status| serves_all(status, &other)).await?;
    drain_node(scene, "bookie-2").await?;
    scene.cluster["bookie-2"].wipe()?;
    scene.writes_go_on().await?;
    scene.cluster.start_node("bookie-2").await?;
    scene.cluster.esker(&["cluster", "undrain", &scene.cluster["broker-2"].address]).await.map(drop)
}

pub async fn split(scene: &mut Scene) -> Result<()> {
    let before = scene.client.cluster().await?.shards;
    let old = before.first().context("there is no shard")?;
    let new = scene.cluster.esker(&["cluster", "split", &old.id]).await?;
    let middle = old.first_slot.midpoint(old.end_slot);
    let halves = [(old.id.as_str(), old.first_slot..middle), (new.trim(), middle..old.end_slot)];
    let is_split = |status: &ClusterDescription| {
        let serving: Vec<_> = status
            .shards
            .iter()
            .filter(|shard| shard.serving)
            .map(|shard| (shard.id.as_str(), shard.first_slot..shard.end_slot))
            .collect();
        serving.len() == before.len() + 1 && halves.iter().all(|half| serving.contains(half))
    };
    scene.until_status("broker-1", "both halves are served", is_split).await.map(drop)
}
