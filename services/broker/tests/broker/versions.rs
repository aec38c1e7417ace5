use esker_broker::{Append, Broker, View};
use esker_types::{
    ConfigChange, Detail, Error, ErrorCode, Offset, Position, Producer, Record, Result, TopicConfig, limits,
    partition_for,
};
use futures::future::join_all;

use crate::retention::{hours, retain};
use crate::subscriptions::rig::{batch_of, keyed};
use crate::world::{ANY, World, name, numbered, records, until};

pub fn versioned(partitions: Option<u32>) -> TopicConfig {
    TopicConfig { key_versions: Some(true), partitions, ..TopicConfig::default() }
}

pub async fn create(broker: &Broker, topic: &str, partitions: Option<u32>) {
    broker.configure(&name(topic), ConfigChange::Replace(versioned(partitions))).await.unwrap();
}

/// A record for each key, which expects that version.
pub fn expecting(keys: &[(&str, u64)]) -> Append {
    batch_of(keys.iter().map(|(key, version)| Record {
        key: Some(key.as_bytes()),
        expected_version: Some(*version),
        ..Record::of_value(b"v")
    }))
}

pub fn by_producer(sequence: u64, append: Append) -> Append {
    Append { producer: Some(Producer { name: "p".parse().unwrap(), sequence }), ..append }
}

fn with_key(key: &str, append: Append) -> Append {
    Append { idempotency_key: Some(key.parse().unwrap()), ..append }
}

pub fn current_version(error: &Error) -> u64 {
    match (error.code, error.details.get("current_version")) {
        (ErrorCode::VersionConflict, Some(Detail::Number(version))) => *version,
        _ => panic!("not a conflict: {error}"),
    }
}

/// The versions of the key's stored records.
pub async fn history(broker: &Broker, topic: &str, key: &str, from_version: u64) -> Result<Vec<u64>> {
    let view = View::Key { key: key.to_owned().into(), from_version };
    let (mut cursor, mut versions) = (broker.view(&name(topic), Position::Earliest, None, None, view).await?, vec![]);
    while let Some(batch) = cursor.next(ANY).await? {
        assert!(batch.iter().all(|stored| stored.record.expected_version.is_none()));
        versions.extend(batch.iter().map(|stored| stored.record.key_version.unwrap()));
    }
    Ok(versions)
}

async fn with_topic(partitions: Option<u32>) -> World {
    let world = World::new().await;
    create(&world.broker(), "t", partitions).await;
    world
}

/// The answer's versions, with 0 for none.
async fn append(world: &World, append: Append) -> Result<Vec<u64>> {
    let answer = world.broker().append(&name("t"), append).await?;
    Ok(answer.key_versions.into_iter().map(|version| version.unwrap_or(0)).collect())
}

async fn end(world: &World) -> u64 {
    world.broker().describe(&name("t")).await.unwrap().end_offset.0
}

fn assert_invalid<T>(outcome: Result<T>, cause: &str) {
    let error = outcome.err().expect(cause);
    assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(cause), "{error}");
}

#[tokio::test]
async fn of_racing_writers_exactly_one_wins_and_the_others_learn_its_version() {
    for partitions in [None, Some(3)] {
        let mut world = with_topic(partitions).await;
        for version in 0..6 {
            let outcomes = join_all((0..20).map(|_| append(&world, expecting(&[("a", version)])))).await;
            let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
            assert_eq!(won, [Ok(vec![version + 1])]);
            assert!(lost.into_iter().all(|outcome| current_version(&outcome.unwrap_err()) == version + 1));
            if version % 3 == 1 {
                world.offload("t").await;
            }
            if version % 3 != 2 {
                world.crash_and_restart().await;
            }
        }
        assert_eq!(history(&world.broker(), "t", "a", 0).await.unwrap(), [1, 2, 3, 4, 5, 6]);
        assert_eq!(history(&world.broker(), "t", "a", 5).await.unwrap(), [5, 6]);
    }
}

#[tokio::test]
async fn a_batch_counts_up_in_order_and_is_stored_whole_or_not_at_all() {
    let world = with_topic(None).await;
    assert_eq!(append(&world, expecting(&[("a", 0), ("b", 0), ("a", 1)])).await, Ok(vec![1, 1, 2]));
    let error = append(&world, expecting(&[("c", 0), ("a", 2), ("a", 2)])).await.unwrap_err();
    assert_eq!(current_version(&error), 2);
    assert_eq!((&error.details["record"], &error.details["key"]), (&Detail::Number(3), &Detail::Text("a".into())));
    assert_eq!(end(&world).await, 3);
    assert_eq!(append(&world, keyed(&["c", "a", ""])).await, Ok(vec![1, 3, 1]));
    assert_eq!(append(&world, records(&["no key"])).await, Ok(vec![0]));
}

#[tokio::test]
async fn a_conflict_never_reports_a_version_that_the_log_then_refuses() {
    let mut world = with_topic(None).await;
    world.disk.fail_next_sync();
    let (first, second) = tokio::join!(append(&world, expecting(&[("a", 0)])), append(&world, expecting(&[("a", 0)])));
    assert!(first.unwrap_err().code.retryable() && second.unwrap_err().code.retryable());
    world.crash_and_restart().await;
    assert_eq!(append(&world, expecting(&[("a", 0)])).await, Ok(vec![1]));
}

#[tokio::test]
async fn versions_count_through_tombstones_and_retention_and_start_again_in_a_new_topic() {
    let mut world = with_topic(None).await;
    retain(&world.broker(), "t", hours(1)).await;
    append(&world, expecting(&[("a", 0)])).await.unwrap();
    assert_eq!(append(&world, batch_of([Record { key: Some(b"a"), ..Record::default() }])).await, Ok(vec![2]));
    world.offload("t").await;
    world.shift_clock(7200);
    until(async || world.broker().describe(&name("t")).await.unwrap().start_offset == Offset(2)).await;
    world.crash_and_restart().await;
    assert_eq!(append(&world, expecting(&[("a", 2)])).await, Ok(vec![3]));
    assert_eq!(history(&world.broker(), "t", "a", 0).await.unwrap(), [3]);

    world.broker().delete(&name("t")).await.unwrap();
    create(&world.broker(), "t", None).await;
    assert_eq!(append(&world, expecting(&[("a", 0)])).await, Ok(vec![1]));
}

#[tokio::test]
async fn requests_with_more_keys_than_the_row_cache_holds_race_with_offloads_and_lose_no_count() {
    // The cache then has its minimum of 1,024 rows.
    let mut world = World::with(|settings| settings.memory = 16 << 20).await;
    create(&world.broker(), "t", None).await;
    let keys = numbered(0..2500, 1);
    let write = async |world: &World| loop {
        match append(world, keyed(&keys)).await {
            Err(error) if error.code == ErrorCode::Unavailable => world.offload("t").await,
            outcome => {
                world.offload("t").await;
                let versions = outcome.unwrap();
                assert_eq!(versions, vec![versions[0]; keys.len()]);
                return versions[0];
            }
        }
    };
    assert_eq!(write(&world).await, 1);
    world.crash_and_restart().await;
    let mut versions = join_all((0..3).map(async |_| [write(&world).await, write(&world).await])).await.concat();
    versions.sort();
    assert_eq!(versions, [2, 3, 4, 5, 6, 7]);
}

#[tokio::test]
async fn a_safe_retry_of_a_conditional_append_succeeds_with_its_first_versions() {
    for partitions in [None, Some(3)] {
        let mut world = with_topic(partitions).await;
        let sequenced = by_producer(0, expecting(&[("a", 0), ("a", 1)]));
        let idempotent = with_key("k", expecting(&[("a", 2)]));
        for _ in ["first", "after a crash"] {
            assert_eq!(append(&world, sequenced.clone()).await, Ok(vec![1, 2]));
            assert_eq!(append(&world, idempotent.clone()).await, Ok(vec![3]));
            world.crash_and_restart().await;
        }
        assert_eq!(append(&world, by_producer(1, expecting(&[("a", 1), ("a", 3)]))).await, Ok(vec![2, 4]));
        assert_eq!(history(&world.broker(), "t", "a", 0).await.unwrap(), [1, 2, 3, 4]);
        assert_eq!(end(&world).await, 4);
    }
}

#[tokio::test]
async fn a_conflict_uses_up_neither_a_sequence_nor_an_idempotency_key() {
    for partitions in [None, Some(3)] {
        let world = with_topic(partitions).await;
        let refused = append(&world, by_producer(0, expecting(&[("a", 0), ("a", 7)]))).await.unwrap_err();
        assert_eq!(current_version(&refused), 0);
        assert_eq!(world.broker().next_sequence(&name("t"), &"p".parse().unwrap()).await, Ok(0));
        for (sequence, key) in (0..).zip(["b", "a", "c", "d"]) {
            assert_eq!(append(&world, by_producer(sequence, expecting(&[(key, 0)]))).await, Ok(vec![1]));
        }
        assert_eq!(current_version(&append(&world, with_key("k", expecting(&[("a", 0)]))).await.unwrap_err()), 1);
        assert_eq!(append(&world, with_key("k", expecting(&[("a", 1)]))).await, Ok(vec![2]));
        assert_eq!(end(&world).await, 5);
    }
}

#[tokio::test]
async fn a_key_stays_in_its_partition() {
    let world = with_topic(Some(2)).await;
    let (broker, keys) = (world.broker(), numbered(0..20, 1));
    let [a, b] = [0, 1].map(|home| keys.iter().find(|key| partition_for(key.as_bytes(), 2) == home).unwrap().as_str());
    assert_invalid(broker.configure(&name("t"), ConfigChange::Merge(versioned(Some(3)))).await, "more partitions");
    assert_invalid(
        broker.append(&name("t-partition-1"), keyed(&[b, a])).await,
        "record 2: its key's versions are in partition 0",
    );
    assert_invalid(append(&world, by_producer(0, expecting(&[(a, 0), (b, 0)]))).await, "span partitions");
    assert_eq!(end(&world).await, 0);

    broker.append(&name("t-partition-1"), expecting(&[(b, 0)])).await.unwrap();
    assert_eq!(append(&world, by_producer(0, keyed(&[b, a, b]))).await, Ok(vec![2, 1, 3]));
}

#[tokio::test]
async fn the_setting_is_fixed_once_a_topic_has_records_or_partitions() {
    let world = World::new().await;
    let broker = world.broker();
    let switch = async |topic, on| {
        let config = TopicConfig { key_versions: Some(on), ..TopicConfig::default() };
        broker.configure(&name(topic), ConfigChange::Replace(config)).await
    };
    for on in [true, false, true] {
        assert_eq!(switch("t", on).await.unwrap().config.has_key_versions(), on);
    }
    world.append("t", &["a"]).await;
    world.append("plain", &["a"]).await;
    create(&broker, "parent", Some(2)).await;
    for (topic, on) in [("t", false), ("plain", true), ("parent", false), ("parent-partition-0", false)] {
        assert_invalid(switch(topic, on).await, "key_versions cannot change");
        switch(topic, !on).await.unwrap();
    }
}

#[tokio::test]
async fn what_versions_cannot_apply_to_is_refused_and_stores_nothing() {
    for partitions in [None, Some(2)] {
        let world = with_topic(partitions).await;
        let (broker, plain) = (world.broker(), name("plain"));
        let keyless = batch_of([Record { expected_version: Some(0), ..Record::of_value(b"v") }]);
        assert_invalid(append(&world, keyless).await, "record 1: expected_version needs a key");
        let too_many = keyed(&numbered(0..limits::VERSIONED_APPEND_RECORDS + 1, 1));
        assert_eq!(append(&world, too_many).await.unwrap_err().code, ErrorCode::TooLarge);
        assert_eq!(end(&world).await, 0);

        let config = TopicConfig { partitions, ..TopicConfig::default() };
        broker.configure(&plain, ConfigChange::Replace(config)).await.unwrap();
        assert_invalid(broker.append(&plain, expecting(&[("a", 0)])).await, "created with key_versions");
        assert_invalid(history(&broker, "plain", "a", 1).await, "from_version needs");
        assert_eq!(broker.append(&plain, keyed(&["a"])).await.unwrap().key_versions, []);
    }
}
