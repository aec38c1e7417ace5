use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use esker_client::wire::media::{ARROW, JSON};
use tokio::net::TcpStream;

use super::*;

async fn long_poll(node: &Node, body: &str) -> TcpStream {
    let head = format!("POST {S}/receive HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}", body.len());
    let poll = node.raw(&format!("{head}\r\n\r\n{body}")).await;
    node.until_consumers_are(1).await;
    poll
}

#[tokio::test]
async fn a_delivery_is_the_record_as_read_with_its_topic_count_and_ack_id() {
    let node = Node::with_queue(0, json!({})).await;
    let records =
        r#"[{"key":"k","headers":{"a":"1"},"value":{"total":12.50}},{"value_base64":"/w=="},{"tombstone":true}]"#;
    ok(node.append(JSON, "", format!(r#"{{"records":{records}}}"#))).await;
    for query in ["", "encoding=base64"] {
        ok(node.post("seek", json!({"to": 0}))).await;
        let mut answer = ok(node.post(&format!("receive?{query}"), json!({"consumer": "c"}))).await;
        let mut expected = ok(node.read(query)).await["records"].take();
        for (record, delivered) in
            expected.as_array_mut().unwrap().iter_mut().zip(answer["records"].as_array_mut().unwrap())
        {
            assert!(delivered["ack_id"].take().is_string());
            (record["topic"], record["delivery"], record["ack_id"]) =
                (json!("public/default/t"), json!(1), Value::Null);
        }
        assert_eq!(answer, json!({"records": expected}));
    }
}

#[tokio::test]
async fn a_batch_is_bounded_by_count_and_bytes_and_a_large_one_is_whole() {
    let node = Node::with_queue(10_000, json!({})).await;
    let receive = async |body: Value| ok(node.post("receive", body)).await["records"].take();
    assert_eq!(offsets(&receive(json!({"consumer": "c"})).await), Vec::from_iter(0..100));
    assert_eq!(offsets(&receive(json!({"consumer": "c", "max_bytes": 1})).await), [100]);
    let rest = receive(json!({"consumer": "c", "max": 100_000, "max_bytes": "16MiB", "linger": "1ms"})).await;
    assert_eq!(offsets(&rest), Vec::from_iter(101..10_000));
    ok(node.post("ack", acking(&rest))).await;
    assert_eq!(node.figures(["backlog", "in_flight"]).await, [101, 101]);
    assert_eq!(receive(json!({"consumer": "c", "wait": "1ms"})).await, json!([]));
}

#[tokio::test]
async fn arrow_gives_deliveries_as_columns() {
    let node = Node::with_queue(3, json!({})).await;
    let receive = async || {
        let answer = node.post("receive", json!({"consumer": "c"})).header("accept", ARROW).send().await.unwrap();
        arrow_batches(&answer.bytes().await.unwrap()).unwrap()
    };
    let batch = receive().await.remove(0);
    assert_eq!(batch["_delivery"].as_primitive::<Int64Type>().values(), &[1, 1, 1]);
    assert_eq!(batch["_topic"].as_string::<i32>().value(2), "public/default/t");
    assert_eq!((batch["_value"].as_binary::<i32>().value(2), batch["_partition"].null_count()), (&b"2"[..], 3));
    ok(node.post("ack", json!({"ack_ids": Vec::from_iter(batch["_ack_id"].as_string::<i32>())}))).await;
    assert_eq!(node.figures(["backlog"]).await, [0]);
    assert!(receive().await.is_empty());
}

#[tokio::test]
async fn a_partitioned_topic_delivers_all_its_partitions() {
    let node = Node::start().await;
    ok(node.send(Method::PUT, T, &json!({"partitions": 2}))).await;
    ok(node.request(Method::PUT, S)).await;
    for partition in 0..2 {
        let records = json!({"records": [{"value": partition}]});
        ok(node.send(Method::POST, &format!("{T}-partition-{partition}/records"), &records)).await;
    }
    let both = json!({"consumer": "c", "max": 2, "wait": "25s", "linger": "25s"});
    let records = ok(node.post("receive", both)).await["records"].take();
    assert_eq!(each(&records, "topic"), json!(["public/default/t", "public/default/t"]));
    assert_eq!(each(&records, "partition"), each(&records, "value"));
    ok(node.post("ack", acking(&records))).await;
    assert_eq!(node.figures(["backlog", "acked"]).await, [0, 2]);
}

#[tokio::test]
async fn a_long_poll_gets_the_next_record() {
    let node = Node::with_queue(0, json!({})).await;
    let append = async {
        node.until_consumers_are(1).await;
        node.fill(7..8).await;
    };
    assert_eq!(each(&tokio::join!(node.receive("c", 10), append).0, "value"), json!([7]));
}

#[tokio::test]
async fn a_client_that_hangs_up_while_it_waits_takes_nothing() {
    let node = Node::with_queue(0, json!({"type": "exclusive"})).await;
    drop(long_poll(&node, r#"{"wait":"5m"}"#).await);
    node.until_consumers_are(0).await;
    node.fill(0..1).await;
    assert_eq!(each(&node.receive("next", 1).await, "delivery"), json!([1]));
}

#[tokio::test]
async fn shutdown_ends_a_long_poll_with_no_records() {
    let node = Node::with_queue(0, json!({})).await;
    let poll = long_poll(&node, r#"{"consumer":"c","wait":"5m"}"#).await;
    node.shutdown.cancel();
    assert!(raw_answer(poll).await.ends_with(r#"{"records":[]}"#));
    soon(node.serving).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_consumer_without_a_name_stays_only_while_it_holds_records() {
    let node = Node::with_queue(0, json!({"type": "exclusive"})).await;
    let receive = || node.request(Method::POST, &format!("{S}/receive"));
    assert_eq!(ok(receive()).await, json!({"records": []}));
    node.fill(0..2).await;
    let answer = ok(receive()).await;
    assert_eq!(node.state().await["consumers"], json!([{"name": answer["consumer"], "in_flight": 2, "active": false}]));
    for record in answer["records"].as_array().unwrap() {
        assert!(refused(receive(), 409, "consumer_conflict").await.contains("no consumer name"));
        ok(node.post("ack", json!({"ack_ids": [record["ack_id"]]}))).await;
    }
    assert_eq!(node.state().await["consumers"], json!([]));
}

#[tokio::test]
async fn what_a_leaving_consumer_held_goes_to_the_next() {
    let node = Node::with_queue(2, json!({"type": "failover"})).await;
    node.receive("worker 1/é", 2).await;
    assert_eq!(ok(node.post("receive", json!({"consumer": "standby"}))).await["records"], json!([]));
    for _ in 0..2 {
        no_content(node.request(Method::DELETE, &format!("{S}/consumers/worker%201%2F%C3%A9"))).await;
    }
    assert_eq!(each(&node.receive("standby", 2).await, "delivery"), json!([2, 2]));
}

#[tokio::test]
async fn a_filter_and_deliver_at_hold_records_back() {
    let node = Node::with_queue(0, json!({"filter": {"key": {"regex": "a."}}})).await;
    let records = json!([
        {"key": "a0", "value": 0, "deliver_at": "2999-01-01T00:00:00Z"},
        {"key": "b1", "value": 1},
        {"key": "a2", "value": 2, "deliver_at": "2001-01-01T00:00:00Z"},
    ]);
    ok(node.append(JSON, "", json!({"records": records}).to_string())).await;
    assert_eq!(each(&node.receive("c", 10).await, "deliver_at"), json!(["2001-01-01T00:00:00Z"]));
    assert_eq!(node.figures(["backlog", "delayed"]).await, [2, 1]);
}
