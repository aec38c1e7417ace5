//! The backlog quota. A backlog's size is that of as many of the topic's newest records.
//!
//! To hold producers, the head keeps the room that was left when the backlogs were last measured. Acks only add to
//! that, so an append measures again only when it is used up.

use esker_types::units::format_exact_size;
use esker_types::{Error, ErrorCode, Offset, QuotaPolicy, Result, TopicName};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Backlog, SUBSCRIPTIONS_AT_ONCE};
use crate::shard::draft::{Draft, Sequenced, Step};
use crate::shard::{Shard, moving};
use crate::state::backlog_rows::Room;
use crate::state::rows::TopicHead;

/// Marks the error by which a draft asks for a measure. It reaches no client.
const UNMEASURED: &str = "backlog_unmeasured";

pub(in crate::shard) struct Measured {
    seen: TopicHead,
    room: Room,
    /// `None` if the topic has no subscription.
    largest: Option<Backlog>,
}

impl TopicHead {
    /// Lets an append of `bytes` in unless a backlog is at the quota already, so no request is too large to ever fit.
    pub(in crate::shard) fn take_room(
        &mut self,
        name: &TopicName,
        bytes: u64,
        measured: Option<&Measured>,
    ) -> Result<()> {
        if self.config.backlog_quota.enforced_by() != Some(QuotaPolicy::Hold) {
            return Ok(());
        }
        if !self.has_room() {
            let measured = measured.ok_or_else(|| moving().with(UNMEASURED, 1))?;
            if (measured.seen.topic, measured.seen.backlogs.upsets) != (self.topic, self.backlogs.upsets) {
                return Err(moving());
            }
            self.backlogs.room = measured.room;
            if let Some(largest) = measured.largest.as_ref().filter(|_| !self.has_room()) {
                return Err(self.held_by(name, largest));
            }
        }
        self.backlogs.appended_bytes += bytes;
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.end_offset < self.backlogs.room.end && self.backlogs.appended_bytes < self.backlogs.room.appended_bytes
    }

    fn held_by(&self, name: &TopicName, backlog: &Backlog) -> Error {
        let quota = self.config.backlog_quota;
        let (limit, detail, value) = match (quota.max_records(), quota.max_bytes().unwrap_or_default()) {
            (Some(records), _) if self.end_offset >= self.backlogs.room.end => {
                (format!("{records} record{}", if records == 1 { "" } else { "s" }), "limit_records", records)
            }
            (_, bytes) => (format_exact_size(bytes), "limit_bytes", bytes),
        };
        let subscription = backlog.member.on(name);
        let message = format!("{name} takes no records while {subscription} is at the backlog quota of {limit}");
        Error::new(ErrorCode::Throttled, message)
            .with("subscription", subscription.name.to_string())
            .with(detail, value)
    }
}

impl Shard {
    /// As [`Self::sequence`], for `logic` that calls [`TopicHead::take_room`].
    pub(in crate::shard) async fn sequence_append<T>(
        &self,
        name: &TopicName,
        logic: impl Fn(&mut Draft<'_>, Option<&Measured>) -> Step<T>,
    ) -> Result<Sequenced<T>> {
        match self.sequence(|draft| logic(draft, None)).await {
            Err(error) if error.details.contains_key(UNMEASURED) => {
                let measured = Box::pin(self.measure(name)).await?;
                self.sequence(|draft| logic(draft, Some(&measured))).await
            }
            outcome => outcome,
        }
    }

    async fn measure(&self, name: &TopicName) -> Result<Measured> {
        let seen = self.look_up(name).await?.ok_or_else(moving)?;
        let largest = self.backlogs(&seen).await?.into_iter().max_by_key(|backlog| backlog.records);
        let (quota, mut room) = (seen.config.backlog_quota, Room { end: Offset::MAX, appended_bytes: u64::MAX });
        if let Some(Backlog { records, .. }) = largest {
            let first = Offset(seen.end_offset.0 - records);
            if let Some(limit) = quota.max_records() {
                room.end = Offset(first.0.saturating_add(limit));
            }
            if let Some(limit) = quota.max_bytes() {
                let left = limit.saturating_sub(self.size_of(seen.topic, first..seen.end_offset, limit).await?);
                room.appended_bytes = seen.backlogs.appended_bytes.saturating_add(left);
            }
        }
        Ok(Measured { seen, room, largest })
    }

    pub(super) async fn skip_excess(&self, name: &TopicName, head: &TopicHead) -> Result<()> {
        let (quota, end) = (head.config.backlog_quota, head.end_offset);
        let mut backlogs = self.backlogs(head).await?;
        let mut allowed = quota.max_records().unwrap_or(u64::MAX);
        if let Some((limit, largest)) = quota.max_bytes().zip(backlogs.iter().map(|backlog| backlog.records).max())
            && self.size_of(head.topic, Offset(end.0 - largest)..end, limit).await? > limit
        {
            let first = self.start_for_size(head.topic, limit).await?;
            // The end is read second, so that records appended meanwhile can only make it skip fewer.
            let end = self.inspect(|memory| memory.head_of(name, head.topic)).await?.end_offset;
            allowed = allowed.min(end.0.saturating_sub(first.0));
        }
        backlogs.retain(|backlog| backlog.records > allowed);
        let skip = |Backlog { member, .. }| async move {
            let live = self.live(name, &member).await?;
            live.step(self, |state| {
                let excess = state.machine.progress().backlog(end).saturating_sub(allowed);
                Ok(state.machine.skip_oldest(excess))
            })
            .await?;
            live.store(self).await
        };
        stream::iter(backlogs).map(skip).buffer_unordered(SUBSCRIPTIONS_AT_ONCE).try_collect().await
    }
}
