//! Picks an import up where it stopped, after making sure that it is the same import.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, bail};
use esker_client::{Client, ReadOptions};
use esker_types::{ErrorCode, Offset, Position, ProducerName, Record, TopicName, envelope};
use futures::TryStreamExt;
use indicatif::ProgressBar;

use super::Feed;
use crate::terminal::{Progress, counted, remark};

/// How often the comparison starts again when retention overtakes it.
const RESTARTS: usize = 100;

/// Where to find what earlier runs of an import stored.
pub(super) struct Earlier<'a> {
    pub client: &'a Client,
    pub topic: &'a TopicName,
    pub producer: ProducerName,
}

/// Some of an import's records, in any order: partitions interleave them, and retention removes some.
#[derive(Default)]
struct Found {
    /// A bit for each sequence.
    sequences: Vec<u64>,
    records: u64,
    digest: u64,
}

impl Found {
    fn has(&self, sequence: u64) -> bool {
        self.sequences.get(sequence as usize / 64).is_some_and(|word| word >> (sequence % 64) & 1 == 1)
    }

    fn add(&mut self, sequence: u64, record: &Record<'_>) {
        if !self.has(sequence) {
            let word = sequence as usize / 64;
            self.sequences.resize(self.sequences.len().max(word + 1), 0);
            self.sequences[word] |= 1 << (sequence % 64);
            self.records += 1;
            self.digest ^= digest(sequence, record);
        }
    }
}

fn digest(sequence: u64, record: &Record<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (sequence, record.key, record.value, record.event_time).hash(&mut hasher);
    hasher.finish()
}

/// Takes from `feed` the records that the import has stored before, and returns how many they are.
pub(super) async fn skip_stored(earlier: &Earlier<'_>, import_id: &str, feed: &mut Feed) -> Result<u64> {
    let count = match earlier.client.next_sequence(earlier.topic, &earlier.producer).await {
        Err(error) if error.code == ErrorCode::NotFound => 0,
        answer => answer?,
    };
    if count == 0 {
        return Ok(0);
    }
    let progress = Progress::Records(Some(count)).start("Comparing with the earlier run");
    let found = stored(earlier, count).await?;
    let expired = count - found.records;
    let accounted_for = expired == 0 || earlier.client.describe(earlier.topic).await?.start_offset >= Offset(expired);
    if !accounted_for || !begins_with(feed, count, &found, &progress).await? {
        bail!(
            "--import-id {import_id} has stored {} in {}, and {} does not begin with the same ones. Use the same \
             file and options to resume, or a new ID for a new import.\nNothing was stored.",
            counted(count, "record"),
            earlier.topic,
            feed.findings.name
        );
    }
    drop(progress);
    if expired > 0 {
        remark(format!(
            "Note: {} of the earlier run expired, so they were neither compared nor stored again",
            counted(expired, "record")
        ));
    }
    Ok(count)
}

/// Whether the feed has `count` records, with those that were found among them.
async fn begins_with(feed: &mut Feed, count: u64, found: &Found, progress: &ProgressBar) -> Result<bool> {
    let (mut sequence, mut difference) = (0, found.digest);
    while sequence < count
        && let Some(batch) = feed.next((count - sequence) as usize, progress).await?
    {
        for stored in &batch {
            if found.has(sequence) {
                difference ^= digest(sequence, &stored.record);
            }
            sequence += 1;
        }
        progress.set_position(sequence);
    }
    Ok(sequence == count && difference == 0)
}

async fn stored(earlier: &Earlier<'_>, count: u64) -> Result<Found> {
    let is_partitioned = !earlier.client.describe(earlier.topic).await?.partitions.is_empty();
    let mut shortcut = if is_partitioned { None } else { first_position(earlier).await };
    let (mut found, mut restarts) = (Found::default(), 0..RESTARTS);
    loop {
        match gather(earlier, shortcut.take().unwrap_or(Position::Earliest), count, &mut found).await {
            Err(error) if error.code == ErrorCode::OffsetOutOfRange && restarts.next().is_some() => {}
            outcome => return Ok(outcome.map(|()| found)?),
        }
    }
}

async fn gather(earlier: &Earlier<'_>, from: Position, count: u64, found: &mut Found) -> esker_types::Result<()> {
    let mut stream = earlier.client.read(earlier.topic, ReadOptions { from, ..ReadOptions::default() });
    while found.records < count
        && let Some(batch) = stream.try_next().await?
    {
        for record in batch.iter().map(|stored| stored.record) {
            if let Some(of) = record.sequence.filter(|of| of.producer == earlier.producer.as_str() && of.number < count)
            {
                found.add(of.number, &record);
            }
        }
    }
    Ok(())
}

/// A shortcut past what others wrote earlier: a query reads one column, where a replay reads them all.
async fn first_position(Earlier { client, topic, producer }: &Earlier<'_>) -> Option<Position> {
    let table = topic.as_str().replace('/', "\".\"");
    let (offset, column, name) = (envelope::OFFSET, envelope::PRODUCER, producer.as_str().replace('\'', "''"));
    let result = client.sql_rows(&format!("select min({offset}) from \"{table}\" where {column} = '{name}'")).await;
    result.ok()?.rows.first()?.first()?.get().parse().ok()
}
