//! The bucket alone brings a cluster back. Producers, readers and consumers wait through it, and go on where they were.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use esker_client::{AppendOptions, Client};
use esker_components::{Etcd, free_port};
use esker_loadtests::{LocalCluster, ServerCommand, ServerProcess, Workload};
use esker_types::{BatchBuilder, Offset, Record, TopicName};

use crate::scene::{binary, flags, keeping_logs_on_failure, start_clients};

const NO_OFFLOAD_UNASKED: &str = "--shards 4 --segment-age 1d";

async fn start_workload(client: &Client, urls: &[String]) -> Result<Workload> {
    let mut workload = start_clients(client, urls).await?;
    for topic in workload.acknowledged_ends().keys() {
        workload.follow(topic, urls)?;
    }
    workload.producers_advance(3).await?;
    Ok(workload)
}

async fn append_one(client: &Client, topic: &TopicName) -> Result<Option<Offset>> {
    let mut batch = BatchBuilder::with_capacity(0);
    batch.push(&Record::of_value(b"one"))?;
    Ok(client.append(topic, &batch.finish(), &AppendOptions::default()).await?.first_offset)
}

async fn ends(client: &Client, workload: &Workload) -> Result<BTreeMap<TopicName, Offset>> {
    let mut ends = workload.acknowledged_ends();
    for (topic, end) in &mut ends {
        *end = client.describe(topic).await?.end_offset;
    }
    Ok(ends)
}

async fn restore_and_start(
    cluster: &mut LocalCluster,
    more: &[&str],
    ends: &BTreeMap<TopicName, Offset>,
) -> Result<()> {
    let (bucket, metadata) = (cluster.bucket_url(), cluster.etcd.url());
    let printed = cluster.esker(&[&["restore", "--bucket", &bucket, "--metadata", &metadata], more].concat()).await?;
    for (topic, end) in ends {
        ensure!(printed.contains(&format!("{topic} ends at offset {end},")), "{topic} ends at {end}, but:\n{printed}");
    }
    cluster.start_stopped_nodes().await?;
    cluster.settled().await.map(drop)
}

/// Released producers repeat their last request, so this also shows that sequences and keys have survived.
async fn go_on_and_check(cluster: &mut LocalCluster, workload: &Workload) -> Result<()> {
    workload.release();
    workload.producers_advance(3).await?;
    workload.check(&cluster.client()?).await?;
    cluster.esker(&["cluster", "offload"]).await?;
    workload.check(&cluster.client()?).await?;
    cluster.check_nodes()
}

#[tokio::test]
#[ignore = "needs etcd and minio"]
async fn with_every_disk_and_etcd_gone_restore_brings_back_all_that_was_offloaded() -> Result<()> {
    keeping_logs_on_failure(async |directory: &Path| {
        let mut cluster = LocalCluster::start(&binary(), directory, &flags(NO_OFFLOAD_UNASKED)).await?;
        let (client, cut_short) = (cluster.client()?, "cut-short".parse()?);
        let workload = start_workload(&client, &cluster.broker_urls()).await?;
        // The restore must find the shards as they are now, not as they began.
        client.split(&client.cluster().await?.shards[0].id).await?;
        workload.producers_advance(2).await?;
        workload.hold().await?;
        workload.consumers_finish(&client).await?;
        append_one(&client, &cut_short).await?;
        cluster.esker(&["cluster", "offload"]).await?;
        append_one(&client, &cut_short).await?;
        let mut ends = ends(&client, &workload).await?;
        ends.insert(cut_short.clone(), Offset(1));

        cluster.nodes.iter_mut().try_for_each(|node| node.wipe())?;
        cluster.etcd = Etcd::start(1).await;
        restore_and_start(&mut cluster, &[], &ends).await?;
        ensure!(
            append_one(&client, &cut_short).await? == Some(Offset(1)),
            "appends do not go on from the restored end"
        );
        go_on_and_check(&mut cluster, &workload).await
    })
    .await
}

#[tokio::test]
#[ignore = "needs etcd and minio"]
async fn a_standalone_node_moves_into_a_cluster() -> Result<()> {
    keeping_logs_on_failure(async |directory: &Path| {
        let mut cluster = LocalCluster::without_nodes_running(&binary(), directory, &flags(NO_OFFLOAD_UNASKED)).await?;
        let (data_dir, listen) = (directory.join("standalone"), format!("127.0.0.1:{}", free_port()));
        let args = vec!["serve".into(), "--listen".into(), listen.into(), "--data-dir".into(), data_dir.clone().into()];
        let mut standalone =
            ServerProcess::start(ServerCommand { binary: binary(), args, log: directory.join("standalone.log") })
                .await?;
        let (client, urls) =
            (standalone.client()?, [vec![standalone.url().to_owned()], cluster.broker_urls()].concat());
        let workload = start_workload(&client, &urls).await?;
        workload.hold().await?;
        workload.consumers_finish(&client).await?;
        cluster.esker(&["cluster", "offload", "--url", standalone.url()]).await?;
        let ends = ends(&client, &workload).await?;
        standalone.terminate().await?;

        let source = format!("file://{}", data_dir.join("bucket").display());
        restore_and_start(&mut cluster, &["--copy-from", &source], &ends).await?;
        std::fs::remove_dir_all(&data_dir)?;
        go_on_and_check(&mut cluster, &workload).await
    })
    .await
}
