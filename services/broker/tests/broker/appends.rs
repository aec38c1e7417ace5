use esker_broker::Append;
use esker_types::{Appended, Detail, ErrorCode, Offset, Position};

use crate::world::*;

fn answer(first_offset: u64, count: u64, duplicates: u64) -> Appended {
    Appended { first_offset: Some(Offset(first_offset)), count, duplicates, ..Appended::default() }
}

fn keyed(key: &str, values: &[&str]) -> Append {
    Append { idempotency_key: Some(key.parse().unwrap()), ..records(values) }
}

#[tokio::test]
async fn concurrent_appends_get_dense_offsets_and_stay_whole() {
    let world = World::new().await;
    let values = numbered(0..600, 4);
    let appends = values.chunks(3).map(|chunk| world.append("t", chunk));
    let answers = futures::future::join_all(appends).await;
    let stored = world.read("t").await;
    assert_eq!(stored.len(), 600);
    for (n, appended) in answers.iter().enumerate() {
        assert_eq!(stored[appended.first_offset.unwrap().0 as usize..][..3], numbered(3 * n..3 * n + 3, 4));
    }
}

#[tokio::test]
async fn a_retry_is_recognised_after_a_crash_and_after_offload() {
    let mut world = World::new().await;
    world.append("t", &["other"]).await;
    let retry = async |world: &World| {
        let by_sequence = world.broker().append(&name("t"), sequenced("p", 0, &["a", "b"])).await.unwrap();
        (by_sequence, world.broker().append(&name("t"), keyed("k", &["c"])).await.unwrap())
    };
    assert_eq!(retry(&world).await, (answer(1, 2, 0), answer(3, 1, 0)));
    assert_eq!(retry(&world).await, (answer(1, 2, 2), answer(3, 1, 1)));
    world.crash_and_restart().await;
    assert_eq!(retry(&world).await, (answer(1, 2, 2), answer(3, 1, 1)));
    world.offload("t").await;
    world.crash_and_restart().await;
    assert_eq!(retry(&world).await, (answer(1, 2, 2), answer(3, 1, 1)));
    assert_eq!(world.read("t").await, ["other", "a", "b", "c"]);
    assert_eq!(world.broker().next_sequence(&name("t"), &"p".parse().unwrap()).await.unwrap(), 2);
}

#[tokio::test]
async fn a_retry_that_overlaps_partly_stores_only_the_rest() {
    let world = World::new().await;
    // Large enough that the overlap ends inside the second of several runs.
    let values = numbered(0..40, 40_000);
    world.broker().append(&name("t"), sequenced("p", 0, &values[..20])).await.unwrap();
    let appended = world.broker().append(&name("t"), sequenced("p", 2, &values[2..])).await.unwrap();
    assert_eq!(appended, answer(2, 38, 18));
    for _ in ["hot", "cold"] {
        assert!(world.read("t").await == values);
        let mut cursor = world.broker().cursor(&name("t"), Position::Earliest, None).await.unwrap();
        while let Some(batch) = cursor.next(ANY).await.unwrap() {
            assert!(batch.iter().all(|stored| stored.record.sequence.unwrap().number == stored.offset.0));
        }
        world.offload("t").await;
    }
}

#[tokio::test]
async fn a_retry_that_races_its_original_is_stored_once() {
    let world = World::new().await;
    let (broker, topic) = (world.broker(), name("t"));
    let first = broker.submit(&topic, sequenced("p", 0, &["a"])).await.unwrap();
    let second = broker.submit(&topic, sequenced("p", 0, &["a"])).await.unwrap();
    assert_eq!(second.await.unwrap(), answer(0, 1, 1));
    assert_eq!(world.read("t").await, ["a"]);
    assert_eq!(first.await.unwrap(), answer(0, 1, 0));
}

#[tokio::test]
async fn a_sequence_gap_stores_nothing_and_creates_no_topic() {
    let world = World::new().await;
    let error = world.broker().append(&name("t"), sequenced("p", 5, &["a"])).await.unwrap_err();
    assert_eq!((error.code, &error.details["expected_sequence"]), (ErrorCode::SequenceGap, &Detail::Number(0)));
    assert_eq!(world.broker().describe(&name("t")).await.unwrap_err().code, ErrorCode::NotFound);
}

#[tokio::test]
async fn an_idempotency_key_refuses_other_records_until_it_expires() {
    let world = World::new().await;
    world.broker().append(&name("t"), keyed("k", &["a"])).await.unwrap();
    let error = world.broker().append(&name("t"), keyed("k", &["b"])).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::IdempotencyConflict);
    world.shift_clock(24 * 3600 + 1);
    assert_eq!(world.broker().append(&name("t"), keyed("k", &["b"])).await.unwrap(), answer(1, 1, 0));
}

#[tokio::test]
async fn more_producers_than_the_cache_holds_are_all_remembered() {
    let world = World::with(|settings| settings.memory = 4 << 20).await;
    let send = async |n: usize| loop {
        match world.broker().append(&name("t"), sequenced(&format!("p{n}"), 0, &["a"])).await {
            Err(error) if error.code == ErrorCode::Unavailable => {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await
            }
            outcome => break outcome.unwrap().duplicates,
        }
    };
    for expected_duplicates in [0, 1] {
        for group in 0..15 {
            let duplicates = futures::future::join_all((0..100).map(|n| send(100 * group + n))).await;
            assert!(duplicates.iter().all(|duplicates| *duplicates == expected_duplicates));
        }
        world.offload("t").await;
    }
    assert_eq!(world.read("t").await.len(), 1500);
}

#[tokio::test]
async fn slow_large_uploads_throttle_each_other_but_not_small_appends() {
    let world = World::with(|settings| settings.patience = std::time::Duration::from_secs(1)).await;
    let broker = world.broker();
    let upload = broker.reserve(64 << 20).await.unwrap();
    let (large, small) = tokio::join!(broker.reserve(64 << 20), broker.reserve(1 << 20));
    assert_eq!(large.err().unwrap().code, ErrorCode::Throttled);
    assert!(small.is_ok());
    drop(upload);
    assert!(broker.reserve(64 << 20).await.is_ok());
}
