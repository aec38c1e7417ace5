//! Passes over records that nobody has acknowledged: on request, or because they are too old.

use std::ops::Range;

use esker_types::{Offset, Timestamp};
use roaring::RoaringTreemap;

use super::{Machine, Wanted};
use crate::ledger::within;

impl Machine {
    /// Passes over every record below `to`, and gives how many were unacknowledged.
    pub fn skip_to(&mut self, to: Offset) -> u64 {
        let to = to.0.min(self.topic.end);
        let leased = self.leases.in_range(0..to).map(|(offset, _)| offset);
        let mut open: RoaringTreemap = self.ledger.pending_within(0..to).collect();
        open.extend(leased);
        let settled = open.into_iter().filter(|offset| self.settle(*offset)).count() as u64;
        let skipped = settled + self.ledger.pass(to);
        self.counters.skipped += skipped;
        skipped
    }

    /// Passes over these records alone.
    pub fn skip_run(&mut self, run: Range<Offset>) {
        let (run, frontier) = (run.start.0..run.end.0.min(self.topic.end), self.ledger.frontier());
        let mut open: Vec<u64> = self.ledger.pending_within(run.clone()).collect();
        if run.start <= frontier {
            self.counters.skipped += self.ledger.pass(run.end);
        } else {
            open.extend(run);
        }
        self.counters.skipped += open.into_iter().filter(|offset| self.settle(*offset)).count() as u64;
    }

    /// Passes over the oldest `count` unacknowledged records, and gives how many there were.
    pub fn skip_oldest(&mut self, count: u64) -> u64 {
        let first_kept = self.ledger.pending_within(0..u64::MAX).nth(count as usize);
        let to = first_kept.unwrap_or_else(|| {
            let mut to = self.ledger.frontier().saturating_add(count - self.ledger.pending_count());
            let mut acked = self.ledger.acked_ahead().iter();
            while acked.next().is_some_and(|offset| offset < to) {
                to = to.saturating_add(1);
            }
            to
        });
        self.skip_to(Offset(to))
    }

    /// Applies a TTL: passes over the records below `below`, which were published by `time`, except those that
    /// were delayed past `time`. Call it again after reading what it asks for.
    pub fn expire(&mut self, below: Offset, time: Timestamp) -> Option<Wanted> {
        let below = below.0.min(self.topic.end);
        self.expired = (below, time);
        let mut old: RoaringTreemap = within(self.ledger.plain(), 0..below).collect();
        old.extend(self.delays.due().range(..below).filter(|(_, due)| **due <= time).map(|(offset, _)| *offset));
        for offset in old {
            // One that has used up its deliveries still goes to the dead-letter topic.
            if !self.ledger.dead().contains_key(&offset) {
                self.counters.skipped += u64::from(self.settle(offset));
            }
        }
        let unseen = self.ledger.frontier()..below;
        self.pages_by(time).or((!unseen.is_empty()).then_some(Wanted::Records(Offset(unseen.start)..Offset(below))))
    }

    /// No unacknowledged record has a `deliver_at` before this.
    pub fn earliest_delay(&self) -> Option<Timestamp> {
        let earliest = self.delays.due().values().copied().chain(self.delays.earliest()).min();
        earliest.filter(|_| !self.ledger.delayed().is_empty())
    }
}
