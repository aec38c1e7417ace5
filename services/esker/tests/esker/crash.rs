//! `kill -9`, again and again, under concurrent producers.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use esker_client::Client;
use esker_loadtests::{AuditedProducers, ServerCommand, ServerProcess};
use esker_types::TopicName;

const ROUNDS: u32 = 50;
/// Segments so small and short-lived that most kills land in an offload or a checkpoint.
const SERVE: &str = "serve --listen 127.0.0.1:0 --segment-size 128KiB --segment-age 100ms --data-dir";

#[tokio::test]
async fn fifty_kills_lose_no_acknowledged_record_and_duplicate_none() -> Result<()> {
    let seed = std::env::var("ESKER_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let directory = tempfile::tempdir()?;
    let outcome = crash_and_check(directory.path(), seed).await;
    outcome.with_context(|| format!("with ESKER_SEED={seed}; data and log are kept in {}", directory.keep().display()))
}

async fn crash_and_check(directory: &Path, seed: u64) -> Result<()> {
    let command = ServerCommand {
        binary: env!("CARGO_BIN_EXE_esker").into(),
        args: SERVE.split(' ').map(Into::into).chain([directory.join("data").into()]).collect(),
        log: directory.join("server.log"),
    };
    let mut producers = AuditedProducers::new(seed)?;
    for round in 0..ROUNDS {
        kill_once(&command, &mut producers, round).await.with_context(|| format!("in round {round}"))?;
    }

    let mut server = ServerProcess::start(command).await?;
    let client = server.client()?;
    producers.settle(&client).await?;
    let records = producers.verify(&client).await.context("after the last kill")?;
    ensure!(records > 10_000, "only {records} records were acknowledged");
    for topic in producers.topics() {
        client.offload(&topic).await?;
        wait_until_only_listed_files_remain(&client, &topic).await.with_context(|| format!("in topic {topic}"))?;
    }
    server.restart().await?;
    producers.verify(&server.client()?).await.context("from the bucket")?;
    server.terminate().await
}

async fn kill_once(command: &ServerCommand, producers: &mut AuditedProducers, round: u32) -> Result<()> {
    let started = Instant::now();
    let mut server = ServerProcess::start(command.clone()).await?;
    let start_up = started.elapsed();
    let client = server.client()?;
    // An explicit offload moves a topic's records out of shared files, so kills land in that too.
    let topics = producers.topics();
    let offloading = async {
        if round % 3 == 2 {
            client.offload(&topics[round as usize % topics.len()]).await?;
        }
        std::future::pending::<Result<()>>().await
    };
    tokio::select! {
        outcome = producers.run_until(&client, || server.kill()) => outcome?,
        outcome = offloading => outcome?,
    }
    if round % 5 == 4 {
        let mut recovering = ServerProcess::spawn(command.clone())?;
        tokio::time::sleep(producers.random_delay(start_up)).await;
        recovering.kill()?;
    }
    Ok(())
}

/// An upload that a kill cut off from its commit must not stay where outside tools would read it.
async fn wait_until_only_listed_files_remain(client: &Client, topic: &TopicName) -> Result<()> {
    let info = client.describe(topic).await?;
    let directory = info.location.strip_prefix("file://").context("the bucket is not a directory")?;
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let files = client.files(topic).await?.files;
        let records: u64 = files.iter().map(|file| file.records).sum();
        ensure!(records == info.end_offset.0, "the files hold {records} of {} records", info.end_offset);
        let listed: BTreeSet<_> = files.into_iter().map(|file| file.url).collect();
        let mut present = BTreeSet::new();
        for entry in std::fs::read_dir(directory)? {
            present.insert(format!("{}{}", info.location, entry?.file_name().display()));
        }
        present.retain(|url| url.ends_with(".parquet"));
        if present == listed {
            return Ok(());
        }
        let (unlisted, missing) = (&present - &listed, &listed - &present);
        ensure!(Instant::now() < deadline, "present and not listed: {unlisted:?}; listed and not present: {missing:?}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
