//! A topic's settings, through the real binary.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::commands::{Site, lines};

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn an_import_into_a_partitioned_topic_resumes_and_is_read_and_queried_whole() {
    let (site, text) = (Site::start().await, lines(900));
    site.write("part.jsonl", &lines(500));
    site.write("all.jsonl", &text);
    site.write("other.jsonl", &text.replacen("12.50", "12.51", 1));
    site.run("topic create t --partitions 3").await.done();
    site.run("produce t part.jsonl --key-field n --import-id i").await.done();
    site.run("topic offload t").await.done();
    site.run("topic create t --partitions 5").await.assert_ends(1, &["--update"]);
    site.run("topic create t --partitions 5 --update").await.done();
    site.run("produce t other.jsonl --key-field n --import-id i").await.assert_ends(1, &["same ones"]);
    site.run("produce t all.jsonl --key-field n --import-id i").await.assert_ends(0, &["Stored 400 records"]);

    assert!(sorted(&site.run("read t").await.done()) == sorted(&text));
    assert_eq!(site.run("read t --output json").await.done().matches("\"partition\":").count(), 900);
    site.run("read t --from 3").await.assert_ends(1, &["is partitioned"]);
    assert!(site.run("topic info t").await.done().contains("900 records in 5 partitions"));
    let query = "select count(*) as n, count(distinct _partition) as p, sum(n) as s from t";
    assert_eq!(site.pipe(query, "sql --output csv").await.done().lines().nth(1), Some("900,5,404550"));
}

#[tokio::test]
async fn an_import_resumes_after_its_first_records_have_expired_and_sql_does_not_see_them() {
    let site = Site::start().await;
    site.write("part.jsonl", &lines(500));
    site.write("all.jsonl", &lines(600));
    site.run("produce t part.jsonl --import-id i").await.done();
    site.run("topic offload t").await.done();
    site.run("topic create t --retention-size 4KiB --update").await.done();
    while site.run("topic info t").await.done().contains("offsets 0 to") {}
    site.run("topic create t --retention-size forever --update").await.done();
    site.run("produce t all.jsonl --import-id i").await.assert_ends(0, &["expired", "Stored 100 records"]);

    let kept = site.run("read t").await.done();
    let count = kept.lines().count();
    assert!((101..600).contains(&count) && lines(600).ends_with(&kept));
    let answer = site.pipe("select count(*) as c, min(n) as m from t", "sql --output csv").await.done();
    assert_eq!(answer.lines().nth(1), Some(&*format!("{count},{}", 600 - count)));
}

/// Gives the status and the answer.
async fn send(site: &Site, method: Method, path: &str, body: Value) -> (u16, Value) {
    let request = reqwest::Client::new().request(method, format!("{}/v1/topics/public/default/{path}", site.url()));
    let response = request.json(&body).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn backlog_settings_are_set_merged_and_lifted_and_bad_ones_change_nothing() {
    let site = Site::start().await;
    let all =
        json!({"ttl": "1h", "retention": {"acknowledged": true}, "backlog_quota": {"records": 5, "policy": "skip"}});
    assert_eq!(send(&site, Method::PUT, "t", all.clone()).await.1["config"], all);
    for (bad, cause) in [
        (json!({"ttl": "0s"}), "ttl: zero"),
        (json!({"ttl": 60}), "not a duration"),
        (json!({"ttl": "-1h"}), "not a duration"),
        (json!({"retention": {"acknowledged": "yes"}}), "true or false"),
        (json!({"backlog_quota": 5}), "is an object"),
        (json!({"backlog_quota": [5]}), "is an object"),
        (json!({"backlog_quota": {"records": 0}}), "zero"),
        (json!({"backlog_quota": {"size": "0MiB"}}), "zero"),
        (json!({"backlog_quota": {"records": -1}}), "whole number"),
        (json!({"backlog_quota": {"records": 1.5}}), "whole number"),
        (json!({"backlog_quota": {"size": "big"}}), "not a size"),
        (json!({"backlog_quota": {"policy": "drop"}}), "hold or skip"),
        (json!({"backlog_quota": {"bytes": 1}}), "unknown field"),
        (json!({"ttl": "2h", "backlog_quota": {"records": null, "policy": "hold"}}), "needs a limit"),
    ] {
        let (status, answer) = send(&site, Method::PATCH, "t", bad).await;
        assert!(status == 400 && answer["error"]["message"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert_eq!(send(&site, Method::PATCH, "t", json!({})).await.1["config"], all);

    for (field, given, shown) in [
        ("backlog_quota", json!({"size": 1024}), json!({"records": 5, "size": "1KiB", "policy": "skip"})),
        ("backlog_quota", json!({"records": null, "policy": "hold"}), json!({"size": "1KiB", "policy": "hold"})),
        ("backlog_quota", Value::Null, Value::Null),
        ("retention", json!({"time": "7d"}), json!({"time": "7d", "acknowledged": true})),
        ("retention", Value::Null, json!({"time": "forever", "size": "forever"})),
        ("ttl", Value::Null, json!("forever")),
    ] {
        assert_eq!(send(&site, Method::PATCH, "t", json!({field: given})).await.1["config"][field], shown);
    }
    let most = json!({"ttl": "100000000d", "backlog_quota": {"records": u64::MAX, "size": u64::MAX}});
    assert_eq!(send(&site, Method::PUT, "t", most).await.0, 200);
    assert_eq!(send(&site, Method::PUT, "t/subscriptions/s", json!({})).await.0, 200);
    for _ in 0..2 {
        assert_eq!(send(&site, Method::POST, "t/records", json!({"records": [{"value": 1}]})).await.0, 200);
    }
    assert_eq!(send(&site, Method::PUT, "t", json!({})).await.1["config"], json!({}));
}

#[tokio::test]
async fn a_queue_made_with_flags_holds_producers_shows_in_the_metrics_and_empties() {
    let site = Site::start().await;
    let create = "topic create t --ttl 1d --backlog-records 3 --backlog-size 1MiB --retention-acknowledged";
    site.run(create).await.done();
    site.run(create).await.assert_ends(0, &["left as it is"]);
    site.run("topic create t --backlog-policy skip").await.assert_ends(1, &["--update"]);
    site.run("topic create t --backlog-records 0").await.assert_ends(2, &["write none"]);
    site.run("topic create t --ttl soon").await.assert_ends(2, &["not a duration"]);
    site.run("topic create u --backlog-policy skip").await.assert_ends(1, &["needs a limit"]);
    let info = site.run("topic info t").await.done();
    for line in
        ["Retention until acknowledged", "TTL       1d", "a backlog of 3 records or 1MiB; then producers are held"]
    {
        assert!(info.contains(line), "{info}");
    }

    send(&site, Method::PUT, "t/subscriptions/s", json!({})).await;
    site.pipe(&lines(3), "produce t").await.done();
    let (status, answer) = send(&site, Method::POST, "t/records", json!({"records": [{"value": 1}]})).await;
    assert_eq!((status, &answer["error"]["retryable"]), (429, &json!(true)));
    assert_eq!(answer["error"]["details"], json!({"subscription": "s", "limit_records": 3}));
    let series = r#"esker_subscription_backlog{topic="public/default/t",subscription="s",scope="topic"} 3"#;
    let metrics = async || reqwest::get(format!("{}/metrics", site.url())).await.unwrap().text().await.unwrap();
    soon(async || metrics().await.contains(series)).await;

    let (produced, consumed) =
        tokio::join!(site.pipe("4\n", "produce t"), site.run("consume t --subscription s --limit 4"));
    produced.done();
    assert_eq!(consumed.done(), lines(3) + "4\n");
    soon(async || site.run("topic info t").await.done().contains("none; the next offset is 4")).await;

    let lift = "--ttl forever --backlog-records none --backlog-size none --retention-acknowledged=false";
    site.run(&format!("topic create t {lift} --update")).await.done();
    assert!(site.run("topic info t").await.done().contains("Retention forever\nTTL       forever\nQuota     none"));
}

async fn soon(condition: impl AsyncFn() -> bool) {
    let met = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), met).await.expect("the condition did not come true");
}
