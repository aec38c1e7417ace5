use std::time::Duration;

use esker_broker::{Append, Budget};
use esker_types::{BatchBuilder, ConfigChange, ErrorCode, HeaderList, Position, Record, Timestamp, TopicConfig};

use crate::world::*;

async fn publish_times(world: &World) -> Vec<Timestamp> {
    let mut cursor = world.broker().cursor(&name("t"), Position::Earliest, None).await.unwrap();
    let mut times = Vec::new();
    while let Some(batch) = cursor.next(ANY).await.unwrap() {
        times.extend(batch.iter().map(|stored| stored.publish_time));
    }
    times
}

#[tokio::test]
async fn an_empty_topic_is_caught_up_from_every_position() {
    let world = World::new().await;
    world.broker().configure(&name("t"), ConfigChange::Replace(TopicConfig::default())).await.unwrap();
    world.offload("t").await;
    for from in [Position::Earliest, Position::Latest, at(0), Position::Time(Timestamp(0))] {
        let mut cursor = world.broker().cursor(&name("t"), from, None).await.unwrap();
        assert_eq!(cursor.next(ANY).await.unwrap(), None);
        assert!(cursor.caught_up());
        assert_eq!(cursor.position().to_string(), "0");
    }
    assert_eq!(world.broker().cursor(&name("t"), at(1), None).await.err().unwrap().code, ErrorCode::OffsetOutOfRange);
    assert_eq!(world.listed("t").await, [""; 0]);
}

#[tokio::test]
async fn a_time_finds_the_same_record_in_every_tier_though_the_clock_stepped_back() {
    let world = World::new().await;
    world.shift_clock(-1000);
    for (step, values) in [(0, ["a", "b"]), (100, ["c", "d"]), (-500, ["e", "f"]), (600, ["g", "h"]), (100, ["i", "j"])]
    {
        world.shift_clock(step);
        world.append("t", &values).await;
        if values[0] == "e" {
            world.offload("t").await;
        }
    }
    let times = publish_times(&world).await;
    assert!(times.is_sorted());
    assert_eq!(times[2], times[5]);
    let micro = Duration::from_micros(1);
    let cases = [
        (Timestamp(0), 0),
        (times[0], 0),
        (times[0].plus(micro), 2),
        (times[2], 2),
        (times[5].plus(micro), 6),
        (times[8], 8),
        (times[9].plus(micro), 10),
    ];
    for _ in ["split", "cold"] {
        for (time, offset) in cases {
            assert_eq!(world.read_from("t", Position::Time(time)).await.len(), 10 - offset, "from {time}");
            let mut before = world.broker().cursor(&name("t"), at(0), Some(Position::Time(time))).await.unwrap();
            assert_eq!(drain(&mut before).await.unwrap().len(), offset, "to {time}");
        }
        world.offload("t").await;
    }
}

#[tokio::test]
async fn times_in_the_future_bound_a_cursor_that_follows() {
    let world = World::new().await;
    world.append("t", &["before"]).await;
    let in_hours = |hours: u64| Position::Time(Timestamp::now().plus(Duration::from_secs(3600 * hours)));
    let mut cursor = world.broker().cursor(&name("t"), in_hours(1), Some(in_hours(3))).await.unwrap();
    for value in ["early", "within", "late"] {
        world.append("t", &[value]).await;
        world.shift_clock(2 * 3600);
    }
    assert_eq!(drain(&mut cursor).await.unwrap(), ["within"]);
    assert!(cursor.finished());
}

#[tokio::test]
async fn a_range_starts_and_ends_inside_batches_and_keeps_to_its_budget() {
    let world = World::new().await;
    let values = numbered(0..30, 10);
    world.append("t", &values[..10]).await;
    world.offload("t").await;
    world.append("t", &values[10..]).await;
    let mut cursor = world.broker().cursor(&name("t"), at(3), Some(at(17))).await.unwrap();
    assert_eq!(cursor.next(Budget { records: 2, ..ANY }).await.unwrap().unwrap().len(), 2);
    assert_eq!(cursor.next(Budget { bytes: 1, ..ANY }).await.unwrap().unwrap().len(), 1);
    assert_eq!(cursor.position().to_string(), "6");
    assert_eq!(drain(&mut cursor).await.unwrap(), values[6..17]);
    assert!(cursor.finished() && !cursor.caught_up());
}

#[tokio::test]
async fn empty_and_absent_keys_and_values_stay_four_things_in_every_tier() {
    let mut world = World::new().await;
    let mut headers = HeaderList::default();
    [("h", &b"1"[..]), ("h", b"\xff"), ("", b"")].iter().for_each(|(name, value)| headers.push(name, value));
    let sent = [
        Record { key: None, value: None, ..Record::default() },
        Record { key: Some(b""), value: Some(b""), ..Record::default() },
        Record { key: Some(b"\0"), value: Some(b"\xff{"), headers: headers.as_headers(), ..Record::default() },
        Record { event_time: Some(Timestamp(-1)), ..Record::of_value(br#"{"n": 12.50}"#) },
    ];
    let mut batch = BatchBuilder::default();
    sent.iter().for_each(|record| batch.push(record).unwrap());
    world.broker().append(&name("t"), Append { batch: batch.finish(), ..Append::default() }).await.unwrap();
    world.faults.only_paths(".parquet");
    world.faults.pause();
    for tier in ["tail", "bookie", "cold"] {
        match tier {
            "bookie" => world.crash_and_restart().await,
            "cold" => {
                world.faults.heal();
                world.offload("t").await;
            }
            _ => {}
        }
        let mut cursor = world.broker().cursor(&name("t"), Position::Earliest, None).await.unwrap();
        let batch = cursor.next(ANY).await.unwrap().unwrap();
        assert_eq!(batch.iter().map(|stored| stored.record).collect::<Vec<_>>(), sent);
        assert!(world.metric(&format!("{tier}_read_bytes_total")) > 0, "{tier}");
    }
}
