use std::collections::BTreeMap;
use std::time::Duration;

use esker_types::subscription::{Nack, SubscriptionSettings};
use esker_types::{ErrorCode, HeaderList, Position, Record, limits};

use super::rig::*;
use crate::partitions::partition;
use crate::retention::{hours, retain};
use crate::world::{ANY, World, name, numbered, until};

const DEAD: &str = "t-s-DLQ";

fn at_most(deliveries: u32) -> SubscriptionSettings {
    SubscriptionSettings { max_deliveries: Some(Some(deliveries)), ..shared() }
}

async fn headers_of_first_letter(world: &World) -> BTreeMap<String, String> {
    let mut cursor = world.broker().cursor(&name(DEAD), Position::Earliest, None).await.unwrap();
    let batch = cursor.next(ANY).await.unwrap().unwrap();
    let headers = batch.iter().next().unwrap().record.headers;
    headers.map(|(name, value)| (name.into(), String::from_utf8_lossy(value).into())).collect()
}

/// Does not touch the subscription, which would load it.
async fn until_letters(world: &World, count: usize) {
    until(async || world.broker().describe(&name(DEAD)).await.is_ok_and(|it| it.end_offset.0 >= count as u64)).await;
}

async fn kill_all(queue: &Queue, count: usize) {
    queue.nack(&queue.gather("c", count).await, None).await;
    queue.until_backlog(0).await;
}

#[tokio::test]
async fn a_record_that_keeps_failing_moves_with_its_origin_and_reason() {
    let world = World::new().await;
    let mut headers = HeaderList::default();
    headers.push("trace", b"7");
    let poison = Record { key: Some(b"k"), headers: headers.as_headers(), ..Record::of_value(b"poison") };
    world.send(batch_of([Record::of_value(b"fine"), poison])).await;
    let queue = world.queue().with(at_most(2)).await;
    queue.ack(&queue.take("c", 1).await).await;
    for reason in ["first", "no such customer"] {
        let nack = Nack { delay: None, reason: Some(reason.into()) };
        queue.0.nack(ids(&queue.gather("c", 1).await), nack).await.unwrap();
    }
    queue.until_backlog(0).await;
    assert_eq!(world.read(DEAD).await, ["poison"]);
    let headers = headers_of_first_letter(&world).await;
    for (header, value) in [
        ("trace", "7"),
        ("esker-origin-topic", "public/default/t"),
        ("esker-origin-offset", "1"),
        ("esker-origin-subscription", "s"),
        ("esker-deliveries", "2"),
        ("esker-reason", "nack: no such customer"),
    ] {
        assert_eq!(headers[header], value);
    }
    assert_eq!(queue.stats().await.counters.dead_lettered, 1);
}

#[tokio::test]
async fn a_record_that_crashes_its_consumers_and_brokers_still_reaches_the_dead_letter_topic() {
    let mut world = World::new().await;
    world.append("t", &["poison"]).await;
    world.queue().with(at_most(3)).await;
    for delivery in 1..=3 {
        assert_eq!(counted(&world.queue().take(&format!("c{delivery}"), 1).await), [("poison", delivery)]);
        world.crash_and_restart().await;
        world.shift_clock(3600);
    }
    until_letters(&world, 1).await;
    assert_eq!(world.read(DEAD).await, ["poison"]);
    assert_eq!(headers_of_first_letter(&world).await["esker-reason"], "ack timeout");
}

#[tokio::test]
async fn a_crash_at_any_point_of_the_move_neither_loses_nor_repeats_a_letter() {
    let mut world = World::with(|settings| settings.patience = Duration::from_secs(2)).await;
    world.queue().with(at_most(1)).await;
    let (all, mut cut_short) = (numbered(0..14, 1), 0);
    for (changes, value) in all.iter().enumerate() {
        world.append("t", &[value]).await;
        let (queue, node_failed) = (world.queue(), world.node().failed());
        let got = queue.take("c", 1).await;
        world.disk.halt_after(changes as u64);
        let die = async {
            let _ = queue.0.nack(ids(&got), Nack::default()).await;
            queue.until_backlog(0).await;
        };
        tokio::select! {
            () = die => {}
            _ = node_failed => cut_short += 1,
        }
        drop(queue);
        world.crash_and_restart().await;
        world.shift_clock(3600);
        until_letters(&world, changes + 1).await;
        world.queue().until_backlog(0).await;
    }
    assert_eq!(world.read(DEAD).await, all);
    assert!((4..all.len()).contains(&cut_short), "{cut_short} moves were cut short");
}

#[tokio::test]
async fn a_record_of_the_largest_size_can_die_and_come_back() {
    let world = World::new().await;
    let largest = ["x".repeat(limits::RECORD_BYTES)];
    world.append("t", &largest).await;
    let queue = world.queue().with(at_most(1)).await;
    kill_all(&queue, 1).await;
    world.offload(DEAD).await;
    assert!(world.read(DEAD).await == largest);
    assert_eq!(queue.0.redrive(None).await, Ok(1));
    assert!(values(&queue.take("c", 1).await) == largest);
}

#[tokio::test]
async fn a_redrive_sends_each_letter_back_once_and_only_to_its_own_subscription() {
    let world = World::new().await;
    world.append("t", &["a", "b", "c"]).await;
    partition(&world.broker(), DEAD, 2).await.unwrap();
    let queue = world.queue().with(at_most(1)).await;
    assert_eq!(queue.0.redrive(None).await, Ok(0));
    let same_topic = SubscriptionSettings { dead_letter_topic: Some(Some(name(DEAD))), ..at_most(1) };
    let other = Queue::on(&world.broker(), "t", "other").with(same_topic).await;
    tokio::join!(kill_all(&queue, 3), kill_all(&other, 3));

    for (limit, sent) in [(Some(2), 2), (None, 1), (None, 0)] {
        assert_eq!(queue.0.redrive(limit).await, Ok(sent));
    }
    let again = queue.take("c", 9).await;
    assert_eq!(counted(&again), [("a", 1), ("b", 1), ("c", 1)]);
    assert_eq!((other.stats().await.backlog, world.read("t").await.len()), (0, 3));

    queue.ack(&again[1..]).await;
    queue.nack(&again[..1], None).await;
    queue.until_backlog(0).await;
    assert_eq!(queue.0.redrive(None).await, Ok(1));
    let plain = Queue::on(&world.broker(), "t", "plain").with(shared()).await;
    assert_eq!(plain.0.redrive(None).await.unwrap_err().code, ErrorCode::InvalidRequest);
}

#[tokio::test]
async fn a_letter_whose_record_has_expired_is_appended_anew_for_its_subscription_alone() {
    let world = World::with(|settings| settings.segment_age = Duration::from_millis(100)).await;
    world.send(keyed(&["a"])).await;
    let (queue, other) = (world.queue().with(at_most(1)).await, Queue::on(&world.broker(), "t", "other"));
    let other = other.with(shared()).await;
    kill_all(&queue, 1).await;
    retain(&world.broker(), "t", hours(1)).await;
    world.shift_clock(7200);
    until(async || world.broker().describe(&name("t")).await.unwrap().start_offset.0 == 1).await;

    assert_eq!(queue.0.redrive(None).await, Ok(1));
    let got = queue.take("c", 9).await;
    assert_eq!((offsets(&got), got[0].key.as_deref()), (vec![1], Some("a")));
    assert!(other.take("c", 9).await.is_empty());
}

#[tokio::test]
async fn redrives_that_run_together_send_each_letter_once() {
    let world = World::new().await;
    world.append("t", &numbered(0..2500, 1)).await;
    let queue = world.queue().with(at_most(1)).await;
    kill_all(&queue, 2500).await;
    let redrive = async || (queue.0.redrive(None).await.unwrap(), queue.stats().await.backlog);
    let ((first, seen_by_first), (second, seen_by_second)) = tokio::join!(redrive(), redrive());
    assert_eq!([first + second, seen_by_first, seen_by_second], [2500; 3]);
}
