//! What producers, operators, time and the broker do in a random run.

use std::time::Duration;

use esker_types::Offset;
use esker_types::subscription::{Backoff, Filter, Match, SubscriptionConfig, SubscriptionType};
use rand::RngExt;

use super::{Random, Run};
use crate::model::Record;
use crate::rig::{DAY, Entry, SECOND};

pub(super) fn any_config(random: &mut Random, kind: SubscriptionType) -> SubscriptionConfig {
    let urgent = Filter { key: None, headers: vec![("urgent".into(), Match::Prefix("y".into()))] };
    SubscriptionConfig {
        kind,
        ack_timeout: [2, 8, 40][random.random_range(0..3)] * SECOND,
        consumer_timeout: [1, 5, 60][random.random_range(0..3)] * SECOND,
        max_deliveries: random.random::<bool>().then(|| random.random_range(1..5)),
        backoff: random.random::<bool>().then_some(Backoff { min: SECOND, max: 6 * SECOND }),
        max_per_key: (kind == SubscriptionType::KeyShared && random.random_bool(0.3))
            .then(|| random.random_range(1..4)),
        filter: random.random_bool(0.3).then_some(urgent),
        ..SubscriptionConfig::default()
    }
}

impl Run {
    pub(super) fn append(&mut self) {
        for _ in 0..self.random.random_range(1..12) {
            let (offset, now) = (self.rig.log.offsets.end, self.rig.now);
            let delay = if self.random.random_bool(0.05) { 90 * DAY } else { 3 * self.any_span() };
            let entry = Entry {
                key: self.random.random_bool(0.9).then(|| self.random.random_range(0..self.keys)),
                urgent: self.random.random_bool(0.7),
                value_bytes: self.random.random_range(0..100),
                deliver_at: self.random.random_bool(self.delayed_share).then(|| now.plus(delay).minus(SECOND)),
            };
            let entry = self.random.random_bool(0.95).then_some(entry);
            match entry {
                Some(entry) => self.rig.log.append(1, now, move |_| entry),
                None => self.rig.log.offsets.end += 1,
            }
            self.model.records.push(Record::new(offset, entry, now));
        }
        self.rig.step();
    }

    pub(super) fn wait(&mut self) {
        let span = self.any_span();
        self.pass(span);
    }

    pub(super) fn restart(&mut self) {
        self.rig.restart();
        self.model = self.durable.clone().restored(&self.model);
        (self.slow_receives, self.slow_read) = (Vec::new(), None);
        self.pass(Duration::ZERO);
    }

    /// Begins or ends a read during which other things happen.
    pub(super) fn slow_read(&mut self) {
        match self.slow_read.take() {
            Some(fetched) => self.rig.tell(fetched),
            None => self.slow_read = self.rig.machine.wanted(true).map(|wanted| self.rig.fetch(wanted)),
        }
    }

    pub(super) fn catch_up(&mut self) {
        self.rig.catch_up();
        self.follow_reading();
        self.model.check_delays(&self.rig.machine);
    }

    pub(super) fn bury(&mut self) {
        self.bury_first(3);
        // A note of a move may be older than an ack or a redrive.
        for offset in self.any_offsets() {
            self.rig.machine.bury([Offset(offset)]);
            self.model.bury(offset);
        }
    }

    pub(super) fn bury_first(&mut self, count: usize) {
        let dead: Vec<Offset> = self.rig.machine.dead_letters().take(count).map(|letter| letter.offset).collect();
        dead.iter().for_each(|offset| self.model.bury(offset.0));
        self.rig.machine.bury(dead);
    }

    pub(super) fn revive(&mut self) {
        let (mut offsets, config) = (self.any_offsets(), self.model.config.clone());
        offsets.extend(self.stamps.iter().rev().map(|stamp| stamp.offset.0).nth(self.random.random_range(0..8)));
        offsets.retain(|offset| self.model.at(*offset).passes(&config));
        let (alive_from, frontier) = (self.rig.log.offsets.start, self.frontier());
        let lost = self.rig.machine.revive(&offsets.iter().copied().map(Offset).collect::<Vec<_>>());
        let (alive, gone): (Vec<u64>, Vec<u64>) = offsets.iter().partition(|offset| **offset >= alive_from);
        assert_eq!(lost, gone.into_iter().map(Offset).collect::<Vec<_>>());
        alive.into_iter().for_each(|offset| self.model.revive(offset, frontier));
    }

    pub(super) fn expire(&mut self) {
        let ttl = 4 * self.any_span();
        let time = self.rig.now.minus(ttl);
        self.rig.expire(ttl);
        self.model.expire(self.rig.log.published_after(time), time);
    }

    pub(super) fn skip(&mut self) {
        let (to, count) = (self.any_position(), self.random.random_range(0..12));
        match self.random.random_range(0..3) {
            0 => assert_eq!(self.rig.machine.skip_to(Offset(to)), self.model.skip_to(to)),
            1 => assert_eq!(self.rig.machine.skip_oldest(count), self.model.skip_oldest(count)),
            _ => {
                self.rig.log.offsets.start = to;
                self.pass(Duration::ZERO);
            }
        }
    }

    /// It may drop the filter but adds none: when a new one takes effect on a record depends on when that is read.
    pub(super) fn reconfigure(&mut self) {
        use SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
        let kinds = [Exclusive, Failover, Shared, KeyShared];
        let kind = *kinds.get(self.random.random_range(0..16)).unwrap_or(&self.model.config.kind);
        let mut config = any_config(&mut self.random, kind);
        config.filter = config.filter.and(self.model.config.filter.clone());
        self.change_to(&config);
    }

    fn change_to(&mut self, config: &SubscriptionConfig) {
        self.rig.reconfigure(config);
        self.model.reconfigure(config);
        self.pass(Duration::ZERO);
    }

    pub(super) fn seek(&mut self) {
        if self.random.random_bool(0.3) {
            let config = any_config(&mut self.random, self.model.config.kind);
            self.change_to(&config);
        }
        let to = self.any_position();
        self.rig.seek(to);
        self.model.seek(to);
        self.stamps.clear();
    }
}
