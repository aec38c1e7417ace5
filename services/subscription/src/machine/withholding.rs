//! Records whose acknowledgement waits for a transaction's outcome.

use esker_types::{Error, Offset, Result, Timestamp, limits};
use roaring::RoaringTreemap;

use super::Machine;
use crate::ledger::within;

impl Machine {
    /// The first of these that is acknowledged or a dead letter already.
    pub fn first_settled(&self, offsets: &RoaringTreemap) -> Result<Option<Offset>> {
        self.check_exist(offsets.max().map(Offset))?;
        let is_open = |offset: u64| match offset < self.ledger.frontier() {
            true => self.ledger.is_pending(offset) && !self.ledger.dead().contains_key(&offset),
            false => !self.ledger.acked_ahead().contains(offset),
        };
        Ok(offsets.iter().find(|offset| !is_open(*offset)).map(Offset))
    }

    /// `last`, and whatever else [`Self::ack_through`] would acknowledge.
    pub fn covered_through(&self, last: Offset) -> Result<RoaringTreemap> {
        self.check_cumulative(last)?;
        let unseen = self.ledger.frontier()..last.0;
        if unseen.end.saturating_sub(unseen.start) > limits::ACK_RECORDS as u64 {
            return Err(Error::too_large(format!(
                "in a transaction, an ack may cover {} records that were never delivered",
                limits::ACK_RECORDS
            )));
        }
        let seen = within(self.ledger.plain(), 0..last.0).chain(within(self.ledger.delivered(), 0..last.0));
        let mut covered: RoaringTreemap = seen.filter(|offset| !self.ledger.dead().contains_key(offset)).collect();
        covered.extend(unseen.filter(|offset| !self.ledger.acked_ahead().contains(*offset)));
        covered.insert(last.0);
        Ok(covered)
    }

    /// Those that have been delivered leave their consumers, and go to no other before `until`. Their keys wait too.
    pub fn withhold(&mut self, offsets: &RoaringTreemap, until: Timestamp) {
        for offset in offsets & self.ledger.delivered() {
            self.ledger.set_deliveries(offset, self.ledger.deliveries(offset), Some(until));
            match self.take_from_consumer(offset) {
                Some(traits) => self.enqueue(offset, traits),
                None => self.read_again(offset),
            }
        }
    }

    /// Ends [`Self::withhold`] as a nack would.
    pub fn stop_withholding(&mut self, offsets: &RoaringTreemap) {
        for offset in offsets & self.ledger.delivered() {
            if self.leases.handout_of(offset).is_some() || self.ledger.dead().contains_key(&offset) {
                continue;
            }
            let deliveries = self.ledger.deliveries(offset);
            self.ledger.set_deliveries(offset, deliveries, None);
            self.read_again(offset);
            if self.config.max_deliveries.is_some_and(|most| deliveries >= most) {
                self.unread.remove(offset);
                self.ledger.set_dead(offset, Some("transaction aborted".into()));
            }
        }
    }

    fn read_again(&mut self, offset: u64) {
        self.queue.remove(offset);
        self.unread.insert(offset);
    }
}
