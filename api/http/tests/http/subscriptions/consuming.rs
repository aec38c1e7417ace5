use arrow::array::AsArray;
use futures::FutureExt;
use tokio::task::coop::unconstrained;
use tokio_tungstenite::tungstenite;

use super::*;

impl Socket {
    async fn records(&mut self, count: usize) -> Value {
        let mut records = Vec::new();
        while records.len() < count {
            let frame = self.frame().await;
            records.extend_from_slice(frame["records"].as_array().unwrap_or_else(|| panic!("{frame}")));
        }
        records.into()
    }

    async fn ask(&mut self, kind: &str, mut fields: Value) -> Value {
        (fields["type"], fields["id"]) = (kind.into(), 1.into());
        self.send(fields).await;
        self.frame().await
    }

    /// A record that was due would arrive before the answer to a write.
    async fn assert_gets_no_more(&mut self) {
        assert_eq!(self.ask("append", json!({"records": [{"value": "more"}]})).await["type"], "appended");
    }

    async fn close(mut self) {
        self.0.close(None).await.unwrap();
        while !self.message().await.is_close() {}
    }
}

/// The status and the message with which the upgrade is refused.
async fn refusal(node: &Node, path: &str) -> (u16, String) {
    match tokio_tungstenite::connect_async(format!("ws://{}{path}", node.address)).await {
        Err(tungstenite::Error::Http(answer)) => {
            (answer.status().as_u16(), String::from_utf8(answer.into_body().unwrap()).unwrap())
        }
        other => panic!("{path} is not refused: {:?}", other.map(|(_, answer)| answer)),
    }
}

#[tokio::test]
async fn a_socket_creates_its_subscription_and_consumes_what_it_appends() {
    let node = Node::start().await;
    node.fill(0..2).await;
    let mut socket = node.socket("subscription=s&consumer=c&type=failover&from=latest&credit=0").await;
    assert_eq!(socket.ask("append", json!({"records": [{"value": "job"}]})).await["first_offset"], 2);
    socket.send(json!({"type": "credit", "records": 5})).await;
    let records = socket.records(1).await;
    assert_eq!((each(&records, "value"), each(&records, "topic")), (json!(["job"]), json!(["public/default/t"])));
    assert_eq!(socket.ask("ack", acking(&records)).await, json!({"type": "acked", "id": 1}));
    let state = node.state().await;
    assert_eq!(
        [&state["type"], &state["backlog"], &state["consumers"][0]["name"]],
        [&json!("failover"), &json!(0), &json!("c")]
    );
}

#[tokio::test]
async fn a_consumer_gets_no_more_than_its_credit_even_if_it_acks() {
    let node = Node::with_queue(10, json!({})).await;
    let mut socket = node.socket("subscription=s&credit=3").await;
    let records = socket.records(3).await;
    assert_eq!(socket.ask("ack", acking(&records)).await["type"], "acked");
    socket.assert_gets_no_more().await;
    assert_eq!(node.figures(["delivered"]).await, [3]);
    socket.send(json!({"type": "credit", "records": 2})).await;
    assert_eq!(offsets(&socket.records(2).await), [3, 4]);
}

#[tokio::test]
async fn a_consumer_that_never_acks_gets_its_window_and_no_more() {
    let node = Node::with_queue(10, json!({})).await;
    let mut socket = node.socket("subscription=s&window=4").await;
    assert_eq!(offsets(&socket.records(4).await), [0, 1, 2, 3]);
    socket.assert_gets_no_more().await;
    assert_eq!(node.figures(["delivered"]).await, [4]);
    ok(node.post("ack", json!({"offsets": [1]}))).await;
    assert_eq!(offsets(&socket.records(1).await), [4]);
}

#[tokio::test]
async fn records_that_time_out_free_the_window() {
    let node = Node::with_queue(10, json!({"ack_timeout": "50ms"})).await;
    let mut socket = node.socket("subscription=s&window=2&credit=4").await;
    let records = socket.records(4).await;
    assert_eq!((offsets(&records), each(&records, "delivery")), (vec![0, 1, 0, 1], json!([1, 1, 2, 2])));
}

#[tokio::test]
async fn every_way_to_settle_is_answered_under_its_id() {
    let node = Node::with_queue(4, json!({"type": "exclusive"})).await;
    let mut socket = node.socket("subscription=s&credit=4").await;
    let ids = each(&socket.records(4).await, "ack_id");
    for (kind, fields, answer) in [
        ("extend", json!({"ack_ids": ids, "by": "2h"}), json!({"type": "extended", "id": 1})),
        ("nack", json!({"ack_ids": [ids[3]], "delay": "1ms", "reason": "busy"}), json!({"type": "nacked", "id": 1})),
        ("nack", json!({"ack_ids": [ids[3]]}), json!({"type": "nacked", "id": 1, "stale": [ids[3]]})),
        ("ack", json!({"offsets": [2]}), json!({"type": "acked", "id": 1})),
        ("ack", json!({"through": 1}), json!({"type": "acked", "id": 1})),
    ] {
        assert_eq!(socket.ask(kind, fields).await, answer);
    }
    assert_eq!(node.figures(["backlog", "in_flight"]).await, [1, 0]);
    socket.send(json!({"type": "credit", "records": 1})).await;
    assert_eq!(each(&socket.records(1).await, "delivery"), json!([2]));
}

#[tokio::test]
async fn a_backlog_arrives_once_and_in_order_while_each_record_is_acked() {
    let node = Node::with_queue(3000, json!({})).await;
    let mut socket = node.socket("subscription=s&credit=3000&window=500").await;
    let (mut received, mut answered) = (0, 0);
    while answered < 3000 {
        let frame = socket.frame().await;
        for record in frame["records"].as_array().into_iter().flatten() {
            assert_eq!(record["offset"], received);
            socket.send(json!({"type": "ack", "id": received, "ack_ids": [record["ack_id"]]})).await;
            received += 1;
        }
        if frame["type"] != "records" {
            assert_eq!(frame, json!({"type": "acked", "id": answered}));
            answered += 1;
        }
    }
    assert_eq!(node.figures(["backlog", "delivered"]).await, [0, 3000]);
}

#[tokio::test]
async fn acks_get_through_while_appends_hold_all_memory() {
    let node = Node::with_queue(2000, json!({})).await;
    let over_http = node.receive("c", 1000).await;
    let mut socket = node.socket("subscription=s").await;
    let over_socket = socket.records(1000).await;
    let broker = node.standalone.broker();
    let _all_memory = Vec::from_iter(std::iter::from_fn(|| unconstrained(broker.reserve(1)).now_or_never()?.ok()));
    ok(node.post("ack", acking(&over_http))).await;
    assert_eq!(socket.ask("ack", acking(&over_socket)).await["type"], "acked");
    assert_eq!(node.figures(["backlog"]).await, [0]);
}

#[tokio::test]
async fn closing_keeps_the_last_acks_and_hands_the_rest_on_at_once() {
    let node = Node::with_queue(3, json!({"type": "exclusive"})).await;
    let mut first = node.socket("subscription=s").await;
    let records = first.records(3).await;
    first.send(json!({"type": "ack", "ack_ids": [records[0]["ack_id"]]})).await;
    first.close().await;

    let mut second = node.socket("subscription=s").await;
    assert_eq!(offsets(&second.records(2).await), [1, 2]);
    drop(second);
    node.until_consumers_are(0).await;
    assert_eq!(each(&node.receive("third", 3).await, "delivery"), json!([3, 3]));
}

#[tokio::test]
async fn a_bad_frame_changes_nothing_and_the_consumer_goes_on() {
    let node = Node::with_queue(2, json!({})).await;
    let mut socket = node.socket("subscription=s").await;
    let ids = each(&socket.records(2).await, "ack_id");
    let before = node.state().await;
    for (kind, fields, cause) in [
        ("ack", json!({}), "exactly one of"),
        ("ack", json!({"ack_ids": [ids[0], "x"]}), "is not an ack id"),
        ("ack", json!({"ack_ids": ids, "delay": "1s"}), "unknown field `delay`"),
        ("ack", json!({"offsets": [0, 2]}), "the topic ends at 2"),
        ("ack", json!({"through": 0}), "no cumulative ack"),
        ("nack", json!({"ack_ids": ids, "delay": 5}), "is not a duration"),
        ("extend", json!({"ack_ids": ids}), "missing field `by`"),
        ("credit", json!({"records": -1}), "not negative"),
        ("seek", json!({"to": 0}), "not a type of frame"),
    ] {
        let answer = socket.ask(kind, fields).await;
        assert!(answer["id"] == 1 && answer["error"]["message"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert_eq!(node.state().await, before);
    assert_eq!(socket.ask("ack", json!({"ack_ids": ids})).await["type"], "acked");
    let answer = node.socket("").await.ask("ack", json!({"offsets": [0]})).await;
    assert!(answer["error"]["message"].as_str().unwrap().contains("?subscription="), "{answer}");
}

#[tokio::test]
async fn a_consumer_that_cannot_work_is_refused_before_the_upgrade() {
    let node = Node::start().await;
    let assert_refused = async |path: String, status: u16, cause: &str| {
        let (found, body) = refusal(&node, &path).await;
        assert!(found == status && body.contains(cause), "{path}: {found} {body}");
    };
    for (query, cause) in [
        ("subscription=a%20b", "subscription name"),
        ("subscription=s&consumer=", "consumer name"),
        ("subscription=s&window=0", "at least 1"),
        ("subscription=s&type=fanout", "not a subscription type"),
        ("subscription=s&from=soon", "not a position"),
        ("subscription=s&from=0&incarnation=0", "incarnation"),
        ("from=earliest&window=5", "add subscription"),
    ] {
        assert_refused(format!("{T}/ws?{query}"), 400, cause).await;
    }
    assert_refused(format!("{N}/ws"), 404, "no subscription n").await;
    node.assert_nothing_stored().await;

    let _first = node.socket("subscription=s&type=exclusive").await;
    let before = node.state().await;
    assert_refused(format!("{T}/ws?subscription=s"), 409, "consumer_conflict").await;
    assert_refused(format!("{T}/ws?subscription=s&type=shared"), 400, "of type exclusive, not shared").await;
    assert_eq!(node.state().await, before);
}

#[tokio::test]
async fn the_server_says_why_it_ends_a_consumer() {
    let node = Node::with_queue(0, json!({})).await;
    let assert_ends = async |mut socket: Socket, code: &str, close_code: u16| {
        assert_eq!(socket.frame().await["error"]["code"], code);
        assert_eq!(socket.close_code().await, close_code);
    };
    let replaced = node.socket("subscription=s&consumer=c").await;
    let successor = node.socket("subscription=s&consumer=c").await;
    assert_ends(replaced, "consumer_conflict", 1011).await;
    no_content(node.request(Method::DELETE, S)).await;
    assert_ends(successor, "not_found", 1011).await;
    let last = node.socket("subscription=s").await;
    node.shutdown.cancel();
    assert_ends(last, "unavailable", 1001).await;
}

#[tokio::test]
async fn a_namespaces_subscription_is_consumed_but_takes_no_appends() {
    let node = Node::start().await;
    ok(node.send(Method::PUT, N, &json!({"topics": ["t", "u"]}))).await;
    node.fill(0..2).await;
    let url = format!("ws://{}{N}/ws?consumer=c&format=arrow", node.address);
    let mut socket = Socket(tokio_tungstenite::connect_async(url).await.unwrap().0);
    let batch = arrow_batches(&socket.message().await.into_data()).unwrap().remove(0);
    let ack = json!({"ack_ids": Vec::from_iter(batch["_ack_id"].as_string::<i32>())});
    assert_eq!(socket.ask("ack", ack).await["type"], "acked");
    assert_eq!(socket.ask("append", json!({"records": [{"value": 1}]})).await["error"]["code"], "invalid_request");
    assert_eq!(ok(node.get(N)).await["backlog"], 0);
}
