//! Moves from one segment to the next.
//!
//! A segment that still has its quorum is left without waiting for the metadata store: its successor is recorded
//! while it takes writes, the entries in flight are acknowledged, writes move on, and the seal is stored behind them.
//! A takeover that finds both unsealed recovers the same log, since the earlier holds only acknowledged entries by
//! the time that the later holds any.
//!
//! A segment that has lost its quorum may hold entries that were never acknowledged. Its seal must be stored before
//! they are sent again or rejected, or a takeover could find them there.

use std::time::Duration;

use esker_types::SegmentId;

use super::{Phase, ShardLog};
use crate::open_segment::OpenSegment;
use crate::{Quorum, Segment};

impl ShardLog {
    /// Takes the next step of a roll, if one is due. Says whether entries may be sent.
    pub(super) fn advance_roll(&mut self, now: Duration) -> bool {
        if self.successor().is_some_and(|next| self.has_gone_bad(next)) {
            self.forget_successor();
        }
        let Phase::Writing(open) = &self.phase else { return false };
        let drained = open.in_flight() == 0;
        if !open.can_acknowledge() || (!self.wants_segment() && self.metadata_reachable) {
            self.seal_and_wait(now);
            return false;
        }
        if self.successor().is_none() && self.roll_wanted(open) && !self.open_next() {
            // Too few bookies are left for another segment.
            if drained {
                self.seal_and_wait(now);
            }
            return false;
        }
        let Some(recorded) = self.successor().and_then(|next| self.stored.segment(next.number)) else { return true };
        if drained {
            self.seal_and_enter(Phase::Writing(OpenSegment::new(recorded)));
        }
        drained
    }

    /// The segment that is to follow the one being written. It has no entry, and may not be stored yet.
    fn successor(&self) -> Option<&Segment> {
        let Phase::Writing(open) = &self.phase else { return None };
        self.wanted.open_segment().filter(|next| next.number != open.number)
    }

    pub(super) fn forget_successor(&mut self) {
        if self.successor().is_some() {
            self.wanted.segments.pop();
        }
    }

    /// Whether one of its bookies has failed since it was chosen, and it can do without.
    fn has_gone_bad(&self, next: &Segment) -> bool {
        let is_healthy = |node| self.placement.healthy().any(|healthy| healthy == node);
        self.placement.healthy().count() >= self.config.quorum.ack && !next.bookies.iter().copied().all(is_healthy)
    }

    fn seal_and_wait(&mut self, now: Duration) {
        let unsure = matches!(&self.phase, Phase::Writing(open) if open.in_flight() > 0);
        self.forget_successor();
        self.seal_and_enter(Phase::Rolling { since: now, unsure });
        if self.refusal.is_none() && self.wants_segment() {
            self.open_next();
        }
    }

    fn seal_and_enter(&mut self, phase: Phase) {
        if let Phase::Writing(left) = std::mem::replace(&mut self.phase, phase) {
            self.wanted.seal(left.number, left.acknowledged, left.bookies_by_progress());
        }
        self.seal_wanted = false;
    }

    fn roll_wanted(&self, open: &OpenSegment) -> bool {
        let Quorum { write, ack } = self.config.quorum;
        let healthy = self.placement.healthy().count();
        let better_bookies = healthy >= ack
            && (open.has_failure()
                || open.bookies().count() < write.min(healthy)
                || self.placement.zones_of(open.bookies())
                    < write.min(self.placement.zones_of(self.placement.healthy()))
                || open.bookies().any(|node| !self.placement.is_candidate(node)));
        self.metadata_reachable && (self.seal_wanted || open.bytes >= self.config.segment_bytes || better_bookies)
    }

    /// A segment is kept open even with nothing to write, so that writes do not depend on the metadata store.
    pub(super) fn wants_segment(&self) -> bool {
        !self.closing || !self.unsettled.is_empty()
    }

    pub(super) fn open_next(&mut self) -> bool {
        let Quorum { write, ack } = self.config.quorum;
        let bookies =
            self.placement.choose(SegmentId { shard: self.shard, number: self.wanted.next_number }, write, ack);
        let enough = bookies.len() >= ack;
        if enough {
            self.wanted.open(bookies, ack);
        }
        enough
    }
}
