//! The loads that the server is put under, one after another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use esker_client::{AppendOptions, Client, ReadOptions};
use esker_types::{ConfigChange, Offset, TopicConfig, TopicName};
use futures::{StreamExt, TryStreamExt, stream};

use super::report::{Phase, Stopwatch};
use super::values::Requests;
use super::{BenchArgs, progress};
use crate::ServerProcess;

/// Which request was stored from each offset on.
pub(super) type Placed = BTreeMap<Offset, u64>;

async fn client_with_topic(server: &ServerProcess, topic: &TopicName) -> Result<Client> {
    let client = server.client()?;
    client.configure(topic, ConfigChange::Replace(TopicConfig::default())).await?;
    Ok(client)
}

/// The time includes the client's retries when the server pushes back.
async fn timed_append(client: &Client, topic: &TopicName, body: Bytes) -> Result<(Offset, Duration)> {
    let started = Instant::now();
    let answer = client.append_encoded(topic, body, &AppendOptions::default()).await.context("an append failed")?;
    Ok((answer.first_offset.context("an append was answered without an offset")?, started.elapsed()))
}

pub(super) async fn append_batches(
    server: &ServerProcess,
    topic: &TopicName,
    requests: &Requests,
    args: &BenchArgs,
) -> Result<(Phase, Placed)> {
    let client = &client_with_topic(server, topic).await?;
    let (bar, mut placed) = (progress("batched appends", args.requests()), Placed::new());
    let mut stopwatch = Stopwatch::start(Some(server))?;
    let append =
        |request| async move { anyhow::Ok((request, timed_append(client, topic, requests.body(request)).await?)) };
    let mut answers = stream::iter(0..args.requests()).map(append).buffer_unordered(args.in_flight as usize);
    while let Some((request, (offset, took))) = answers.try_next().await? {
        ensure!(placed.insert(offset, request).is_none(), "offset {offset} was acknowledged twice");
        stopwatch.record(took);
        bar.inc(1);
    }
    Ok((stopwatch.stop(args.requests() * args.request_bytes()), placed))
}

/// Also returns the topic's size in the bucket.
pub(super) async fn drain(server: &ServerProcess, topic: &TopicName) -> Result<(Phase, u64)> {
    let (client, stopwatch) = (server.client()?, Stopwatch::start(Some(server))?);
    let before = client.describe(topic).await?;
    let bar = progress("draining offload", before.end_offset.0);
    let watching = async {
        while let Ok(now) = client.describe(topic).await {
            bar.set_position(now.offloaded_offset.0);
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        std::future::pending().await
    };
    let after = tokio::select! {
        after = client.offload(topic) => after.context("offload failed")?,
        never = watching => never,
    };
    ensure!(after.offloaded_offset == after.end_offset, "offload was answered with records still hot");
    Ok((stopwatch.stop(0), after.cold_bytes))
}

pub(super) async fn append_singles(
    server: &ServerProcess,
    topic: &TopicName,
    requests: &Requests,
    count: u64,
) -> Result<Phase> {
    let (client, bar) = (client_with_topic(server, topic).await?, progress("single appends", count));
    let mut stopwatch = Stopwatch::start(Some(server))?;
    for body in bar.wrap_iter(requests.singles().take(count as usize)) {
        stopwatch.record(timed_append(&client, topic, body?).await?.1);
    }
    Ok(stopwatch.stop(count * requests.record_size()))
}

/// Compares every value with the one that was acknowledged at its offset.
pub(super) async fn replay(
    server: &ServerProcess,
    topic: &TopicName,
    requests: &Requests,
    placed: &Placed,
) -> Result<Phase> {
    let mut expected =
        placed.iter().flat_map(|(first, request)| (first.0..).map(Offset).zip(requests.values(*request)));
    let bar = progress("replay", (placed.len() * requests.values(0).count()) as u64);
    let (client, stopwatch, mut records) = (server.client()?, Stopwatch::start(Some(server))?, 0);
    let mut batches = client.read(topic, ReadOptions::default());
    while let Some(batch) = batches.try_next().await.context("replay failed")? {
        for stored in &batch {
            let found = stored.record.value.map(|value| (stored.offset, value));
            ensure!(found.is_some() && found == expected.next(), "replay differs at offset {}", stored.offset);
        }
        records += batch.len() as u64;
        bar.set_position(records);
    }
    ensure!(expected.next().is_none(), "replay ended early, after {records} records");
    Ok(stopwatch.stop(records * requests.record_size()))
}
