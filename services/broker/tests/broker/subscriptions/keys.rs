use std::collections::{BTreeSet, HashMap};

use esker_types::subscription::{SubscriptionSettings, SubscriptionType};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::rig::*;
use crate::world::{World, numbered};

fn key_shared() -> SubscriptionSettings {
    of_type(SubscriptionType::KeyShared)
}

fn keys(got: &[Got]) -> BTreeSet<&str> {
    values(got).into_iter().collect()
}

#[tokio::test]
async fn one_unacknowledged_record_stalls_neither_a_new_consumer_nor_other_keys() {
    let world = World::new().await;
    let all = numbered(0..100, 2);
    world.send(keyed(&all)).await;
    let queue = world.queue().with(key_shared()).await;
    let first = queue.take("old", 100).await;
    queue.ack(&first[1..]).await;
    world.send(keyed(&all)).await;

    let (at_new, at_old) = (queue.drain("new").await, queue.drain("old").await);
    assert!(at_new.len() > 10 && at_old.len() > 10, "{} and {}", at_new.len(), at_old.len());
    assert_eq!(&keys(&at_new) | &keys(&at_old), all[1..].iter().map(String::as_str).collect());
    queue.ack(&first[..1]).await;
    assert_eq!(offsets(&[queue.drain("new").await, queue.drain("old").await].concat()), [100]);
}

#[tokio::test]
async fn a_retired_consumer_keeps_only_the_keys_that_it_holds() {
    let world = World::new().await;
    world.send(keyed(&numbered(0..50, 2))).await;
    let queue = world.queue().with(key_shared()).await;
    let held = queue.take("once", 2).await;
    queue.0.retire(&consumer("once")).await.unwrap();
    queue.ack(&held[..1]).await;
    assert_eq!(offsets(&queue.drain("c").await), (2..50).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_stuck_key_with_a_long_backlog_stalls_only_itself_and_resumes_in_order() {
    let world = World::new().await;
    world.send(keyed(&vec!["stuck"; 50_000])).await;
    world.send(keyed(&["free"])).await;
    world.offload("t").await;
    let queue = world.queue().with(key_shared()).await;
    queue.nack(&queue.take("c", 1).await, Some(HOUR / 2)).await;
    assert_eq!(values(&queue.gather("c", 1).await), ["free"]);
    world.shift_clock(1800);
    assert!(offsets(&queue.drain("c").await) == (0..50_000).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_key_is_at_one_consumer_and_in_order_through_joins_leaves_nacks_and_crashes() {
    let mut random = StdRng::seed_from_u64(9);
    let mut world = World::with(|settings| settings.segment_size = 20_000).await;
    let written: Vec<String> = (0..1500).map(|_| random.random_range(0..40).to_string()).collect();
    world.send(keyed(&written)).await;
    world.queue().with(key_shared()).await;
    let (mut held, mut done) = (HashMap::<String, Vec<Got>>::new(), vec![false; written.len()]);
    for step in 1.. {
        if step % 150 == 0 {
            world.crash_and_restart().await;
        }
        let (queue, worker) = (world.queue(), format!("w{}", random.random_range(0..5)));
        let mut own = held.remove(&worker).unwrap_or_default();
        match random.random_range(0..10) {
            0 => queue.leave(&worker).await,
            1 => queue.nack(&own, None).await,
            2..5 => {
                queue.ack(&own).await;
                own.iter().for_each(|got| done[got.offset as usize] = true);
            }
            _ => {
                for got in queue.take(&worker, 12).await {
                    assert!(held.values().flatten().all(|other| other.key != got.key), "{got:?} is also elsewhere");
                    let is_open = |offset: &usize| written[*offset] == got.value && !done[*offset];
                    let is_held = |offset: &usize| own.iter().any(|held| held.offset == *offset as u64);
                    let next = (0..written.len()).filter(is_open).find(|offset| !is_held(offset));
                    assert_eq!(next, Some(got.offset as usize));
                    own.push(got);
                }
                held.insert(worker, own);
            }
        }
        if done.iter().all(|done| *done) {
            break;
        }
        assert!(step < 20_000, "it has stalled");
    }
    assert_eq!(world.queue().stats().await.backlog, 0);
}
