//! Leases, and the roster that brokers get from them.

use std::collections::BTreeMap;

use esker_replication::{Candidate, Quorum};
use esker_types::NodeId;

use crate::broker::broker_node;
use crate::world::{Event, Time};
use crate::{Host, World};

const HEARTBEAT: u64 = 250;
const LEASE: u64 = 3000;

#[derive(Default)]
pub(crate) struct Liveness {
    /// The nodes that hold a lease, and when they last renewed it.
    leases: BTreeMap<NodeId, (Host, Time)>,
    pub draining: Option<usize>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Roster {
    pub candidates: Vec<Candidate>,
    pub others: Vec<NodeId>,
    pub quorum: Quorum,
}

impl World {
    pub(crate) fn heartbeat(&mut self) {
        self.after(HEARTBEAT, Event::Heartbeat);
        if !self.paused.contains_key(&Host::Metadata) {
            self.renew_leases();
        }
        let roster = self.roster();
        for broker in 0..self.brokers.len() {
            if self.is_running(Host::Broker(broker)) {
                let lease = self.liveness.leases.get(&broker_node(broker));
                let renewed_ago = lease.map_or(LEASE, |(_, renewed_at)| self.now - renewed_at);
                if renewed_ago == 0 && !self.brokers[broker].roster_frozen {
                    self.brokers[broker].roster = Some(roster.clone());
                }
                self.look_around(broker, renewed_ago < LEASE / 2);
            }
        }
    }

    pub(crate) fn is_running(&self, host: Host) -> bool {
        !self.paused.contains_key(&host)
            && match host {
                Host::Broker(broker) => !self.brokers[broker].down,
                Host::Bookie(bookie) => self.bookies[bookie].journal.is_some(),
                Host::Metadata => true,
            }
    }

    pub(crate) fn has_lease(&self, node: NodeId) -> bool {
        self.liveness.leases.contains_key(&node)
    }

    pub(crate) fn end_lease(&mut self, node: NodeId) {
        if let Some((host, _)) = self.liveness.leases.remove(&node) {
            self.metadata.end_lease(node);
            self.note("lease ended", host);
        }
    }

    pub(crate) fn zone_of(&self, bookie: usize) -> usize {
        bookie % self.setup.zones
    }

    fn renew_leases(&mut self) {
        let brokers = (0..self.brokers.len()).map(|broker| (Host::Broker(broker), broker_node(broker)));
        let bookies = self.bookies.iter().enumerate().map(|(index, bookie)| (Host::Bookie(index), bookie.node));
        for (host, node) in brokers.chain(bookies) {
            if self.is_running(host)
                && self.network.connects(host, Host::Metadata)
                && self.liveness.leases.insert(node, (host, self.now)).is_none()
                && matches!(host, Host::Broker(_))
            {
                self.metadata.register(node);
            }
        }
        let lapsed = self.liveness.leases.iter().filter(|(_, (_, renewed_at))| self.now - renewed_at > LEASE);
        for node in lapsed.map(|(node, _)| *node).collect::<Vec<_>>() {
            self.end_lease(node);
        }
    }

    fn roster(&self) -> Roster {
        let mut roster = Roster { candidates: Vec::new(), others: Vec::new(), quorum: self.quorum };
        for (&node, &(host, _)) in &self.liveness.leases {
            match host {
                Host::Bookie(index) if self.liveness.draining == Some(index) => roster.others.push(node),
                Host::Bookie(index) => {
                    roster.candidates.push(Candidate { node, zone: self.zone_of(index).to_string() })
                }
                _ => {}
            }
        }
        roster
    }
}
