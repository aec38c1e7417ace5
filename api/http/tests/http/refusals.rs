use esker_client::wire::media::{BYTES, JSON, NDJSON};
use esker_types::limits::{MIB, RECORD_BYTES, REQUEST_BYTES};
use reqwest::Method;
use tokio::io::AsyncWriteExt;

use crate::node::*;

fn head(length: usize, more: &str) -> String {
    format!(
        "POST {T}/records HTTP/1.1\r\nHost: localhost\r\nContent-Type: {NDJSON}\r\nContent-Length: {length}\r\n{more}\r\n"
    )
}

#[tokio::test]
async fn a_bad_json_request_names_its_cause_and_stores_nothing() {
    let node = Node::start().await;
    let second = |record: &str| format!("{{\"records\":[{{\"value\":1}},\n{record}]}}");
    let long = format!("\"{}\"", "x".repeat(100_000));
    for (record, cause) in [
        (r#"{"value":tru}"#, "line 2: malformed JSON"),
        ("{}", "record 2: give exactly one"),
        (r#"{"value":null,"tombstone":true}"#, "record 2: give exactly one"),
        (r#"{"value":1,"value":2}"#, "duplicate field `value`"),
        (r#"{"value":1,"deliver_at":"soon"}"#, "record 2: deliver_at"),
        (r#"{"value":1,"expected_version":0}"#, "expected_version needs a topic created with key_versions"),
        (r#"{"value_base64":"*"}"#, "value_base64 is not base64"),
        (r#"{"value":1,"key":"a","key_base64":"YQ=="}"#, "not both"),
        (r#"{"value":1,"headers":{},"header_list":[]}"#, "not both"),
        (r#"{"value":1,"header_list":[{"name":"a"}]}"#, "needs value"),
        (r#"{"value":1,"event_time":"noon"}"#, "record 2: event_time"),
        (r#"["k",null,1]"#, "expected an object"),
        (&long, "line 2"),
    ] {
        invalid(node.append(JSON, "", second(record)), cause).await;
    }
    invalid(node.append(JSON, "", ""), "malformed JSON").await;
    refused(node.append(JSON, "", r#"{"records":[]}"#), 400, "invalid_request").await;
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn bad_ndjson_names_its_line_and_stores_nothing() {
    let node = Node::start().await;
    for (body, cause) in [
        (&b"1\n\n{\"k\":"[..], "line 3: malformed JSON"),
        (b"1\n{} {}", "line 2: malformed JSON"),
        (b"1\n2\n\"\xe9\"", "line 3: the text is not UTF-8"),
        (b"1\n{\"k\":[1]}", "line 2: \"k\": a key must be"),
        (b"{\"t\":1767225600}", "line 1: \"t\": 1767225600 is not an RFC 3339 time"),
        (b"\xff\xfe1\0", "UTF-16"),
        (b"\x1f\x8b\x08\0", "gzip"),
    ] {
        invalid(node.append(NDJSON, "key_field=k&time_field=t", body), cause).await;
    }
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn nesting_is_taken_up_to_128_levels() {
    let node = Node::start().await;
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let wrapped = |depth| format!("{{\"records\":[{{\"value\":{}}}]}}", nested(depth));
    for depth in [129, 200_000] {
        invalid(node.append(NDJSON, "", nested(depth)), "line 1: JSON is nested more than 128").await;
        invalid(node.append(JSON, "", wrapped(depth)), "record 1: JSON is nested more than 128").await;
    }
    node.assert_nothing_stored().await;
    ok(node.append(NDJSON, "", nested(128))).await;
    ok(node.append(JSON, "", wrapped(128))).await;
}

#[tokio::test]
async fn a_record_is_taken_up_to_5_mib() {
    let node = Node::start().await;
    let large = format!("\"{}\"", "x".repeat(RECORD_BYTES - 1));
    let message = refused(node.append(NDJSON, "", format!("1\n{large}")), 413, "too_large").await;
    assert!(message.starts_with("line 2"), "{message}");
    let body = format!("{{\"records\":[{{\"value\":1}},{{\"value\":{large}}},{{\"value\":3}}]}}");
    let message = refused(node.append(JSON, "", body), 413, "too_large").await;
    assert!(message.starts_with("record 2"), "{message}");
    refused(node.append(BYTES, "", large), 413, "too_large").await;
    node.assert_nothing_stored().await;
    ok(node.append(BYTES, "", vec![b'x'; RECORD_BYTES])).await;
}

#[tokio::test]
async fn an_oversized_request_is_refused_before_its_body_is_sent() {
    let node = Node::start().await;
    for more in ["", "Expect: 100-continue\r\n"] {
        let answer = raw_answer(node.raw(&head(REQUEST_BYTES + 1, more)).await).await;
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("too_large"), "{answer}");
    }
}

#[tokio::test]
async fn a_client_that_sends_all_before_it_reads_still_sees_the_413() {
    let node = Node::start().await;
    let mut stream = node.raw(&head(REQUEST_BYTES + 1, "")).await;
    stream.write_all(&vec![b' '; REQUEST_BYTES + 1]).await.unwrap();
    assert!(raw_answer(stream).await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn an_endless_body_is_refused_at_the_limit() {
    let node = Node::start().await;
    let chunk = bytes::Bytes::from("1\n".repeat(MIB / 2));
    let endless = futures::stream::repeat_with(move || Ok::<_, std::io::Error>(chunk.clone()));
    refused(node.append(NDJSON, "", reqwest::Body::wrap_stream(endless)), 413, "too_large").await;
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn a_body_that_stalls_or_breaks_off_stores_nothing() {
    let node = Node::start().await;
    let stalled = node.raw(&(head(100, "") + "1\n")).await;
    let mut broken = node.raw(&(head(100, "") + "1\n")).await;
    broken.shutdown().await.unwrap();
    assert!(raw_answer(broken).await.starts_with("HTTP/1.1 400"));
    let answer = raw_answer(stalled).await;
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("\"retryable\":true"), "{answer}");
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn an_unsupported_type_or_encoding_says_what_to_use() {
    let node = Node::start().await;
    let untyped = node.request(Method::POST, &format!("{T}/records")).body("1");
    for request in [untyped, node.append("application/x-www-form-urlencoded", "", "1")] {
        assert!(refused(request, 415, "unsupported_media_type").await.contains(NDJSON));
    }
    refused(node.append(NDJSON, "", "1").header("content-encoding", "gzip"), 415, "unsupported_media_type").await;
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn no_parameter_is_ever_ignored() {
    let node = Node::start().await;
    for (media_type, query, cause) in [
        (NDJSON, "transaction=1", "not a transaction's id"),
        (NDJSON, "key_field=a&key_field=b", "duplicate parameter `key_field`"),
        (NDJSON, "key=a", "apply only to"),
        (BYTES, "time_field=t", "apply only to"),
        (BYTES, "key=%ff", "key_base64"),
        (NDJSON, "producer=p", "both or neither"),
        (NDJSON, "producer=p&sequence=-1", "sequence: expected a whole number"),
        (JSON, "producer=p&sequence=0", "in the body"),
    ] {
        invalid(node.append(media_type, query, "1"), cause).await;
    }
    invalid(node.append(NDJSON, "", "1").header("idempotency-key", "a").header("idempotency-key", "b"), "twice").await;
    invalid(node.request(Method::PUT, &format!("{T}?x=1")), "unknown parameter `x`").await;
    node.assert_nothing_stored().await;

    node.fill(0..1).await;
    for (query, cause) in [
        ("keys=k", "unknown parameter `keys`"),
        ("from=yesterday", "from: \"yesterday\" is not a position"),
        ("to=-1", "to: \"-1\" is not a position"),
        ("limit=0", "expected at least 1"),
        ("wait=5", "wait: \"5\" is not a duration"),
        ("max_bytes=big", "max_bytes"),
        ("encoding=hex", "encoding: unknown value `hex`"),
        ("follow=true", "follow needs a stream"),
    ] {
        invalid(node.read(query), cause).await;
    }
    invalid(node.read("wait=1s").header("accept", NDJSON), "only to a page").await;
}

#[tokio::test]
async fn bad_names_routes_and_methods_get_the_standard_body() {
    let node = Node::start().await;
    for name in ["a%20b", "a%2Fb", "%D1%8F", "%ff", "100%25", &"n".repeat(250)] {
        invalid(node.request(Method::PUT, &format!("/v1/topics/public/default/{name}")), "name").await;
    }
    for path in ["/v2", "/v1/topics/orders", &format!("{T}/subscriptions/s")] {
        refused(node.get(path), 404, "not_found").await;
    }
    refused(node.request(Method::DELETE, &format!("{T}/records")), 405, "invalid_request").await;
    assert_eq!(node.get("/v1/sql").send().await.unwrap().headers()["allow"], "POST");
    invalid(node.get(&format!("{T}/ws")), "WebSocket").await;
}
