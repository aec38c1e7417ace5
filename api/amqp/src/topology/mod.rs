//! A virtual host's `exchanges` and `queues`, each of which is one note.

mod exchanges;
mod queues;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use esker_broker::{Audience, Broker, Notes};
use esker_types::Namespace;

pub(crate) use self::exchanges::{Binding, Exchange, Kind};
pub(crate) use self::queues::{Arguments, CONSUMER, LEASE, Queue};

const SWEEP_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Topology {
    /// It acts as the client.
    pub broker: Broker,
    pub namespace: Namespace,
    /// Random for each connection.
    pub connection: u64,
}

impl Topology {
    fn notes(&self, folder: &'static str) -> Notes {
        self.broker.notes(&self.namespace, folder, Audience::Users)
    }
}

/// When a connection of this broker last looked for abandoned queues, in each namespace.
#[derive(Default)]
pub(crate) struct Sweeps(Mutex<HashMap<Namespace, Instant>>);

impl Sweeps {
    pub fn take_turn(&self, namespace: &Namespace) -> bool {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, last| last.elapsed() < SWEEP_EVERY);
        !all.contains_key(namespace) && all.insert(namespace.clone(), Instant::now()).is_none()
    }
}
