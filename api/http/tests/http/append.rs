use esker_client::wire::media::{BYTES, JSON, NDJSON};
use serde_json::json;

use crate::node::*;

#[tokio::test]
async fn a_json_value_is_stored_as_its_source_text() {
    let node = Node::start().await;
    let body = "{\"records\":[{\"value\": {\"total\": 12.50,\n\"id\":12345678901234567890123} }]}";
    assert_eq!(ok(node.append(JSON, "", body)).await, json!({"first_offset": 0, "count": 1}));

    let page = node.read("").send().await.unwrap().text().await.unwrap();
    assert!(page.contains(r#""value":{"total": 12.50, "id":12345678901234567890123}}"#), "{page}");
    let exact = "eyJ0b3RhbCI6IDEyLjUwLAoiaWQiOjEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzfQ==";
    assert_eq!(node.supplied("encoding=base64").await, json!([{"value_base64": exact}]));
}

#[tokio::test]
async fn every_form_of_a_record_reads_back_from_both_tiers() {
    let node = Node::start().await;
    let records = json!([
        {"value": null},
        {"tombstone": true},
        {"value_text": ""},
        {"key": "", "value": 1},
        {"key_base64": "/wA=", "value_base64": "/v8="},
        {"value_text": "not \"JSON\"\n"},
        {"key": "ключ", "headers": {"z": "1", "a": ""}, "event_time": "2026-01-01T09:59:58.000001Z", "value": "x"},
        {"header_list": [{"name": "a", "value": "1"}, {"name": "b", "value": "2"}, {"name": "a", "value": "3"}], "value": 2},
        {"header_list": [{"name": "raw", "value_base64": "gA=="}], "value": 3},
    ]);
    ok(node.append(JSON, "", json!({"records": records}).to_string())).await;
    // Compared as text, so that the order of headers counts.
    assert_eq!(node.supplied("").await.to_string(), records.to_string());
    ok(node.request(reqwest::Method::POST, &format!("{T}/offload"))).await;
    assert_eq!(node.supplied("").await.to_string(), records.to_string());
}

#[tokio::test]
async fn ndjson_is_taken_as_people_save_it() {
    let node = Node::start().await;
    let body = "\u{feff}{\"a\": 1.0}\r\n\r\n  \n[2]\r\n\u{feff}\"three\"";
    assert_eq!(ok(node.append("Application/X-NDJSON; charset=UTF-8", "", body)).await["count"], 3);
    let stored =
        json!([{"value_base64": "eyJhIjogMS4wfQ=="}, {"value_base64": "WzJd"}, {"value_base64": "InRocmVlIg=="}]);
    assert_eq!(node.supplied("encoding=base64").await, stored);
}

#[tokio::test]
async fn ndjson_picks_keys_and_times_from_top_level_fields() {
    let node = Node::start().await;
    let lines = [
        r#"{"k":"caf\u00e9","t":"2026-01-01T12:00:00+02:00"}"#,
        r#"{"\u006b":1.50,"t":null}"#,
        r#"{"k":true}"#,
        r#"{"k":""}"#,
        r#"{"k":null}"#,
        r#"{"inner":{"k":"hidden"}}"#,
        "7",
    ];
    ok(node.append(NDJSON, "key_field=k&time_field=t", lines.join("\n"))).await;
    let records = node.supplied("").await;
    let keys: Vec<_> = records.as_array().unwrap().iter().map(|record| record["key"].as_str()).collect();
    assert_eq!(keys, [Some("café"), Some("1.50"), Some("true"), Some(""), None, None, None]);
    assert_eq!((&records[0]["event_time"], records[1].get("event_time")), (&json!("2026-01-01T10:00:00Z"), None));
}

#[tokio::test]
async fn an_octet_stream_is_one_value_even_when_empty() {
    let node = Node::start().await;
    ok(node.append(BYTES, "key=a+b%2B", vec![0xff, 0])).await;
    ok(node.append(BYTES, "key_base64=gA", "")).await;
    let stored = json!([{"key": "a b+", "value_base64": "/wA="}, {"key_base64": "gA==", "value_text": ""}]);
    assert_eq!(node.supplied("").await, stored);
}

#[tokio::test]
async fn a_body_of_unknown_length_is_stored_whole() {
    let node = Node::start().await;
    let chunks = (0..600).map(|n| Ok::<_, std::io::Error>(format!("\"{n:010000}\"\n")));
    let answer = ok(node.append(NDJSON, "", reqwest::Body::wrap_stream(futures::stream::iter(chunks)))).await;
    assert_eq!(answer["count"], 600);
    assert_eq!(node.supplied("from=599").await, json!([{"value": format!("{:010000}", 599)}]));
}

#[tokio::test]
async fn growing_bodies_do_not_wait_for_one_another_when_memory_runs_short() {
    let node = Node::start().await;
    let blank_line = bytes::Bytes::from(" ".repeat(1 << 20) + "\n");
    let uploads = (0..4).map(|_| {
        let chunks = std::iter::repeat_n(blank_line.clone(), 17).chain(["1".into()]).map(Ok::<_, std::io::Error>);
        ok(node.append(NDJSON, "", reqwest::Body::wrap_stream(futures::stream::iter(chunks))))
    });
    futures::future::join_all(uploads).await;
    assert_eq!(ok(node.get(T)).await["end_offset"], 4);
}

#[tokio::test]
async fn a_producers_retry_is_not_stored_again_in_any_encoding() {
    let node = Node::start().await;
    let first = json!({"records": [{"value": 0}, {"value": 1}], "producer": {"name": "p/1", "sequence": 0}});
    ok(node.append(JSON, "", first.to_string())).await;
    let overlap = ok(node.append(NDJSON, "producer=p/1&sequence=1", "1\n2")).await;
    assert_eq!(overlap, json!({"first_offset": 1, "count": 2, "duplicates": 1}));
    refused(node.append(BYTES, "producer=p/1&sequence=4", "4"), 409, "sequence_gap").await;

    assert_eq!(ok(node.get(&format!("{T}/producers/p%2F1"))).await, json!({"next_sequence": 3}));
    assert_eq!(node.supplied("").await, json!([{"value": 0}, {"value": 1}, {"value": 2}]));
}

#[tokio::test]
async fn a_repeated_idempotency_key_gets_the_first_answer() {
    let node = Node::start().await;
    let send = |body| node.append(NDJSON, "", body).header("Idempotency-Key", "once");
    for _ in 0..2 {
        let answer = ok(send("1\n2")).await;
        assert_eq!((&answer["first_offset"], &answer["count"]), (&json!(0), &json!(2)));
    }
    refused(send("3"), 409, "idempotency_conflict").await;
    assert_eq!(ok(node.get(T)).await["end_offset"], 2);
}
