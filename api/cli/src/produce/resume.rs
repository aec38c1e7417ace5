//! Picks an import up where it stopped, after making sure that it is the same import.

use anyhow::{Result, bail};
use esker_client::ReadOptions;
use esker_types::{ErrorCode, Position, envelope};
use futures::TryStreamExt;
use indicatif::ProgressBar;

use super::{Feed, Sender};
use crate::fingerprint::Fingerprint;
use crate::terminal::{Progress, counted};

/// Takes from `feed` the records that the sender's producer has stored before, and returns how many they are.
pub(super) async fn skip_stored(sender: &Sender, import_id: &str, feed: &mut Feed) -> Result<u64> {
    let count = match sender.client.next_sequence(&sender.topic, &sender.producer).await {
        Err(error) if error.code == ErrorCode::NotFound => 0,
        answer => answer?,
    };
    if count == 0 {
        return Ok(0);
    }
    let progress = Progress::Records(Some(count)).start("Comparing with the earlier run");
    let (in_topic, in_input) = tokio::try_join!(stored(sender, count), leading(feed, count, &progress))?;
    if in_topic != in_input {
        bail!(
            "--import-id {import_id} has stored {} in {}, and {} does not begin with the same ones. Use the same \
             file and options to resume, or a new ID for a new import.\nNothing was stored.",
            counted(count, "record"),
            sender.topic,
            feed.findings.name
        );
    }
    Ok(count)
}

async fn leading(feed: &mut Feed, count: u64, progress: &ProgressBar) -> Result<Fingerprint> {
    let mut seen = Fingerprint::default();
    while seen.records < count
        && let Some(batch) = feed.next((count - seen.records) as usize, progress).await?
    {
        seen.add_all(&batch);
        progress.set_position(seen.records);
    }
    Ok(seen)
}

async fn stored(sender: &Sender, count: u64) -> Result<Fingerprint> {
    let from = first_position(sender).await.unwrap_or(Position::Earliest);
    let mut stream = sender.client.read(&sender.topic, ReadOptions { from, ..ReadOptions::default() });
    let mut seen = Fingerprint::default();
    while seen.records < count
        && let Some(batch) = stream.try_next().await?
    {
        for record in batch.iter().map(|stored| stored.record) {
            if record.sequence.is_some_and(|of| of.producer == sender.producer.as_str() && of.number < count) {
                seen.add(&record);
            }
        }
    }
    Ok(seen)
}

/// A shortcut past what others wrote earlier: a query reads one column, where a replay reads them all.
async fn first_position(Sender { client, topic, producer, .. }: &Sender) -> Option<Position> {
    let table = topic.as_str().replace('/', "\".\"");
    let (offset, column, name) = (envelope::OFFSET, envelope::PRODUCER, producer.as_str().replace('\'', "''"));
    let result = client.sql_rows(&format!("select min({offset}) from \"{table}\" where {column} = '{name}'")).await;
    result.ok()?.rows.first()?.first()?.get().parse().ok()
}
