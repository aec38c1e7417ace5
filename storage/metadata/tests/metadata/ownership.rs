//! The rules of ownership, which must hold on every store, and when a store loses its answers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use esker_metadata::{
    ClusterRecord, ClusterView, Entry, Lease, Metadata, MetadataStore, NodeRecord, Revision, ShardRecord, Transaction,
};
use esker_replication::{Chain, Quorum};
use esker_types::{Epoch, Error, NodeId, Result, ShardId, Slot};
use futures::stream::BoxStream;
use parking_lot::Mutex;
use serde_json::json;

use crate::contract::LONG;

pub async fn check(store: Arc<dyn MetadataStore>) {
    let store = Arc::new(Unsure { store, next: Mutex::default(), delayed: Mutex::default() });
    let metadata = Metadata::new(store.clone());
    let shards = [0, 1, 2, 3].map(|n| ShardRecord::new(Slot(256 * n)..Slot(256 * (n + 1))));
    let cluster = ClusterRecord::new(0, Quorum::SINGLE);
    assert!(metadata.create_cluster(&cluster, &shards).await.unwrap());
    assert!(!metadata.create_cluster(&cluster, &[ShardRecord::new(Slot(0)..Slot(1))]).await.unwrap());
    assert_eq!(view(&metadata).await.shards, shards);

    only_the_latest_claim_may_change_a_shard(&metadata, shards[0].id).await;
    a_live_owner_keeps_its_shard_until_it_lets_go(&metadata, shards[1].id).await;
    an_update_of_unknown_outcome_can_be_made_again(&metadata, &store, shards[2].id).await;
    a_split_happens_whole_and_once(&metadata, &store, shards[3].id).await;
}

async fn view(metadata: &Metadata) -> ClusterView {
    metadata.view().await.unwrap().unwrap()
}

async fn stored(metadata: &Metadata, shard: ShardId) -> ShardRecord {
    view(metadata).await.shard(shard).unwrap().clone()
}

fn chain(next_number: u64) -> Chain {
    Chain { next_number, ..Chain::default() }
}

async fn register(metadata: &Metadata, id: NodeId) -> Lease {
    let node = json!({ "id": id, "zone": "a", "roles": ["broker", "bookie"], "release": "1", "stopping": false });
    let lease = metadata.store.grant(LONG).await.unwrap();
    metadata.register(&serde_json::from_value::<NodeRecord>(node).unwrap(), lease).await.unwrap();
    lease
}

async fn only_the_latest_claim_may_change_a_shard(metadata: &Metadata, shard: ShardId) {
    let mut old = metadata.claim(shard, NodeId(1)).await.unwrap().unwrap();
    assert!(old.store_chain(&chain(1)).await.unwrap());
    let new = metadata.claim(shard, NodeId(2)).await.unwrap().unwrap();
    assert_eq!((new.record().epoch, new.record().chain.next_number), (Epoch(2), 1));

    let upper = ShardRecord::new(Slot(128)..Slot(256));
    let outcomes = [old.store_chain(&chain(2)).await, old.release(None).await, old.split_off(&upper).await];
    assert_eq!(outcomes, [Ok(false), Ok(false), Ok(false)]);
    assert_eq!((&stored(metadata, shard).await, view(metadata).await.shard(upper.id)), (new.record(), None));
}

async fn a_live_owner_keeps_its_shard_until_it_lets_go(metadata: &Metadata, shard: ShardId) {
    let (a, b) = (NodeId(3), NodeId(4));
    let claims = async |node| metadata.claim(shard, node).await.unwrap().is_some();
    let lease = register(metadata, a).await;
    register(metadata, b).await;
    assert!(claims(a).await && !claims(b).await);
    metadata.store.revoke(lease).await.unwrap();
    assert!(view(metadata).await.bookies.contains_key(&a));
    assert!(claims(b).await && !claims(a).await);

    // News of a death that is older than the node's latest registration changes nothing.
    let earlier = view(metadata).await.alive[&b].1;
    register(metadata, b).await;
    metadata.declare_dead(b, earlier).await.unwrap();
    assert!(!claims(a).await);
    metadata.declare_dead(b, view(metadata).await.alive[&b].1).await.unwrap();

    register(metadata, a).await;
    let mut owned = metadata.claim(shard, a).await.unwrap().unwrap();
    assert!(owned.release(Some(b)).await.unwrap());
    let released = stored(metadata, shard).await;
    assert_eq!((released.owner, released.successor, released.epoch), (None, Some(b), Epoch(3)));
    assert_eq!(metadata.claim(shard, b).await.unwrap().unwrap().record().successor, None);
}

async fn an_update_of_unknown_outcome_can_be_made_again(metadata: &Metadata, store: &Unsure, shard: ShardId) {
    register(metadata, NodeId(5)).await;
    store.next_commit(Mishap::ReplyLost);
    assert!(metadata.claim(shard, NodeId(5)).await.is_err());
    store.next_commit(Mishap::MetItself);
    let mut owned = metadata.claim(shard, NodeId(5)).await.unwrap().unwrap();
    assert_eq!(owned.record(), &stored(metadata, shard).await);

    for (number, mishap) in (1..).zip([Mishap::ReplyLost, Mishap::MetItself, Mishap::Delayed]) {
        store.next_commit(mishap);
        if owned.store_chain(&chain(number)).await != Ok(true) {
            assert_eq!(owned.store_chain(&chain(number)).await, Ok(true));
        }
        assert_eq!(stored(metadata, shard).await.chain, chain(number));
    }
    assert!(owned.store_chain(&chain(9)).await.unwrap());
    let late = store.delayed.lock().take().unwrap();
    assert_eq!(store.commit(late).await, Ok(None));
    assert_eq!(stored(metadata, shard).await.chain, chain(9));
}

async fn a_split_happens_whole_and_once(metadata: &Metadata, store: &Unsure, shard: ShardId) {
    let mut owned = metadata.claim(shard, NodeId(6)).await.unwrap().unwrap();
    let upper = ShardRecord::new(Slot(900)..Slot(1024));
    store.next_commit(Mishap::ReplyLost);
    assert!(owned.split_off(&upper).await.is_err());
    let taken = metadata.claim(upper.id, NodeId(7)).await.unwrap().unwrap();

    assert_eq!(owned.split_off(&upper).await, Ok(true));
    let lower = stored(metadata, shard).await;
    assert_eq!((lower.slots, lower.owner, lower.successor), (Slot(768)..Slot(900), None, Some(NodeId(6))));
    assert_eq!(&stored(metadata, upper.id).await, taken.record());
}

enum Mishap {
    ReplyLost,
    /// It is applied, and a second copy of it is refused.
    MetItself,
    /// It fails, and is kept for the test to apply later.
    Delayed,
}

struct Unsure {
    store: Arc<dyn MetadataStore>,
    next: Mutex<Option<Mishap>>,
    delayed: Mutex<Option<Transaction>>,
}

impl Unsure {
    fn next_commit(&self, mishap: Mishap) {
        *self.next.lock() = Some(mishap);
    }
}

#[async_trait]
impl MetadataStore for Unsure {
    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>> {
        let mishap = self.next.lock().take();
        match mishap {
            None => return self.store.commit(transaction).await,
            Some(Mishap::MetItself) => return self.store.commit(transaction).await.map(|_| None),
            Some(Mishap::ReplyLost) => drop(self.store.commit(transaction).await?),
            Some(Mishap::Delayed) => *self.delayed.lock() = Some(transaction),
        }
        Err(Error::unavailable("no answer"))
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.store.get(key).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        self.store.list(prefix).await
    }

    fn watch(&self) -> BoxStream<'static, Result<Vec<Entry>>> {
        self.store.watch()
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease> {
        self.store.grant(ttl).await
    }

    async fn renew(&self, lease: Lease) -> Result<bool> {
        self.store.renew(lease).await
    }

    async fn revoke(&self, lease: Lease) -> Result<()> {
        self.store.revoke(lease).await
    }
}
