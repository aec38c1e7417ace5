use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use esker_client::{Client, ReadOptions};
use esker_types::{Batch, Offset, Position, TopicName};
use futures::TryStreamExt;

use super::{Shared, id_of};
use crate::history::Seen;

pub(super) fn identify(batch: &Batch) -> Vec<Seen> {
    let seen = batch.iter().map(|stored| Seen {
        offset: stored.offset,
        id: stored.record.value.and_then(id_of),
        publish_time: stored.publish_time,
    });
    seen.collect()
}

/// The client resumes by itself; this only outlasts its deadline for retries.
pub(super) async fn follow(client: Client, topic: TopicName, reader: usize, shared: Arc<Shared>) -> Result<()> {
    let mut next = Offset(0);
    loop {
        let options = ReadOptions { from: Position::Offset(next), follow: true, ..ReadOptions::default() };
        let mut batches = client.read(&topic, options);
        loop {
            match batches.try_next().await {
                Ok(Some(batch)) => {
                    let seen = identify(&batch);
                    next = seen.last().map_or(next, |last| last.offset.plus(1));
                    shared.history(&topic, |history| history.readers[reader].extend(seen));
                }
                Ok(None) => bail!("the stream ended as if complete, at offset {next}"),
                Err(error) if error.code.retryable() => break,
                Err(error) => bail!("at offset {next}: {}: {error}", error.code.name()),
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
