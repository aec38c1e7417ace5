//! What a topic's settings do about its subscriptions' backlogs, and what the broker reports of them.
//!
//! All of it goes by stored rows, and loads a subscription only to move it. The hooks here schedule the topic's
//! `Expiry` row in the same write as the change that calls for a look, so none is missed in a crash.

mod acknowledged;
mod gauges;
mod quota;
mod ttl;

use std::ops::Range;

use esker_subscription::Progress;
use esker_types::{Offset, QuotaPolicy, Result, Timestamp, TopicName};
use futures::{StreamExt, TryStreamExt, stream};

pub(in crate::shard) use self::acknowledged::StartLocks;
pub(crate) use self::gauges::{Reading, Readings};
pub(in crate::shard) use self::gauges::{Staleness, measure_continually};
pub(in crate::shard) use self::quota::Measured;
use crate::shard::Shard;
use crate::shard::draft::{Draft, Step};
use crate::shard::expiry::PACE;
use crate::state::backlog_rows::{BacklogWatch, Listed, Room};
use crate::state::rows::{TopicHead, TopicRef};
use crate::state::subscription_rows::{Definition, Member, Standing};

const SUBSCRIPTIONS_AT_ONCE: usize = 16;

/// A subscription as stored, on a topic that holds `offsets`.
struct Backlog {
    member: Member,
    /// The oldest unacknowledged record, or the topic's end.
    floor: Offset,
    records: u64,
}

impl Backlog {
    /// One that is not loaded does not know yet what retention has removed.
    fn new(member: Member, progress: &Progress, offsets: Range<Offset>) -> Self {
        let floor = progress.floor.clamp(offsets.start, offsets.end);
        Self { member, floor, records: progress.backlog(offsets.end).min(offsets.end.0 - floor.0) }
    }
}

impl BacklogWatch {
    pub(in crate::shard) fn upset(&mut self) {
        (self.upsets, self.room) = (self.upsets + 1, Room::default());
    }
}

impl Draft<'_> {
    /// For a subscription that is new to the topic, or has new settings.
    pub(super) fn note_defined(&mut self, name: &TopicName, topic: TopicRef, member: &Member, id: u64) -> Step<()> {
        self.change(Listed::key(topic, id).put(&Listed { name: name.clone(), topic, member: member.clone(), id })?);
        self.note_membership(name, topic)
    }

    pub(super) fn note_deleted(&mut self, name: &TopicName, topic: TopicRef, definition: &Definition) -> Step<()> {
        self.change(Listed::key(topic, definition.id).delete());
        self.note_membership(name, topic)
    }

    fn note_membership(&mut self, name: &TopicName, topic: TopicRef) -> Step<()> {
        let head = self.get(&TopicHead::key(name))?.filter(|head| head.topic == topic);
        head.filter(|head| head.effective().watches_backlogs()).map_or(Ok(()), |head| self.stir(name, head, true))
    }

    /// Asks for no row.
    pub(super) fn note_moved(&mut self, name: &TopicName, head: TopicHead, from: &Standing, to: &Standing) -> Step<()> {
        let backlog = |standing: &Standing| standing.progress.backlog(head.end_offset);
        let went_back =
            to.generation != from.generation || to.progress.floor < from.progress.floor || backlog(to) > backlog(from);
        let frees_records = head.effective().retention.follows_acks() && to.progress.floor > from.progress.floor;
        if (went_back && head.effective().watches_backlogs()) || (frees_records && !head.backlogs.stirred) {
            self.stir(name, head, went_back)?;
        }
        Ok(())
    }

    fn stir(&mut self, name: &TopicName, mut head: TopicHead, may_have_grown: bool) -> Step<()> {
        if may_have_grown {
            head.backlogs.upset();
        }
        head.backlogs.stirred = true;
        let due = head.expiry_due.into_iter().chain([self.now().plus(PACE)]).min();
        self.schedule_expiry(name, &mut head, due)?;
        self.change(TopicHead::key(name).put(&head)?);
        Ok(())
    }
}

impl Shard {
    async fn backlogs(&self, head: &TopicHead) -> Result<Vec<Backlog>> {
        let stored = |Listed { member, id, .. }| async move {
            let standing = self.inspect(|memory| memory.get(&head.topic.standing(id))).await?;
            Ok(standing.map(|standing| Backlog::new(member, &standing.progress, head.start_offset..head.end_offset)))
        };
        let mut listed = self.all_rows(Listed::of_topic(head.topic)).await?;
        // One would hold a quota for ever, and let retention take the letters of others, which it passes over.
        listed.retain(|listed| !listed.member.is_redrive_reader());
        let found = stream::iter(listed).map(stored).buffered(SUBSCRIPTIONS_AT_ONCE);
        found.try_filter_map(|backlog| std::future::ready(Ok(backlog))).try_collect().await
    }

    /// Applies the TTL, and a quota that skips. Says when to come again, unless an append or a stir is needed first.
    pub(in crate::shard) async fn trim_backlogs(
        &self,
        name: &TopicName,
        head: &TopicHead,
    ) -> Result<Option<Timestamp>> {
        if head.config.backlog_quota.enforced_by() == Some(QuotaPolicy::Skip) {
            self.skip_excess(name, head).await?;
        }
        let Some(ttl) = head.effective().time_to_live() else { return Ok(None) };
        self.apply_ttl(name, head, ttl).await
    }
}
