//! What every `MetadataStore` must do.

use std::sync::Arc;

use esker_metadata::{ClusterRecord, Metadata, MetadataStore, ShardRecord, Transaction};
use esker_replication::{Chain, Quorum};
use esker_types::{Epoch, NodeId, Slot};

use crate::put;

pub async fn check(store: Arc<dyn MetadataStore>) {
    a_transaction_applies_whole_or_not_at_all(&*store).await;
    a_listing_holds_exactly_the_prefix_in_order(&*store).await;
    only_the_latest_claim_may_change_a_shard(Metadata::new(store)).await;
}

async fn a_transaction_applies_whole_or_not_at_all(store: &dyn MetadataStore) {
    let create = Transaction { expect: vec![("t/a".into(), None)], ..put("t/a", "1") };
    let revision = store.commit(create.clone()).await.unwrap().unwrap();
    assert_eq!(store.commit(create).await.unwrap(), None);
    assert_eq!(store.get("t/a").await.unwrap().unwrap().revision, revision);

    let expect = vec![("t/a".into(), Some(revision))];
    let swap = Transaction { expect, delete: vec!["t/a".into()], ..put("t/b", "2") };
    let mut stale = swap.clone();
    stale.expect.push(("t/c".into(), Some(revision)));
    assert_eq!(store.commit(stale).await.unwrap(), None);
    assert_eq!(store.get("t/b").await.unwrap(), None);

    assert!(store.commit(swap).await.unwrap() > Some(revision));
    assert_eq!(store.get("t/a").await.unwrap(), None);
    assert_eq!(store.get("t/b").await.unwrap().unwrap().value, b"2");
}

async fn a_listing_holds_exactly_the_prefix_in_order(store: &dyn MetadataStore) {
    for key in ["l/b", "l0", "l/a", "l"] {
        store.commit(put(key, "x")).await.unwrap();
    }
    let keys: Vec<_> = store.list("l/").await.unwrap().into_iter().map(|entry| entry.key).collect();
    assert_eq!(keys, ["l/a", "l/b"]);
}

async fn only_the_latest_claim_may_change_a_shard(metadata: Metadata) {
    let cluster = ClusterRecord::new(0, Quorum::SINGLE);
    let shard = ShardRecord::new(Slot(0)..Slot(1024));
    assert!(metadata.create_cluster(&cluster, std::slice::from_ref(&shard)).await.unwrap());
    assert!(!metadata.create_cluster(&cluster, &[ShardRecord::new(Slot(0)..Slot(1))]).await.unwrap());

    let mut old = metadata.claim(shard.id, NodeId(1)).await.unwrap().unwrap();
    assert!(old.store_chain(&Chain { next_number: 1, ..Chain::default() }).await.unwrap());
    let new = metadata.claim(shard.id, NodeId(2)).await.unwrap().unwrap();
    assert_eq!((new.record().epoch, new.record().chain.next_number), (Epoch(2), 1));

    assert!(!old.store_chain(&Chain { next_number: 2, ..Chain::default() }).await.unwrap());
    assert_eq!(metadata.view().await.unwrap().unwrap().shards, [new.record().clone()]);
}
