use super::*;

#[tokio::test]
async fn a_repeated_ack_is_harmless() {
    let node = Node::with_queue(3, json!({})).await;
    let ack = acking(&node.receive("c", 2).await);
    for body in [ack.clone(), ack, json!({"offsets": [0, 1, 1]}), json!({"ack_ids": []}), json!({"offsets": []})] {
        assert_eq!(ok(node.post("ack", body)).await, json!({"stale": []}));
        assert_eq!(node.figures(["backlog", "in_flight", "acked"]).await, [1, 0, 2]);
    }
}

#[tokio::test]
async fn an_ack_may_name_offsets_or_all_through_one() {
    let node = Node::with_queue(6, json!({"type": "exclusive"})).await;
    ok(node.post("ack", json!({"offsets": [4]}))).await;
    ok(node.post("ack", json!({"through": 2}))).await;
    assert_eq!(offsets(&node.receive("c", 10).await), [3, 5]);
}

#[tokio::test]
async fn a_nack_brings_a_record_back_after_its_delay() {
    let node = Node::with_queue(2, json!({})).await;
    let ids = each(&node.receive("c", 2).await, "ack_id");
    assert_eq!(ok(node.post("nack", json!({"ack_ids": [ids[0]], "delay": "1h"}))).await, json!({"stale": []}));
    ok(node.post("nack", json!({"ack_ids": [ids[1]], "delay": "1ms"}))).await;
    let again = node.receive("c", 2).await;
    assert_eq!((offsets(&again), each(&again, "delivery")), (vec![1], json!([2])));
}

#[tokio::test]
async fn a_worker_that_timed_out_cannot_release_or_extend_anothers_delivery() {
    let node = Node::with_queue(1, json!({"ack_timeout": "1ms"})).await;
    let late = each(&node.receive("slow", 1).await, "ack_id");
    ok(node.send(Method::PATCH, S, &json!({"ack_timeout": "1h"}))).await;
    assert_eq!(each(&node.receive("other", 1).await, "delivery"), json!([2]));
    assert_eq!(ok(node.post("nack", json!({"ack_ids": late}))).await["stale"], late);
    assert_eq!(ok(node.post("extend", json!({"ack_ids": late, "by": "1m"}))).await["stale"], late);
    assert_eq!(node.figures(["in_flight"]).await, [1]);
}

#[tokio::test]
async fn an_extended_delivery_outlasts_the_others() {
    let node = Node::with_queue(2, json!({"ack_timeout": "500ms"})).await;
    // On a slow machine the extension can come too late, and then says so.
    soon(async {
        loop {
            let first = json!([node.receive("c", 2).await[0]["ack_id"]]);
            if ok(node.post("extend", json!({"ack_ids": first, "by": "1h"}))).await["stale"] == json!([]) {
                break;
            }
        }
    })
    .await;
    assert_eq!(offsets(&node.receive("other", 2).await), [1]);
}
