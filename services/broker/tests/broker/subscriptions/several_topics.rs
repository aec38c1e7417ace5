use std::collections::HashMap;
use std::time::Duration;

use esker_broker::Broker;
use esker_types::subscription::{
    Ack, Receive, Scope, Selection, SubscriptionChange, SubscriptionRef, SubscriptionSettings, SubscriptionType,
};
use esker_types::{ErrorCode, Namespace, Offset, Position};

use super::rig::*;
use crate::partitions::{assert_each_once, numbered_by, partition};
use crate::world::{World, at, name, numbered};

pub fn in_namespace(broker: &Broker, subscription: &str) -> Queue {
    let scope = Scope::Namespace(Namespace::default());
    Queue(broker.subscription(SubscriptionRef { scope, name: subscription.parse().unwrap() }))
}

pub fn matching(pattern: &str) -> SubscriptionSettings {
    SubscriptionSettings { selection: Some(Selection::Pattern(pattern.into())), ..shared() }
}

fn listing(topics: &[&str]) -> SubscriptionSettings {
    let topics = topics.iter().map(|topic| name(topic)).collect();
    SubscriptionSettings { selection: Some(Selection::Topics(topics)), ..shared() }
}

fn sorted(got: &[Got]) -> Vec<(&str, &str)> {
    let mut all: Vec<_> = got.iter().map(|got| (got.topic.as_str(), got.value.as_str())).collect();
    all.sort();
    all
}

#[tokio::test]
async fn a_subscription_covers_all_partitions_and_those_added_later() {
    let mut world = World::new().await;
    partition(&world.broker(), "t", 3).await.unwrap();
    let settings = of_type(SubscriptionType::KeyShared);
    let from_now = SubscriptionChange { from: Some(Position::Latest), ..replace(settings) };
    world.send(numbered_by("early", 0..10)).await;
    world.queue().0.configure(&from_now).await.unwrap();
    world.send(numbered_by("p", 0..200)).await;
    let mut got = world.queue().drain("c").await;
    let mut last = HashMap::new();
    for got in got.iter().filter(|got| got.key.is_some()) {
        let number: u64 = got.value.parse().unwrap();
        assert!(got.topic == "t" && got.partition.is_some() && last.insert(&got.key, number) < Some(number));
    }

    partition(&world.broker(), "t", 5).await.unwrap();
    world.send(numbered_by("p", 200..400)).await;
    world.crash_and_restart().await;
    let queue = world.queue();
    got.extend(queue.drain("c").await);
    assert_each_once(got.into_iter().map(|got| got.value).collect(), 400);
    assert_eq!(queue.0.describe().await.unwrap().topics.len(), 5);

    assert_eq!(queue.0.ack(Ack::Offsets(vec![Offset(0)])).await.unwrap_err().code, ErrorCode::InvalidRequest);
    assert_eq!(queue.0.seek(&at(0)).await.unwrap_err().code, ErrorCode::InvalidRequest);
    queue.0.seek(&Position::Earliest).await.unwrap();
    assert_eq!(queue.stats().await.backlog, 410);
    queue.0.delete().await.unwrap();
    let left = world.broker().subscriptions(&Scope::Topic(name("t-partition-0")), None, 9).await.unwrap();
    assert_eq!(left.subscriptions, []);
}

#[tokio::test]
async fn a_pattern_picks_up_new_topics_whole_and_outlives_deleted_ones() {
    let world = World::new().await;
    for topic in ["orders-eu", "my-orders-eu", "acme/x/orders-eu"] {
        world.append(topic, &["old"]).await;
    }
    let queue = in_namespace(&world.broker(), "s");
    let from_now = SubscriptionChange { from: Some(Position::Latest), ..replace(matching("orders-[a-z]+")) };
    queue.0.configure(&from_now).await.unwrap();
    let create = async {
        queue.until_consumers(1).await;
        world.append("orders-us", &["first"]).await;
    };
    let got = tokio::join!(queue.try_take("c", waiting(9)), create).0.unwrap();
    assert_eq!(sorted(&got), [("orders-us", "first")]);

    world.broker().delete(&name("orders-us")).await.unwrap();
    assert_eq!(queue.0.ack(Ack::Ids(ids(&got))).await.unwrap().len(), 1);
    partition(&world.broker(), "orders-apac", 2).await.unwrap();
    for topic in ["orders-eu", "my-orders-eu", "orders-us", "orders-apac"] {
        world.append(topic, &["new"]).await;
    }
    let got = queue.gather("c", 3).await;
    assert_eq!(sorted(&got), [("orders-apac", "new"), ("orders-eu", "new"), ("orders-us", "new")]);
    queue.ack(&got).await;
    assert_eq!(queue.stats().await.backlog, 0);
}

#[tokio::test]
async fn an_ack_from_a_topic_that_was_created_anew_does_not_fail_the_others() {
    let world = World::new().await;
    let queue = in_namespace(&world.broker(), "s").with(listing(&["a", "b"])).await;
    world.append("a", &["old"]).await;
    world.append("b", &["kept"]).await;
    let got = queue.gather("c", 2).await;
    world.broker().delete(&name("a")).await.unwrap();
    world.append("a", &["new"]).await;
    assert_eq!(queue.stats().await.backlog, 2);
    assert_eq!(queue.0.ack(Ack::Ids(ids(&got))).await.unwrap().len(), 1);
    assert_eq!(sorted(&queue.drain("c").await), [("a", "new")]);
}

#[tokio::test]
async fn a_pattern_never_takes_its_own_dead_letters_and_a_bad_one_creates_nothing() {
    let world = World::new().await;
    let queue = in_namespace(&world.broker(), "s");
    let error = queue.0.configure(&replace(matching("a)|(b"))).await.unwrap_err();
    assert!(error.message.contains("not a valid regex"), "{error}");
    assert_eq!(queue.0.describe().await.unwrap_err().code, ErrorCode::NotFound);

    let queue = queue.with(SubscriptionSettings { max_deliveries: Some(Some(1)), ..matching(".*") }).await;
    assert!(queue.take("c", 1).await.is_empty());
    world.append("t", &["poison"]).await;
    queue.nack(&queue.gather("c", 1).await, None).await;
    queue.until_backlog(0).await;
    assert_eq!(world.read("s-DLQ").await, ["poison"]);
    assert_eq!(queue.0.describe().await.unwrap().topics.len(), 1);
    assert_eq!(queue.0.redrive(None).await, Ok(1));
    assert_eq!(sorted(&queue.gather("c", 1).await), [("t", "poison")]);
}

#[tokio::test]
async fn a_changed_list_keeps_its_place_in_the_topics_that_stay() {
    let world = World::new().await;
    let queue = in_namespace(&world.broker(), "s").with(listing(&["a", "b"])).await;
    let namesake = Queue::on(&world.broker(), "a", "s").with(shared()).await;
    for topic in ["a", "b", "c"] {
        world.append(topic, &["1"]).await;
    }
    assert_eq!(sorted(&queue.drain("c").await), [("a", "1"), ("b", "1")]);
    let queue = queue.with(listing(&["b", "c"])).await;
    for topic in ["a", "b"] {
        world.append(topic, &["2"]).await;
    }
    assert_eq!(sorted(&queue.drain("c").await), [("b", "2"), ("c", "1")]);
    assert_eq!(values(&namesake.drain("c").await), ["1", "2"]);
    let on_a = world.broker().subscriptions(&Scope::Topic(name("a")), None, 9).await.unwrap().subscriptions;
    assert_eq!(on_a, [namesake.0.name().clone()]);
}

#[tokio::test]
async fn a_busy_topic_starves_no_other_and_a_window_counts_over_all() {
    let world = World::new().await;
    let queue = in_namespace(&world.broker(), "s").with(listing(&["a", "b", "c"])).await;
    for topic in ["a", "b", "c"] {
        world.append(topic, &numbered(0..1000, 1)).await;
    }
    let mut session = queue.0.connect(&consumer("c"), 60).await.unwrap();
    let mut got = Vec::new();
    for _ in 0..70 {
        got.extend(next_of(&mut session, up_to(1)).await);
    }
    assert_eq!(got.len(), 60);
    assert!(["a", "b", "c"].iter().all(|topic| got.iter().any(|got| got.topic == *topic)));
}

#[tokio::test]
async fn a_batch_from_many_quiet_topics_keeps_to_its_count_and_bytes() {
    let world = World::new().await;
    for topic in numbered(0..60, 2) {
        world.append(&topic, &numbered(0..2, 1000)).await;
    }
    let queue = in_namespace(&world.broker(), "s").with(matching(".*")).await;
    let whole = |request| Receive { linger: Duration::from_secs(60), ..request };
    let by_bytes = queue.try_take("c", whole(Receive { max_bytes: 9500, ..up_to(99) })).await.unwrap();
    assert!((8..=9).contains(&by_bytes.len()), "{}", by_bytes.len());
    let by_count = queue.try_take("c", whole(up_to(101))).await.unwrap();
    assert_eq!(by_count.len(), 101);
    let rest = queue.gather("c", 19 - by_bytes.len()).await;
    assert!([by_bytes, by_count, rest].concat().iter().all(|got| got.delivery == 1));
}

#[tokio::test]
async fn of_consumers_that_race_for_an_exclusive_subscription_one_gets_every_partition() {
    let world = World::new().await;
    partition(&world.broker(), "t", 4).await.unwrap();
    world.send(numbered_by("p", 0..100)).await;
    let (queue, names) = (world.queue().with(of_type(SubscriptionType::Exclusive)).await, numbered(0..6, 1));
    let outcomes = futures::future::join_all(names.iter().map(|name| queue.try_take(name, up_to(1)))).await;
    let winners: Vec<_> = names.iter().zip(outcomes).filter_map(|(name, got)| got.ok().map(|_| name)).collect();
    assert_eq!(winners.len(), 1);
    assert_eq!(queue.drain(winners[0]).await.len(), 99);
}
