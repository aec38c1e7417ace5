//! How a delivery ends: acknowledged, returned, or given up on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use esker_types::subscription::{Nack, Stamp};
use esker_types::{Error, ErrorCode, Offset, Result};
use serde::{Deserialize, Serialize};

use super::Machine;
use crate::consumers::ConsumerId;
use crate::leases::Handout;
use crate::queue::Traits;

/// Why a record in flight comes back.
pub(super) enum Return {
    Nacked {
        delay: Option<Duration>,
        reason: Arc<str>,
    },
    TimedOut,
    Left,
    /// It never reached the consumer, so the delivery does not count.
    Undelivered,
    /// Its order was not sealed, so the delivery has not been counted.
    Unsealed,
}

/// A record that has used up its deliveries. It stays in the backlog until [`Machine::bury`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub offset: Offset,
    pub deliveries: u32,
    pub reason: Arc<str>,
}

impl Machine {
    pub(super) fn check_exist(&self, offsets: impl IntoIterator<Item = Offset>) -> Result<()> {
        let Some(Offset(offset)) = offsets.into_iter().find(|offset| offset.0 >= self.topic.end) else { return Ok(()) };
        let message = format!("there is no record at offset {offset}: the topic ends at {}", self.topic.end);
        Err(Error::new(ErrorCode::OffsetOutOfRange, message).with("end_offset", self.topic.end))
    }

    /// The handout's slot and consumer, if this very delivery is in flight.
    pub(super) fn holder_of(&self, stamp: &Stamp) -> Option<(u32, ConsumerId)> {
        let (slot, handout) = self.leases.handout_of(stamp.offset.0)?;
        let deliveries = self.ledger.deliveries(stamp.offset.0);
        // No count is kept of a record that a late ack has settled.
        (handout.serial == stamp.serial && [0, stamp.delivery].contains(&deliveries))
            .then_some((slot, handout.consumer))
    }

    /// Hears the consumers that hold these deliveries, and gives those that are not in flight.
    pub(super) fn hear_holders(&mut self, stamps: &[Stamp]) -> Result<Vec<Stamp>> {
        self.check_exist(stamps.iter().map(|stamp| stamp.offset))?;
        let (mut stale, mut heard) = (Vec::new(), None);
        for stamp in stamps {
            match self.holder_of(stamp) {
                Some((_, holder)) if heard.replace(holder) != Some(holder) => self.hear(holder),
                Some(_) => {}
                None => stale.push(*stamp),
            }
        }
        Ok(stale)
    }

    /// Gives the deliveries that were no longer in flight, and so are left alone.
    pub fn nack(&mut self, stamps: &[Stamp], nack: &Nack) -> Result<Vec<Stamp>> {
        let stale = self.hear_holders(stamps)?;
        let reason = nack.reason.as_ref().map_or("nack".into(), |reason| format!("nack: {reason}").into());
        let why = Return::Nacked { delay: nack.delay, reason };
        for stamp in stamps {
            if self.holder_of(stamp).is_some() {
                self.return_record(stamp.offset.0, &why);
            }
        }
        Ok(stale)
    }

    /// The deliveries time out `by` from now, unless they had longer. Gives those that were no longer in flight.
    pub fn extend(&mut self, stamps: &[Stamp], by: Duration) -> Result<Vec<Stamp>> {
        let stale = self.hear_holders(stamps)?;
        let deadline = self.now.plus(by);
        let mut successors = HashMap::<(ConsumerId, u16), u32>::new();
        for stamp in stamps {
            let handout = self.holder_of(stamp).and_then(|(slot, _)| self.leases.handout(slot));
            let Some(&Handout { consumer, serial, ticket, .. }) =
                handout.filter(|handout| handout.deadline.is_some_and(|present| present < deadline))
            else {
                continue;
            };
            let successor = *successors.entry((consumer, serial)).or_insert_with(|| {
                let (given_at, offsets) = (self.now, <_>::default());
                self.leases.open(Handout { consumer, serial, ticket, given_at, deadline: None, offsets })
            });
            if let Some((lease, _)) = self.leases.end(stamp.offset.0, true) {
                self.leases.grant(successor, stamp.offset.0, lease.traits);
            }
        }
        successors.into_values().for_each(|slot| self.leases.seal(slot, deadline, self.bounds.handout_records));
        Ok(stale)
    }

    pub fn dead_letters(&self) -> impl Iterator<Item = DeadLetter> {
        self.ledger.dead().iter().map(|(offset, reason)| DeadLetter {
            offset: Offset(*offset),
            deliveries: self.ledger.deliveries(*offset),
            reason: reason.clone(),
        })
    }

    /// These dead letters are durable in the dead-letter topic.
    pub fn bury(&mut self, offsets: impl IntoIterator<Item = Offset>) {
        for Offset(offset) in offsets {
            if self.ledger.dead().contains_key(&offset) {
                self.counters.dead_lettered += u64::from(self.settle(offset));
            }
        }
    }

    /// Makes records deliverable again, as if for the first time. Gives those that the topic does not hold.
    pub fn revive(&mut self, offsets: &[Offset]) -> Vec<Offset> {
        let (held, lost): (Vec<Offset>, _) = offsets.iter().partition(|offset| self.topic.contains(&offset.0));
        self.leases.rewrite_outdated();
        for Offset(offset) in held {
            if offset >= self.ledger.frontier() {
                self.ledger.unsettle_ahead(offset);
                continue;
            }
            if self.ledger.dead().contains_key(&offset) || !self.ledger.is_pending(offset) {
                self.settle(offset);
                self.ledger.open(offset);
                self.unread.insert(offset);
            }
        }
        lost
    }

    /// Takes a record out of every place, and says whether it was unacknowledged.
    pub(super) fn settle(&mut self, offset: u64) -> bool {
        let was_open = self.close(offset);
        if self.end_lease(offset, !was_open).is_none() {
            self.queue.remove(offset);
            self.unread.remove(offset);
        }
        was_open
    }

    pub(super) fn close(&mut self, offset: u64) -> bool {
        self.delays.forget(offset);
        self.ledger.settle(offset)
    }

    fn end_lease(&mut self, offset: u64, rewrite: bool) -> Option<Traits> {
        let (lease, consumer) = self.leases.end(offset, rewrite)?;
        self.unread_leases.remove(offset);
        if let Some(key) = lease.traits.key {
            self.queue.keys.end_flight(key, offset);
        }
        self.count_in_flight(consumer, -1);
        Some(lease.traits)
    }

    pub(super) fn return_handout(&mut self, slot: u32, why: &Return) {
        let Some(handout) = self.leases.handout(slot) else { return };
        let (offsets, why) =
            (handout.offsets.clone(), if handout.deadline.is_some() { why } else { &Return::Unsealed });
        offsets.into_iter().for_each(|offset| self.return_record(offset, why));
        self.leases.close(slot);
    }

    /// `None` unless the record was in flight, and is still to be acknowledged.
    pub(super) fn take_from_consumer(&mut self, offset: u64) -> Option<Traits> {
        if let Some(key) = self.leases.get_mut(offset).and_then(|lease| lease.traits.key) {
            self.queue.keys.stop_flow(key);
        }
        self.end_lease(offset, true).filter(|_| self.ledger.is_pending(offset))
    }

    fn return_record(&mut self, offset: u64, why: &Return) {
        let Some(traits) = self.take_from_consumer(offset) else { return };
        let deliveries = self.ledger.deliveries(offset);
        let is_spent = self.config.max_deliveries.is_some_and(|most| deliveries >= most);
        match why {
            Return::Undelivered => {
                self.ledger.set_deliveries(offset, deliveries.saturating_sub(1), None);
                self.counters.delivered = self.counters.delivered.saturating_sub(1);
                self.counters.redeliveries = self.counters.redeliveries.saturating_sub(u64::from(deliveries > 1));
                // After a restore it comes due again with its page, so that it overtakes none that were due before it.
                if deliveries == 1 && self.ledger.delayed().contains(offset) && !self.delays.due().contains_key(&offset)
                {
                    return;
                }
            }
            Return::Nacked { reason, .. } if is_spent => return self.ledger.set_dead(offset, Some(reason.clone())),
            Return::TimedOut if is_spent => return self.ledger.set_dead(offset, Some("ack timeout".into())),
            Return::Left if is_spent => return self.ledger.set_dead(offset, Some("consumer left".into())),
            Return::Nacked { delay, .. } => {
                let delay = delay.or(self.config.backoff.map(|backoff| backoff.after(deliveries)));
                let not_before = delay.filter(|delay| !delay.is_zero()).map(|delay| self.now.plus(delay));
                self.ledger.set_deliveries(offset, deliveries, not_before);
            }
            Return::TimedOut | Return::Left | Return::Unsealed => {}
        }
        self.enqueue(offset, traits);
    }
}
