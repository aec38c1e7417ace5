//! Appends for protocols that send one message at a time, and expect to be slowed down and not refused.

use std::time::Duration;

use esker_broker::{Append, Broker};
use esker_types::{BatchBuilder, ErrorCode, IdempotencyKey, Offset, Record, Result, TopicName};
use tokio::time::{Instant, sleep};

const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(100);

/// The topic or partition that has a record, and its offset there.
pub type Placed = Option<(TopicName, Offset)>;

/// Tries again for a while, as long as the broker says that nothing has happened.
pub async fn patiently<T, F: Future<Output = Result<T>>>(mut attempt: impl FnMut() -> F) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(error)
                if matches!(error.code, ErrorCode::Unavailable | ErrorCode::Throttled) && Instant::now() < deadline =>
            {
                sleep(PAUSE).await
            }
            outcome => return outcome,
        }
    }
}

/// In one append if it can. A record that is refused fails alone.
pub async fn append_each(
    broker: &Broker,
    topic: &TopicName,
    records: &[Record<'_>],
    key: Option<&IdempotencyKey>,
) -> Vec<Result<Placed>> {
    match append(broker, topic, records, key).await {
        Ok(placed) => placed.into_iter().map(Ok).collect(),
        Err(error) if records.len() == 1 || error.code.retryable() => vec![Err(error); records.len()],
        Err(_) => {
            let mut outcomes = Vec::new();
            for record in records.chunks(1) {
                outcomes.push(append(broker, topic, record, None).await.map(|placed| placed[0].clone()));
            }
            outcomes
        }
    }
}

async fn append(
    broker: &Broker,
    topic: &TopicName,
    records: &[Record<'_>],
    key: Option<&IdempotencyKey>,
) -> Result<Vec<Placed>> {
    let mut batch = BatchBuilder::default();
    records.iter().try_for_each(|record| batch.push(record))?;
    let append = Append { batch: batch.finish(), idempotency_key: key.cloned(), ..Append::default() };
    let appended = patiently(|| Box::pin(broker.append(topic, append.clone()))).await?;
    let placed = |index: usize| match appended.results.get(index) {
        Some(placement) => topic.partition(placement.partition).ok().zip(placement.offset),
        None => appended.first_offset.map(|first| (topic.clone(), first.plus(index as u64))),
    };
    Ok((0..records.len()).map(placed).collect())
}
