use std::time::Duration;

use esker_types::subscription::SubscriptionChange;
use esker_types::{ErrorCode, Position, Retention, TopicConfig};

use super::quota::hold_at;
use super::{HOUR, ack, one_try, send_delayed, set, subscribe};
use crate::subscriptions::rig::{Queue, replace, shared, values};
use crate::subscriptions::several_topics::{in_namespace, matching};
use crate::world::{World, at, name, numbered, until};

fn pure_queue() -> TopicConfig {
    TopicConfig { retention: Retention { acknowledged: Some(true), ..Retention::default() }, ..TopicConfig::default() }
}

async fn start_of(world: &World, topic: &str) -> u64 {
    world.broker().describe(&name(topic)).await.unwrap().start_offset.0
}

async fn until_start(world: &World, topic: &str, offset: u64) {
    until(async || start_of(world, topic).await >= offset).await;
    assert_eq!(start_of(world, topic).await, offset);
}

/// Topics are looked at in the order in which they are due, so this waits out every look that is due now.
async fn until_looked_at(world: &World) {
    set(&world.broker(), "witness", pure_queue()).await;
    let witness = subscribe(world, "witness", "s").await;
    for _ in 0..2 {
        let offset = world.append("witness", &["a"]).await.first_offset.unwrap().0;
        ack(&witness, [offset]).await;
        world.shift_clock(2);
        until_start(world, "witness", offset + 1).await;
    }
}

#[tokio::test]
async fn what_every_subscription_has_acknowledged_leaves_both_tiers() {
    let mut world = World::with(|settings| settings.replaced_file_grace = Duration::ZERO).await;
    set(&world.broker(), "t", pure_queue()).await;
    let quick = subscribe(&world, "t", "s").await;
    let slow = in_namespace(&world.broker(), "s").with(matching("t")).await;
    world.append("t", &numbered(0..10, 1)).await;
    world.offload("t").await;
    world.append("t", &numbered(10..20, 1)).await;
    quick.drain("c").await;
    let got = slow.take("c", 20).await;
    slow.ack(&[&got[..4], &got[5..]].concat()).await;
    until_start(&world, "t", 4).await;
    assert_eq!(world.read("t").await, numbered(4..20, 1));

    slow.ack(&got[4..5]).await;
    drop((quick, slow));
    world.crash_and_restart().await;
    until_start(&world, "t", 20).await;
    world.offload("t").await;
    until(async || world.parquet().await.is_empty()).await;
    assert_eq!(world.metric("hot_bytes"), 0);
}

#[tokio::test]
async fn a_topic_without_subscriptions_keeps_its_records_and_a_deleted_one_holds_none() {
    let world = World::new().await;
    world.append("t", &numbered(0..10, 1)).await;
    set(&world.broker(), "t", pure_queue()).await;
    until_looked_at(&world).await;
    let (idle, busy) = (subscribe(&world, "t", "idle").await, subscribe(&world, "t", "s").await);
    ack(&busy, 0..6).await;
    until_looked_at(&world).await;
    assert_eq!(start_of(&world, "t").await, 0);

    idle.0.delete().await.unwrap();
    until_start(&world, "t", 6).await;
    busy.0.delete().await.unwrap();
    until_looked_at(&world).await;
    assert_eq!(world.read("t").await, numbered(6..10, 1));
}

#[tokio::test]
async fn a_delayed_record_and_a_dead_letter_on_its_way_are_kept() {
    let world = World::new().await;
    set(&world.broker(), "t", pure_queue()).await;
    set(&world.broker(), "dead", hold_at(1)).await;
    let operator = subscribe(&world, "dead", "operator").await;
    world.append("dead", &["earlier"]).await;
    let queue = world.queue().with(one_try()).await;
    world.append("t", &["good", "poison"]).await;
    send_delayed(&world, "later", 5).await;
    world.append("t", &["good"]).await;
    let got = queue.take("c", 10).await;
    queue.nack(&got[1..2], None).await;
    ack(&queue, [0, 3]).await;
    until_looked_at(&world).await;
    until_start(&world, "t", 1).await;

    ack(&operator, [0]).await;
    until_start(&world, "t", 2).await;
    assert_eq!(world.read("dead").await, ["earlier", "poison"]);
    world.shift_clock(5 * HOUR);
    let got = queue.gather("c", 1).await;
    assert_eq!(values(&got), ["later"]);
    queue.ack(&got).await;
    until_start(&world, "t", 4).await;

    ack(&operator, [1]).await;
    assert_eq!(queue.0.redrive(None).await.unwrap(), 1);
    assert_eq!(values(&queue.drain("c").await), ["poison"]);
}

#[tokio::test]
async fn a_redrive_neither_removes_letters_nor_holds_their_topic() {
    let world = World::new().await;
    set(&world.broker(), "dead", TopicConfig { retention: pure_queue().retention, ..hold_at(1) }).await;
    world.append("t", &["a"]).await;
    let queue = world.queue().with(one_try()).await;
    queue.nack(&queue.take("c", 1).await, None).await;
    queue.until_backlog(0).await;
    assert_eq!(queue.0.redrive(None).await, Ok(1));
    for letter in ["of another", "and more"] {
        world.append("dead", &[letter]).await;
    }
    until_looked_at(&world).await;
    assert_eq!(world.read("dead").await, ["a", "of another", "and more"]);
}

#[tokio::test]
async fn idle_subscriptions_that_are_older_than_a_topic_or_partition_hold_its_records() {
    let world = World::new().await;
    let broker = world.broker();
    set(&broker, "p", TopicConfig { partitions: Some(1), ..pure_queue() }).await;
    let idle = [in_namespace(&broker, "idle").with(matching("t.*")).await, subscribe(&world, "p", "idle").await];
    set(&broker, "t", pure_queue()).await;
    set(&broker, "p", TopicConfig { partitions: Some(2), ..pure_queue() }).await;
    for topic in ["t", "p-partition-1"] {
        world.append(topic, &["a", "b"]).await;
        subscribe(&world, topic, "busy").await.drain("c").await;
    }
    until_looked_at(&world).await;
    for (idle, topic) in idle.iter().zip(["t", "p-partition-1"]) {
        assert_eq!(start_of(&world, topic).await, 0);
        idle.ack(&idle.gather("c", 2).await).await;
        until_start(&world, topic, 2).await;
    }
}

/// A position that is a time is looked up in the bucket, and a paused bucket holds the request there.
#[tokio::test]
async fn records_stay_for_a_seek_or_a_new_subscription_that_is_under_way() {
    for seeks in [true, false] {
        let world = World::new().await;
        let queue = subscribe(&world, "t", "s").await;
        world.append("t", &["a"]).await;
        world.shift_clock(10);
        let between = Position::Time((world.settings.clock)());
        world.shift_clock(10);
        world.append("t", &["b"]).await;
        world.offload("t").await;
        ack(&queue, [0, 1]).await;

        world.faults.only_paths(".parquet");
        world.faults.pause();
        let moved = if seeks { queue } else { Queue::on(&world.broker(), "t", "new") };
        let subscription = moved.0.clone();
        let moving = tokio::spawn(async move {
            let change = SubscriptionChange { from: Some(between.clone()), ..replace(shared()) };
            if seeks { subscription.seek(&between).await } else { subscription.configure(&change).await.map(drop) }
        });
        until(async || world.faults.held_requests() > 0).await;
        set(&world.broker(), "t", pure_queue()).await;
        until_looked_at(&world).await;
        world.faults.resume();
        moving.await.unwrap().unwrap();

        until_start(&world, "t", 1).await;
        assert_eq!(values(&moved.take("c", 10).await), ["b"]);
        assert_eq!(moved.0.seek(&at(0)).await.unwrap_err().code, ErrorCode::OffsetOutOfRange);
    }
}
