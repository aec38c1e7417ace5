use esker_broker::Append;
use esker_types::{BacklogQuota, Detail, Error, ErrorCode, Position, QuotaPolicy, TopicConfig};

use super::gauges::until_gauge;
use super::{ack, one_try, send_delayed, set, subscribe};
use crate::partitions::{assert_each_once, numbered_by};
use crate::subscriptions::rig::{Queue, offsets, values};
use crate::world::{World, name, numbered, records, sequenced, until};

pub fn quota(records: Option<u64>, size: Option<u64>, policy: QuotaPolicy) -> TopicConfig {
    let backlog_quota = BacklogQuota { records: records.map(Some), size: size.map(Some), policy: Some(policy) };
    TopicConfig { backlog_quota, ..TopicConfig::default() }
}

pub fn hold_at(records: u64) -> TopicConfig {
    quota(Some(records), None, QuotaPolicy::Hold)
}

async fn held(world: &World, append: Append) -> Error {
    let error = world.broker().append(&name("t"), append).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::Throttled, "{error}");
    error
}

#[tokio::test]
async fn the_slowest_subscription_holds_producers_until_its_very_next_ack() {
    let mut world = World::new().await;
    set(&world.broker(), "t", hold_at(3)).await;
    subscribe(&world, "t", "s").await;
    for value in ["a", "b", "c"] {
        world.append("t", &[value]).await;
    }
    subscribe(&world, "t", "quick").await.drain("c").await;
    let error = held(&world, records(&["x"])).await;
    assert!(error.message.contains("subscription s of public/default/t") && error.message.contains("3 records"));
    let details: Vec<_> = error.details.values().collect();
    assert_eq!(details, [&Detail::Number(3), &Detail::Text("s".into())]);

    world.crash_and_restart().await;
    held(&world, records(&["x"])).await;
    ack(&world.queue(), [1]).await;
    world.append("t", &["d"]).await;
    held(&world, records(&["x"])).await;
    assert_eq!(world.read("t").await, ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn a_retry_gets_its_answer_while_producers_are_held() {
    let world = World::new().await;
    set(&world.broker(), "t", hold_at(3)).await;
    let queue = subscribe(&world, "t", "s").await;
    let keyed = |key: &str| Append { idempotency_key: Some(key.parse().unwrap()), ..records(&[key]) };
    for duplicates in [0, 1] {
        for append in [keyed("k"), sequenced("p", 0, &["a", "b"])] {
            let answer = world.broker().append(&name("t"), append).await.unwrap();
            assert_eq!(answer.duplicates, duplicates * answer.count);
        }
    }
    // What was refused is new when it comes again.
    for refused in [keyed("other"), sequenced("p", 1, &["b", "c"])] {
        queue.0.seek(&Position::Earliest).await.unwrap();
        held(&world, refused.clone()).await;
        queue.drain("c").await;
        world.send(refused).await;
    }
    assert_eq!(world.read("t").await, ["k", "a", "b", "other", "c"]);
}

#[tokio::test]
async fn a_hold_follows_subscriptions_seeks_and_settings_at_once() {
    let world = World::new().await;
    set(&world.broker(), "t", hold_at(3)).await;
    for _ in 0..2 {
        world.append("t", &numbered(0..5, 1)).await;
    }
    let queue = subscribe(&world, "t", "s").await;
    held(&world, records(&["new subscription"])).await;
    queue.drain("c").await;
    world.append("t", &["drained"]).await;
    queue.0.seek(&Position::Earliest).await.unwrap();
    held(&world, records(&["sought back"])).await;
    set(&world.broker(), "t", hold_at(100)).await;
    world.append("t", &["raised"]).await;
    set(&world.broker(), "t", hold_at(3)).await;
    held(&world, records(&["lowered"])).await;
    queue.0.delete().await.unwrap();
    world.append("t", &["deleted"]).await;
}

#[tokio::test]
async fn concurrent_producers_do_not_get_past_the_quota() {
    let world = World::new().await;
    set(&world.broker(), "t", hold_at(20)).await;
    subscribe(&world, "t", "s").await;
    let produce = |_| {
        let broker = world.broker();
        tokio::spawn(async move { broker.append(&name("t"), records(&["a"])).await.map_err(|error| error.code) })
    };
    let outcomes = futures::future::try_join_all((0..100).map(produce)).await.unwrap();
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Err(ErrorCode::Throttled)).count(), 80);
    assert_eq!(world.read("t").await.len(), 20);
}

#[tokio::test]
async fn a_size_counts_the_unacknowledged_records_in_both_tiers() {
    let world = World::new().await;
    set(&world.broker(), "t", quota(None, Some(10_000), QuotaPolicy::Hold)).await;
    let queue = subscribe(&world, "t", "s").await;
    send_delayed(&world, "in a month", 720).await;
    for _ in 0..3 {
        for value in numbered(0..9, 1000) {
            world.append("t", &[value]).await;
        }
        // What lies after the delayed record, and is acknowledged, does not count.
        assert_eq!(queue.drain("c").await.len(), 9);
    }
    world.append("t", &numbered(0..10, 1000)).await;
    assert_eq!(held(&world, records(&["x"])).await.details["limit_bytes"], Detail::Number(10_000));

    queue.drain("c").await;
    let noise: Vec<Vec<u8>> = (0..200).map(|_| (0..1000).map(|_| rand::random()).collect()).collect();
    world.append("t", &noise).await;
    world.offload("t").await;
    held(&world, records(&["x"])).await;
    queue.ack(&queue.gather("c", 197).await).await;
    world.append("t", &["room again"]).await;
}

#[tokio::test]
async fn skipping_keeps_the_newest_records_of_an_idle_subscription_and_removes_none() {
    for (config, kept) in
        [(quota(Some(5), None, QuotaPolicy::Skip), 5), (quota(Some(50), Some(7000), QuotaPolicy::Skip), 7)]
    {
        let mut world = World::new().await;
        set(&world.broker(), "t", config).await;
        subscribe(&world, "t", "s").await;
        world.append("t", &numbered(0..4, 1000)).await;
        world.append("t", &numbered(4..20, 1000)).await;
        world.crash_and_restart().await;
        until_gauge(world.node(), "backlog", "t", "s", Some(kept)).await;
        assert_eq!(offsets(&world.queue().drain("c").await), (20 - kept..20).collect::<Vec<_>>());
        assert_eq!((world.queue().stats().await.counters.skipped, world.read("t").await.len()), (20 - kept, 20));
    }
}

#[tokio::test]
async fn skipping_counts_only_what_is_unacknowledged() {
    let world = World::new().await;
    set(&world.broker(), "t", quota(Some(5), None, QuotaPolicy::Skip)).await;
    let queue = subscribe(&world, "t", "s").await;
    world.append("t", &numbered(0..5, 1)).await;
    ack(&queue, [1, 4]).await;
    world.append("t", &numbered(5..9, 1)).await;
    queue.until_backlog(5).await;
    assert_eq!(offsets(&queue.drain("c").await), [3, 5, 6, 7, 8]);
}

#[tokio::test]
async fn each_partition_is_held_by_itself_and_a_retry_completes_what_only_some_took() {
    let world = World::new().await;
    let (broker, t) = (world.broker(), name("t"));
    set(&broker, "t", TopicConfig { partitions: Some(2), ..hold_at(5) }).await;
    let queue = subscribe(&world, "t", "s").await;
    world.send(numbered_by("p", 0..40)).await;
    held(&world, numbered_by("p", 40..80)).await;
    assert_eq!(broker.append(&t, numbered_by("p", 0..40)).await.unwrap().duplicates, 40);

    Queue::on(&broker, "t-partition-0", "s").drain("c").await;
    let error = broker.append(&t, numbered_by("p", 40..80)).await.unwrap_err();
    assert!(error.code == ErrorCode::OutcomeUnknown && error.message.contains("t-partition-1 is at the backlog quota"));
    queue.drain("c").await;
    world.send(numbered_by("p", 40..80)).await;
    assert_each_once(world.read("t").await, 80);
}

#[tokio::test]
async fn dead_letters_wait_in_their_backlog_while_their_topic_is_held() {
    let mut world = World::new().await;
    set(&world.broker(), "dead", hold_at(1)).await;
    subscribe(&world, "dead", "operator").await;
    world.append("dead", &["earlier"]).await;
    let queue = world.queue().with(one_try()).await;
    world.append("t", &["poison 1", "poison 2", "good"]).await;
    queue.nack(&queue.take("c", 2).await, None).await;
    assert_eq!(values(&queue.drain("c").await), ["good"]);
    drop(queue);
    world.crash_and_restart().await;
    assert_eq!((world.queue().stats().await.backlog, world.read("dead").await.len()), (2, 1));

    ack(&Queue::on(&world.broker(), "dead", "operator"), [0]).await;
    until(async || world.queue().stats().await.counters.dead_lettered == 2).await;
    assert_eq!(world.read("dead").await, ["earlier", "poison 1", "poison 2"]);
}
