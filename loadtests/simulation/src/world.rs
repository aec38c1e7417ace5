//! The clock, the queue of things to come, and everything that they act on.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash};

use esker_replication::{Chain, Quorum};
use esker_types::{NodeId, ShardId};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use crate::bookie::{Answer, Bookie, Request};
use crate::broker::Broker;
use crate::history::{History, Violation};
use crate::membership::Liveness;
use crate::metadata::MetadataServer;
use crate::network::{Host, Network};
use crate::{Fault, Setup, store};

pub(crate) const SHARD: ShardId = ShardId(1);

/// Milliseconds since the run began.
pub(crate) type Time = u64;

/// Names a request, so that only its first answer counts, and none that comes after its sender has gone.
pub(crate) type Ticket = u64;

#[derive(Clone, Debug)]
pub(crate) enum Event {
    BookieRequest {
        bookie: usize,
        node: NodeId,
        broker: usize,
        ticket: Ticket,
        request: Request,
    },
    BookieAnswer {
        broker: usize,
        ticket: Ticket,
        answer: Answer,
    },
    Commit(usize),
    Mark(usize),
    MetadataRequest {
        broker: usize,
        ticket: Ticket,
        request: store::Request,
    },
    /// No reply means a timeout.
    MetadataReply {
        broker: usize,
        ticket: Ticket,
        reply: Option<store::Reply>,
    },
    Tick(usize),
    Heartbeat,
    Undo(Fault),
}

impl Event {
    fn host(&self) -> Option<Host> {
        match *self {
            Self::BookieRequest { bookie, .. } | Self::Commit(bookie) | Self::Mark(bookie) => {
                Some(Host::Bookie(bookie))
            }
            Self::BookieAnswer { broker, .. } | Self::MetadataReply { broker, .. } | Self::Tick(broker) => {
                Some(Host::Broker(broker))
            }
            Self::MetadataRequest { .. } => Some(Host::Metadata),
            Self::Heartbeat | Self::Undo(_) => None,
        }
    }
}

pub struct World {
    pub(crate) setup: Setup,
    pub(crate) random: Xoshiro256PlusPlus,
    pub(crate) now: Time,
    queue: BTreeMap<(Time, u64), Event>,
    last_number: u64,
    /// What each paused host will find when it wakes.
    pub(crate) paused: BTreeMap<Host, Vec<Event>>,
    pub(crate) network: Network,
    pub(crate) bookies: Vec<Bookie>,
    pub(crate) brokers: Vec<Broker>,
    pub(crate) metadata: MetadataServer,
    pub(crate) liveness: Liveness,
    pub(crate) quorum: Quorum,
    pub(crate) bucket_away: bool,
    pub(crate) history: History,
    pub(crate) counts: BTreeMap<&'static str, u64>,
    pub(crate) hash: DefaultHasher,
    pub(crate) trace: Vec<String>,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let mut world = Self {
            random: Xoshiro256PlusPlus::seed_from_u64(setup.seed),
            now: 0,
            queue: BTreeMap::new(),
            last_number: 0,
            paused: BTreeMap::new(),
            network: Network::default(),
            bookies: Vec::new(),
            brokers: (0..setup.brokers).map(|_| Broker::default()).collect(),
            metadata: MetadataServer::new(),
            liveness: Liveness::default(),
            quorum: setup.quorums[0],
            bucket_away: false,
            history: History::default(),
            counts: BTreeMap::new(),
            hash: DefaultHasher::new(),
            trace: Vec::new(),
            setup,
        };
        for _ in 0..world.setup.bookies {
            world.add_bookie();
        }
        world.after(0, Event::Heartbeat);
        world
    }

    /// The chain as the metadata store has it.
    pub fn chain(&self) -> &Chain {
        &self.metadata.record.chain
    }

    /// How often `what` has happened, by its name in the trace.
    pub fn count(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    pub fn run_for(&mut self, millis: u64) {
        self.run_until(millis, |_| false);
    }

    /// Gives `false` if `done` has not come true within `millis`, or if a check has failed.
    pub fn run_until(&mut self, millis: u64, done: impl Fn(&Self) -> bool) -> bool {
        let deadline = self.now + millis;
        while self.history.violation.is_none() {
            if done(self) {
                return true;
            }
            let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= deadline) else { break };
            self.now = next.key().0;
            let event = next.remove();
            self.dispatch(event);
        }
        self.now = deadline;
        false
    }

    fn dispatch(&mut self, event: Event) {
        if let Some(held) = event.host().and_then(|host| self.paused.get_mut(&host)) {
            return held.push(event);
        }
        match event {
            Event::BookieRequest { bookie, node, broker, ticket, request } => {
                self.bookie_receives(bookie, node, (broker, ticket), request);
            }
            Event::BookieAnswer { broker, ticket, answer } => self.broker_hears(broker, ticket, answer),
            Event::Commit(bookie) => self.commit(bookie),
            Event::Mark(bookie) => self.mark(bookie),
            Event::MetadataRequest { broker, ticket, request } => self.metadata_receives(broker, ticket, request),
            Event::MetadataReply { broker, ticket, reply } => self.metadata_replies(broker, ticket, reply),
            Event::Tick(broker) => self.tick(broker),
            Event::Heartbeat => self.heartbeat(),
            Event::Undo(fault) => self.undo(fault),
        }
    }

    pub(crate) fn fresh_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(crate) fn after(&mut self, delay: u64, event: Event) {
        let order = self.fresh_number();
        self.queue.insert((self.now + delay, order), event);
    }

    pub(crate) fn note(&mut self, what: &'static str, detail: impl Debug) {
        *self.counts.entry(what).or_default() += 1;
        (self.now, self.last_number, what).hash(&mut self.hash);
        if self.setup.trace {
            self.trace.push(format!("{:>6} ms  {what}: {detail:?}", self.now));
        }
    }

    pub(crate) fn expect_progress(&mut self, holds: bool, otherwise: &str) {
        if !holds {
            self.history.violation.get_or_insert_with(|| Violation::Liveness(otherwise.to_owned()));
        }
    }
}
