use std::time::{Duration, Instant};

use esker_client::wire::media::{JSON, NDJSON};
use serde_json::{Value, json};

use crate::node::*;

async fn with_keys() -> Node {
    let node = Node::start().await;
    let records = json!([
        {"key": "a/é b", "value": 1},
        {"key_base64": "/w==", "value": 2},
        {"key": "a/é b", "value": 3},
        {"key": "", "value": 4},
        {"key_base64": "/w==", "tombstone": true},
    ]);
    ok(node.append(JSON, "", json!({"records": records}).to_string())).await;
    node
}

async fn streamed(node: &Node, query: &str) -> Vec<u64> {
    let text = node.stream(NDJSON, query).await.text().await.unwrap();
    offsets(&text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect())
}

#[tokio::test]
async fn a_keys_history_comes_in_pages_and_streams() {
    let node = with_keys().await;
    let first = ok(node.read("key=a%2F%C3%A9+b&limit=1")).await;
    assert_eq!((offsets(&first["records"]), &first["caught_up"]), (vec![0], &json!(false)));
    let rest = ok(node.read(&format!("key=a%2F%C3%A9+b&from={}", first["next"]))).await;
    assert_eq!((offsets(&rest["records"]), &rest["next"], &rest["caught_up"]), (vec![2], &json!(5), &json!(true)));
    assert_eq!(streamed(&node, "key_base64=%2Fw%3D%3D").await, [1, 4]);
    assert_eq!(streamed(&node, "key=").await, [3]);
    assert_eq!(streamed(&node, "compacted=true").await, [2, 3]);
}

#[tokio::test]
async fn a_keys_latest_record_may_be_a_tombstone_and_an_unknown_key_is_not_found() {
    let node = with_keys().await;
    assert_eq!(ok(node.get(&format!("{T}/keys/a%2F%C3%A9%20b"))).await["value"], 3);
    assert_eq!(ok(node.get(&format!("{T}/keys?key="))).await["value"], 4);
    assert_eq!(ok(node.get(&format!("{T}/keys?key_base64=%2Fw%3D%3D"))).await["tombstone"], true);
    assert!(refused(node.get(&format!("{T}/keys/a")), 404, "not_found").await.contains("no record with the key"));
    invalid(node.get(&format!("{T}/keys")), "give key").await;
}

#[tokio::test]
async fn parameters_that_make_no_sense_together_are_refused() {
    let node = with_keys().await;
    for (query, cause) in [
        ("from_version=2", "needs a key"),
        ("key=a&from_version=0", "at least 1"),
        ("key=a&key_base64=YQ==", "not both"),
        ("key=a&compacted=true", "takes no key"),
        ("compacted=true", "needs a stream"),
        ("rate=5", "needs a stream"),
        ("rate=0", "at least 1"),
    ] {
        invalid(node.read(query), cause).await;
    }
}

#[tokio::test]
async fn a_capped_stream_is_whole_and_no_faster_than_its_rate() {
    let node = Node::start().await;
    node.fill(0..130).await;
    let began = Instant::now();
    assert_eq!(streamed(&node, "rate=200&from=10&to=120").await, (10..120).collect::<Vec<_>>());
    assert!(began.elapsed() >= Duration::from_millis(500));
}
