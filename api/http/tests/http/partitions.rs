use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use esker_client::wire::media;
use reqwest::Method;
use serde_json::{Value, json};

use crate::node::{Node, T, arrow_batches, invalid, ok, refused, text_until};

async fn partitioned() -> Node {
    let node = Node::start().await;
    let topic = ok(node.request(Method::PUT, T).json(&json!({"partitions": 3}))).await;
    assert_eq!(topic["partitions"][2]["name"], "public/default/t-partition-2");
    node.fill(0..9).await;
    node
}

fn places(records: &Value) -> Vec<(u64, u64)> {
    let place = |record: &Value| (record["partition"].as_u64().unwrap(), record["offset"].as_u64().unwrap());
    records.as_array().unwrap().iter().map(place).collect()
}

#[tokio::test]
async fn pages_of_a_partitioned_topic_chain_by_an_opaque_position() {
    let node = partitioned().await;
    let first = ok(node.read("limit=4")).await;
    assert_eq!(places(&first["records"]), [(0, 0), (0, 1), (0, 2), (1, 0)]);
    let rest = ok(node.read(&format!("from={}", first["next"].as_str().unwrap()))).await;
    assert_eq!(places(&rest["records"]), [(2, 0), (2, 1), (2, 2), (1, 1), (1, 2)]);
    assert_eq!((&rest["caught_up"], &rest["incarnation"]), (&json!(true), &json!(0)));

    let answer = ok(node.append(media::BYTES, "key=abc", "v")).await;
    let waited = ok(node.read(&format!("wait=60s&from={}", rest["next"].as_str().unwrap()))).await;
    assert_eq!(places(&waited["records"]), places(&answer["results"]));
    invalid(node.read("from=2"), "is partitioned").await;
    let in_partition = format!("{T}-partition-0/records?from={}", rest["next"].as_str().unwrap());
    invalid(node.get(&in_partition), "in a partitioned topic").await;
}

#[tokio::test]
async fn every_stream_of_a_partitioned_topic_names_partitions_and_can_be_resumed() {
    let node = partitioned().await;
    let batches = arrow_batches(&node.stream(media::ARROW, "").await.bytes().await.unwrap()).unwrap();
    let column = batches.iter().flat_map(|batch| batch["_partition"].as_primitive::<Int32Type>().values().to_vec());
    assert_eq!(column.collect::<Vec<_>>(), [0, 0, 0, 1, 1, 1, 2, 2, 2]);

    let events = node.stream(media::EVENTS, "").await.text().await.unwrap();
    let fifth = events.lines().filter_map(|line| line.strip_prefix("id: ")).nth(4).unwrap();
    let request = node.read("follow=true").header("accept", media::EVENTS).header("last-event-id", fifth);
    let resumed = text_until(&mut request.send().await.unwrap(), r#""offset":2,"partition":1"#).await;
    assert_eq!(resumed.matches("data: ").count(), 4, "{resumed}");

    let frame = node.socket("from=earliest&credit=2").await.frame().await;
    assert_eq!(places(&frame["records"]), [(0, 0), (0, 1)]);
    let mut socket = node.socket(&format!("credit=0&from={}", frame["next"].as_str().unwrap())).await;
    socket.send(json!({"type": "append", "id": 1, "records": [{"value": 1}]})).await;
    assert_eq!(socket.frame().await["results"][0]["offset"], 3);
    socket.send(json!({"type": "credit", "records": 1})).await;
    assert_eq!(places(&socket.frame().await["records"]), [(1, 0)]);
}

#[tokio::test]
async fn retention_is_set_merged_and_lifted() {
    let node = Node::start().await;
    let set = |method, retention| node.request(method, T).json(&json!({"retention": retention}));
    let forever = json!({"time": "forever", "size": "forever"});
    for (method, given, shown) in [
        (Method::PUT, json!({"time": "7d"}), json!({"time": "7d"})),
        (Method::PATCH, json!({"size": "10GiB"}), json!({"time": "7d", "size": "10GiB"})),
        (Method::PATCH, json!({"time": null, "size": 1000}), json!({"time": "forever", "size": "1000B"})),
        (Method::PATCH, Value::Null, forever),
    ] {
        assert_eq!(ok(set(method, given)).await["config"]["retention"], shown);
    }
    invalid(set(Method::PUT, json!({"time": "0s"})), "zero").await;
    invalid(set(Method::PUT, json!({"time": 7})), "not a duration").await;
    invalid(set(Method::PUT, json!({"size": -1})), "not a size").await;
    invalid(set(Method::PUT, json!({"age": "1d"})), "unknown field").await;
    invalid(set(Method::PUT, json!("7d")), "is an object").await;
    invalid(node.read("incarnation=1"), "incarnation 0").await;

    node.fill(0..3).await;
    ok(set(Method::PUT, json!({"time": "1ms"}))).await;
    crate::node::soon(async { while ok(node.get(T)).await["start_offset"] != 3 {} }).await;
    assert!(refused(node.read("from=2"), 416, "offset_out_of_range").await.contains("has expired"));
}
