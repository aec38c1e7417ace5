use std::time::Duration;

use esker_types::ErrorCode;

use super::rig::*;
use crate::retention::{hours, retain};
use crate::world::{World, name, numbered, until};

#[tokio::test]
async fn a_backlog_many_times_the_journal_holds_nothing_on_the_bookie_and_is_consumed_in_order() {
    let mut world = World::with(|settings| (settings.segment_size, settings.journal_size) = (200_000, 2 << 20)).await;
    let all = numbered(0..10_000, 1000);
    world.append("t", &all[..1]).await;
    let held = world.queue().with(shared()).await.take("c", 1).await;
    for part in all[1..].chunks(100) {
        until(async || world.broker().append(&name("t"), crate::world::records(part)).await.is_ok()).await;
    }
    world.offload("t").await;
    assert_eq!(world.metric("hot_bytes"), 0);
    world.crash_and_restart().await;
    world.queue().nack(&held, None).await;
    assert!(values(&world.queue().drain("c").await) == all);
}

#[tokio::test]
async fn a_bucket_outage_is_an_error_that_skips_nothing_and_counts_no_delivery() {
    let mut world = World::with(|settings| settings.patience = Duration::from_secs(1)).await;
    world.append("t", &["a", "b"]).await;
    world.queue().with(shared()).await;
    world.offload("t").await;
    world.crash_and_restart().await;
    world.faults.only_paths(".parquet");
    world.faults.set_outage(true);
    assert_eq!(world.queue().try_take("c", up_to(9)).await.unwrap_err().code, ErrorCode::Unavailable);
    world.faults.heal();
    assert_eq!(counted(&world.queue().gather("c", 2).await), [("a", 1), ("b", 1)]);
}

#[tokio::test]
async fn a_bucket_that_hangs_is_an_error_and_not_an_empty_queue() {
    let mut world = World::with(|settings| settings.patience = Duration::from_secs(1)).await;
    world.append("t", &["a"]).await;
    world.queue().with(shared()).await;
    world.offload("t").await;
    world.crash_and_restart().await;
    world.faults.only_paths(".parquet");
    world.faults.pause();
    assert_eq!(world.queue().try_take("c", up_to(9)).await.unwrap_err().code, ErrorCode::Unavailable);
}

#[tokio::test]
async fn records_that_retention_removes_count_as_skipped_even_in_flight() {
    let world = World::with(|settings| settings.segment_age = Duration::from_millis(100)).await;
    world.append("t", &["a", "b", "c"]).await;
    let queue = world.queue().with(shared()).await;
    let held = queue.take("c", 1).await;
    queue.0.extend(ids(&held), 9 * HOUR).await.unwrap();
    world.shift_clock(7200);
    world.append("t", &["d"]).await;
    retain(&world.broker(), "t", hours(1)).await;
    queue.until_backlog(1).await;
    queue.ack(&held).await;
    assert_eq!(values(&queue.drain("c").await), ["d"]);
    assert_eq!(queue.stats().await.counters.skipped, 3);
}
