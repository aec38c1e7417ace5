use std::time::Duration;

use esker_types::ErrorCode;
use esker_types::subscription::{Receive, SubscriptionSettings, SubscriptionType};

use super::rig::*;
use crate::world::{World, numbered, until};

#[tokio::test]
async fn a_batch_ends_at_its_count_or_bytes_and_one_large_record_still_comes() {
    let world = World::new().await;
    world.append("t", &numbered(0..20, 1000)).await;
    let queue = world.queue().with(shared()).await;
    assert_eq!(offsets(&queue.take("c", 2).await), [0, 1]);
    for (max_bytes, expected) in [(3500, &[2, 3, 4][..]), (1, &[5])] {
        assert_eq!(offsets(&queue.try_take("c", Receive { max_bytes, ..up_to(99) }).await.unwrap()), expected);
    }
    assert_eq!(queue.try_take("c", up_to(0)).await.unwrap_err().code, ErrorCode::InvalidRequest);
}

#[tokio::test]
async fn a_receive_waits_for_a_first_record_and_lingers_for_more() {
    let world = World::new().await;
    let queue = world.queue().with(shared()).await;
    let produce = async {
        queue.until_consumers(1).await;
        for (count, value) in [(1, "a"), (2, "b")] {
            world.append("t", &[value]).await;
            until(async || queue.stats().await.in_flight == count).await;
        }
        world.append("t", &["c", "d"]).await;
    };
    let (got, ()) =
        tokio::join!(queue.try_take("c", Receive { linger: Duration::from_secs(60), ..waiting(3) }), produce);
    assert_eq!(values(&got.unwrap()), ["a", "b", "c"]);
    let brief = Receive { linger: Duration::from_millis(20), ..waiting(3) };
    assert_eq!(values(&queue.try_take("c", brief).await.unwrap()), ["d"]);
}

#[tokio::test]
async fn an_abandoned_receive_gives_its_records_back_uncounted() {
    let world = World::new().await;
    world.append("t", &["a"]).await;
    let queue = world.queue().with(shared()).await;
    tokio::select! {
        _ = queue.try_take("gone", Receive { linger: Duration::from_secs(60), ..waiting(2) }) => panic!("it lingers"),
        () = until(async || queue.stats().await.in_flight == 1) => {}
    }
    assert_eq!(counted(&queue.gather("c", 1).await), [("a", 1)]);
}

#[tokio::test]
async fn every_waiting_consumer_of_a_shared_subscription_gets_its_own_record() {
    let world = World::new().await;
    let (queue, names) = (world.queue().with(shared()).await, numbered(0..20, 2));
    let wait = futures::future::try_join_all(names.iter().map(|name| queue.try_take(name, waiting(1))));
    let produce = async {
        queue.until_consumers(20).await;
        world.append("t", &names).await;
    };
    let mut got = offsets(&tokio::join!(wait, produce).0.unwrap().concat());
    got.sort();
    assert_eq!(got, (0..20).collect::<Vec<_>>());
}

#[tokio::test]
async fn an_exclusive_subscription_refuses_a_second_consumer_until_the_first_is_gone() {
    let world = World::new().await;
    world.append("t", &["a", "b"]).await;
    let queue = world.queue().with(of_type(SubscriptionType::Exclusive)).await;
    queue.take("first", 1).await;
    let error = queue.try_take("second", up_to(1)).await.unwrap_err();
    assert!(error.code == ErrorCode::ConsumerConflict && error.message.contains("first"), "{error}");
    assert_eq!(queue.0.connect(&consumer("second"), 9).await.err().unwrap().code, ErrorCode::ConsumerConflict);
    let info = queue.0.describe().await.unwrap();
    assert_eq!((info.consumers.len(), info.stats.in_flight), (1, 1));
    world.shift_clock(3600);
    assert_eq!(counted(&queue.take("second", 9).await), [("a", 2), ("b", 1)]);
}

#[tokio::test]
async fn a_standby_gets_nothing_until_the_active_consumer_leaves_and_then_goes_on_in_order() {
    let world = World::new().await;
    world.append("t", &["a", "b", "c"]).await;
    let queue = world.queue().with(of_type(SubscriptionType::Failover)).await;
    let mut active = queue.0.connect(&consumer("active"), 9).await.unwrap();
    queue.ack(&next_of(&mut active, up_to(2)).await[..1]).await;
    assert!(queue.take("standby", 9).await.is_empty());
    let (got, ()) = tokio::join!(queue.try_take("standby", waiting(9)), async { drop(active) });
    assert_eq!(counted(&got.unwrap()), [("b", 2), ("c", 1)]);
}

#[tokio::test]
async fn a_session_that_never_acknowledges_gets_its_window_and_timeouts_free_it() {
    let world = World::new().await;
    world.append("t", &numbered(0..50, 1)).await;
    let queue = world.queue().with(shared()).await;
    let mut session = queue.0.connect(&consumer("c"), 5).await.unwrap();
    let got = next_of(&mut session, up_to(99)).await;
    assert_eq!((got.len(), next_of(&mut session, up_to(99)).await.len()), (5, 0));
    let (more, ()) = tokio::join!(next_of(&mut session, waiting(99)), queue.ack(&got[..2]));
    assert_eq!(offsets(&more), [5, 6]);

    let hasty = SubscriptionSettings { ack_timeout: Some(Duration::from_millis(50)), ..shared() };
    let queue = Queue::on(&world.broker(), "t", "hasty").with(hasty).await;
    let mut session = queue.0.connect(&consumer("c"), 2).await.unwrap();
    for delivery in 1..=3 {
        assert_eq!(counted(&next_of(&mut session, waiting(99)).await), [("0", delivery), ("1", delivery)]);
    }
}

#[tokio::test]
async fn a_second_connection_under_one_name_replaces_the_first() {
    let world = World::new().await;
    world.append("t", &["a"]).await;
    let queue = world.queue().with(of_type(SubscriptionType::Exclusive)).await;
    let mut old = queue.0.connect(&consumer("c"), 9).await.unwrap();
    next_of(&mut old, up_to(1)).await;
    let mut new = queue.0.connect(&consumer("c"), 9).await.unwrap();
    assert_eq!(counted(&next_of(&mut new, up_to(1)).await), [("a", 2)]);
    assert_eq!(old.receive(up_to(1)).await.unwrap_err().code, ErrorCode::ConsumerConflict);
    old.close().await.unwrap();
    assert_eq!(queue.stats().await.in_flight, 1);
}
