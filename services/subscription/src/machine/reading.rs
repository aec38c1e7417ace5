//! What the machine needs to have read, and what it makes of the records.

use std::ops::Range;

use esker_types::{Batch, Offset, StoredRecord, Timestamp};

use super::Machine;
use crate::keys::KeyHash;
use crate::ledger::within;
use crate::queue::Traits;
use crate::stored::{Page, PageKey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Some of the first records in this range, for [`Machine::examine`].
    Records(Range<Offset>),
    /// Some of the first pages after this one, for [`Machine::load_pages`]. All changes must be stored before.
    Pages { after: Option<PageKey>, version: u64 },
}

impl Machine {
    /// What to read next for a consumer that has nothing to take. Without `read_ahead` it asks only for what it
    /// takes to deliver the records that it already has.
    pub fn wanted(&mut self, read_ahead: bool) -> Option<Wanted> {
        while self.unread.is_empty()
            && let Some(offsets) = self.queue.keys.refill()
        {
            // A listed record may have been acknowledged, and even reopened since.
            for offset in offsets {
                if self.ledger.pending().contains(offset) && self.is_at_large(offset) {
                    self.unread.insert(offset);
                }
            }
        }
        let is_needed = |offset: &u64| read_ahead || self.queue.last().is_none_or(|last| last > *offset);
        if let Some(offset) = self.unread_leases.min().or(self.unread.min().filter(is_needed)) {
            return Some(self.records_from(offset));
        }
        let frontier = Some(self.ledger.frontier()).filter(|frontier| *frontier < self.topic.end);
        self.pages_by(self.now).or(frontier.map(|offset| self.records_from(offset))).filter(|_| read_ahead)
    }

    /// Whether a pending record is neither waiting, in flight nor dead.
    fn is_at_large(&self, offset: u64) -> bool {
        !self.queue.has_any_in(offset..offset + 1)
            && self.leases.handout_of(offset).is_none()
            && !self.ledger.dead().contains_key(&offset)
    }

    fn records_from(&self, offset: u64) -> Wanted {
        Wanted::Records(Offset(offset)..Offset(self.topic.end))
    }

    fn pages_by(&self, time: Timestamp) -> Option<Wanted> {
        self.delays.wanted(time).map(|after| Wanted::Pages { after, version: self.delays.version })
    }

    /// `more` says that other pages may follow these.
    pub fn load_pages(&mut self, version: u64, pages: Vec<Page>, more: bool) {
        if version == self.delays.version {
            self.delays.load(pages, more, self.now);
            self.tick(self.now);
        }
    }

    /// `batch` holds every record that exists in `span`. An offset without one counts as acknowledged.
    pub fn examine(&mut self, span: Range<Offset>, batch: &Batch) {
        let span = span.start.0..span.end.0;
        let reaches_frontier = span.start <= self.ledger.frontier();
        for stored in batch {
            let offset = stored.offset.0;
            if offset >= self.ledger.frontier() {
                if reaches_frontier && !self.ledger.acked_ahead().contains(offset) {
                    self.admit(&stored);
                }
            } else if self.unread.remove(offset) {
                if self.filter.passes(&stored.record) {
                    self.enqueue(offset, self.traits_of(&stored));
                } else {
                    self.settle(offset);
                }
            } else if self.unread_leases.remove(offset) {
                self.learn_lease(offset, self.traits_of(&stored));
            }
        }
        let gone: Vec<u64> =
            within(&self.unread, span.clone()).chain(within(&self.unread_leases, span.clone())).collect();
        gone.into_iter().for_each(|offset| _ = self.settle(offset));
        if reaches_frontier {
            self.ledger.pass(span.end);
        }
    }

    fn admit(&mut self, stored: &StoredRecord<'_>) {
        let offset = stored.offset.0;
        if !self.filter.passes(&stored.record) {
            return;
        }
        let delayed_until = stored.record.deliver_at.filter(|time| *time > stored.publish_time);
        if offset < self.expired.0 && delayed_until.is_none_or(|time| time <= self.expired.1) {
            self.counters.skipped += 1;
            return;
        }
        self.ledger.open(offset);
        if let Some(time) = delayed_until {
            self.ledger.delay(offset);
            self.delays.add(offset, time, self.now);
        }
        if delayed_until.is_none_or(|time| time <= self.now) {
            self.queue.push(offset, self.traits_of(stored), None);
        }
    }

    fn traits_of(&self, stored: &StoredRecord<'_>) -> Traits {
        let key = stored.record.key.filter(|_| self.is_keyed()).map(KeyHash::of);
        Traits { size: stored.record.size() as u32, key }
    }

    pub(super) fn enqueue(&mut self, offset: u64, traits: Traits) {
        if traits == Traits::UNKNOWN {
            self.unread.insert(offset);
        } else {
            self.queue.push(offset, traits, self.ledger.not_before(offset).filter(|time| *time > self.now));
        }
    }

    fn learn_lease(&mut self, offset: u64, traits: Traits) {
        self.leases.get_mut(offset).into_iter().for_each(|lease| lease.traits = traits);
        if let (Some(key), Some((_, handout))) = (traits.key, self.leases.handout_of(offset)) {
            self.queue.keys.start_flight(key, offset, handout.consumer);
        }
    }

    /// Whether a record in `offsets` waits for a consumer, so that its bytes are worth keeping at hand.
    pub fn awaits_any_in(&self, offsets: Range<Offset>) -> bool {
        self.queue.has_any_in(offsets.start.0..offsets.end.0)
    }

    /// Applies a TTL: passes over the records below `below`, which were published by `time`, except those that
    /// were delayed past `time`. Call it again after reading what it asks for.
    pub fn expire(&mut self, below: Offset, time: Timestamp) -> Option<Wanted> {
        let below = below.0.min(self.topic.end);
        self.expired = (below, time);
        let mut old = self.ledger.pending() - self.ledger.delayed();
        old.remove_range(below..);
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
