//! The metadata server: keys with revisions, and transactions that apply whenever they arrive.

use std::collections::BTreeMap;
use std::sync::Arc;

use esker_metadata::{ClusterRecord, DEFAULT_POOL, Entry, Lease, Metadata, NodeRecord, Revision, ShardRecord};
use esker_replication::Quorum;
use esker_types::{ClusterId, NodeId, Result, Role, Slot};
use futures::FutureExt;

use crate::store::{Mailbox, Reply, Request, Step};
use crate::world::{Event, SHARD, Ticket};
use crate::{Host, World};

pub(crate) struct MetadataServer {
    entries: BTreeMap<String, (Entry, Option<Lease>)>,
    revision: u64,
    /// The shard's record as it is stored now.
    pub record: ShardRecord,
}

impl MetadataServer {
    pub(crate) fn new() -> Self {
        let record = ShardRecord { id: SHARD, ..ShardRecord::new(Slot(0)..Slot(1)) };
        let pools = [(DEFAULT_POOL.to_owned(), Quorum::SINGLE)].into();
        let cluster = ClusterRecord { id: ClusterId(1), pools, ..ClusterRecord::new(0, Quorum::SINGLE) };
        let mut server = Self { entries: BTreeMap::new(), revision: 0, record: record.clone() };
        server.at_once(async |metadata| metadata.create_cluster(&cluster, &[record]).await);
        server
    }

    pub(crate) fn register(&mut self, id: NodeId) {
        let (zone, release, roles) = (String::new(), String::new(), vec![Role::Broker]);
        let record = NodeRecord {
            id,
            address: None,
            zone,
            roles,
            release,
            stopping: false,
            crowded: false,
            pools: Vec::new(),
            endpoints: <_>::default(),
        };
        self.at_once(async |metadata| metadata.register(&record, Lease(id.0 as i64)).await);
    }

    pub(crate) fn end_lease(&mut self, id: NodeId) {
        self.entries.retain(|_, (_, lease)| *lease != Some(Lease(id.0 as i64)));
    }

    fn at_once<T>(&mut self, work: impl AsyncFnOnce(Metadata) -> Result<T>) {
        let mailbox = Arc::<Mailbox>::default();
        let mut task = work(mailbox.metadata()).boxed_local();
        loop {
            match mailbox.step(&mut task) {
                Step::Asks(request) => mailbox.deliver(Some(self.apply(request))),
                Step::Done(outcome) => return drop(outcome.unwrap()),
            }
        }
    }

    fn apply(&mut self, request: Request) -> Reply {
        let transaction = match request {
            Request::Get(key) => return Reply::Got(self.entries.get(&key).map(|(entry, _)| entry.clone())),
            Request::Commit(transaction) => transaction,
        };
        let revision_of = |key: &String| self.entries.get(key).map(|(entry, _)| entry.revision);
        if transaction.expect.iter().any(|(key, expected)| revision_of(key) != *expected) {
            return Reply::Committed(None);
        }
        self.revision += 1;
        let revision = Revision(self.revision);
        let leased = transaction.put_leased.into_iter().map(|(key, value, lease)| (key, value, Some(lease)));
        for (key, value, lease) in transaction.put.into_iter().map(|(key, value)| (key, value, None)).chain(leased) {
            if key.starts_with("shards/") {
                self.record = serde_json::from_slice(&value).unwrap();
            }
            self.entries.insert(key.clone(), (Entry { key, value, revision }, lease));
        }
        for key in transaction.delete {
            self.entries.remove(&key);
        }
        Reply::Committed(Some(revision))
    }
}

impl World {
    pub(crate) fn metadata_receives(&mut self, broker: usize, ticket: Ticket, request: Request) {
        let reply = self.metadata.apply(request);
        if let Reply::Committed(Some(_)) = reply {
            let ShardRecord { epoch, chain, .. } = self.metadata.record.clone();
            self.history.chain_stored(epoch, &chain);
            self.note("metadata written", (broker, epoch, chain));
            if !self.brokers[broker].awaits(ticket) {
                self.note("metadata written after its caller gave up", broker);
            }
        }
        self.send(Host::Metadata, Host::Broker(broker), Event::MetadataReply { broker, ticket, reply: Some(reply) });
    }
}
