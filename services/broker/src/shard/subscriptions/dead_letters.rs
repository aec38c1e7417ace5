//! Moves records that have used up their deliveries to the dead-letter topic.
//!
//! Three durable steps, any of which a crash may cut: note which records go, append them under an idempotency key
//! made from that note, and acknowledge them. So none is lost, and none arrives twice.

use std::time::Duration;

use esker_subscription::{DeadLetter, REDRIVEN_FOR};
use esker_types::{Batch, BatchBuilder, ErrorCode, HeaderList, Offset, Record, Result, StoredRecord, limits};
use tokio::time::Instant;

use super::live::{Live, State};
use crate::Append;
use crate::shard::{Shard, is_moving};
use crate::state::subscription_rows::Burial;

const LETTERS_PER_MOVE: usize = 1000;
const BYTES_PER_MOVE: usize = 4 * limits::MIB;
const RETRY: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// What a dead letter says of where it came from, and why.
pub(crate) struct OriginHeaders;

impl OriginHeaders {
    pub(crate) const TOPIC: &str = "esker-origin-topic";
    pub(crate) const OFFSET: &str = "esker-origin-offset";
    pub(crate) const SUBSCRIPTION: &str = "esker-origin-subscription";
    /// Tells the topic from another of its name, and from itself after a restore.
    pub(crate) const LOG: &str = "esker-origin-log";
    const PUBLISH_TIME: &str = "esker-origin-publish-time";
    const DELIVERIES: &str = "esker-deliveries";
    const REASON: &str = "esker-reason";
}

pub(crate) fn is_origin_header(name: &str) -> bool {
    name.starts_with("esker-origin-")
        || [OriginHeaders::DELIVERIES, OriginHeaders::REASON, REDRIVEN_FOR].contains(&name)
}

impl Live {
    pub(super) fn log_id(&self) -> String {
        format!("{}.{}", self.address.topic.id, self.broker.context.incarnation)
    }

    pub(super) async fn move_dead_letters(&self, shard: &Shard) {
        let mut warned_at: Option<Instant> = None;
        loop {
            match self.move_some(shard).await {
                Ok(true) => {}
                Ok(false) => self.dead_letters_wakeup.notified().await,
                Err(error) => {
                    if !is_moving(&error) && warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
                        warned_at = Some(Instant::now());
                        let subscription = self.address.member.on(&self.address.name);
                        tracing::warn!(%subscription, %error, "moving dead letters failed and will be repeated");
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    /// Says whether there were any.
    async fn move_some(&self, shard: &Shard) -> Result<bool> {
        let start = self.offsets(shard).await?.start;
        let plan = |state: &mut State| {
            let earlier =
                state.burial.clone().filter(|burial| burial.letters.iter().all(|letter| letter.offset >= start));
            let max_bytes = if earlier.is_some() { usize::MAX } else { BYTES_PER_MOVE };
            let letters = || state.machine.dead_letters().take(LETTERS_PER_MOVE).collect();
            let burial = earlier.unwrap_or_else(|| Burial { token: rand::random(), letters: letters() });
            Ok((burial, max_bytes, state.definition.config.dead_letter_topic.clone(), state.generation))
        };
        let (mut burial, max_bytes, topic, generation) = self.step(shard, plan).await?;
        let note = |burial: Option<Burial>, buried: &[Offset]| {
            self.with(|state| {
                if state.generation == generation {
                    state.burial_changed |= state.burial != burial;
                    state.burial = burial;
                    state.machine.bury(buried.iter().copied());
                }
                Ok(())
            })
        };
        let Some(topic) = topic.filter(|_| !burial.letters.is_empty()) else { return note(None, &[]).map(|()| false) };
        let mut offsets: Vec<Offset> = burial.letters.iter().map(|letter| letter.offset).collect();
        let (records, answered) = self.records_at(&offsets, max_bytes).await?;
        offsets.truncate(answered);
        burial.letters.truncate(answered);
        note(Some(burial.clone()), &[])?;
        self.store(shard).await?;
        if !records.is_empty() {
            let idempotency_key = Some(format!("dead-letters-{:016x}", burial.token).parse()?);
            let append =
                Append { batch: self.as_letters(&records, &burial.letters), idempotency_key, ..Append::default() };
            match self.broker.append(&topic, append).await {
                // Some have been erased since the first attempt. A second copy of the others is the lesser harm.
                Err(error) if error.code == ErrorCode::IdempotencyConflict => return note(None, &[]).map(|()| true),
                outcome => _ = outcome?,
            }
        }
        note(None, &offsets)?;
        self.store(shard).await.map(|()| true)
    }

    fn as_letters(&self, records: &Batch, letters: &[DeadLetter]) -> Batch {
        let (mut batch, mut headers, log) = (BatchBuilder::default(), HeaderList::default(), self.log_id());
        for StoredRecord { offset, publish_time, record } in records {
            let letter = &letters[letters.partition_point(|letter| letter.offset < offset)];
            headers.clear();
            record
                .headers
                .filter(|(name, _)| !is_origin_header(name))
                .for_each(|(name, value)| headers.push(name, value));
            for (name, value) in [
                (OriginHeaders::TOPIC, self.address.name.as_str()),
                (OriginHeaders::OFFSET, &offset.to_string()),
                (OriginHeaders::PUBLISH_TIME, &publish_time.to_millis_string()),
                (OriginHeaders::LOG, &log),
                (OriginHeaders::SUBSCRIPTION, self.address.member.name.as_str()),
                (OriginHeaders::DELIVERIES, &letter.deliveries.to_string()),
                (OriginHeaders::REASON, &letter.reason),
            ] {
                headers.push(name, value.as_bytes());
            }
            let Record { key, value, event_time, .. } = record;
            batch.push_copy(&Record { key, value, event_time, headers: headers.as_headers(), ..Record::default() });
        }
        batch.finish()
    }
}
