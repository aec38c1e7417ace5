use esker_client::wire::SubscriptionDescription;
use esker_client::wire::media::BYTES;
use esker_types::subscription::SubscriptionInfo;

use super::*;

#[tokio::test]
async fn an_empty_put_creates_the_subscription_and_its_topic() {
    let node = Node::start().await;
    let mut described = ok(node.request(Method::PUT, S)).await;
    assert!(described["created"].take().is_string());
    let figures = json!({"backlog": 0, "in_flight": 0, "delayed": 0, "oldest_age_seconds": null, "delivered": 0,
        "redeliveries": 0, "acked": 0, "dead_lettered": 0, "skipped": 0});
    let with_figures = |mut object: Value| {
        object.as_object_mut().unwrap().extend(figures.as_object().unwrap().clone());
        object
    };
    let expected = json!({
        "name": "s", "topic": "public/default/t", "type": "shared", "created": null, "consumers": [],
        "config": {"type": "shared", "ack_timeout": "30s", "consumer_timeout": "15s"},
        "topics": [with_figures(json!({"topic": "public/default/t", "next_offset": 0}))],
    });
    assert_eq!(described, with_figures(expected));
    assert_eq!(ok(node.get(T)).await["end_offset"], 0);
}

#[tokio::test]
async fn patch_merges_null_switches_off_and_put_replaces() {
    let node = Node::start().await;
    let mut config = json!({
        "type": "key_shared", "ack_timeout": "1500ms", "consumer_timeout": "2m", "max_deliveries": 3,
        "dead_letter_topic": "public/default/dead", "backoff": {"min": "1s", "max": "1h"}, "max_per_key": 2,
        "filter": {"key": {"prefix": "a"}, "headers": {"a": "1", "b": ["1", "2"], "c": {"regex": "x+"}}},
    });
    let described = ok(node.send(Method::PUT, S, &config)).await;
    assert_eq!(described["config"], config);
    let info = SubscriptionInfo::try_from(serde_json::from_value::<SubscriptionDescription>(described).unwrap());
    assert_eq!(info.unwrap().config.max_per_key, Some(2));

    config["ack_timeout"] = json!("1m");
    config.as_object_mut().unwrap().retain(|name, _| name != "filter" && name != "backoff");
    let change = json!({"ack_timeout": "60s", "filter": null, "backoff": null});
    assert_eq!(ok(node.send(Method::PATCH, S, &change)).await["config"], config);

    let ensure = format!("{S}?if_missing=true");
    assert_eq!(ok(node.send(Method::PUT, &ensure, &json!({"ack_timeout": "5s"}))).await["config"], config);
    invalid(node.send(Method::PUT, &ensure, &json!({"type": "shared"})), "of type key_shared, not shared").await;

    assert_eq!(
        ok(node.send(Method::PUT, S, &json!({"max_deliveries": 2}))).await["config"],
        json!({"type": "shared", "ack_timeout": "30s", "consumer_timeout": "15s", "max_deliveries": 2,
            "dead_letter_topic": "public/default/t-s-DLQ"})
    );
}

#[tokio::test]
async fn a_bare_topic_name_is_in_the_subscriptions_namespace() {
    let node = Node::start().await;
    let settings = json!({"topics": ["a"], "max_deliveries": 1, "dead_letter_topic": "dead"});
    let config = ok(node.send(Method::PUT, "/v1/subscriptions/acme/eu/n", &settings)).await["config"].take();
    assert_eq!([&config["topics"], &config["dead_letter_topic"]], [&json!(["acme/eu/a"]), &json!("acme/eu/dead")]);
}

#[tokio::test]
async fn from_places_a_new_subscription_and_moves_no_other() {
    let node = Node::start().await;
    node.fill(0..10).await;
    for (name, from, backlog) in
        [("a", json!("latest"), 0), ("b", json!(7), 3), ("c", json!("7"), 3), ("b", json!(0), 3)]
    {
        let described = ok(node.send(Method::PUT, &format!("{T}/subscriptions/{name}"), &json!({"from": from}))).await;
        assert_eq!(described["backlog"], backlog, "{name} from {from}");
    }
}

#[tokio::test]
async fn lists_come_in_pages_and_a_deleted_subscription_is_gone() {
    let node = Node::with_queue(1, json!({})).await;
    ok(node.request(Method::PUT, &format!("{T}/subscriptions/a"))).await;
    ok(node.send(Method::PUT, N, &json!({"topics": ["t"]}))).await;
    let list = format!("{T}/subscriptions");
    assert_eq!(
        ok(node.get(&list)).await,
        json!({"subscriptions": ["a", "s"], "namespace_subscriptions": ["n"], "next": null})
    );
    assert_eq!(ok(node.get("/v1/subscriptions/public/default")).await, json!({"subscriptions": ["n"], "next": null}));

    let (mut after, mut pages) = (Some(String::new()), Vec::new());
    while let Some(token) = after {
        let page = ok(node.get(&list).query(&[("limit", "1"), ("after", &token)])).await;
        pages.push(
            page["subscriptions"][0].as_str().or(page["namespace_subscriptions"][0].as_str()).unwrap().to_owned(),
        );
        after = page["next"].as_str().map(str::to_owned);
    }
    pages.sort();
    assert_eq!(pages, ["a", "n", "s"]);

    for path in [S, N] {
        no_content(node.request(Method::DELETE, path)).await;
        refused(node.get(path), 404, "not_found").await;
    }
    assert_eq!(ok(node.get(&list)).await, json!({"subscriptions": ["a"], "next": null}));
    assert_eq!(ok(node.get(T)).await["end_offset"], 1);
}

#[tokio::test]
async fn seek_replays_and_makes_earlier_ack_ids_stale() {
    let node = Node::with_queue(5, json!({})).await;
    let before = acking(&node.receive("c", 5).await);
    assert_eq!(ok(node.post("seek", json!({"to": 3}))).await["backlog"], 2);
    assert_eq!(ok(node.post("ack", before.clone())).await["stale"], before["ack_ids"]);
    let again = node.receive("c", 5).await;
    assert_eq!((offsets(&again), each(&again, "delivery")), (vec![3, 4], json!([1, 1])));
}

#[tokio::test]
async fn skip_passes_over_a_count_or_up_to_a_position() {
    let node = Node::with_queue(10, json!({})).await;
    assert_eq!(ok(node.post("skip", json!({"records": 2}))).await, json!({"skipped": 2}));
    assert_eq!(ok(node.post("skip", json!({"to": 7}))).await, json!({"skipped": 5}));
    assert_eq!(offsets(&node.receive("c", 1).await), [7]);
    assert_eq!(ok(node.post("skip", json!({"records": u64::MAX}))).await, json!({"skipped": 3}));
    assert_eq!(node.figures(["backlog", "skipped"]).await, [0, 10]);
}

#[tokio::test]
async fn a_dead_letter_has_its_reason_and_redrive_sends_it_back() {
    let node = Node::with_queue(3, json!({"max_deliveries": 1})).await;
    let mut nack = acking(&node.receive("c", 3).await);
    nack["reason"] = json!("no such customer");
    ok(node.post("nack", nack)).await;
    soon(async { while node.figures(["dead_lettered"]).await != [3] {} }).await;
    let letters = ok(node.get("/v1/topics/public/default/t-s-DLQ/records")).await;
    assert!(letters["records"][0]["headers"].to_string().contains("no such customer"), "{letters}");

    assert_eq!(ok(node.post("redrive", json!({"limit": 1}))).await, json!({"redriven": 1}));
    assert_eq!(ok(node.request(Method::POST, &format!("{S}/redrive"))).await, json!({"redriven": 2}));
    assert_eq!(each(&node.receive("c", 3).await, "value"), json!([0, 1, 2]));
}

#[tokio::test]
async fn a_namespaces_subscription_takes_in_new_topics_that_match() {
    let node = Node::start().await;
    let described = ok(node.send(Method::PUT, N, &json!({"pattern": "jobs-.*"}))).await;
    assert_eq!([&described["namespace"], &described["topic"]], [&json!("public/default"), &Value::Null]);
    for topic in ["other", "jobs-1"] {
        let append = node.request(Method::POST, &format!("/v1/topics/public/default/{topic}/records"));
        ok(append.header("content-type", BYTES).body("1")).await;
    }
    let post = |verb: &str, body: Value| node.send(Method::POST, &format!("{N}/{verb}"), &body);
    let records = ok(post("receive", json!({"consumer": "c", "wait": "50s"}))).await["records"].take();
    assert_eq!(each(&records, "topic"), json!(["public/default/jobs-1"]));
    invalid(post("ack", json!({"offsets": [0]})), "covers several topics").await;
    assert_eq!(ok(post("ack", acking(&records))).await, json!({"stale": []}));
    assert_eq!(ok(node.get(N)).await["backlog"], 0);
    assert_eq!(ok(post("seek", json!({"to": "earliest"}))).await["backlog"], 1);
    assert_eq!(ok(post("skip", json!({"to": "latest"}))).await, json!({"skipped": 1}));
    no_content(node.request(Method::DELETE, &format!("{N}/consumers/c"))).await;
}
