use std::collections::BTreeSet;
use std::time::Duration;

use esker_types::subscription::{Ack, Backoff, Nack, SubscriptionSettings, SubscriptionType};
use esker_types::{ErrorCode, Offset};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::rig::*;
use crate::world::{World, numbered};

#[tokio::test]
async fn a_bad_ack_changes_nothing_and_a_repeated_one_is_harmless() {
    let world = World::new().await;
    world.append("t", &["a", "b", "c"]).await;
    let queue = world.queue().with(shared()).await;
    let got = queue.take("c", 3).await;
    let missing = queue.0.ack(Ack::Offsets(vec![Offset(0), Offset(3)])).await.unwrap_err();
    assert!(missing.message.contains("no record at offset 3"), "{missing}");
    assert_eq!(queue.0.ack(Ack::Through(Offset(1))).await.unwrap_err().code, ErrorCode::InvalidRequest);
    let other = Queue::on(&world.broker(), "t", "other").with(shared()).await;
    assert_eq!(other.0.ack(Ack::Ids(ids(&got))).await.unwrap_err().code, ErrorCode::InvalidRequest);
    assert_eq!((queue.stats().await.backlog, other.stats().await.backlog), (3, 3));

    queue.ack(&got[..2]).await;
    queue.ack(&got[..2]).await;
    queue.0.ack(Ack::Offsets(vec![Offset(1), Offset(1)])).await.unwrap();
    let stats = queue.stats().await;
    assert_eq!((stats.backlog, stats.counters.acked), (1, 2));
}

#[tokio::test]
async fn a_cumulative_ack_covers_everything_up_to_it() {
    let mut world = World::new().await;
    world.append("t", &numbered(0..6, 1)).await;
    let queue = world.queue().with(of_type(SubscriptionType::Exclusive)).await;
    queue.take("c", 5).await;
    queue.0.ack(Ack::Through(Offset(3))).await.unwrap();
    queue.0.ack(Ack::Through(Offset(1))).await.unwrap();
    drop(queue);
    world.crash_and_restart().await;
    world.queue().leave("c").await;
    assert_eq!(counted(&world.queue().take("next", 9).await), [("4", 2), ("5", 1)]);
}

#[tokio::test]
async fn a_nack_waits_for_its_delay_or_the_backoff_also_across_a_crash() {
    let mut world = World::new().await;
    world.append("t", &["a"]).await;
    let backoff = Some(Some(Backoff { min: HOUR, max: 3 * HOUR }));
    let mut got = world.queue().with(SubscriptionSettings { backoff, ..shared() }).await.take("c", 1).await;
    for (delivery, delay, hours) in [(2, None, 1), (3, None, 2), (4, None, 3), (5, Some(9 * HOUR), 9)] {
        world.queue().nack(&got, delay).await;
        world.crash_and_restart().await;
        world.shift_clock(hours * 3600 - 600);
        assert!(world.queue().take("c", 1).await.is_empty());
        world.shift_clock(600);
        got = world.queue().take("c", 1).await;
        assert_eq!(counted(&got), [("a", delivery)]);
    }
}

#[tokio::test]
async fn an_extended_record_outlasts_its_timeout_and_a_timed_out_worker_cannot_touch_its_successors() {
    let mut world = World::new().await;
    world.append("t", &["slow", "lost"]).await;
    let first = world.queue().with(shared()).await.take("first", 2).await;
    assert!(world.queue().0.extend(ids(&first[..1]), 10 * HOUR).await.unwrap().is_empty());
    world.crash_and_restart().await;
    let queue = world.queue();
    assert!(queue.take("second", 2).await.is_empty());
    world.shift_clock(3600);
    assert_eq!(counted(&queue.take("second", 2).await), [("lost", 2)]);

    assert_eq!(queue.0.nack(ids(&first[1..]), Nack::default()).await.unwrap().len(), 1);
    assert_eq!(queue.0.extend(ids(&first[1..]), 10 * HOUR).await.unwrap().len(), 1);
    assert!(queue.take("third", 2).await.is_empty());
    world.shift_clock(3600);
    assert_eq!(counted(&queue.take("third", 2).await), [("lost", 3)]);
    queue.ack(&first).await;
    assert_eq!(queue.stats().await.backlog, 0);
}

#[tokio::test]
async fn a_million_gaps_survive_a_restart() {
    const STEP: u64 = 100_000;
    let mut world = World::with(|settings| settings.segment_size = 4 << 20).await;
    let (queue, filler) = (world.queue().with(shared()).await, vec![""; STEP as usize]);
    for step in 0..20 {
        world.append("t", &filler).await;
        let odd = (step * STEP..(step + 1) * STEP).filter(|offset| offset % 2 == 1).map(Offset).collect();
        queue.0.ack(Ack::Offsets(odd)).await.unwrap();
    }
    drop(queue);
    world.crash_and_restart().await;
    assert_eq!(world.queue().stats().await.backlog, 1_000_000);
    let mut next = 0;
    while next < 2_000_000 {
        for part in world.queue().0.receive(&consumer("c"), waiting(STEP as usize)).await.unwrap() {
            for stamp in &part.stamps {
                assert_eq!(std::mem::replace(&mut next, stamp.offset.0 + 2), stamp.offset.0);
            }
            let all = part.stamps.iter().map(|stamp| stamp.offset).collect();
            world.queue().0.ack(Ack::Offsets(all)).await.unwrap();
        }
    }
    assert_eq!(world.queue().stats().await.backlog, 0);
}

#[tokio::test]
async fn power_cuts_at_any_moment_skip_no_record_and_undo_no_ack_or_count() {
    const RECORDS: usize = 1500;
    let mut random = StdRng::seed_from_u64(4);
    let mut world = World::with(|settings| {
        (settings.segment_size, settings.patience) = (4000, Duration::from_secs(2));
    })
    .await;
    world.append("t", &numbered(0..RECORDS, 1)).await;
    world.queue().with(shared()).await;
    let (mut answered, mut sent, mut counts) = (BTreeSet::new(), BTreeSet::new(), vec![0; RECORDS]);
    for round in 0..=20 {
        let queue = world.queue();
        queue.leave("c").await;
        if round < 20 {
            world.disk.halt_after(random.random_range(0..40));
        }
        while let Ok(mut got) = queue.try_take("c", up_to(10)).await.map_err(drop).and_then(some) {
            for got in &got {
                assert!(!answered.contains(&got.offset), "{got:?} came back after its ack");
                assert!(std::mem::replace(&mut counts[got.offset as usize], got.delivery) < got.delivery, "{got:?}");
            }
            got.retain(|_| round == 20 || random.random_bool(0.8));
            sent.extend(offsets(&got));
            if queue.0.ack(Ack::Ids(ids(&got))).await.is_ok() {
                answered.extend(offsets(&got));
            }
        }
        drop(queue);
        world.crash_and_restart().await;
    }
    assert_eq!((sent.len(), world.queue().stats().await.backlog), (RECORDS, 0));
    assert!(counts.iter().any(|count| *count > 2));
}

fn some(got: Vec<Got>) -> Result<Vec<Got>, ()> {
    if got.is_empty() { Err(()) } else { Ok(got) }
}
