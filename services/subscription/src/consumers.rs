//! Who is attached to a subscription.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::time::Duration;

use esker_types::Timestamp;
use esker_types::subscription::ConsumerName;
use serde::{Deserialize, Serialize};

/// A session's broker speaks for it several times within this.
const SESSION_SILENCE: Duration = Duration::from_secs(10);

/// Rises with each consumer that joins, and is never used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(u64);

/// A consumer, as it names itself in each request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Visitor {
    pub name: ConsumerName,
    /// Given if it has a connection, which carries its records in order and takes them along when it ends. Of two
    /// sessions with one name, the higher wins.
    pub session: Option<u64>,
    /// On a key-shared subscription, the only keys that it takes, by the top 16 bits of their hashes. They do not overlap.
    pub ranges: Vec<RangeInclusive<u16>>,
}

pub(crate) struct Consumer {
    pub visitor: Visitor,
    pub heard: Timestamp,
    /// Its requests that are under way.
    pub requests: u32,
    pub in_flight: u64,
    /// A silent one gets no new keys, and is forgotten once it holds nothing.
    pub silent: bool,
    /// It stays silent whatever it settles, until it receives again.
    pub retired: bool,
    /// The slot that a receive of its last added records to.
    pub gathering: Option<u32>,
    /// Whether it is among the `checks`.
    watched: bool,
}

impl Consumer {
    fn falls_silent_at(&self, timeout: Duration) -> Option<Timestamp> {
        let timeout = if self.visitor.session.is_some() { SESSION_SILENCE } else { timeout };
        (self.requests == 0 && !self.silent).then(|| self.heard.plus(timeout))
    }
}

#[derive(Default)]
pub(crate) struct Consumers {
    by_id: BTreeMap<ConsumerId, Consumer>,
    by_name: HashMap<ConsumerName, ConsumerId>,
    joined: u64,
    /// When to see whether a consumer has fallen silent. Hearing from it leaves its entry as it is.
    checks: BTreeSet<(Timestamp, ConsumerId)>,
}

impl Consumers {
    pub(crate) fn add(&mut self, visitor: &Visitor, now: Timestamp) -> ConsumerId {
        self.joined += 1;
        let id = ConsumerId(self.joined);
        self.by_name.insert(visitor.name.clone(), id);
        let visitor = visitor.clone();
        let consumer = Consumer {
            visitor,
            heard: now,
            requests: 0,
            in_flight: 0,
            silent: false,
            retired: false,
            gathering: None,
            watched: false,
        };
        self.by_id.insert(id, consumer);
        id
    }

    /// Sees to it that [`Self::pop_silent`] gives the consumer once it has been silent for `timeout`.
    pub(crate) fn watch(&mut self, id: ConsumerId, timeout: Duration) {
        if let Some(consumer) = self.by_id.get_mut(&id).filter(|consumer| !consumer.watched)
            && let Some(time) = consumer.falls_silent_at(timeout)
        {
            consumer.watched = self.checks.insert((time, id));
        }
    }

    pub(crate) fn watch_all(&mut self, timeout: Duration) {
        self.checks.clear();
        self.by_id.values_mut().for_each(|consumer| consumer.watched = false);
        self.by_id.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.watch(id, timeout));
    }

    /// No consumer falls silent before this.
    pub(crate) fn next_check(&self) -> Option<Timestamp> {
        self.checks.first().map(|(time, _)| *time)
    }

    pub(crate) fn pop_silent(&mut self, now: Timestamp, timeout: Duration) -> Option<ConsumerId> {
        while self.next_check()? <= now {
            let (_, id) = self.checks.pop_first()?;
            let Some(consumer) = self.by_id.get_mut(&id) else { continue };
            consumer.watched = false;
            if consumer.falls_silent_at(timeout).is_some_and(|time| time <= now) {
                return Some(id);
            }
            self.watch(id, timeout);
        }
        None
    }

    pub(crate) fn remove(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.by_id.remove(&id) {
            self.by_name.remove(&consumer.visitor.name);
        }
    }

    pub(crate) fn named(&self, name: &ConsumerName) -> Option<(ConsumerId, &Consumer)> {
        let id = *self.by_name.get(name)?;
        Some((id, self.by_id.get(&id)?))
    }

    pub(crate) fn get(&self, id: ConsumerId) -> Option<&Consumer> {
        self.by_id.get(&id)
    }

    pub(crate) fn get_mut(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        self.by_id.get_mut(&id)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// The one that has been attached longest.
    pub(crate) fn first(&self) -> Option<(ConsumerId, &Consumer)> {
        self.iter().next()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (ConsumerId, &Consumer)> {
        self.by_id.iter().map(|(id, consumer)| (*id, consumer))
    }
}
