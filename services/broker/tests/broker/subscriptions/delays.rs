use std::time::Duration;

use esker_broker::Append;
use esker_types::subscription::{Ack, SubscriptionType};
use esker_types::{Offset, Record, Timestamp};

use super::rig::*;
use crate::world::World;

fn due_in(delays: impl IntoIterator<Item = Duration>) -> Append {
    let now = Timestamp::now();
    batch_of(delays.into_iter().map(|delay| Record { deliver_at: Some(now.plus(delay)), ..Record::of_value(b"late") }))
}

#[tokio::test]
async fn a_short_delay_wakes_a_waiting_consumer_and_never_early() {
    let world = World::new().await;
    let queue = world.queue().with(shared()).await;
    let (began, delay) = (Timestamp::now(), Duration::from_millis(300));
    world.send(due_in([delay])).await;
    assert_eq!(queue.try_take("c", waiting(1)).await.unwrap().len(), 1);
    assert!(Timestamp::now().since(began) >= delay);
}

#[tokio::test]
async fn records_delayed_by_months_come_from_the_bucket_when_due_and_hold_up_no_other() {
    const MONTH: i64 = 30 * 24 * 3600;
    let mut world = World::new().await;
    world.send(due_in([3, 1, 2].map(|months| Duration::from_secs(months * MONTH as u64)))).await;
    world.append("t", &["now"]).await;
    let queue = world.queue().with(of_type(SubscriptionType::Failover)).await;
    assert_eq!(values(&queue.take("c", 9).await), ["now"]);
    queue.0.ack(Ack::Through(Offset(3))).await.unwrap();
    let stats = queue.stats().await;
    assert_eq!((stats.backlog, stats.delayed), (3, 3));
    world.offload("t").await;
    drop(queue);
    for offset in [1, 2, 0] {
        world.crash_and_restart().await;
        world.shift_clock(MONTH - 3600);
        assert!(world.queue().take("c", 9).await.is_empty());
        world.shift_clock(3600);
        assert_eq!(offsets(&world.queue().drain("c").await), [offset]);
    }
    assert_eq!(world.queue().stats().await.backlog, 0);
}

#[tokio::test]
async fn many_delayed_records_stay_out_of_memory_and_come_in_their_hour() {
    const RECORDS: u64 = 300_000;
    let mut world = World::new().await;
    let hour_of = |offset: u64| 1 + offset * 7919 % 100;
    for first in (0..RECORDS).step_by(50_000) {
        world.send(due_in((first..first + 50_000).map(|offset| HOUR * hour_of(offset) as u32))).await;
    }
    world.append("t", &["now"]).await;
    let queue = world.queue().with(shared()).await;
    queue.ack(&queue.gather("c", 1).await).await;
    assert_eq!(queue.stats().await.delayed, RECORDS);
    drop(queue);
    world.crash_and_restart().await;
    for hour in 1..=2 {
        world.shift_clock(3600);
        let mut got = offsets(&world.queue().drain("c").await);
        got.sort();
        assert!(got == (0..RECORDS).filter(|offset| hour_of(*offset) == hour).collect::<Vec<_>>());
    }
    assert!(world.metric("subscription_state_bytes") < 8 * RECORDS);
}
