use std::sync::Arc;

use arrow::array::{Int64Array, StringArray};
use esker_client::wire::media::{ARROW, BYTES, JSON, NDJSON};
use reqwest::Method;
use serde_json::{Value, json};

use crate::node::*;

async fn with_versioned_topic() -> Node {
    let node = Node::start().await;
    ok(node.request(Method::PUT, T).json(&json!({"key_versions": true}))).await;
    node
}

fn as_json(expected: i64) -> Value {
    json!([{"key": "a", "value": 1, "expected_version": expected}])
}

fn as_arrow(expected: i64) -> Vec<u8> {
    let columns = columns(vec![
        ("_key", Arc::new(StringArray::from(vec!["a"]))),
        ("_value", Arc::new(StringArray::from(vec!["1"]))),
        ("_expected_version", Arc::new(Int64Array::from(vec![expected]))),
    ]);
    arrow_stream(&[columns], Default::default())
}

#[tokio::test]
async fn every_encoding_takes_expected_version_and_is_refused_when_it_is_stale() {
    let node = with_versioned_topic().await;
    for (version, media_type, query, body) in [
        (1, JSON, "", json!({"records": as_json(0)}).to_string().into_bytes()),
        (2, BYTES, "key=a&expected_version=1", b"1".to_vec()),
        (3, ARROW, "", as_arrow(2)),
    ] {
        let answer = ok(node.append(media_type, query, body.clone())).await;
        assert_eq!(answer, json!({"first_offset": version - 1, "count": 1, "key_versions": [version]}));
        refused(node.append(media_type, query, body), 409, "version_conflict").await;
    }
    let mut socket = node.socket("").await;
    for id in [1, 2] {
        socket.send(json!({"type": "append", "id": id, "records": as_json(3)})).await;
    }
    assert_eq!(socket.frame().await["key_versions"], json!([4]));
    let error = socket.frame().await["error"].take();
    assert_eq!((&error["code"], &error["retryable"]), (&json!("version_conflict"), &json!(false)));
    assert_eq!(error["details"], json!({"current_version": 4, "expected_version": 3, "key": "a", "record": 1}));

    assert_eq!(ok(node.append(NDJSON, "key_field=k", "{}\n{\"k\":\"b\"}")).await["key_versions"], json!([null, 1]));
    assert_eq!(node.supplied("key=a&from_version=4").await, json!([{"key": "a", "key_version": 4, "value": 1}]));
}

#[tokio::test]
async fn a_conflict_names_a_binary_key_in_base64_and_leaves_out_a_huge_one() {
    let node = with_versioned_topic().await;
    let response = node.append(BYTES, "key_base64=gA&expected_version=1", "1").send().await;
    assert_eq!(response.unwrap().json::<Value>().await.unwrap()["error"]["details"]["key_base64"], "gA==");
    let huge = json!({"records": [{"key": "k".repeat(100_000), "value": 1, "expected_version": 1}]});
    refused(node.append(JSON, "", huge.to_string()), 409, "version_conflict").await;
}

#[tokio::test]
async fn a_bad_or_misplaced_expected_version_stores_nothing() {
    let node = with_versioned_topic().await;
    invalid(node.append(JSON, "", json!({"records": as_json(-1)}).to_string()), "-1").await;
    invalid(node.append(ARROW, "", as_arrow(-1)), "row 1: _expected_version is negative").await;
    invalid(node.append(BYTES, "expected_version=0", "1"), "needs a key").await;
    invalid(node.append(NDJSON, "expected_version=0", "1"), "applies only to").await;
    assert_eq!(ok(node.get(T)).await["end_offset"], 0);
}
