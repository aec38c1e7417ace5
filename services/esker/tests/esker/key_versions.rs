//! Key versions through the real binary and the Rust client.

use esker_client::types::BatchBuilder;
use esker_client::{AppendOptions, ErrorCode, Record, TopicName};

use crate::client_producers::Detour;
use crate::commands::Site;

#[tokio::test]
async fn a_large_import_is_numbered_and_a_conditional_append_survives_a_lost_answer() {
    let site = Site::start().await;
    site.write("all.jsonl", &"{\"k\":\"a\"}\n".repeat(25_000));
    site.run("topic create t --key-versions").await.done();
    site.run("produce t all.jsonl --key-field k").await.done();
    assert!(site.run("topic info t").await.done().contains("Versions  per key"));
    site.run("topic create t --key-versions=false --update").await.assert_ends(1, &["has had records"]);

    let (detour, topic): (_, TopicName) = (Detour::to(&site).await, "t".parse().unwrap());
    let mut batch = BatchBuilder::default();
    batch.push(&Record { key: Some(b"a"), expected_version: Some(25_000), ..Record::of_value(b"last") }).unwrap();
    let batch = batch.finish();
    let safely = AppendOptions { idempotency_key: Some("command-1".parse().unwrap()), producer: None };
    detour.lose_next("/records");
    let answer = detour.client.append(&topic, &batch, &safely).await.unwrap();
    assert_eq!((answer.duplicates, answer.key_versions), (1, vec![Some(25_001)]));
    let other = AppendOptions { idempotency_key: Some("command-2".parse().unwrap()), producer: None };
    assert_eq!(detour.client.append(&topic, &batch, &other).await.unwrap_err().code, ErrorCode::VersionConflict);
    assert_eq!(site.run("read t --key a --from-version 25001").await.done(), "last\n");
}
