//! Links that keep their order, until the weather turns.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;

use crate::World;
use crate::world::{Event, Time};

/// After this long without an answer a call fails, as it does between real nodes.
pub(crate) const TIMEOUT: u64 = 3000;
pub(crate) const LATEST: u64 = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Broker(usize),
    Bookie(usize),
    Metadata,
}

/// The chance of each mishap, per message.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weather {
    pub lost: f64,
    pub repeated: f64,
    /// A late message is overtaken by those sent after it.
    pub late: f64,
}

#[derive(Default)]
pub(crate) struct Network {
    pub weather: Weather,
    pub cuts: BTreeSet<(Host, Host)>,
    last_arrival: BTreeMap<(Host, Host), Time>,
}

impl Network {
    pub(crate) fn connects(&self, one: Host, other: Host) -> bool {
        !self.cuts.contains(&(one, other)) && !self.cuts.contains(&(other, one))
    }
}

impl World {
    pub(crate) fn send(&mut self, from: Host, to: Host, message: Event) {
        let Weather { lost, repeated, late } = self.network.weather;
        if self.network.cuts.contains(&(from, to)) || self.chance(lost) {
            return self.note("message lost", message);
        }
        if self.chance(repeated) {
            self.note("message repeated", &message);
            let delay = self.long_delay();
            self.after(delay, message.clone());
        }
        let delay = if self.chance(late) {
            self.note("message late", &message);
            self.long_delay()
        } else {
            let arrival = self.network.last_arrival.entry((from, to)).or_default();
            *arrival = (self.now + self.random.random_range(1..=4)).max(*arrival);
            *arrival - self.now
        };
        self.after(delay, message);
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.random_bool(probability)
    }

    fn long_delay(&mut self) -> u64 {
        let most = [20, 400, LATEST][self.random.random_range(0..3)];
        self.random.random_range(1..=most)
    }
}
