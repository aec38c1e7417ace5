mod contract;
mod etcd;
mod etcd_replies;
mod ownership;

use std::sync::Arc;
use std::time::Duration;

use esker_metadata::{EmbeddedStore, Lease, Metadata, MetadataStore, Transaction};
use esker_types::{EntryId, Epoch, NodeId, Role, Slot};

async fn embedded(directory: &tempfile::TempDir) -> Arc<EmbeddedStore> {
    Arc::new(EmbeddedStore::open(&directory.path().join("metadata.redb")).await.unwrap())
}

fn put(key: &str, value: &str) -> Transaction {
    Transaction { put: vec![(key.into(), value.into())], ..Transaction::default() }
}

fn leased(key: &str, lease: Lease) -> Transaction {
    Transaction { put_leased: vec![(key.into(), "x".into(), lease)], ..Transaction::default() }
}

async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("the condition did not come true")
}

#[tokio::test]
async fn the_embedded_store_keeps_the_contract() {
    let directory = tempfile::tempdir().unwrap();
    contract::check(embedded(&directory).await).await;
}

#[tokio::test]
async fn revisions_keep_rising_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let first = embedded(&directory).await.commit(put("a", "1")).await.unwrap();
    let reopened = embedded(&directory).await;
    assert_eq!(reopened.get("a").await.unwrap().unwrap().value, b"1");
    assert!(reopened.commit(put("b", "2")).await.unwrap() > first);
}

#[tokio::test]
async fn a_version_1_shard_record_still_opens_and_a_newer_one_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let store = embedded(&directory).await;
    let stored = r#"{"version":1,"id":7,"slots":{"start":0,"end":1024},"pool":"default","epoch":3,"owner":9,"chain":{
        "segments":[{"number":4,"bookies":[9],"ack_quorum":1,"length":12}],"next_number":5,"trimmed_below":4}}"#;
    store.commit(put("shards/0000000000000007", stored)).await.unwrap();
    store
        .commit(put("cluster", r#"{"version":1,"id":1,"incarnation":2,"pools":{"default":{"write":3,"ack":2}}}"#))
        .await
        .unwrap();
    let shard = Metadata::new(store.clone()).view().await.unwrap().unwrap().shards.remove(0);
    assert_eq!((shard.slots, shard.epoch, shard.owner), (Slot(0)..Slot(1024), Epoch(3), Some(NodeId(9))));
    assert_eq!(shard.chain.segment(4).unwrap().length, Some(EntryId(12)));

    store.commit(put("shards/0000000000000007", r#"{"version":2}"#)).await.unwrap();
    let error = Metadata::new(store).view().await.unwrap_err();
    assert!(error.message.contains("format version 2 needs a newer Esker"), "{error}");
}

#[tokio::test]
async fn the_embedded_stores_leases_end_with_its_process() {
    let directory = tempfile::tempdir().unwrap();
    let store = embedded(&directory).await;
    let lease = store.grant(contract::LONG).await.unwrap();
    store.commit(leased("a", lease)).await.unwrap().unwrap();
    drop(store);
    let reopened = embedded(&directory).await;
    assert_eq!((reopened.get("a").await, reopened.renew(lease).await), (Ok(None), Ok(false)));
}

#[tokio::test]
async fn version_1_node_records_still_open_beside_what_a_newer_node_adds() {
    let directory = tempfile::tempdir().unwrap();
    let store = embedded(&directory).await;
    let node = r#"{"version":1,"id":9,"address":"10.0.0.5:7071","zone":"a","roles":["broker","bookie"],
        "release":"0.1.0","stopping":true,"added_later":1}"#;
    let stored = [
        ("cluster", r#"{"version":1,"id":1,"incarnation":0,"pools":{"default":{"write":3,"ack":2}}}"#),
        ("alive/0000000000000009", node),
        ("bookies/0000000000000009", node),
        ("draining/0000000000000009", r#"{"version":1}"#),
        ("added-later/1", "?"),
    ];
    for (key, value) in stored {
        store.commit(put(key, value)).await.unwrap();
    }
    let view = Metadata::new(store).view().await.unwrap().unwrap();
    let node = &view.alive[&NodeId(9)].0;
    assert_eq!((node.address.as_deref(), &*node.zone, &*node.release), (Some("10.0.0.5:7071"), "a", "0.1.0"));
    assert_eq!((&*node.roles, node.stopping), (&[Role::Broker, Role::Bookie][..], true));
    assert_eq!((&view.bookies[&NodeId(9)], view.draining.contains(&NodeId(9))), (node, true));
}
