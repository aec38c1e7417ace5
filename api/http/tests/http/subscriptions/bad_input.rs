use esker_types::limits::{ACK_RECORDS, FILTER_BYTES, REASON_BYTES};

use super::*;

fn raw(node: &Node, method: Method, path: &str, body: &str) -> RequestBuilder {
    node.request(method, path).body(body.to_owned())
}

const BAD_SETTINGS: [(&str, &str); 24] = [
    (r#"{"filter":{"key":{"regex":"("}}}"#, "regex"),
    (r#"{"filter":{"headers":{"a":{"regex":"a{99999}{99999}"}}}}"#, "regex"),
    (r#"{"filter":{"key":{"prefix":"a","regex":"b"}}}"#, "line 1: filter.key: a match is"),
    (r#"{"filter":{"key":7}}"#, "a match is"),
    (r#"{"filter":{"key":[]}}"#, "empty list"),
    (r#"{"filter":{"value":"a"}}"#, "unknown field `value`"),
    (r#"{"filter":{"headers":{"a":"1","a":"2"}}}"#, "twice"),
    (r#"{"filter":["a"]}"#, "expected an object"),
    (r#"{"type":"fanout"}"#, "not a subscription type"),
    (r#"{"type":null}"#, "expected exclusive, failover"),
    (r#"{"ack_timeout":30}"#, "ack_timeout: \"30\" is not a duration"),
    (r#"{"ack_timeout":"0s"}"#, "ack_timeout must be from"),
    (r#"{"ack_timeout":"99999999999y"}"#, "ack_timeout"),
    (r#"{"max_deliveries":0}"#, "at least 1"),
    (r#"{"max_deliveries":4294967296}"#, "from 0 to 4294967295"),
    (r#"{"max_deliveries":"5"}"#, "max_deliveries"),
    (r#"{"max_per_key":1}"#, "needs the type key_shared"),
    (r#"{"dead_letter_topic":"a b"}"#, "dead_letter_topic"),
    (r#"{"max_deliveries":1,"dead_letter_topic":"t"}"#, "its own subscription"),
    (r#"{"backoff":{"min":"2s","max":"1s"}}"#, "the backoff's max"),
    (r#"{"from":-1}"#, "expected a position"),
    (r#"{"pattern":"t"}"#, "only a namespace's"),
    (r#"{"ackTimeout":"1s"}"#, "unknown field `ackTimeout`"),
    ("[]", "expected an object"),
];

#[tokio::test]
async fn bad_settings_create_nothing() {
    let node = Node::start().await;
    for (body, cause) in BAD_SETTINGS {
        invalid(raw(&node, Method::PUT, S, body), cause).await;
    }
    let long = json!({"filter": {"key": "x".repeat(FILTER_BYTES + 1)}});
    refused(node.send(Method::PUT, S, &long), 413, "too_large").await;
    for (body, cause) in [
        ("", "needs topics or a pattern"),
        (r#"{"pattern":"("}"#, "regex"),
        (r#"{"topics":[]}"#, "from 1 to"),
        (r#"{"topics":["t"],"pattern":"t"}"#, "not both"),
        (r#"{"topics":["t","a b"]}"#, "not a valid topic name"),
        (r#"{"topics":["t","acme/eu/t"]}"#, "not in the subscription's namespace"),
        (r#"{"topics":["t"],"from":3}"#, "use earliest, latest or a time"),
    ] {
        invalid(raw(&node, Method::PUT, N, body), cause).await;
    }
    refused(node.get(N), 404, "not_found").await;
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn bad_settings_change_nothing() {
    let node = Node::with_queue(1, json!({})).await;
    let before = node.state().await;
    for (body, cause) in BAD_SETTINGS {
        invalid(raw(&node, Method::PUT, S, body), cause).await;
        invalid(raw(&node, Method::PATCH, S, body), cause).await;
    }
    invalid(node.send(Method::PATCH, S, &json!({"from": "latest"})), "seek").await;
    assert_eq!(node.state().await, before);
}

#[tokio::test]
async fn an_ack_of_an_offset_that_does_not_exist_acknowledges_nothing() {
    let node = Node::with_queue(3, json!({"type": "exclusive"})).await;
    let id = node.receive("c", 1).await[0]["ack_id"].take();
    let before = node.state().await;
    let forged = format!("3{}", &id.as_str().unwrap()[1..]);
    for body in [
        json!({"offsets": [0, 3]}),
        json!({"offsets": [u64::MAX]}),
        json!({"through": 3}),
        json!({"through": u64::MAX}),
        json!({"ack_ids": [id, forged]}),
    ] {
        assert!(refused(node.post("ack", body), 416, "offset_out_of_range").await.contains("the topic ends at 3"));
    }
    for verb in ["seek", "skip"] {
        refused(node.post(verb, json!({"to": 4})), 416, "offset_out_of_range").await;
    }
    assert_eq!(node.state().await, before);
}

#[tokio::test]
async fn a_shared_type_takes_no_cumulative_ack() {
    for kind in ["shared", "key_shared"] {
        let node = Node::with_queue(3, json!({"type": kind})).await;
        node.receive("c", 2).await;
        let before = node.state().await;
        invalid(node.post("ack", json!({"through": 1})), "no cumulative ack").await;
        assert_eq!(node.state().await, before);
    }
}

#[tokio::test]
async fn a_second_exclusive_consumer_is_refused() {
    let node = Node::with_queue(3, json!({"type": "exclusive"})).await;
    node.receive("first", 1).await;
    let before = node.state().await;
    let message = refused(node.post("receive", json!({"consumer": "second"})), 409, "consumer_conflict").await;
    assert!(message.contains("\"first\""), "{message}");
    assert_eq!(node.state().await, before);
}

#[tokio::test]
async fn one_bad_ack_id_voids_the_whole_request() {
    let node = Node::with_queue(1, json!({})).await;
    let good = node.receive("c", 1).await[0]["ack_id"].take();
    let other = format!("{T}/subscriptions/other");
    ok(node.request(Method::PUT, &other)).await;
    let foreign = ok(node.request(Method::POST, &format!("{other}/receive"))).await["records"][0]["ack_id"].take();
    let before = node.state().await;
    let garbage = ["", "0", "0.1.1.", "0.1.99999.a.0", "é.é.é.é", "0.1.1.a.0.é", &"9".repeat(100_000)].map(Value::from);
    for (verb, more) in [("ack", json!({})), ("nack", json!({})), ("extend", json!({"by": "2h"}))] {
        let with = |ids: Value| {
            let mut body = more.clone();
            body["ack_ids"] = ids;
            node.post(verb, body)
        };
        for bad in &garbage {
            invalid(with(json!([good, bad])), "is not an ack id").await;
        }
        invalid(with(json!([good, foreign])), "is not of subscription s").await;
        invalid(with(json!([good, 0])), "ack_ids[1]").await;
        invalid(with(good.clone()), "expected a list").await;
    }
    refused(node.post("ack", json!({"ack_ids": vec![&good; ACK_RECORDS + 1]})), 413, "too_large").await;
    refused(node.post("ack", json!({"offsets": vec![0; ACK_RECORDS + 2]})), 413, "too_large").await;
    assert_eq!(node.state().await, before);
}

#[tokio::test]
async fn a_bad_request_names_its_cause_and_changes_nothing() {
    let node = Node::with_queue(3, json!({})).await;
    let id = node.receive("c", 1).await[0]["ack_id"].take();
    let before = node.state().await;
    let reason = "x".repeat(REASON_BYTES + 1);
    for (verb, body, cause) in [
        ("receive", r#"{"max":0}"#, "max must be from 1"),
        ("receive", r#"{"max":100001}"#, "max must be from 1"),
        ("receive", r#"{"max":1e40}"#, "max: invalid type"),
        ("receive", r#"{"max":-1}"#, "not negative"),
        ("receive", r#"{"max_bytes":"1TiB"}"#, "max_bytes must be from 1"),
        ("receive", r#"{"wait":"6m"}"#, "wait may be 5m at most"),
        ("receive", r#"{"linger":true}"#, "expected a duration"),
        ("receive", r#"{"consumer":""}"#, "consumer name"),
        ("receive", r#"{"consumer":"a\nb"}"#, "consumer name"),
        ("receive", r#"{"limit":1}"#, "unknown field `limit`"),
        ("receive", r#"{"max":1,"max":2}"#, "duplicate field `max`"),
        ("receive", r#"{"max":1"#, "malformed JSON"),
        ("receive?max=1", "", "unknown parameter `max`"),
        ("ack", "", "exactly one of"),
        ("ack", r#"{"offsets":[0],"through":0}"#, "exactly one of"),
        ("ack", r#"{"offsets":[0,18446744073709551616]}"#, "offsets[1]"),
        ("ack", r#"{"offsets":[0]} {}"#, "malformed JSON"),
        ("ack?transaction=1", r#"{"offsets":[0]}"#, "not a transaction's id"),
        ("nack", "", "missing field `ack_ids`"),
        ("nack", &format!(r#"{{"ack_ids":[{id}],"delay":"2y"}}"#), "delay must be from"),
        ("nack", &format!(r#"{{"ack_ids":[{id}],"reason":"{reason}"}}"#), "a reason may have"),
        ("extend", &format!(r#"{{"ack_ids":[{id}]}}"#), "missing field `by`"),
        ("extend", &format!(r#"{{"ack_ids":[{id}],"by":"0s"}}"#), "by must be from"),
        ("seek", "", "missing field `to`"),
        ("seek", r#"{"to":"yesterday"}"#, "is not a position"),
        ("seek", r#"{"to":18446744073709551615}"#, "is not a position"),
        ("skip", "", "exactly one of"),
        ("skip", r#"{"records":1,"to":1}"#, "exactly one of"),
        ("skip", r#"{"records":1.5}"#, "whole number"),
        ("redrive", "", "no dead-letter topic"),
    ] {
        invalid(raw(&node, Method::POST, &format!("{S}/{verb}"), body), cause).await;
    }
    refused(node.post("receive", json!({})).header("accept", "text/csv"), 406, "unsupported_media_type").await;
    let typed =
        raw(&node, Method::POST, &format!("{S}/ack"), r#"{"offsets":[0]}"#).header("content-type", "text/plain");
    refused(typed, 415, "unsupported_media_type").await;
    assert_eq!(node.state().await, before);
}

#[tokio::test]
async fn a_byte_order_mark_and_escapes_are_taken() {
    let node = Node::with_queue(1, json!({})).await;
    ok(raw(&node, Method::PATCH, S, "\u{feff}{\r\n\"type\": \"failover\"\r\n}\r\n")).await;
    let escaped = acking(&node.receive("c", 1).await).to_string().replace('.', "\\u002e");
    ok(raw(&node, Method::POST, &format!("{S}/ack"), &format!("\u{feff}{escaped}"))).await;
    assert_eq!(node.figures(["backlog"]).await, [0]);
}

#[tokio::test]
async fn only_put_creates_a_subscription_and_only_under_a_valid_name() {
    let node = Node::start().await;
    for name in ["a%20b", "a%2Fb", "%D1%8F", "%ff", &"n".repeat(250)] {
        invalid(node.request(Method::PUT, &format!("{T}/subscriptions/{name}")), "name").await;
    }
    refused(node.post("receive", json!({})), 404, "not_found").await;
    node.assert_nothing_stored().await;

    node.fill(0..1).await;
    for path in [S, N] {
        for (method, route, body) in [
            (Method::PATCH, "", "{}"),
            (Method::DELETE, "", ""),
            (Method::DELETE, "/consumers/c", ""),
            (Method::POST, "/receive", ""),
            (Method::POST, "/ack", r#"{"offsets":[0]}"#),
            (Method::POST, "/nack", r#"{"ack_ids":[]}"#),
            (Method::POST, "/extend", r#"{"ack_ids":[],"by":"1s"}"#),
            (Method::POST, "/seek", r#"{"to":"latest"}"#),
            (Method::POST, "/skip", r#"{"to":"latest"}"#),
            (Method::POST, "/redrive", ""),
            (Method::GET, "", ""),
        ] {
            let message = refused(raw(&node, method, &format!("{path}{route}"), body), 404, "not_found").await;
            assert!(message.contains("no subscription"), "{message}");
        }
    }
}
