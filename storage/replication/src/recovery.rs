//! Closes a segment that an earlier owner left unsealed.
//!
//! With `n` bookies and an ack quorum of `a`, an acknowledged entry is on at least `a` of them. Once
//! `n - a + 1` have been fenced and say that they lack an entry, it was never acknowledged and never can be.
//! The first such entry is the segment's end. Only an answer to a fence counts as saying so; silence, an error
//! or a bad checksum says nothing. Entries before the end are then copied until `a` bookies hold them all.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use esker_types::{EntryId, Epoch, NodeId, SegmentId};

use crate::action::Purpose;
use crate::placement::Placement;
use crate::{Action, BookieError, Call, EntryPart, Read, Segment, Write, Written};

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// How long the segment's own bookies get to form an ack quorum before it is copied whole to another.
const SPARE_AFTER: Duration = Duration::from_secs(1);
/// Entry sizes are not known ahead, so the entries per copy double from one until a copy is this large.
const COPY_BYTES: usize = 4 << 20;
const MOST_ENTRIES_PER_COPY: u64 = 32;

#[derive(Debug)]
struct Member {
    node: NodeId,
    /// A spare was not written to by the old owner, so what it lacks proves nothing.
    spare: bool,
    /// Known once the bookie is fenced.
    length: Option<EntryId>,
    calls_in_flight: usize,
    not_before: Duration,
    failing: bool,
    entries_per_copy: u64,
    /// Each moves its copies on to the next source, so that one damaged replica cannot block them.
    failed_reads: usize,
}

impl Member {
    fn new(node: NodeId, spare: bool) -> Self {
        Self {
            node,
            spare,
            length: None,
            calls_in_flight: 0,
            not_before: Duration::ZERO,
            failing: false,
            entries_per_copy: 1,
            failed_reads: 0,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Recovery {
    segment: SegmentId,
    epoch: Epoch,
    ack_quorum: usize,
    denials_needed: usize,
    members: Vec<Member>,
    next_spare_at: Duration,
}

impl Recovery {
    pub(crate) fn new(id: SegmentId, segment: &Segment, epoch: Epoch, now: Duration) -> Self {
        Self {
            segment: id,
            epoch,
            ack_quorum: segment.ack_quorum,
            denials_needed: segment.bookies.len().saturating_sub(segment.ack_quorum) + 1,
            members: segment.bookies.iter().map(|&node| Member::new(node, false)).collect(),
            next_spare_at: now + SPARE_AFTER,
        }
    }

    pub(crate) fn number(&self) -> u64 {
        self.segment.number
    }

    fn end(&self) -> Option<EntryId> {
        let mut lengths: Vec<_> = self.members.iter().filter(|m| !m.spare).filter_map(|m| m.length).collect();
        lengths.sort();
        lengths.get(self.denials_needed - 1).copied()
    }

    /// The segment's length and its bookies, those that hold all of it first, once it can be sealed.
    /// If the pool's ack quorum has been lowered since the segment was opened, that many copies will do.
    pub(crate) fn outcome(&self, pool_ack: usize) -> Option<(EntryId, Vec<NodeId>)> {
        let end = self.end()?;
        let (whole, partial): (Vec<_>, Vec<_>) = self.members.iter().partition(|m| m.length >= Some(end));
        let bookies = whole.iter().chain(partial.iter().filter(|m| !m.spare)).map(|m| m.node).collect();
        (end == EntryId(0) || whole.len() >= self.ack_quorum.min(pool_ack)).then_some((end, bookies))
    }

    /// The bookies whose answer is still missing, for a message that says what recovery waits for.
    pub(crate) fn silent_bookies(&self) -> Vec<NodeId> {
        self.members.iter().filter(|m| m.length.is_none() || m.failing).map(|m| m.node).collect()
    }

    pub(crate) fn advance(&mut self, now: Duration, placement: &Placement, actions: &mut VecDeque<Action>) {
        let end = self.end();
        let usable = self.members.iter().filter(|m| m.length.is_some() && !m.failing).count();
        if end.is_some()
            && usable < self.ack_quorum
            && now >= self.next_spare_at
            && let Some(spare) =
                placement.best_beside(self.segment, &self.members.iter().map(|m| m.node).collect::<Vec<_>>())
        {
            self.members.push(Member::new(spare, true));
            self.next_spare_at = now + SPARE_AFTER;
        }
        for index in 0..self.members.len() {
            let member = &self.members[index];
            if member.calls_in_flight > 0 || now < member.not_before {
                continue;
            }
            let action = match (member.length, end) {
                (None, _) => Some(Action::Write(
                    Call { bookie: member.node, purpose: Purpose::Fence { segment: self.number() } },
                    Write::Fence { segment: self.segment, epoch: self.epoch },
                )),
                (Some(length), Some(end)) if length < end => self.copy_out(member, length, end),
                _ => None,
            };
            if let Some(action) = action {
                self.members[index].calls_in_flight += 1;
                actions.push_back(action);
            }
        }
    }

    fn copy_out(&self, target: &Member, first: EntryId, end: EntryId) -> Option<Action> {
        let sources: Vec<_> = self.members.iter().filter(|m| m.length > Some(first)).collect();
        let source = sources.get(target.failed_reads.checked_rem(sources.len())?)?;
        let last = source.length?.min(end).min(first.plus(target.entries_per_copy));
        let parts = (first.0..last.0).map(|entry| EntryPart { entry: EntryId(entry), bytes: None }).collect();
        let purpose = Purpose::CopyOut { segment: self.number(), target: target.node, first };
        let call = Call { bookie: source.node, purpose };
        Some(Action::Read(call, Read { segment: self.segment, parts, cache: false }))
    }

    fn settle(&mut self, node: NodeId, succeeded: bool, now: Duration) -> Option<&mut Member> {
        let member = self.members.iter_mut().find(|m| m.node == node)?;
        member.calls_in_flight = member.calls_in_flight.saturating_sub(1);
        if !succeeded {
            member.not_before = now + RETRY_AFTER;
        }
        Some(member)
    }

    /// The outcome of a fence or of a copied entry.
    pub(crate) fn written(&mut self, node: NodeId, outcome: &Written, now: Duration) {
        if let Some(member) = self.settle(node, outcome.is_ok(), now) {
            member.failing = outcome.is_err();
            if let Ok(length) = outcome {
                member.length = member.length.max(Some(*length));
            }
        }
    }

    pub(crate) fn copied_out(
        &mut self,
        (target, first): (NodeId, EntryId),
        outcome: Result<Vec<Bytes>, BookieError>,
        now: Duration,
        actions: &mut VecDeque<Action>,
    ) {
        let (segment, epoch) = (self.segment, self.epoch);
        let Some(member) = self.settle(target, outcome.is_ok(), now) else { return };
        let Ok(payloads) = outcome else {
            member.entries_per_copy = 1;
            member.failed_reads += 1;
            return;
        };
        member.entries_per_copy = if payloads.iter().map(Bytes::len).sum::<usize>() < COPY_BYTES {
            (2 * member.entries_per_copy).min(MOST_ENTRIES_PER_COPY)
        } else {
            member.entries_per_copy.div_ceil(2)
        };
        for (index, payload) in payloads.into_iter().enumerate() {
            member.calls_in_flight += 1;
            let copy = Write::Recover { segment, epoch, entry: first.plus(index as u64), payload };
            let call = Call { bookie: target, purpose: Purpose::CopyIn { segment: segment.number } };
            actions.push_back(Action::Write(call, copy));
        }
    }
}
