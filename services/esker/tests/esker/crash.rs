//! `kill -9`, again and again, under concurrent producers.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use esker_client::Client;
use esker_loadtests::{AuditedProducers, ServerCommand, ServerProcess};
use esker_types::{ConfigChange, TopicConfig, TopicInfo, TopicName};
use tokio::time::sleep;

const ROUNDS: u32 = 50;
const POLL: Duration = Duration::from_millis(20);
/// Segments so small and short-lived that most kills land in an offload or a checkpoint.
const SERVE: &str = "serve --listen 127.0.0.1:0 --segment-size 64KiB --segment-age 100ms --data-dir";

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
    ensure!(records > 5_000, "only {records} records were acknowledged");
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
    let topics = producers.topics();
    let topic = &topics[round as usize / 8 % topics.len()];
    // Kills that all came soon after start-up would never reach the later steps of an offload.
    let milestone = async {
        let info = client.configure(topic, ConfigChange::Replace(TopicConfig::default())).await?;
        match round % 8 {
            1 | 5 => offload_advances(&client, &info).await,
            2 => own_file_appears(&client, &info).await,
            _ => Ok(()),
        }
    };
    producers.run_until(&client, milestone, || server.kill()).await?;
    if round % 5 == 4 {
        let mut recovering = ServerProcess::spawn(command.clone())?;
        sleep(producers.random_delay(start_up)).await;
        recovering.kill()?;
    }
    Ok(())
}

async fn offload_advances(client: &Client, before: &TopicInfo) -> Result<()> {
    while client.describe(&before.name).await?.offloaded_offset == before.offloaded_offset {
        sleep(POLL).await;
    }
    Ok(())
}

/// Has the topic's records moved out of shared files, and returns as the upload shows, often before its commit.
async fn own_file_appears(client: &Client, info: &TopicInfo) -> Result<()> {
    let before = files_present(info)?;
    let appears = async {
        while files_present(info)?.is_subset(&before) {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    };
    let promoting = async {
        loop {
            client.offload(&info.name).await?;
            sleep(POLL).await;
        }
    };
    tokio::select! {
        outcome = appears => outcome,
        outcome = promoting => outcome,
    }
}

fn files_present(info: &TopicInfo) -> Result<BTreeSet<String>> {
    let directory = info.location.strip_prefix("file://").context("the bucket is not a directory")?;
    match std::fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
        entries => entries?.map(|entry| Ok(format!("{}{}", info.location, entry?.file_name().display()))).collect(),
    }
}

/// An upload that a kill cut off from its commit must not stay where outside tools would read it.
async fn wait_until_only_listed_files_remain(client: &Client, topic: &TopicName) -> Result<()> {
    let info = client.describe(topic).await?;
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let files = client.files(topic).await?.files;
        let records: u64 = files.iter().map(|file| file.records).sum();
        ensure!(records == info.end_offset.0, "the files hold {records} of {} records", info.end_offset);
        let listed: BTreeSet<_> = files.into_iter().map(|file| file.url).collect();
        let present = files_present(&info)?;
        if present == listed {
            return Ok(());
        }
        let (unlisted, missing) = (&present - &listed, &listed - &present);
        ensure!(Instant::now() < deadline, "present and not listed: {unlisted:?}; listed and not present: {missing:?}");
        sleep(POLL).await;
    }
}
