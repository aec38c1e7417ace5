//! Connections to the other nodes, and the roster of bookies that follows from them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use esker_bookie::RemoteBookie;
use esker_metadata::{ClusterView, Metadata, Revision};
use esker_rpc::{Identity, Peer};
use esker_tls::Tls;
use esker_types::{NodeId, Role};
use tokio_util::task::AbortOnDropHandle;

use crate::roster::{Member, Roster};

const RETRY: Duration = Duration::from_millis(200);

/// To one registration of a node: when it registers again, it gets a new connection.
struct Connection {
    registered: Option<Revision>,
    peer: Arc<Peer>,
    _undertaker: Option<AbortOnDropHandle<()>>,
}

pub(super) struct Peers {
    me: NodeId,
    metadata: Metadata,
    tls: Tls,
    own_bookie: Option<Member>,
    connections: HashMap<NodeId, Connection>,
}

impl Peers {
    pub(super) fn new(me: NodeId, metadata: Metadata, tls: Tls, own_bookie: Option<Member>) -> Self {
        Self { me, metadata, tls, own_bookie, connections: HashMap::new() }
    }

    pub(super) fn roster_for(&mut self, view: &Arc<ClusterView>, stale: bool) -> Roster {
        self.connect(view);
        let mut members = BTreeMap::new();
        for (&node, record) in &view.bookies {
            let reach = match self.connections.get(&node) {
                Some(connection) => {
                    let remote = Arc::new(RemoteBookie(connection.peer.clone()));
                    Some(Member::new(remote.clone(), remote))
                }
                None => self.own_bookie.clone().filter(|_| node == self.me),
            };
            // A node that stops is its own shards' last bookie, if it is the only one.
            let takes_segments = view.takes_work(node, Role::Bookie) || (node == self.me && view.bookies.len() == 1);
            let (zone, alive) = (record.zone.clone(), view.alive.contains_key(&node));
            members.extend(reach.map(|reach| (node, Member { zone, alive, takes_segments, ..reach })));
        }
        let peers = self.connections.iter().map(|(node, connection)| (*node, connection.peer.clone())).collect();
        Roster { view: view.clone(), members, peers, stale }
    }

    fn connect(&mut self, view: &ClusterView) {
        let is_broker = |node| view.is_live_broker(node);
        let mut connections = HashMap::new();
        for record in view.nodes().filter(|node| node.id != self.me && (is_broker(self.me) || is_broker(node.id))) {
            let Some(address) = &record.address else { continue };
            let registered = view.alive.get(&record.id).map(|(_, revision)| *revision);
            let known = self.connections.remove(&record.id);
            let connection = match known {
                // A lapsed lease says nothing about the connection, which may be carrying writes.
                Some(known) if known.registered == registered || registered.is_none() => known,
                known => {
                    let kept = known.map(|known| known.peer).filter(|peer| peer.is_connected());
                    let identity = Identity { cluster: view.cluster.id, node: record.id };
                    let peer = kept.unwrap_or_else(|| Arc::new(Peer::connect(address, identity, self.tls.clone())));
                    let _undertaker =
                        registered.map(|revision| self.declare_dead_when_gone(record.id, revision, &peer));
                    Connection { registered, peer, _undertaker }
                }
            };
            connections.insert(record.id, connection);
        }
        self.connections = connections;
    }

    /// Spares the cluster the wait for a dead process's lease to run out.
    fn declare_dead_when_gone(&self, node: NodeId, registered: Revision, peer: &Peer) -> AbortOnDropHandle<()> {
        let (metadata, gone) = (self.metadata.clone(), peer.gone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            gone.await;
            while metadata.declare_dead(node, registered).await.is_err() {
                tokio::time::sleep(RETRY).await;
            }
        }))
    }
}
