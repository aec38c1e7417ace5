//! Random runs of everything that can happen to a subscription, against the model.

mod consuming;
mod operating;

use std::time::Duration;

use esker_subscription::Bounds;
use esker_types::subscription::{Stamp, SubscriptionType};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};

use crate::model::{Model, State};
use crate::rig::{DAY, Fetched, Rig, Visit};

const USUAL_SEEDS: u64 = 60;
const STEPS: usize = 250;

type Action = fn(&mut Run);

/// Each with how often it is chosen. A run leaves out some of the rare ones, so that it goes deep with the others.
const ACTIONS: [(&str, u32, Action); 22] = [
    ("append", 12, Run::append),
    ("receive", 24, Run::receive),
    ("ack", 12, Run::ack),
    ("wait", 12, Run::wait),
    ("nack", 8, Run::nack),
    ("restart", 5, Run::restart),
    ("receive everywhere", 4, Run::receive_everywhere),
    ("slow receive", 5, Run::slow_receive),
    ("slow read", 4, Run::slow_read),
    ("extend", 3, Run::extend),
    ("leave", 3, Run::leave),
    ("give back", 2, Run::give_back),
    ("ack offsets", 2, Run::ack_offsets),
    ("ack through", 1, Run::ack_through),
    ("be refused", 1, Run::be_refused),
    ("catch up", 3, Run::catch_up),
    ("bury", 2, Run::bury),
    ("revive", 3, Run::revive),
    ("expire", 1, Run::expire),
    ("skip", 1, Run::skip),
    ("reconfigure", 2, Run::reconfigure),
    ("seek", 1, Run::seek),
];
const NEVER_LEFT_OUT: usize = 4;

struct Run {
    random: Random,
    rig: Rig,
    model: Model,
    /// As it was at the last store.
    durable: Model,
    stores_seen: u64,
    /// Every one that was given since the last seek.
    stamps: Vec<Stamp>,
    slow_receives: Vec<Visit>,
    slow_read: Option<Fetched>,
    session: [u64; 3],
    keys: u32,
    delayed_share: f64,
}

impl Run {
    fn new(kind: SubscriptionType, seed: u64) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let mut small = || random.random_range(1..6);
        let bounds = Bounds {
            longest_line: small(),
            handout_records: small(),
            page_entries: small(),
            rewrite_at_entries: 2 * small(),
            rewrite_at_pages: small(),
        };
        // Just below where a chunk, a bitmap's container or a whole bitmap ends.
        let start = [0, 1000, 65_500, (1 << 32) - 40][random.random_range(0..4)];
        let config = operating::any_config(&mut random, kind);
        let mut rig = Rig::within(bounds, config.clone(), start);
        (rig.records_per_read, rig.pages_per_read) = (random.random_range(1..20), random.random_range(1..4));
        let model = Model { config, now: rig.now, ..Model::default() };
        Self {
            keys: [1, 3, 12][random.random_range(0..3)],
            delayed_share: [0.0, 0.2, 0.9][random.random_range(0..3)],
            random,
            rig,
            durable: model.clone(),
            model,
            stores_seen: 0,
            stamps: Vec::new(),
            slow_receives: Vec::new(),
            slow_read: None,
            session: [1; 3],
        }
    }

    fn play(&mut self, traces: bool) {
        let mut choices = Vec::new();
        for (index, (name, weight, action)) in ACTIONS.into_iter().enumerate() {
            if index < NEVER_LEFT_OUT || self.random.random_bool(0.7) {
                choices.extend((0..weight).map(|_| (name, action)));
            }
        }
        self.append();
        for step in 0..STEPS {
            let (name, action) = choices[self.random.random_range(0..choices.len())];
            if traces {
                println!("{step}: {name}, from {:?}", self.rig.machine.progress());
            }
            action(self);
            self.check();
            if self.random.random_bool(0.5) {
                self.store();
            }
        }
        self.finish();
    }

    /// Every record is delivered in the end, and then no row is left.
    fn finish(&mut self) {
        while !self.slow_receives.is_empty() {
            self.end_slow_receive();
        }
        self.pass(100 * DAY);
        while self.model.records.iter().any(|record| record.state != State::Done) {
            let backlog = self.rig.backlog();
            self.receive_everywhere();
            let held: Vec<Stamp> = self.model.leases().map(|lease| lease.stamp).collect();
            self.rig.machine.ack(&held).unwrap();
            self.model.ack(&held);
            self.bury_first(usize::MAX);
            self.check();
            assert!(self.rig.backlog() < backlog, "the rest is never delivered");
        }
        self.catch_up();
        self.store();
        assert_eq!(self.rig.rows.counts(), [0; 3], "rows are left");
    }

    fn check(&mut self) {
        self.follow_reading();
        self.model.check_figures(&self.rig.machine, self.rig.log.offsets.end, !self.slow_receives.is_empty());
    }

    /// After the rig may have read, or stored.
    fn follow_reading(&mut self) {
        if std::mem::replace(&mut self.stores_seen, self.rig.work.stores) < self.rig.work.stores {
            self.model.read_up_to(self.rig.rows.progress().frontier.0);
            self.durable = self.model.clone();
        }
        self.model.read_up_to(self.frontier());
    }

    fn frontier(&self) -> u64 {
        self.rig.machine.progress().frontier.0
    }

    fn store(&mut self) {
        self.rig.store();
        self.follow_reading();
    }

    fn pass(&mut self, span: Duration) {
        self.rig.wait(span);
        let is_attached = |visit: &&Visit| self.rig.machine.in_flight_at(visit.consumer).is_some();
        let busy: Vec<_> = self.slow_receives.iter().filter(is_attached).map(|visit| &visit.visitor).collect();
        self.model.tick(self.rig.now, &busy);
        self.model.skip_to(self.rig.log.offsets.start);
    }

    /// In half seconds, so that times often coincide.
    fn any_span(&mut self) -> Duration {
        let longest = [2, 4, 4, 12, 60][self.random.random_range(0..5)];
        Duration::from_millis(500 * self.random.random_range(0..=longest))
    }

    /// An offset of the topic, or its end, and mostly near the oldest unacknowledged one.
    fn any_position(&mut self) -> u64 {
        let (offsets, floor) = (self.rig.log.offsets.clone(), self.rig.machine.progress().floor.0);
        match self.random.random_bool(0.7) {
            true => offsets.end.min(floor + self.random.random_range(0..8)),
            false => self.random.random_range(offsets.start..=offsets.end),
        }
    }

    fn any_offsets(&mut self) -> Vec<u64> {
        let end = self.rig.log.offsets.end;
        (0..self.random.random_range(1..5)).map(|_| self.any_position()).filter(|offset| *offset < end).collect()
    }
}

fn agrees_with_the_model(kind: SubscriptionType) {
    let number_in = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let only = number_in("ESKER_SEED");
    for seed in only.map_or(0..number_in("ESKER_SEEDS").unwrap_or(USUAL_SEEDS), |seed| seed..seed + 1) {
        let outcome = std::panic::catch_unwind(|| Run::new(kind, seed).play(only.is_some()));
        assert!(outcome.is_ok(), "{kind} fails with ESKER_SEED={seed}");
    }
}

#[test]
fn an_exclusive_subscription_agrees_with_the_model() {
    agrees_with_the_model(SubscriptionType::Exclusive);
}

#[test]
fn a_failover_subscription_agrees_with_the_model() {
    agrees_with_the_model(SubscriptionType::Failover);
}

#[test]
fn a_shared_subscription_agrees_with_the_model() {
    agrees_with_the_model(SubscriptionType::Shared);
}

#[test]
fn a_key_shared_subscription_agrees_with_the_model() {
    agrees_with_the_model(SubscriptionType::KeyShared);
}
