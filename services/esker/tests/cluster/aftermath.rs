//! What must hold once the faults are over.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use esker_client::Client;
use esker_client::wire::ClusterDescription;
use esker_loadtests::key_history::Verdict;
use esker_loadtests::{ClusterNode, LocalCluster, Tally, wait_until};
use esker_types::{Role, TopicName};
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;

use crate::scene::{JOURNAL_BYTES, Scene};

pub async fn check(scene: &mut Scene) -> Result<Tally> {
    check_races(scene).await?;
    scene.workload.check(&scene.client).await?;
    scene.cluster.esker(&["cluster", "offload"]).await?;
    let is_at_rest = |status: &ClusterDescription| {
        status.under_replicated_segments == 0 && status.shards.iter().all(|shard| shard.serving && shard.hot_bytes == 0)
    };
    scene.until_status("broker-1", "nothing is hot or under-replicated", is_at_rest).await?;
    for bookie in scene.cluster.with_role(Role::Bookie) {
        wait_until(&format!("the journal of {} has shrunk", bookie.name), async || check_journal(bookie)).await?;
    }
    for topic in scene.topics() {
        scene.client.offload(&topic).await?;
        let attempt = async || check_files(&scene.cluster, &scene.client, &topic).await;
        wait_until(&format!("the bucket holds just the listed files of {topic}"), attempt).await?;
    }
    for flood in &scene.floods {
        flood.check(&scene.client).await?;
    }
    let tally = scene.workload.check(&scene.cluster["broker-2"].client()?).await.context("read from the bucket")?;
    scene.cluster.check_nodes()?;
    Ok(tally)
}

async fn check_races(scene: &mut Scene) -> Result<()> {
    let (mut won, mut conflicts, mut failed) = (0, 0, 0);
    for race in std::mem::take(&mut scene.races) {
        for attempt in race.finish(&scene.client).await? {
            match attempt.verdict {
                Verdict::Won { .. } => won += 1,
                Verdict::Conflict { .. } => conflicts += 1,
                Verdict::Refused | Verdict::Unknown => failed += 1,
            }
        }
    }
    eprintln!("conditional appends: {won} won, {conflicts} in conflict, {failed} refused or unknown");
    ensure!(conflicts > 0, "the conditional writers never met");
    Ok(())
}

/// The file being written and the ballast stay, at 1 MiB each.
fn check_journal(bookie: &ClusterNode) -> Result<()> {
    let files = std::fs::read_dir(bookie.data_dir.join("journal"))?;
    let bytes = files.map(|file| Ok(file?.metadata()?.len())).sum::<Result<u64>>()?;
    ensure!(bytes <= JOURNAL_BYTES / 8, "it takes {bytes} bytes");
    Ok(())
}

/// An upload that a fault cut off from its commit must not stay where outside tools would read it.
async fn check_files(cluster: &LocalCluster, client: &Client, topic: &TopicName) -> Result<()> {
    let (info, files) = (client.describe(topic).await?, client.files(topic).await?.files);
    let records: u64 = files.iter().map(|file| file.records).sum();
    ensure!(records == info.end_offset.0, "the files hold {records} of {} records", info.end_offset);
    let listed: BTreeSet<_> = files.into_iter().map(|file| (file.url, file.bytes)).collect();

    let root = cluster.s3.bucket_url("");
    let mut s3 = AmazonS3Builder::new().with_url(&root);
    for (name, value) in cluster.s3.env() {
        if let Ok(key) = name.to_lowercase().parse() {
            s3 = s3.with_config(key, value);
        }
    }
    let folder = info.location.strip_prefix(&root).context("the topic is in another bucket")?;
    let objects = s3.build()?.list(Some(&folder.into()));
    let mut present: BTreeSet<_> =
        objects.map_ok(|object| (format!("{root}{}", object.location), object.size)).try_collect().await?;
    // The key index lies beside the files, and is none of them.
    present.retain(|(url, _)| !(url.contains("/keys/") && (url.ends_with(".postings") || url.ends_with(".directory"))));
    let (unlisted, missing) = (&present - &listed, &listed - &present);
    ensure!(present == listed, "present and not listed: {unlisted:?}; listed and not present: {missing:?}");
    Ok(())
}
