//! Moves a topic's start past the records that its retention no longer covers.
//!
//! The start is in the topic's head and rises through the log, so it is durable before it is seen and needs no
//! write to the bucket. A topic with something to expire has one [`Expiry`] row, and one task serves the shard.
//! Records below the start are left out by offload, and taken from the bucket by `tiering::purge`.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use esker_types::{Error, ErrorCode, Offset, Position, Result, Timestamp, TopicConfig, TopicName};
use futures::{StreamExt, TryStreamExt, stream};

use super::Shard;
use super::draft::{Draft, Step};
use crate::state::row::Row;
use crate::state::rows::{Expiry, TopicHead, TopicRef};

/// How often the task looks at the clock, which may jump. That reads no row.
const TICK: Duration = Duration::from_millis(200);
/// A topic's start moves no more often than this.
const PACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
const TOPICS_PER_STEP: usize = 1024;
const TOPICS_AT_ONCE: usize = 32;
const RUNS_PER_STEP: usize = 64;

impl Draft<'_> {
    /// Gives the head to the log, with new settings.
    pub(super) fn reconfigure(
        &mut self,
        name: &TopicName,
        mut head: TopicHead,
        config: TopicConfig,
        now: Timestamp,
    ) -> Step<()> {
        if config.retention != head.config.retention {
            let has_work = !config.retention.is_forever() && head.start_offset < head.end_offset;
            self.schedule_expiry(name, &mut head, has_work.then_some(now))?;
        }
        self.change(TopicHead::key(name).put(&TopicHead { config, ..head })?);
        Ok(())
    }

    /// For a head that has just got records.
    pub(super) fn expect_expiry(&mut self, name: &TopicName, head: &mut TopicHead, now: Timestamp) -> Step<()> {
        let retention = head.config.retention;
        let by_age = retention.max_age().map(|age| head.last_publish_time.plus(age));
        let due = [head.expiry_due, by_age, retention.max_bytes().map(|_| now.plus(PACE))];
        self.schedule_expiry(name, head, due.into_iter().flatten().min())
    }

    pub(super) fn schedule_expiry(
        &mut self,
        name: &TopicName,
        head: &mut TopicHead,
        due: Option<Timestamp>,
    ) -> Step<()> {
        if due != head.expiry_due {
            let row = |due| Expiry { due, name: name.clone(), topic: head.topic };
            if let Some(earlier) = head.expiry_due.map(row) {
                self.change(earlier.key().delete());
            }
            if let Some(next) = due.map(row) {
                self.change(next.key().put(&next)?);
            }
            head.expiry_due = due;
        }
        Ok(())
    }
}

pub(super) async fn expire_continually(shard: Arc<Shard>) {
    loop {
        let now = shard.context.now();
        // Rows that are acknowledged from here on lower it again.
        let floor = shard.memory.lock().earliest_expiry.take_if(|floor| *floor <= now);
        let Some(floor) = floor else {
            tokio::time::sleep(TICK).await;
            continue;
        };
        let outcome = shard.expire_due(floor, now).await;
        shard.memory.lock().note_expiry(outcome.clone().unwrap_or(Some(floor)));
        if let Err(error) = outcome {
            if !super::is_moving(&error) {
                tracing::warn!(shard = %shard.id, %error, "applying retention failed and will be repeated");
            }
            tokio::time::sleep(PACE).await;
        }
    }
}

/// The offset below which `part` of a run's `bytes` lie, were its records all of one size.
pub(super) fn offset_within(offsets: &Range<Offset>, bytes: u64, part: u64) -> Offset {
    let records = u128::from(offsets.end.0 - offsets.start.0);
    offsets.start.plus((records * u128::from(part) / u128::from(bytes.max(1))) as u64)
}

impl Shard {
    /// Serves some of the topics that are due, and gives a time before which no other is.
    async fn expire_due(&self, floor: Timestamp, now: Timestamp) -> Result<Option<Timestamp>> {
        let rows = self.scan_acknowledged(Expiry::due_from(floor).bytes, TOPICS_PER_STEP).await?;
        let mut due = rows.iter().map(|(_, value)| Expiry::decode(value)).collect::<Result<Vec<_>>>()?;
        // Even if it is served now: a row whose topic changes meanwhile is left for the next step.
        let first = due.first().map(|expiry| expiry.due);
        due.retain(|expiry| expiry.due <= now);
        stream::iter(due).map(|due| self.expire(due)).buffer_unordered(TOPICS_AT_ONCE).try_collect::<()>().await?;
        Ok(first)
    }

    async fn expire(&self, expiry: Expiry) -> Result<()> {
        let (name, key) = (&expiry.name, TopicHead::key(&expiry.name));
        let is_current = |head: &TopicHead| head.topic == expiry.topic && head.expiry_due == Some(expiry.due);
        let Some(seen) = self.look_up(name).await?.filter(is_current) else { return Ok(()) };
        let (start, oldest) = match self.retained_from(name, &seen).await {
            Ok(found) => found,
            Err(error) if error.code == ErrorCode::NotFound => return Ok(()),
            Err(error) => {
                tracing::warn!(topic = %name, %error, "applying retention failed and will be repeated");
                (seen.start_offset, Some(self.context.now().plus(RETRY)))
            }
        };
        self.decide(|draft| {
            let unchanged = |head: &TopicHead| is_current(head) && head.config.retention == seen.config.retention;
            let Some(mut head) = draft.get(&key)?.filter(unchanged) else { return Ok(()) };
            let soon = self.context.now().plus(PACE);
            // An append that came meanwhile found this row, and relies on it.
            let grown = head.end_offset > seen.end_offset;
            let again = grown && (oldest.is_none() || head.config.retention.max_bytes().is_some());
            head.start_offset = head.start_offset.max(start);
            draft.schedule_expiry(name, &mut head, if again { Some(soon) } else { oldest.map(|due| due.max(soon)) })?;
            draft.change(key.put(&head)?);
            Ok(())
        })
        .await
    }

    /// The first offset to keep, and when its record will be too old.
    async fn retained_from(&self, name: &TopicName, head: &TopicHead) -> Result<(Offset, Option<Timestamp>)> {
        let (retention, mut start) = (head.config.retention, head.start_offset);
        if let Some(bytes) = retention.max_bytes() {
            start = start.max(self.start_for_size(head.topic, bytes).await?);
        }
        let Some(age) = retention.max_age() else { return Ok((start, None)) };
        let young = Position::Time(self.context.now().minus(age).plus(Duration::from_micros(1)));
        start = start.max(self.resolve(name, Some(head.topic), &young).await?.offset);
        Ok((start, self.publish_time_at(name, head.topic, start).await?.map(|time| time.plus(age))))
    }

    /// The newest `limit` bytes start here, as they are stored: in the journal's form if hot, else as Parquet.
    async fn start_for_size(&self, topic: TopicRef, limit: u64) -> Result<Offset> {
        let cold = self.checkpoint.get(&topic.cold_head()).await?.unwrap_or_default();
        let mut left = limit;
        for run in self.memory.lock().hot.runs_from(topic.id, cold.end).rev() {
            match left.checked_sub(run.byte_len()) {
                Some(0) | None => return Ok(offset_within(&run.offsets, run.byte_len(), run.byte_len() - left)),
                Some(rest) => left = rest,
            }
        }
        let (mut excess, mut start) = (cold.stored_bytes.saturating_sub(left), Offset(0));
        while excess > 0 {
            let runs = self.checkpoint.scan(topic.runs_from(start), RUNS_PER_STEP).await?;
            if runs.is_empty() {
                break;
            }
            for run in runs {
                let part = excess.min(run.stored_bytes);
                (start, excess) = (offset_within(&run.offsets, run.stored_bytes, part), excess - part);
                if excess == 0 {
                    break;
                }
            }
        }
        // Sizes from before and after a merge must not be mixed: too much could expire.
        let now = self.checkpoint.get(&topic.cold_head()).await?.unwrap_or_default();
        if start == Offset(0) || now == cold { Ok(start) } else { Box::pin(self.start_for_size(topic, limit)).await }
    }

    /// `None` at the topic's end.
    pub(super) async fn publish_time_at(
        &self,
        name: &TopicName,
        topic: TopicRef,
        offset: Offset,
    ) -> Result<Option<Timestamp>> {
        let hot = self.inspect(|memory| {
            let end = memory.head_of(name, topic)?.end_offset;
            let is_hot = offset >= memory.hot.start(topic.id).unwrap_or(end);
            Ok(is_hot.then(|| memory.hot.runs_from(topic.id, offset).next().map(|run| run.publish_time)))
        });
        if let Some(time) = hot.await? {
            return Ok(time);
        }
        let no_record = || Error::damaged(format!("the index of {name} has no file for offset {offset}"));
        let run = self.checkpoint.scan(topic.runs_from(offset), 1).await?.pop().ok_or_else(no_record)?;
        if run.offsets.start >= offset || run.first_publish_time == run.last_publish_time {
            return Ok(Some(run.first_publish_time));
        }
        let batch = self.context.cold_reader.read(run, offset..offset.next()).try_next().await?;
        batch.and_then(|batch| Some(batch.iter().next()?.publish_time)).map(Some).ok_or_else(no_record)
    }
}
