//! Records whose acknowledgement waits for a transaction's outcome.

use esker_types::{Error, Offset, Result, Timestamp, limits};
use roaring::RoaringTreemap;

use super::Machine;
use crate::ledger::within;

impl Machine {
    /// The first of these that is acknowledged or a dead letter already.
    pub fn first_settled(&self, offsets: &RoaringTreemap) -> Result<Option<Offset>> {
        self.check_exist(offsets.max().map(Offset))?;
        let is_open = |offset: &u64| self.ledger.is_pending(*offset) && !self.ledger.dead().contains_key(offset);
        let seen = within(offsets, 0..self.ledger.frontier()).find(|offset| !is_open(offset));
        Ok(seen.or_else(|| (offsets & self.ledger.acked_ahead()).min()).map(Offset))
    }

    /// `last`, and whatever else [`Self::ack_through`] would acknowledge.
    pub fn covered_through(&self, last: Offset) -> Result<RoaringTreemap> {
        self.check_cumulative(last)?;
        let unseen = self.ledger.frontier()..last.0;
        if unseen.end.saturating_sub(unseen.start) > limits::TRANSACTION_SPAN {
            return Err(Error::too_large(format!(
                "in a transaction, an ack may cover {} records that were never delivered",
                limits::TRANSACTION_SPAN
            )));
        }
        let seen = within(self.ledger.plain(), 0..last.0).chain(within(self.ledger.delivered(), 0..last.0));
        let mut covered: RoaringTreemap = seen.filter(|offset| !self.ledger.dead().contains_key(offset)).collect();
        covered.insert_range(unseen);
        covered -= self.ledger.acked_ahead();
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

    /// Ends [`Self::withhold`] as an ack would. A run from the frontier on is passed in one step, however long it is.
    pub fn ack_withheld(&mut self, offsets: &RoaringTreemap) -> Result<()> {
        self.check_exist(offsets.max().map(Offset))?;
        let (frontier, end) = (self.ledger.frontier(), offsets.max().map_or(0, |last| last + 1));
        let mut ahead = offsets | self.ledger.acked_ahead();
        ahead.remove_range(..frontier);
        let is_run = end > frontier && ahead.rank(end - 1) == end - frontier;
        for offset in within(offsets, 0..if is_run { frontier } else { end }) {
            self.counters.acked += u64::from(self.settle(offset));
        }
        if is_run {
            self.counters.acked += self.ledger.pass(end);
        }
        Ok(())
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
