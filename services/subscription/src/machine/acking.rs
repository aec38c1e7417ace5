//! Acknowledgements: by ack id, by offset and cumulative.

use esker_types::subscription::Stamp;
use esker_types::{Error, Offset, Result};
use roaring::RoaringTreemap;

use super::Machine;
use crate::leases::Handout;
use crate::ledger::within;

impl Machine {
    /// An ack that comes after its timeout still counts: the work is done.
    pub fn ack(&mut self, stamps: &[Stamp]) -> Result<()> {
        self.check_exist(stamps.iter().map(|stamp| stamp.offset))?;
        for run in stamps.chunk_by(|one, next| one.offset.next() == next.offset && one.serial == next.serial) {
            if self.ack_together(run).is_none() {
                self.ack_each(run)?;
            }
        }
        Ok(())
    }

    /// The usual case, at half the cost: neighbours without a key or a delay, from one receive and in time.
    fn ack_together(&mut self, stamps: &[Stamp]) -> Option<()> {
        let first = stamps.first().filter(|_| !self.is_keyed())?;
        let (slot, consumer) = self.holder_of(first)?;
        let run = first.offset.0..first.offset.0 + stamps.len() as u64;
        let has_all = |set: &RoaringTreemap| set.contains_range(run.clone());
        (has_all(&self.leases.handout(slot)?.offsets) && has_all(self.ledger.plain())).then(|| {
            self.hear(consumer);
            self.ledger.settle_run(run.clone());
            self.leases.end_run(slot, run);
            self.count_in_flight(consumer, -(stamps.len() as i64));
            self.counters.acked += stamps.len() as u64;
        })
    }

    fn ack_each(&mut self, stamps: &[Stamp]) -> Result<()> {
        let late = !self.hear_holders(stamps)?.is_empty();
        for stamp in stamps {
            let offset = stamp.offset.0;
            // The key stays with whoever has the record now, who may be working on it.
            let lingers = late && self.is_keyed() && self.holder_of(stamp).is_none();
            let was_open = match lingers.then(|| self.leases.handout_of(offset)).flatten() {
                Some((slot, Handout { deadline: Some(_), .. })) => {
                    self.leases.rewrite(slot);
                    self.close(offset)
                }
                _ => self.settle(offset),
            };
            self.counters.acked += u64::from(was_open);
        }
        Ok(())
    }

    pub fn ack_offsets(&mut self, offsets: &[Offset]) -> Result<()> {
        self.check_exist(offsets.iter().copied())?;
        for offset in offsets {
            self.counters.acked += u64::from(self.settle(offset.0));
        }
        Ok(())
    }

    /// Leaves out what the consumer cannot have meant: dead letters, and the delayed records that it has read and
    /// not delivered.
    pub fn ack_through(&mut self, last: Offset) -> Result<()> {
        self.check_cumulative(last)?;
        let mut covered: RoaringTreemap = within(self.ledger.plain(), 0..last.0 + 1).collect();
        covered.extend(within(self.ledger.delivered(), 0..last.0 + 1));
        for offset in covered {
            if !self.ledger.dead().contains_key(&offset) {
                self.counters.acked += u64::from(self.settle(offset));
            }
        }
        self.counters.acked += self.ledger.pass(last.0 + 1);
        Ok(())
    }

    pub(super) fn check_cumulative(&self, last: Offset) -> Result<()> {
        if !self.config.kind.has_one_active_consumer() {
            return Err(Error::invalid(format!(
                "a {} subscription takes no cumulative ack, which would cover other consumers' records",
                self.config.kind
            )));
        }
        self.check_exist([last])
    }
}
