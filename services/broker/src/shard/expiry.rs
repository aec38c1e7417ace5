//! Moves a topic's start past the records that its retention no longer covers, and has its backlogs trimmed.
//!
//! The start is in the topic's head and rises through the log, so it is durable before it is seen and needs no
//! write to the bucket. A topic with something to expire has one [`Expiry`] row, and one task serves the shard.
//! Records below the start are left out by offload, and taken from the bucket by `tiering::purge`.

use std::sync::Arc;
use std::time::Duration;

use esker_types::{Error, ErrorCode, Offset, Position, QuotaPolicy, Result, Timestamp, TopicConfig, TopicName};
use futures::{StreamExt, TryStreamExt, stream};

use super::Shard;
use super::draft::{Draft, Step};
use crate::Broker;
use crate::state::partition_rows::TopicKind;
use crate::state::row::Row;
use crate::state::rows::{Expiry, TopicHead, TopicRef};

/// How often the task looks at the clock, which may jump. That reads no row.
const TICK: Duration = Duration::from_millis(200);
/// A topic's start moves no more often than this.
pub(super) const PACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
const TOPICS_PER_STEP: usize = 1024;
const TOPICS_AT_ONCE: usize = 32;

/// When the topic's newest record may call for a look.
fn due_after_append(head: &TopicHead, now: Timestamp) -> Option<Timestamp> {
    let config @ TopicConfig { retention, backlog_quota, .. } = &head.effective();
    if retention.max_bytes().is_some() || backlog_quota.enforced_by() == Some(QuotaPolicy::Skip) {
        return Some(now.plus(PACE));
    }
    let age = retention.max_age().into_iter().chain(config.time_to_live()).min()?;
    Some(head.last_publish_time.plus(age))
}

/// When to look at a topic again. A part of a look that fails holds up no other.
struct NextLook<'a> {
    name: &'a TopicName,
    now: Timestamp,
    due: Option<Timestamp>,
}

impl NextLook<'_> {
    fn by(&mut self, due: Option<Timestamp>) {
        self.due = self.due.into_iter().chain(due).min();
    }

    fn unless_failed<T>(&mut self, outcome: Result<T>) -> Option<T> {
        match &outcome {
            Ok(_) => {}
            // Something was deleted, moved or overtaken meanwhile.
            Err(error) if super::is_moving(error) || error.code == ErrorCode::NotFound => self.by(Some(self.now)),
            Err(error) => {
                tracing::warn!(topic = %self.name, %error, "applying the topic's settings failed and will be repeated");
                self.by(Some(self.now.plus(RETRY)));
            }
        }
        outcome.ok()
    }
}

impl Draft<'_> {
    /// Gives the head to the log, with new settings and its namespace's present policies.
    pub(super) fn reconfigure(
        &mut self,
        name: &TopicName,
        mut head: TopicHead,
        config: TopicConfig,
        now: Timestamp,
    ) -> Step<()> {
        let before = head.effective();
        (head.config, head.inherited) = (config, self.context().inherited_by(name));
        let config = head.effective();
        if config != before && !matches!(head.kind, TopicKind::Parent(_)) {
            let has_work =
                config.watches_backlogs() || (!config.retention.is_forever() && head.start_offset < head.end_offset);
            head.backlogs.upset();
            self.schedule_expiry(name, &mut head, has_work.then_some(now))?;
        }
        self.change(TopicHead::key(name).put(&head)?);
        Ok(())
    }

    /// For a head that has just got records.
    pub(super) fn expect_expiry(&mut self, name: &TopicName, head: &mut TopicHead, now: Timestamp) -> Step<()> {
        let due = head.expiry_due.into_iter().chain(due_after_append(head, now)).min();
        self.schedule_expiry(name, head, due)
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

pub(super) async fn expire_continually(shard: Arc<Shard>, broker: Broker) {
    loop {
        let now = shard.context.now();
        // Rows that are acknowledged from here on lower it again.
        let floor = shard.memory.lock().earliest_expiry.take_if(|floor| *floor <= now);
        let Some(floor) = floor else {
            tokio::time::sleep(TICK).await;
            continue;
        };
        let outcome = shard.expire_due(&broker, floor, now).await;
        shard.memory.lock().note_expiry(outcome.clone().unwrap_or(Some(floor)));
        if let Err(error) = outcome {
            if !super::is_moving(&error) {
                tracing::warn!(shard = %shard.id, %error, "applying retention failed and will be repeated");
            }
            tokio::time::sleep(PACE).await;
        }
    }
}

impl Shard {
    /// Serves some of the topics that are due, and gives a time before which no other is.
    async fn expire_due(&self, broker: &Broker, floor: Timestamp, now: Timestamp) -> Result<Option<Timestamp>> {
        let rows = self.scan_acknowledged(Expiry::due_from(floor).bytes, TOPICS_PER_STEP).await?;
        let mut due = rows.iter().map(|(_, value)| Expiry::decode(value)).collect::<Result<Vec<_>>>()?;
        // Even if it is served now: a row whose topic changes meanwhile is left for the next step.
        let first = due.first().map(|expiry| expiry.due);
        due.retain(|expiry| expiry.due <= now);
        stream::iter(due)
            .map(|due| self.expire(broker, due))
            .buffer_unordered(TOPICS_AT_ONCE)
            .try_collect::<()>()
            .await?;
        Ok(first)
    }

    async fn expire(&self, broker: &Broker, expiry: Expiry) -> Result<()> {
        let (name, key) = (&expiry.name, TopicHead::key(&expiry.name));
        let is_current = |head: &TopicHead| head.topic == expiry.topic && head.expiry_due == Some(expiry.due);
        let Some(seen) = self.look_up(name).await?.filter(is_current) else { return Ok(()) };
        // Nothing is removed under a policy that has been replaced.
        if seen.inherited != self.context.inherited_by(name) {
            return self.inherit(name).await;
        }
        let config = seen.effective();
        let mut next = NextLook { name, now: self.context.now(), due: None };
        let enrolled = seen.backlogs.enrolled
            || (config.watches_backlogs()
                && next.unless_failed(broker.enrol_newcomer(name, seen.kind).await).is_some());
        let trimmed = next.unless_failed(self.trim_backlogs(name, &seen).await);
        next.by(trimmed.flatten());
        let (mut start, oldest) = next.unless_failed(self.retained_from(name, &seen).await).unwrap_or_default();
        next.by(oldest);
        // Kept until the new start is durable.
        let mut acknowledged = None;
        if enrolled && config.retention.follows_acks() {
            acknowledged = next.unless_failed(self.acknowledged(name, &seen).await).flatten();
            next.by(acknowledged.is_none().then_some(next.now));
        }
        let floor = acknowledged.as_ref().map_or(Some(seen.start_offset), |acknowledged| acknowledged.below);
        if let Some(mut floor) = floor.filter(|_| config.retention.follows_acks()) {
            let sent = next.unless_failed(self.sent_below(name, &seen).await).unwrap_or(seen.start_offset);
            next.by((sent < floor).then_some(next.now));
            floor = floor.min(sent);
            start = if config.retention.keeps_backlog() { start.min(floor) } else { start };
            start = if config.retention.removes_acknowledged() { start.max(floor) } else { start };
        }
        let decided = self.decide(|draft| {
            let unchanged = |head: &TopicHead| is_current(head) && head.effective() == config;
            let Some(mut head) = draft.get(&key)?.filter(unchanged) else { return Ok(()) };
            let now = self.context.now();
            // An append or a subscription's change that came meanwhile found this row, and relies on it.
            let appended = due_after_append(&seen, now).filter(|_| head.end_offset > seen.end_offset);
            let stirred = std::mem::take(&mut head.backlogs.stirred).then_some(now);
            let due = [next.due, appended, stirred].into_iter().flatten().min();
            (head.start_offset, head.backlogs.enrolled) = (head.start_offset.max(start), enrolled);
            draft.schedule_expiry(name, &mut head, due.map(|due| due.max(now.plus(PACE))))?;
            draft.change(key.put(&head)?);
            Ok(())
        });
        decided.await.inspect(|()| drop(acknowledged))
    }

    /// A link counts as a subscription that has acknowledged what it has sent.
    async fn sent_below(&self, name: &TopicName, head: &TopicHead) -> Result<Offset> {
        let mut sent = Offset::MAX;
        for link in self.context.roster().view.tenancy.links_of(name) {
            sent =
                sent.min(self.inspect(|memory| memory.get(&head.topic.outflow(&link))).await?.unwrap_or_default().next);
        }
        Ok(sent)
    }

    /// The first offset to keep, and when its record will be too old.
    async fn retained_from(&self, name: &TopicName, head: &TopicHead) -> Result<(Offset, Option<Timestamp>)> {
        let (retention, mut start) = (head.effective().retention, head.start_offset);
        if let Some(bytes) = retention.max_bytes() {
            start = start.max(self.start_for_size(head.topic, bytes).await?);
        }
        let Some(age) = retention.max_age() else { return Ok((start, None)) };
        start = start.max(self.first_after(name, head.topic, self.context.now().minus(age)).await?);
        Ok((start, self.publish_time_at(name, head.topic, start).await?.map(|time| time.plus(age))))
    }

    /// The first record that was published after `time`, or the topic's end.
    pub(super) async fn first_after(&self, name: &TopicName, topic: TopicRef, time: Timestamp) -> Result<Offset> {
        let young = Position::Time(time.plus(Duration::from_micros(1)));
        Ok(self.resolve(name, Some(topic), &young).await?.offset)
    }

    /// `None` at the topic's end.
    pub(crate) async fn publish_time_at(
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
        // If the record was erased, the next one stands for it.
        let (last, end) = (run.last_publish_time, if run.has_gaps() { run.offsets.end } else { offset.next() });
        let batch = self.context.cold_reader.read_envelopes(run, offset..end).try_next().await?;
        Ok(batch.and_then(|batch| Some(batch.iter().next()?.publish_time)).or(Some(last)))
    }
}
