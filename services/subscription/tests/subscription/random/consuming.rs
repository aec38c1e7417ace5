//! What consumers do in a random run. One that crashes is simply not chosen for a while.

use esker_subscription::Visitor;
use esker_types::subscription::{Nack, Stamp, SubscriptionType};
use esker_types::{ErrorCode, Offset};
use rand::RngExt;

use super::Run;
use crate::rig::{SECOND, Visit, connected, http};

impl Run {
    fn visitor(&self, name: &str) -> Visitor {
        match name.strip_prefix("connected-") {
            Some(number) => connected(name, self.session[number.parse::<usize>().unwrap()]),
            None => http(name),
        }
    }

    fn any_visitor(&mut self) -> Visitor {
        let attached = self.rig.machine.consumers();
        if let Some(first) = attached.first().filter(|_| self.random.random_bool(0.4)) {
            return self.visitor(first.name.as_str());
        }
        let (number, is_connected) = (self.random.random_range(0..3), self.random.random());
        self.session[number] += u64::from(self.random.random_bool(0.1));
        self.visitor(&format!("{}-{number}", if is_connected { "connected" } else { "http" }))
    }

    /// `None` if it is refused.
    fn begin(&mut self, visitor: &Visitor, records: usize, bytes: usize, window: u64) -> Option<Visit> {
        let is_taken = self.model.config.kind == SubscriptionType::Exclusive
            && self.rig.machine.consumers().iter().any(|consumer| consumer.name != visitor.name);
        let begun = self.rig.begin(visitor, records, bytes, window);
        assert_eq!(begun.as_ref().err().map(|error| error.code), is_taken.then_some(ErrorCode::ConsumerConflict));
        let mut visit = begun.ok()?;
        self.model.take_back("consumer left", |lease| lease.holder.name == visitor.name && lease.holder != *visitor);
        self.rig.gather(&mut visit);
        self.follow_reading();
        Some(visit)
    }

    fn note_end_of(&mut self, visit: &Visit) {
        if self.rig.machine.in_flight_at(visit.consumer).is_some() {
            self.model.heard.insert(visit.visitor.name.clone(), self.rig.now);
        }
    }

    fn answer(&mut self, visit: &Visit, took_no_time: bool) -> Vec<Stamp> {
        let stamps = self.rig.answer(visit);
        self.note_end_of(visit);
        assert!(stamps.is_sorted());
        for &stamp in &stamps {
            self.model.check_delivery(&visit.visitor, stamp);
            if took_no_time {
                self.model.check_order(&visit.visitor, visit.ticket, stamp, self.slow_receives.is_empty());
            }
            self.model.deliver(&visit.visitor, visit.ticket, stamp);
        }
        self.follow_reading();
        self.stamps.extend(&stamps);
        stamps
    }

    pub(super) fn receive(&mut self) {
        let (visitor, records) = (self.any_visitor(), self.random.random_range(0..9));
        let (bytes, window) = (self.random.random_range(1..600), self.random.random_range(0..24));
        self.rig.read_ahead = self.random.random_bool(0.9);
        let Some(visit) = self.begin(&visitor, records, bytes, window) else { return };
        let stamps = self.answer(&visit, true);
        let size = |stamp: &Stamp| self.model.at(stamp.offset.0).entry.unwrap().with_record(|record| record.size());
        assert!(stamps.len() <= records && (stamps.len() == 1 || stamps.iter().map(size).sum::<usize>() <= bytes));
        let held = self.model.leases().filter(|lease| lease.holder == visitor).count() as u64;
        assert!(stamps.is_empty() || held <= window, "the window is exceeded");
    }

    pub(super) fn receive_everywhere(&mut self) {
        while !self.slow_receives.is_empty() {
            self.end_slow_receive();
        }
        self.rig.read_ahead = true;
        // A round in which one reconnects or is heard again may free keys for those before it.
        let mut empty_rounds = 0;
        while empty_rounds < 2 {
            let attached = self.rig.machine.consumers();
            let mut visitors: Vec<_> = attached.iter().map(|it| self.visitor(it.name.as_str())).collect();
            if visitors.is_empty() {
                visitors.push(self.any_visitor());
            }
            empty_rounds += 1;
            for visitor in visitors {
                let visit = self.begin(&visitor, usize::MAX, usize::MAX, u64::MAX).unwrap();
                if !self.answer(&visit, true).is_empty() {
                    empty_rounds = 0;
                }
            }
        }
        self.model.check_nothing_is_stalled();
    }

    /// Begins or ends a receive during which other things happen.
    pub(super) fn slow_receive(&mut self) {
        if self.random.random_range(0..2) < self.slow_receives.len() {
            return self.end_slow_receive();
        }
        let (visitor, records) = (self.any_visitor(), self.random.random_range(1..9));
        let visit = self.begin(&visitor, records, usize::MAX, u64::MAX);
        self.slow_receives.extend(visit);
    }

    pub(super) fn end_slow_receive(&mut self) {
        let mut visit = self.slow_receives.remove(self.random.random_range(0..self.slow_receives.len()));
        self.rig.gather(&mut visit);
        self.follow_reading();
        if self.random.random_bool(0.7) {
            self.answer(&visit, false);
        } else {
            self.rig.abandon(&visit);
            self.note_end_of(&visit);
        }
    }

    /// Mostly of deliveries in flight, and also late, stale and repeated ones.
    fn any_stamps(&mut self) -> Vec<Stamp> {
        let in_flight: Vec<Stamp> = self.model.leases().map(|lease| lease.stamp).collect();
        let recent = &self.stamps[self.stamps.len().saturating_sub(30)..];
        let (count, stale_share) = (self.random.random_range(1..8), [0.0, 0.0, 0.5][self.random.random_range(0..3)]);
        if self.random.random_bool(0.3) {
            return in_flight
                .iter()
                .skip(self.random.random_range(0..=in_flight.len() / 2))
                .take(count)
                .copied()
                .collect();
        }
        let pick = |_| {
            let from = if self.random.random_bool(stale_share) { recent } else { &in_flight };
            from.get(self.random.random_range(0..from.len().max(1))).copied()
        };
        (0..count).filter_map(pick).collect()
    }

    pub(super) fn ack(&mut self) {
        let stamps = self.any_stamps();
        self.rig.machine.ack(&stamps).unwrap();
        self.model.ack(&stamps);
    }

    pub(super) fn ack_offsets(&mut self) {
        let offsets = self.any_offsets();
        self.rig.machine.ack_offsets(&offsets.iter().copied().map(Offset).collect::<Vec<_>>()).unwrap();
        offsets.into_iter().for_each(|offset| self.model.ack_offset(offset));
    }

    pub(super) fn ack_through(&mut self) {
        let Some(last) = self.any_offsets().pop() else { return };
        let outcome = self.rig.machine.ack_through(Offset(last));
        if self.model.config.kind.has_one_active_consumer() {
            outcome.unwrap();
            self.model.ack_through(last);
        } else {
            assert!(outcome.unwrap_err().message.contains("takes no cumulative ack"));
        }
    }

    pub(super) fn nack(&mut self) {
        let (stamps, delay) = (self.any_stamps(), Some(self.any_span()).filter(|_| self.random.random()));
        let nack = Nack { delay, reason: self.random.random::<bool>().then(|| "no stock".into()) };
        assert_eq!(self.rig.machine.nack(&stamps, &nack).unwrap(), self.model.nack(&stamps, &nack));
    }

    pub(super) fn extend(&mut self) {
        let (stamps, by) = (self.any_stamps(), 3 * self.any_span());
        assert_eq!(self.rig.machine.extend(&stamps, by).unwrap(), self.model.extend(&stamps, by));
    }

    pub(super) fn give_back(&mut self) {
        let Some(ticket) = self.model.leases().map(|lease| lease.ticket).max() else { return };
        self.rig.machine.give_back(ticket);
        self.model.give_back(ticket);
    }

    pub(super) fn leave(&mut self) {
        let Visitor { name, session, .. } = self.any_visitor();
        let session = session.filter(|_| self.random.random());
        self.rig.machine.leave(&name, session);
        self.model.take_back("consumer left", |it| {
            it.holder.name == name && (session.is_none() || it.holder.session == session)
        });
    }

    /// Each request names deliveries that it could act on, and then an offset that does not exist.
    pub(super) fn be_refused(&mut self) {
        self.store();
        let mut stamps = self.any_stamps();
        stamps.push(Stamp { offset: Offset(self.rig.log.offsets.end), delivery: 1, serial: 1 });
        let (machine, offsets) = (&mut self.rig.machine, stamps.iter().map(|it| it.offset).collect::<Vec<_>>());
        let errors = [
            machine.ack(&stamps).unwrap_err(),
            machine.ack_offsets(&offsets).unwrap_err(),
            machine.nack(&stamps, &Nack::default()).unwrap_err(),
            machine.extend(&stamps, 60 * SECOND).unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.code), [ErrorCode::OffsetOutOfRange; 4]);
        machine.ack_through(Offset::MAX).unwrap_err();
        assert!(!machine.has_changes());
    }
}
