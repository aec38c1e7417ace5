use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;

use esker_broker::{Append, Broker, Budget, Cursor};
use esker_types::{
    BatchBuilder, ConfigChange, ErrorCode, Namespace, Offset, Position, Producer, Record, Result, TopicConfig,
    TopicInfo, limits, partition_for,
};

use crate::world::{ANY, World, at, drain, name, numbered, records, sequenced};

pub async fn partition(broker: &Broker, topic: &str, count: u32) -> Result<TopicInfo> {
    let config = TopicConfig { partitions: Some(count), ..TopicConfig::default() };
    broker.configure(&name(topic), ConfigChange::Replace(config)).await
}

/// Each value is its sequence. Two records in three have a key.
pub fn numbered_by(producer: &str, sequences: Range<u64>) -> Append {
    let mut batch = BatchBuilder::default();
    for number in sequences.clone() {
        let (key, value) = (format!("k{}", number % 20), number.to_string());
        let key = (number % 3 > 0).then_some(key.as_bytes());
        batch.push(&Record { key, ..Record::of_value(value.as_bytes()) }).unwrap();
    }
    let producer = Some(Producer { name: producer.parse().unwrap(), sequence: sequences.start });
    Append { batch: batch.finish(), producer, ..Append::default() }
}

pub fn with_key(key: &str, numbers: Range<u64>) -> Append {
    Append { producer: None, idempotency_key: Some(key.parse().unwrap()), ..numbered_by("-", numbers) }
}

#[track_caller]
pub fn assert_each_once(values: Vec<String>, count: u64) {
    let mut numbers: Vec<u64> = values.iter().map(|value| value.parse().unwrap()).collect();
    numbers.sort();
    assert_eq!(numbers, (0..count).collect::<Vec<_>>());
}

/// Each value by its partition and offset.
async fn placed(cursor: &mut Cursor) -> BTreeMap<(u32, u64), String> {
    let mut all = BTreeMap::new();
    while let Some(batch) = cursor.next(ANY).await.unwrap() {
        for stored in &batch {
            let value = String::from_utf8_lossy(stored.record.value.unwrap()).into_owned();
            assert!(all.insert((cursor.partition().unwrap(), stored.offset.0), value).is_none());
        }
    }
    all
}

async fn listed(world: &World) -> Vec<String> {
    let page = world.broker().list(&Namespace::default(), None, 100).await.unwrap();
    page.topics.iter().map(|topic| topic.local_name().to_owned()).collect()
}

/// Drops `work` as soon as `reached` holds.
async fn abandon(work: impl Future, mut reached: impl AsyncFnMut() -> bool) {
    let mut work = pin!(work);
    while !reached().await && futures::poll!(&mut work).is_pending() {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
}

#[test]
fn a_key_goes_where_the_published_xxh64_vectors_say() {
    for (key, hash) in [("", 0xef46_db37_51d8_e999u64), ("a", 0xd24e_c4f1_a98c_6e5b), ("abc", 0x44bc_2cf5_ad77_0999)] {
        for count in [1, 2, 7, 12, 251, 256] {
            assert_eq!(u64::from(partition_for(key.as_bytes(), count)), hash % u64::from(count));
        }
    }
}

#[tokio::test]
async fn records_go_by_key_or_are_spread_and_the_answer_places_each() {
    let world = World::new().await;
    let broker = world.broker();
    partition(&broker, "t", 4).await.unwrap();
    let spread = world.append("t", &numbered(0..40, 1)).await;
    let info = broker.describe(&name("t")).await.unwrap();
    assert_eq!(info.partitions.iter().map(|info| info.end_offset.0).collect::<Vec<_>>(), [10; 4]);
    assert_eq!((spread.first_offset, spread.count, info.end_offset), (None, 40, Offset(40)));

    let answer = broker.append(&name("t"), numbered_by("p", 0..60)).await.unwrap();
    broker.offload(&name("t")).await.unwrap();
    let stored = placed(&mut broker.cursor(&name("t"), Position::Earliest, None).await.unwrap()).await;
    assert_eq!((stored.len(), answer.results.len()), (100, 60));
    for (number, place) in answer.results.iter().enumerate() {
        assert_eq!(stored[&(place.partition, place.offset.unwrap().0)], number.to_string());
        assert!(number % 3 == 0 || place.partition == partition_for(format!("k{}", number % 20).as_bytes(), 4));
    }
    let files = broker.files(&name("t")).await.unwrap();
    assert_eq!(files.files.iter().map(|file| file.partition.unwrap()).collect::<Vec<_>>(), [0, 1, 2, 3]);
    assert_eq!(files.end_offset, Offset(100));
}

#[tokio::test]
async fn a_retry_is_stored_once_though_it_overlaps_partly_and_partitions_were_added() {
    let mut world = World::new().await;
    let t = name("t");
    partition(&world.broker(), "t", 2).await.unwrap();
    let first = world.broker().append(&t, numbered_by("p", 0..30)).await.unwrap();
    let first_keyed = world.broker().append(&t, with_key("k", 60..90)).await.unwrap();
    partition(&world.broker(), "t", 5).await.unwrap();
    world.crash_and_restart().await;
    let broker = world.broker();

    for (append, first) in [(numbered_by("p", 0..30), first), (with_key("k", 60..90), first_keyed)] {
        let again = broker.append(&t, append).await.unwrap();
        assert_eq!((again.duplicates, again.results), (30, first.results));
    }
    let overlapping = broker.append(&t, numbered_by("p", 17..60)).await.unwrap();
    assert_eq!(overlapping.duplicates, 13);
    assert!(overlapping.results.iter().any(|place| place.partition >= 2));
    assert_eq!(broker.append(&t, numbered_by("p", 5..50)).await.unwrap().duplicates, 45);
    assert_eq!(broker.next_sequence(&t, &"p".parse().unwrap()).await, Ok(60));
    assert_eq!(broker.append(&t, numbered_by("p", 61..62)).await.unwrap_err().code, ErrorCode::SequenceGap);
    assert_eq!(broker.append(&t, with_key("k", 0..1)).await.unwrap_err().code, ErrorCode::IdempotencyConflict);
    assert_each_once(world.read("t").await, 90);
    assert_eq!(broker.append(&name("t-partition-0"), sequenced("p", 0, &["own"])).await.unwrap().duplicates, 0);
}

#[tokio::test]
async fn partitions_are_only_added_and_never_take_over_a_topic() {
    let world = World::new().await;
    let broker = world.broker();
    world.append("plain", &["a"]).await;
    world.append("taken-partition-1", &["a"]).await;
    partition(&broker, "t", 2).await.unwrap();
    let long = "n".repeat(limits::NAME_BYTES - 12);
    for (topic, count, cause) in [
        ("t", 1, "not removed"),
        ("t", 0, "from 1 to"),
        ("t", limits::PARTITIONS + 1, "from 1 to"),
        ("plain", 2, "exists without partitions"),
        ("t-partition-0", 2, "exists without partitions"),
        ("u-partition-0", 2, "named like a partition"),
        ("taken", 2, "a topic has it"),
        (&long, 11, "leave room"),
    ] {
        let error = partition(&broker, topic, count).await.unwrap_err();
        assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(cause), "{topic}: {error}");
    }
    let replaced = broker.configure(&name("t"), ConfigChange::Replace(TopicConfig::default())).await.unwrap();
    assert_eq!((replaced.config.partitions, replaced.partitions.len()), (Some(2), 2));
    assert_eq!(broker.delete(&name("t-partition-1")).await.unwrap_err().code, ErrorCode::InvalidRequest);
    assert_eq!(broker.cursor(&name("t"), at(0), None).await.err().unwrap().code, ErrorCode::InvalidRequest);
    assert_eq!(listed(&world).await, ["plain", "t", "t-partition-0", "t-partition-1", "taken-partition-1"]);

    world.append("t", &["a"]).await;
    let position = broker.cursor(&name("t"), Position::Latest, None).await.unwrap().position().0;
    broker.delete(&name("t")).await.unwrap();
    assert_eq!(listed(&world).await, ["plain", "taken-partition-1"]);
    partition(&broker, "t", 2).await.unwrap();
    assert_eq!(broker.cursor(&name("t"), position, None).await.err().unwrap().code, ErrorCode::NotFound);
    broker.delete(&name("t")).await.unwrap();
    assert_eq!(world.append("t", &["plain again"]).await.first_offset, Some(Offset(0)));
}

#[tokio::test]
async fn a_creation_or_deletion_that_was_cut_short_is_finished_by_the_next_request() {
    let mut world = World::new().await;
    abandon(partition(&world.broker(), "t", 3), async || !listed(&world).await.is_empty()).await;
    world.crash_and_restart().await;
    let answer = world.broker().append(&name("t"), records(&["0", "1", "2"])).await.unwrap();
    assert_eq!(answer.results.iter().map(|place| place.partition).sum::<u32>(), 3);

    abandon(world.broker().delete(&name("t")), async || listed(&world).await.len() < 4).await;
    world.crash_and_restart().await;
    assert_eq!(world.broker().describe(&name("t")).await.unwrap_err().code, ErrorCode::NotFound);
    assert_eq!(listed(&world).await, [""; 0]);
}

#[tokio::test]
async fn small_pages_take_the_partitions_in_turn_and_miss_nothing() {
    let world = World::new().await;
    for (topic, count) in [("few", 3), ("many", 12)] {
        partition(&world.broker(), topic, count).await.unwrap();
        world.append(topic, &numbered(0..36, 1)).await;
        let (mut from, mut values, mut turns) = (Position::Earliest, Vec::new(), Vec::new());
        loop {
            let mut cursor = world.broker().cursor(&name(topic), from, None).await.unwrap();
            let Some(batch) = cursor.next(Budget { records: 1, bytes: 1 }).await.unwrap() else { break };
            values.extend(batch.iter().map(|stored| String::from_utf8_lossy(stored.record.value.unwrap()).into()));
            turns.extend(cursor.partition());
            let text = cursor.position().to_string();
            assert!((1..text.len()).all(|cut| text[..cut].parse::<Position>().is_err()));
            from = text.parse().unwrap();
        }
        assert_eq!(turns, (0..36).map(|turn| turn % count).collect::<Vec<_>>());
        assert_each_once(values, 36);
    }
}

#[tokio::test]
async fn a_follower_hears_from_every_partition_and_from_added_ones() {
    let world = World::new().await;
    partition(&world.broker(), "t", 2).await.unwrap();
    world.append("t", &["before"]).await;
    let mut cursor = world.broker().cursor(&name("t"), Position::Latest, None).await.unwrap();
    let follow = async {
        let mut values = Vec::new();
        while values.len() < 20 {
            cursor.wait().await.unwrap();
            values.extend(drain(&mut cursor).await.unwrap());
        }
        values
    };
    let produce = async {
        world.append("t", &numbered(0..10, 1)).await;
        partition(&world.broker(), "t", 5).await.unwrap();
        world.append("t", &numbered(10..20, 1)).await;
    };
    assert_each_once(tokio::join!(follow, produce).0, 20);
    world.broker().delete(&name("t")).await.unwrap();
    assert_eq!(cursor.wait().await.unwrap_err().code, ErrorCode::NotFound);
}
