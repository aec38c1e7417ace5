//! Who is attached to a subscription.

use std::collections::{BTreeMap, HashMap};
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
}

pub(crate) struct Consumer {
    pub visitor: Visitor,
    pub heard: Timestamp,
    /// Its requests that are under way.
    pub requests: u32,
    pub in_flight: u64,
    /// A silent one gets no new keys, and is forgotten once it holds nothing.
    pub silent: bool,
}

impl Consumer {
    pub(crate) fn falls_silent_at(&self, timeout: Duration) -> Option<Timestamp> {
        let timeout = if self.visitor.session.is_some() { SESSION_SILENCE } else { timeout };
        (self.requests == 0 && !self.silent).then(|| self.heard.plus(timeout))
    }
}

#[derive(Default)]
pub(crate) struct Consumers {
    by_id: BTreeMap<ConsumerId, Consumer>,
    by_name: HashMap<ConsumerName, ConsumerId>,
    joined: u64,
}

impl Consumers {
    pub(crate) fn add(&mut self, visitor: &Visitor, now: Timestamp) -> ConsumerId {
        self.joined += 1;
        let id = ConsumerId(self.joined);
        self.by_name.insert(visitor.name.clone(), id);
        self.by_id
            .insert(id, Consumer { visitor: visitor.clone(), heard: now, requests: 0, in_flight: 0, silent: false });
        id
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
