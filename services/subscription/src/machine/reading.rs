//! What the machine needs to have read, and what it makes of the records.

use std::ops::Range;

use esker_types::{Batch, Bundling, Offset, StoredRecord, Timestamp};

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
    /// takes to deliver the records that it already has, unless it has none: then waiting would free no memory.
    pub fn wanted(&mut self, read_ahead: bool) -> Option<Wanted> {
        let read_ahead =
            read_ahead || (self.queue.last().is_none() && self.leases.len() == 0 && self.ledger.dead().is_empty());
        if self.delays.is_restoring() {
            return self.pages_by(self.now);
        }
        while self.unread.is_empty()
            && let Some(offsets) = self.queue.keys.refill()
        {
            // A listed record may have been acknowledged, and even reopened since.
            for offset in offsets {
                if self.ledger.is_pending(offset) && self.is_at_large(offset) {
                    self.unread.insert(offset);
                }
            }
        }
        let is_needed = |offset: &u64| read_ahead || self.queue.last().is_none_or(|last| last > *offset);
        if let Some(offset) = self.unread_leases.min().or(self.unread.min().filter(is_needed)) {
            return Some(self.records_from(offset));
        }
        let frontier = Some(self.ledger.frontier()).filter(|frontier| *frontier < self.topic.end);
        let obsolete = self.pages_by(Timestamp(i64::MAX)).filter(|_| self.ledger.delayed().is_empty());
        self.pages_by(self.now).or(frontier.map(|offset| self.records_from(offset))).or(obsolete).filter(|_| read_ahead)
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

    pub(super) fn pages_by(&self, time: Timestamp) -> Option<Wanted> {
        self.delays.wanted(time).map(|after| Wanted::Pages { after, version: self.delays.version })
    }

    /// `more` says that other pages may follow these.
    pub fn load_pages(&mut self, version: u64, pages: Vec<Page>, more: bool) {
        if version == self.delays.version {
            self.delays.load(pages, more, self.now, self.ledger.delayed());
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
                // One that a new filter refuses is judged if it returns.
                let traits = self.traits_of(&stored);
                let passes = self.filter.passes(&stored.record);
                self.learn_lease(offset, if passes { traits } else { Traits { key: traits.key, ..Traits::UNKNOWN } });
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
        // Clients that take bundles drop whatever comes behind their cumulative ack.
        let keeps_order = self.config.keeps_bundles && self.config.kind.has_one_active_consumer();
        let delayed_until = stored.record.deliver_at.filter(|time| *time > stored.publish_time && !keeps_order);
        if offset < self.expired.0 && delayed_until.is_none_or(|time| time <= self.expired.1) {
            self.counters.skipped += 1;
            return;
        }
        match delayed_until {
            Some(_) => self.ledger.open_delayed(offset),
            None => self.ledger.open(offset),
        }
        if delayed_until.is_none_or(|time| self.delays.add(offset, time, self.now)) {
            self.queue.push(offset, self.traits_of(stored), None);
        }
    }

    fn traits_of(&self, stored: &StoredRecord<'_>) -> Traits {
        let bundling = if self.config.keeps_bundles { Bundling::of(&stored.record) } else { Bundling::default() };
        let key = match (self.is_keyed(), self.config.keeps_bundles) {
            (false, _) => None,
            (true, false) => stored.record.key.map(KeyHash::of),
            (true, true) => bundling.route_hash(stored.record.key).map(KeyHash::new),
        };
        Traits { size: stored.record.size() as u32, key, continues: bundling.continues }
    }

    pub(super) fn enqueue(&mut self, offset: u64, traits: Traits) {
        if traits.need_reading() {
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

    /// The records in `offsets` that wait for a consumer, so that their bytes are worth keeping at hand. In no order.
    pub fn awaited_in(&self, offsets: Range<Offset>) -> impl Iterator<Item = Offset> {
        self.queue.all_in(offsets.start.0..offsets.end.0).map(Offset)
    }

    /// The first part of `wanted` that is worth one read: it ends before more than `reach` records that are of no use.
    pub fn useful_part(&self, wanted: Range<Offset>, reach: u64) -> Range<Offset> {
        const LOOK_AHEAD: usize = 65_536;
        if !self.unread.contains(wanted.start.0) {
            return wanted;
        }
        let mut last = wanted.start.0;
        for offset in within(&self.unread, last..wanted.end.0).take(LOOK_AHEAD) {
            if offset > last + reach {
                break;
            }
            last = offset;
        }
        wanted.start..if last + reach >= self.ledger.frontier() { wanted.end } else { Offset(last + 1) }
    }
}
