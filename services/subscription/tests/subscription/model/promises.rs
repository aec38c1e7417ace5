//! What must hold of every delivery and every report, given the model.

use esker_subscription::{Machine, Visitor};
use esker_types::Offset;
use esker_types::subscription::{Stamp, SubscriptionType};

use super::{Model, Record, State};

impl Model {
    fn key_of(&self, record: &Record) -> Option<u32> {
        record.entry?.key.filter(|_| self.config.kind == SubscriptionType::KeyShared)
    }

    /// Those that it keeps its order with: of its key, or else without one.
    fn peers(&self, record: &Record) -> impl Iterator<Item = &Record> {
        let key = self.key_of(record);
        self.records.iter().filter(move |other| self.key_of(other) == key)
    }

    fn is_waiting(&self, record: &Record) -> bool {
        let is_open = record.state == State::Open || (record.state == State::Unseen && record.passes(&self.config));
        is_open && record.lease.is_none()
    }

    fn is_ready(&self, record: &Record) -> bool {
        self.is_waiting(record) && record.due.max(record.not_before).is_none_or(|time| time <= self.now)
    }

    pub fn check_delivery(&mut self, to: &Visitor, stamp: Stamp) {
        let record = &self.at(stamp.offset.0).clone();
        assert!(self.is_ready(record), "{record:?} is delivered at {:?}", self.now);
        assert_eq!(stamp.delivery, record.deliveries + 1, "the delivery count of {record:?}");
        if self.key_of(record).is_some() || self.config.kind.has_one_active_consumer() {
            let elsewhere = self.peers(record).find(|it| it.lease.as_ref().is_some_and(|lease| lease.holder != *to));
            assert!(elsewhere.is_none(), "{record:?} goes to {to:?} beside {elsewhere:?}");
        }
    }

    /// For a receive that took no time. `alone` says that no other is under way, with records that it has not shown.
    pub fn check_order(&mut self, to: &Visitor, ticket: u64, stamp: Stamp, alone: bool) {
        let record = &self.at(stamp.offset.0).clone();
        let has_key = self.key_of(record).is_some();
        for earlier in self.peers(record).filter(|other| other.offset < record.offset && (has_key || alone)) {
            // A delayed record has no place among plain ones until its first delivery.
            let has_place = earlier.due.is_none()
                || earlier.deliveries > 0
                || (earlier.due <= record.due && record.deliveries == 0);
            let comes_first = if has_key { self.is_waiting(earlier) } else { self.is_ready(earlier) };
            assert!(!(has_place && comes_first), "{record:?} overtakes {earlier:?}");
            let may_be_lost = to.session.is_none() && earlier.lease.as_ref().is_some_and(|it| it.ticket != ticket);
            assert!(!(has_key && may_be_lost), "{record:?} follows {earlier:?}, whose answer may have been lost");
        }
        let in_flight = self.peers(record).filter(|other| has_key && other.lease.is_some()).count() as u32;
        assert!(self.config.max_per_key.is_none_or(|most| in_flight < most), "{record:?} exceeds max_per_key");
    }

    /// Once every consumer has received all that it can, a record waits only for its time or for its own key.
    pub fn check_nothing_is_stalled(&self) {
        for record in self.records.iter().filter(|record| self.is_ready(record)) {
            let is_held = |other: &Record| other.state == State::Open && other.not_before > Some(self.now);
            let blocks = |other: &Record| other.lease.is_some() || (other.offset < record.offset && is_held(other));
            assert!(self.key_of(record).is_some() && self.peers(record).any(blocks), "{record:?} is not delivered");
        }
    }

    fn unacknowledged(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.state != State::Done)
    }

    pub fn check_figures(&self, machine: &Machine, end: u64, is_gathering: bool) {
        let progress = machine.progress();
        assert_eq!(progress.backlog(Offset(end)), self.unacknowledged().count() as u64, "the backlog");
        assert_eq!(progress.floor.0, self.unacknowledged().next().map_or(end, |record| record.offset), "the floor");
        assert_eq!(progress.counters, self.counters);
        let dead = self.records.iter().filter_map(|record| match &record.state {
            State::Dead(reason) => Some((record.offset, record.deliveries, reason.clone())),
            _ => None,
        });
        let letters = machine.dead_letters().map(|it| (it.offset.0, it.deliveries, it.reason.to_string()));
        assert_eq!(letters.collect::<Vec<_>>(), dead.collect::<Vec<_>>(), "the dead letters");

        let (wakes, timeout) = (machine.next_deadline(), self.leases().map(|lease| lease.deadline).min());
        assert!(wakes.is_none_or(|time| time > self.now), "its timer would spin");
        assert!(timeout.is_none() || (wakes.is_some() && wakes <= timeout), "its timer would miss a timeout");
        let due = self.unacknowledged().filter(|record| record.state != State::Unseen).filter_map(|it| it.due).min();
        assert!(due.is_none() || machine.earliest_delay().is_some_and(|time| Some(time) <= due), "the earliest delay");

        let consumers = machine.consumers();
        let active = consumers.iter().filter(|consumer| consumer.active).count();
        assert!(active <= 1 || !self.config.kind.has_one_active_consumer());
        assert!(consumers.len() <= 1 || self.config.kind != SubscriptionType::Exclusive);
        assert_eq!(consumers.iter().map(|consumer| consumer.in_flight).sum::<u64>(), progress.in_flight);
        if !is_gathering {
            assert_eq!(progress.in_flight, self.leases().count() as u64, "in flight");
            for consumer in consumers {
                let held = self.leases().filter(|lease| lease.holder.name == consumer.name).count();
                assert_eq!(consumer.in_flight, held as u64, "in flight at {}", consumer.name);
            }
        }
    }

    /// Once the machine has read all that it wants.
    pub fn check_delays(&self, machine: &Machine) {
        let coming = || self.unacknowledged().filter_map(|record| record.due).filter(|due| *due > self.now);
        assert_eq!(machine.progress().delayed, coming().count() as u64, "delayed");
        let wakes_by = |due| machine.next_deadline().is_some_and(|time| time <= due);
        assert!(coming().min().is_none_or(wakes_by), "its timer would miss a delayed record");
    }
}
