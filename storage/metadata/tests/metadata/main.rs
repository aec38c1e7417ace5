mod contract;

use std::sync::Arc;

use esker_metadata::{EmbeddedStore, Metadata, MetadataStore, Transaction};
use esker_types::{EntryId, Epoch, NodeId, Slot};

async fn embedded(directory: &tempfile::TempDir) -> Arc<EmbeddedStore> {
    Arc::new(EmbeddedStore::open(&directory.path().join("metadata.redb")).await.unwrap())
}

fn put(key: &str, value: &str) -> Transaction {
    Transaction { put: vec![(key.into(), value.into())], ..Transaction::default() }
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
    store.commit(put("cluster", r#"{"version":1,"id":1,"incarnation":2,"pools":{"default":{"write":3,"ack":2}}}"#)).await.unwrap();
    let shard = Metadata::new(store.clone()).view().await.unwrap().unwrap().shards.remove(0);
    assert_eq!((shard.slots, shard.epoch, shard.owner), (Slot(0)..Slot(1024), Epoch(3), Some(NodeId(9))));
    assert_eq!(shard.chain.segment(4).unwrap().length, Some(EntryId(12)));

    store.commit(put("shards/0000000000000007", r#"{"version":2}"#)).await.unwrap();
    let error = Metadata::new(store).view().await.unwrap_err();
    assert!(error.message.contains("format version 2 needs a newer Esker"), "{error}");
}
