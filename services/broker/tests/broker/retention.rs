use std::time::Duration;

use esker_broker::{Broker, Budget, Settings};
use esker_types::{
    ConfigChange, Detail, ErrorCode, Keep, Offset, Position, Retention, Timestamp, TopicConfig, TopicInfo,
};
use futures::TryStreamExt;

use crate::partitions::partition;
use crate::world::{World, at, drain, name, numbered, sequenced, until};

const HOUR: i64 = 3600;

pub fn hours(count: u64) -> Retention {
    Retention { time: Some(Keep::UpTo(Duration::from_secs(count * 3600))), ..Retention::default() }
}

fn bytes(count: u64) -> Retention {
    Retention { size: Some(Keep::UpTo(count)), ..Retention::default() }
}

pub async fn retain(broker: &Broker, topic: &str, retention: Retention) {
    let config = TopicConfig { retention, ..TopicConfig::default() };
    broker.configure(&name(topic), ConfigChange::Replace(config)).await.unwrap();
}

async fn info(world: &World, topic: &str) -> TopicInfo {
    world.broker().describe(&name(topic)).await.unwrap()
}

async fn until_start(world: &World, topic: &str, offset: u64) {
    until(async || info(world, topic).await.start_offset.0 >= offset).await;
    assert_eq!(info(world, topic).await.start_offset, Offset(offset));
}

/// Offload, merging and deletion all follow at once.
fn hurry(settings: &mut Settings) {
    settings.segment_age = Duration::from_millis(100);
    (settings.merge_after, settings.replaced_file_grace) = (Duration::ZERO, Duration::ZERO);
}

/// Ten records an hour, each ten in a request of its own.
async fn fill_hourly(world: &World, hours: usize) {
    for hour in 0..hours {
        world.append("t", &numbered(10 * hour..10 * hour + 10, 1)).await;
        world.shift_clock(HOUR);
    }
}

#[tokio::test]
async fn records_expire_in_either_tier_and_every_view_agrees() {
    for cold in [false, true] {
        let world = World::new().await;
        let (broker, t) = (world.broker(), name("t"));
        retain(&broker, "t", hours(10)).await;
        fill_hourly(&world, 4).await;
        if cold {
            world.offload("t").await;
        }
        for expired in [10, 20] {
            world.shift_clock(if expired == 10 { 6 * HOUR } else { HOUR });
            until_start(&world, "t", expired).await;
        }
        assert_eq!(world.read("t").await, numbered(20..40, 1));
        assert_eq!(world.read_from("t", Position::Time(Timestamp(0))).await, numbered(20..40, 1));
        let refusal = broker.cursor(&t, at(19), None).await.err().unwrap();
        assert_eq!(
            (refusal.code, &refusal.details["start_offset"]),
            (ErrorCode::OffsetOutOfRange, &Detail::Number(20))
        );

        let part = broker.tables().snapshot(&t).await.unwrap().unwrap().parts.remove(0);
        let in_files: Vec<_> = part.cold.iter().map(|run| (run.offsets.start.0, run.rows.clone())).collect();
        let expected = if cold { (vec![(20, 20..40)], 40) } else { (vec![], 20) };
        assert_eq!((in_files, part.hot.start.0), expected);

        let files = broker.files(&t).await.unwrap();
        let listed: Vec<_> = files.files.iter().map(|file| (file.first_offset.0, file.records)).collect();
        assert_eq!((files.start_offset.0, listed), (20, if cold { vec![(20, 20)] } else { vec![] }));
    }
}

#[tokio::test]
async fn expired_records_stay_expired_and_offsets_and_sequences_go_on() {
    let mut world = World::new().await;
    world.broker().append(&name("t"), sequenced("p", 0, &["a", "b"])).await.unwrap();
    world.offload("t").await;
    world.append("t", &["c"]).await;
    retain(&world.broker(), "t", hours(1)).await;
    world.crash_and_restart().await;
    world.shift_clock(2 * HOUR);
    until_start(&world, "t", 3).await;
    retain(&world.broker(), "t", Retention::default()).await;
    world.shift_clock(-2 * HOUR);
    world.crash_and_restart().await;

    let emptied = info(&world, "t").await;
    assert_eq!((emptied.start_offset.0, emptied.end_offset.0, emptied.hot_bytes, emptied.cold_bytes), (3, 3, 0, 0));
    assert_eq!(world.broker().append(&name("t"), sequenced("p", 1, &["b", "d"])).await.unwrap().duplicates, 1);
    assert_eq!(world.read_from("t", at(3)).await, ["d"]);
    world.offload("t").await;
    assert_eq!(world.read("t").await, ["d"]);
    assert_eq!(world.broker().files(&name("t")).await.unwrap().files[0].first_offset, Offset(3));
}

#[tokio::test]
async fn an_overtaken_reader_is_told_while_a_query_keeps_its_snapshot() {
    let world = World::new().await;
    retain(&world.broker(), "t", hours(5)).await;
    fill_hourly(&world, 3).await;
    world.offload("t").await;
    let open = async |from| world.broker().cursor(&name("t"), from, None).await.unwrap();
    let (mut partway, at_zero, mut unstarted) = (open(at(0)).await, open(at(0)).await, open(Position::Earliest).await);
    partway.next(Budget { records: 1, bytes: 1 }).await.unwrap().unwrap();
    let part = world.broker().tables().snapshot(&name("t")).await.unwrap().unwrap().parts.remove(0);
    world.shift_clock(3 * HOUR);
    until_start(&world, "t", 20).await;

    for mut cursor in [partway, at_zero] {
        assert_eq!(drain(&mut cursor).await.unwrap_err().code, ErrorCode::OffsetOutOfRange);
    }
    assert_eq!(drain(&mut unstarted).await.unwrap(), numbered(20..30, 1));
    let batches: Vec<_> = part.records.read(Offset(0)..Offset(30)).try_collect().await.unwrap();
    assert_eq!(batches.iter().map(|batch| batch.len()).sum::<usize>(), 30);
}

#[tokio::test]
async fn a_size_keeps_the_newest_bytes_over_both_tiers() {
    let world = World::new().await;
    retain(&world.broker(), "hot", bytes(10 * 1003)).await;
    world.append("hot", &numbered(0..50, 1000)).await;
    until_start(&world, "hot", 40).await;
    retain(&world.broker(), "hot", bytes(1)).await;
    until_start(&world, "hot", 49).await;

    for first in [0, 10, 20] {
        world.append("t", &numbered(first..first + 10, 1000)).await;
        world.offload("t").await;
    }
    world.append("t", &numbered(30..40, 1000)).await;
    let newest_file = world.broker().files(&name("t")).await.unwrap().files[2].bytes;
    let limit = info(&world, "t").await.hot_bytes + newest_file;
    retain(&world.broker(), "t", bytes(limit)).await;
    until_start(&world, "t", 20).await;
    let kept = info(&world, "t").await;
    assert_eq!(kept.hot_bytes + kept.cold_bytes, limit);
    assert_eq!(world.read("t").await, numbered(20..40, 1000));
}

#[tokio::test]
async fn expired_records_leave_the_bucket_unasked_even_from_a_file_that_is_mostly_live() {
    let mut world = World::new().await;
    retain(&world.broker(), "t", hours(1000)).await;
    world.append("t", &["old"]).await;
    world.shift_clock(900 * HOUR);
    world.append("t", &numbered(0..9, 1)).await;
    world.offload("t").await;
    world.stop().await;
    hurry(&mut world.settings);
    world.start().await.unwrap();
    let original = world.parquet().await;

    world.shift_clock(101 * HOUR);
    until_start(&world, "t", 1).await;
    until(async || {
        // Any commit wakes the task that tidies, which then sees the new time.
        world.shift_clock(5 * HOUR);
        world.append("other", &["x"]).await;
        world.until_offloaded("other").await;
        !world.parquet().await.contains(&original[0])
    })
    .await;
    assert_eq!(world.read("t").await, numbered(0..9, 1));

    world.shift_clock(1000 * HOUR);
    let folder = info(&world, "t").await.id.to_string();
    until(async || !world.parquet().await.iter().any(|path| path.contains(&folder))).await;
}

#[tokio::test]
async fn records_that_expire_while_hot_never_reach_the_bucket() {
    let world = World::new().await;
    retain(&world.broker(), "t", hours(1)).await;
    world.append("t", &["a"]).await;
    world.shift_clock(HOUR);
    until_start(&world, "t", 1).await;
    world.offload("t").await;
    assert_eq!((world.parquet().await.len(), world.metric("hot_bytes")), (0, 0));
}

#[tokio::test]
async fn a_topic_with_nothing_due_costs_no_write() {
    let world = World::new().await;
    for (topic, retention) in [("idle", hours(100)), ("busy", hours(1))] {
        retain(&world.broker(), topic, retention).await;
        world.append(topic, &["a"]).await;
    }
    world.offload("idle").await;
    world.offload("busy").await;
    let logged = world.metric("append_seconds_count");
    world.shift_clock(2 * HOUR);
    until_start(&world, "busy", 1).await;
    assert_eq!(world.metric("append_seconds_count"), logged + 1);
}

#[tokio::test]
async fn a_parent_gives_its_retention_to_every_partition() {
    let world = World::with(hurry).await;
    partition(&world.broker(), "t", 2).await.unwrap();
    retain(&world.broker(), "t", hours(1)).await;
    let grow = TopicConfig { partitions: Some(3), ..TopicConfig::default() };
    world.broker().configure(&name("t"), ConfigChange::Merge(grow)).await.unwrap();
    world.append("t", &numbered(0..9, 1)).await;
    let before = world.broker().cursor(&name("t"), Position::Earliest, None).await.unwrap().position().0;
    world.until_offloaded("t").await;
    world.shift_clock(HOUR);
    until_start(&world, "t", 9).await;
    let refusal = world.broker().cursor(&name("t"), before, None).await.err().unwrap();
    assert_eq!((refusal.code, &refusal.details["partition"]), (ErrorCode::OffsetOutOfRange, &Detail::Number(0)));
    until(async || world.parquet().await.is_empty()).await;
}
