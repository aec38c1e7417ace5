use std::sync::Arc;

use arrow::array::{AsArray, StringArray, TimestampSecondArray};
use arrow::datatypes::TimestampMicrosecondType;
use esker_client::wire::media::{ARROW, BYTES, JSON, NDJSON};
use serde_json::json;

use crate::node::*;

const AT: &str = "2100-01-01T00:00:00Z";
const AT_SECONDS: i64 = 4_102_444_800;

#[tokio::test]
async fn every_encoding_takes_deliver_at_and_a_read_shows_it() {
    let node = Node::start().await;
    let records = json!([{"deliver_at": AT, "value": 1}]);
    let columns = columns(vec![
        ("_value", Arc::new(StringArray::from(vec!["1"]))),
        ("_deliver_at", Arc::new(TimestampSecondArray::from(vec![AT_SECONDS]))),
    ]);
    ok(node.append(JSON, "", json!({"records": records}).to_string())).await;
    ok(node.append(NDJSON, &format!("deliver_at={AT}"), "1")).await;
    ok(node.append(BYTES, "deliver_at=2100-01-01T02:00:00+02:00", "1")).await;
    ok(node.append(ARROW, "", arrow_stream(&[columns], Default::default()))).await;
    let mut socket = node.socket("").await;
    socket.send(json!({"type": "append", "records": records})).await;
    socket.frame().await;

    assert_eq!(node.supplied("").await, json!(vec![&records[0]; 5]));
    let read = arrow_batches(&node.stream(ARROW, "").await.bytes().await.unwrap()).unwrap();
    assert_eq!(read[0]["_deliver_at"].as_primitive::<TimestampMicrosecondType>().value(0), AT_SECONDS * 1_000_000);
}

#[tokio::test]
async fn a_lines_own_time_comes_before_the_requests() {
    let node = Node::start().await;
    let lines = "{\"due\":\"2099-01-01T00:00:00Z\"}\n{\"due\":null}";
    ok(node.append(NDJSON, &format!("deliver_at_field=due&deliver_at={AT}"), lines)).await;
    let records = node.supplied("").await;
    assert_eq!([&records[0]["deliver_at"], &records[1]["deliver_at"]], ["2099-01-01T00:00:00Z", AT]);
}

#[tokio::test]
async fn a_bad_or_misplaced_deliver_at_stores_nothing() {
    let node = Node::start().await;
    for (media_type, query, body, cause) in [
        (BYTES, "deliver_at=10s", "1", "deliver_at: \"10s\" is not an RFC 3339 time"),
        (BYTES, "deliver_at_field=due", "1", "apply only to"),
        (NDJSON, "deliver_at_field=due", "{}\n{\"due\":5}", "line 2: \"due\": 5 is not an RFC 3339 time"),
        (JSON, &format!("deliver_at={AT}"), r#"{"records":[{"value":1}]}"#, "each record has its own"),
    ] {
        invalid(node.append(media_type, query, body), cause).await;
    }
    node.assert_nothing_stored().await;
}
