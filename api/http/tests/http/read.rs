use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use esker_client::wire::media::{ARROW, BYTES, EVENTS, JSON, NDJSON};
use esker_client::wire::{POSITION_HEADER, stream_failure};
use esker_types::ErrorCode;
use reqwest::Method;
use serde_json::{Value, json};

use crate::node::*;

async fn line_offsets(node: &Node, query: &str) -> Vec<u64> {
    let text = node.stream(NDJSON, query).await.text().await.unwrap();
    offsets(&text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect())
}

async fn page(node: &Node, query: &str) -> (Vec<u64>, u64, bool) {
    let page = ok(node.read(query)).await;
    (offsets(&page["records"]), page["next"].as_u64().unwrap(), page["caught_up"].as_bool().unwrap())
}

#[tokio::test]
async fn pages_fill_up_across_appends_and_tiers() {
    let node = Node::start().await;
    node.fill(0..3).await;
    ok(node.request(Method::POST, &format!("{T}/offload"))).await;
    node.fill(3..5).await;
    node.fill(5..6).await;
    assert_eq!(page(&node, "limit=4").await, (vec![0, 1, 2, 3], 4, false));
    assert_eq!(page(&node, "limit=4&from=4").await, (vec![4, 5], 6, true));
    assert_eq!(page(&node, "from=1&to=3").await, (vec![1, 2], 3, true));
    assert_eq!(page(&node, "from=latest").await, (vec![], 6, true));
}

#[tokio::test]
async fn a_page_holds_1000_records_unless_asked_for_more() {
    let node = Node::start().await;
    node.fill(0..5000).await;
    assert_eq!(page(&node, "").await, ((0..1000).collect(), 1000, false));
    assert_eq!(page(&node, "limit=999999999&max_bytes=1GiB").await, ((0..5000).collect(), 5000, true));
}

#[tokio::test]
async fn max_bytes_bounds_a_page_but_always_lets_one_record_through() {
    let node = Node::start().await;
    for _ in 0..4 {
        ok(node.append(BYTES, "", "x".repeat(1000))).await;
    }
    assert_eq!(page(&node, "max_bytes=2500").await, (vec![0, 1], 2, false));
    assert_eq!(page(&node, "max_bytes=1&from=2").await, (vec![2], 3, false));
}

#[tokio::test]
async fn a_long_poll_ends_with_a_record_or_with_its_time() {
    let node = Node::start().await;
    node.fill(0..1).await;
    assert_eq!(page(&node, "from=1&wait=20ms").await, (vec![], 1, true));
    let append = async {
        node.metrics_show("esker_http_connections 2").await;
        node.fill(1..2).await;
    };
    assert_eq!(tokio::join!(page(&node, "from=1&wait=5m"), append).0, (vec![1], 2, true));
}

#[tokio::test]
async fn a_time_works_even_if_its_plus_sign_was_not_escaped() {
    let node = Node::start().await;
    node.fill(0..2).await;
    assert_eq!(page(&node, "from=2001-01-01T10:00:00+02:00").await.0, [0, 1]);
    let future = ok(node.read("from=2999-01-01T10:00:00%2B02:00")).await;
    assert_eq!(future, json!({"records": [], "next": "2999-01-01T08:00:00Z", "caught_up": true, "incarnation": 0}));
}

#[tokio::test]
async fn an_error_before_the_first_record_has_a_proper_status_in_every_format() {
    let node = Node::start().await;
    for media_type in [JSON, NDJSON, EVENTS, ARROW] {
        refused(node.read("").header("accept", media_type), 404, "not_found").await;
    }
    node.fill(0..1).await;
    for media_type in [JSON, NDJSON, EVENTS, ARROW] {
        refused(node.read("from=9").header("accept", media_type), 416, "offset_out_of_range").await;
    }
}

#[tokio::test]
async fn accept_picks_the_format() {
    let node = Node::start().await;
    node.fill(0..1).await;
    for (accept, chosen) in [
        ("text/html,*/*;q=0.8", JSON),
        ("*/*, Application/X-NDJSON", NDJSON),
        ("application/x-ndjson, application/json", NDJSON),
        ("application/json;q=0.5, text/*", EVENTS),
        ("application/json;q=0, */*", NDJSON),
    ] {
        assert_eq!(node.stream(accept, "").await.headers()["content-type"], chosen, "{accept}");
    }
    refused(node.read("").header("accept", "text/csv"), 406, "unsupported_media_type").await;
}

#[tokio::test]
async fn a_stream_runs_to_the_present_end_or_its_bounds() {
    let node = Node::start().await;
    node.fill(0..10_000).await;
    assert_eq!(line_offsets(&node, "").await, (0..10_000).collect::<Vec<_>>());
    assert_eq!(line_offsets(&node, "from=5&limit=2").await, [5, 6]);
    assert_eq!(line_offsets(&node, "from=5&to=8&follow=true").await, [5, 6, 7]);
    assert!(line_offsets(&node, "from=latest").await.is_empty());

    let stream = node.stream(ARROW, "").await.bytes().await.unwrap();
    assert!(stream.ends_with(&[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0]));
    let batches = arrow_batches(&stream).unwrap();
    let read = batches.iter().flat_map(|batch| batch["_offset"].as_primitive::<Int64Type>().values());
    assert!(read.copied().eq(0..10_000));
    assert!(arrow_batches(&node.stream(ARROW, "from=latest").await.bytes().await.unwrap()).unwrap().is_empty());
}

#[tokio::test]
async fn a_follower_gets_records_as_they_arrive() {
    let node = Node::start().await;
    node.fill(0..2).await;
    let mut response = node.stream(NDJSON, "from=latest&follow=true&limit=2").await;
    assert_eq!(response.headers()[POSITION_HEADER], "2");
    for number in 2..4 {
        node.fill(number..number + 1).await;
        let line: Value = serde_json::from_str(&text_until(&mut response, "\n").await).unwrap();
        assert_eq!(line["value"], json!(number));
    }
    assert_eq!(response.chunk().await.unwrap(), None);
}

#[tokio::test]
async fn an_event_stream_resumes_after_the_last_event_id() {
    let node = Node::start().await;
    node.fill(0..2).await;
    ok(node.append(BYTES, "", "[1,\r\n\n2]")).await;
    let request = node.read("from=earliest").header("accept", EVENTS);
    let text = request.try_clone().unwrap().header("last-event-id", "1").send().await.unwrap().text().await.unwrap();
    assert!(text.starts_with("id: 2\ndata: {\"offset\":2,") && text.ends_with("\"value\":[1,   2]}\n\n"), "{text}");
    invalid(request.header("last-event-id", "latest"), "Last-Event-ID").await;

    let mut from_latest = node.stream(EVENTS, "from=latest&follow=true").await;
    assert_eq!(text_until(&mut from_latest, "\n\n").await, "id: 2\n\n");
    let mut quiet = node.stream(EVENTS, "from=3&follow=true").await;
    assert_eq!(text_until(&mut quiet, "\n\n").await, ": keep-alive\n\n");
}

#[tokio::test]
async fn a_follower_learns_that_its_topic_was_deleted() {
    let node = Node::start().await;
    node.fill(0..1).await;
    let response = node.stream(NDJSON, "follow=true").await;
    node.request(Method::DELETE, T).send().await.unwrap().error_for_status().unwrap();
    assert_eq!(stream_failure(&broken_body(response).await).unwrap().code, ErrorCode::NotFound);
}

#[tokio::test]
async fn a_follower_that_leaves_is_let_go() {
    let node = Node::start().await;
    node.fill(0..1).await;
    let response = node.stream(NDJSON, "follow=true").await;
    node.metrics_show("esker_http_connections 2").await;
    drop(response);
    node.metrics_show("esker_http_connections 1").await;
}
