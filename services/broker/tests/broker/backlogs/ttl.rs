use std::time::Duration;

use esker_types::subscription::{Receive, SubscriptionSettings};
use esker_types::{Keep, Position, TopicConfig};

use super::gauges::until_gauge;
use super::{HOUR, ack, one_try, send_delayed, set, subscribe};
use crate::partitions::numbered_by;
use crate::subscriptions::rig::{shared, up_to, values};
use crate::subscriptions::several_topics::{in_namespace, matching};
use crate::world::{World, numbered};

pub fn ttl(hours: u64) -> TopicConfig {
    TopicConfig { ttl: Some(Keep::UpTo(Duration::from_secs(hours * 3600))), ..TopicConfig::default() }
}

#[tokio::test]
async fn idle_subscriptions_pass_old_records_in_either_tier_after_a_restart_and_none_is_removed() {
    for cold in [false, true] {
        let mut world = World::new().await;
        set(&world.broker(), "t", ttl(10)).await;
        subscribe(&world, "t", "s").await;
        world.append("t", &numbered(0..10, 1)).await;
        ack(&subscribe(&world, "t", "ahead").await, [0, 1, 7]).await;
        world.shift_clock(5 * HOUR);
        world.append("t", &["young"]).await;
        if cold {
            world.offload("t").await;
        }
        world.crash_and_restart().await;
        world.shift_clock(6 * HOUR);

        // The gauges load no subscription, as a description would.
        until_gauge(world.node(), "skipped", "t", "s", Some(10)).await;
        until_gauge(world.node(), "skipped", "t", "ahead", Some(7)).await;
        world.crash_and_restart().await;
        assert_eq!(values(&world.queue().drain("c").await), ["young"]);
        world.shift_clock(5 * HOUR);
        until_gauge(world.node(), "skipped", "t", "ahead", Some(8)).await;
        assert_eq!((world.read("t").await.len(), world.queue().stats().await.counters.skipped), (11, 10));
    }
}

#[tokio::test]
async fn a_delayed_record_ages_only_from_when_it_is_due() {
    let mut world = World::new().await;
    set(&world.broker(), "t", ttl(2)).await;
    subscribe(&world, "t", "s").await;
    subscribe(&world, "t", "idle").await;
    send_delayed(&world, "in ten hours", 10).await;
    send_delayed(&world, "in a month", 720).await;
    world.append("t", &["plain"]).await;

    world.shift_clock(11 * HOUR);
    until_gauge(world.node(), "skipped", "t", "s", Some(1)).await;
    until_gauge(world.node(), "skipped", "t", "idle", Some(1)).await;
    world.crash_and_restart().await;
    assert_eq!(values(&world.queue().drain("c").await), ["in ten hours"]);

    world.shift_clock(2 * HOUR);
    until_gauge(world.node(), "skipped", "t", "idle", Some(2)).await;
    world.crash_and_restart().await;
    world.shift_clock(708 * HOUR);
    assert_eq!(values(&world.queue().gather("c", 1).await), ["in a month"]);
    world.shift_clock(2 * HOUR);
    until_gauge(world.node(), "skipped", "t", "idle", Some(3)).await;
}

#[tokio::test]
async fn a_record_appended_beside_a_far_delay_expires_at_its_own_time() {
    let world = World::new().await;
    set(&world.broker(), "t", ttl(2)).await;
    subscribe(&world, "t", "s").await;
    send_delayed(&world, "in a month", 720).await;
    for round in 1..=2 {
        world.append("t", &["plain"]).await;
        world.shift_clock(3 * HOUR);
        until_gauge(world.node(), "skipped", "t", "s", Some(round)).await;
    }
    assert_eq!(world.queue().stats().await.backlog, 1);
}

#[tokio::test]
async fn a_new_ttl_a_new_subscription_and_a_seek_all_meet_the_records_that_are_old_already() {
    let world = World::new().await;
    let queue = subscribe(&world, "t", "s").await;
    world.append("t", &["a", "b"]).await;
    world.shift_clock(3 * HOUR);
    set(&world.broker(), "t", ttl(2)).await;
    queue.until_backlog(0).await;
    subscribe(&world, "t", "late").await.until_backlog(0).await;
    queue.0.seek(&Position::Earliest).await.unwrap();
    until_gauge(world.node(), "skipped", "t", "s", Some(4)).await;

    set(&world.broker(), "t", TopicConfig::default()).await;
    queue.0.seek(&Position::Earliest).await.unwrap();
    assert_eq!(values(&queue.drain("c").await), ["a", "b"]);
}

#[tokio::test]
async fn a_record_in_flight_expires_and_its_ack_is_harmless() {
    let world = World::new().await;
    set(&world.broker(), "t", ttl(2)).await;
    let patient = SubscriptionSettings { ack_timeout: Some(Duration::from_secs(86_400)), ..shared() };
    let queue = world.queue().with(patient).await;
    world.append("t", &["a"]).await;
    let got = queue.take("c", 1).await;
    world.shift_clock(3 * HOUR);
    queue.until_backlog(0).await;
    queue.ack(&got).await;
    let stats = queue.stats().await;
    assert_eq!((stats.in_flight, stats.counters.skipped, stats.counters.acked), (0, 1, 0));
}

#[tokio::test]
async fn every_partition_and_a_namespace_s_subscription_obey_it() {
    let world = World::new().await;
    set(&world.broker(), "t", TopicConfig { partitions: Some(3), ..ttl(2) }).await;
    let queues = [subscribe(&world, "t", "s").await, in_namespace(&world.broker(), "all").with(matching("t")).await];
    world.send(numbered_by("p", 0..30)).await;
    world.shift_clock(3 * HOUR);
    for queue in queues {
        queue.until_backlog(0).await;
        assert_eq!(queue.stats().await.counters.skipped, 30);
    }
}

#[tokio::test]
async fn a_dead_letter_that_is_past_the_ttl_is_redriven_as_a_new_record() {
    let world = World::new().await;
    set(&world.broker(), "t", ttl(2)).await;
    let queue = world.queue().with(one_try()).await;
    world.append("t", &["poison"]).await;
    queue.nack(&queue.take("c", 1).await, None).await;
    queue.until_backlog(0).await;
    world.shift_clock(3 * HOUR);
    assert_eq!(queue.0.redrive(None).await.unwrap(), 1);
    let got = queue.try_take("c", Receive { wait: Duration::from_secs(60), ..up_to(1) }).await.unwrap();
    assert_eq!((values(&got), got[0].offset), (vec!["poison"], 1));
}
