//! A query reads no more than it needs.

use esker_cold::Operation;
use esker_types::{Batch, BatchBuilder, Record, Timestamp};

use crate::world::Tier::{Hot, Shared, Typed};
use crate::world::{World, values};

const PARQUET_ROWS: &str = "sql_parquet_rows_total";

/// `n` and the event time in seconds count up; `noise` does not compress.
pub fn numbered(numbers: std::ops::Range<i64>) -> Batch {
    let mut builder = BatchBuilder::default();
    for n in numbers {
        let noise = (n as u128).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        let (key, value) = (format!("key-{}", n % 50 * 2), format!(r#"{{"n":{n},"noise":"{noise:x}"}}"#));
        let (key, event_time) = (Some(key.as_bytes()), Some(Timestamp(n * 1_000_000)));
        builder.push(&Record { key, event_time, ..Record::of_value(value.as_bytes()) }).unwrap();
    }
    builder.finish()
}

#[tokio::test]
async fn offsets_and_publish_times_rule_out_files_and_narrow_the_rest() {
    let world = World::new().await;
    let tiers = [Typed, Typed, Shared, Hot, Hot].into_iter().zip(0..);
    world.topic("t", &tiers.map(|(tier, n)| (tier, numbered(n * 100..n * 100 + 100))).collect::<Vec<_>>()).await;
    world.rows("describe t").await;
    world.records_read();
    world.store.set_outage(true);
    for (condition, answer, read) in [
        ("_offset between 295 and 304", "10,295", 10),
        ("_offset in (410, 412)", "2,410", 3),
        ("_offset > 497.5", "2,498", 2),
        ("_offset < 0 or _offset >= 500", "0,NULL", 0),
        ("_publish_time = '2026-01-01T03:00:00Z'", "100,300", 100),
        ("_publish_time > timestamp '2026-01-01 03:00:00'", "100,400", 100),
        ("_publish_time >= '2026-01-01T02:00:00Z' and _publish_time < '2026-01-01T04:00:00+01:00'", "100,200", 100),
        ("_publish_time > now() + interval '99 years'", "0,NULL", 0),
    ] {
        assert_eq!(world.rows(&format!("select count(*), min(n) from t where {condition}")).await, answer);
        assert_eq!(world.records_read(), read, "{condition}");
    }
    world.store.heal();
    world.store.only_paths("-0.parquet");
    let before = world.store.requests(Operation::Get);
    assert_eq!(world.rows("select n from t where _offset = 100").await, "100");
    assert_eq!(world.store.requests(Operation::Get), before);
    assert_eq!(world.rows("select n from t where _offset = 99").await, "99");
    assert!(world.store.requests(Operation::Get) > before);
}

#[tokio::test]
async fn only_the_columns_and_pages_that_a_query_needs_are_read() {
    let world = World::new().await;
    world.topic("t", &[(Typed, numbered(0..40_000))]).await;
    let file_bytes = world.broker.topics.lock().values().next().unwrap().parts[0].cold[0].object.bytes;
    let written = world.store.bytes_read();
    assert_eq!(world.rows("select count(*), max(_offset) from t").await, "40000,39999");
    assert!(world.store.bytes_read() - written < file_bytes / 10);
    world.rows("select * from t limit 5").await;
    assert_eq!(world.rows("select length(_value::text) > 0 from t where n % 40000 = 7").await, "true");
    assert!(world.store.bytes_read() - written < file_bytes / 2);

    for (condition, count, most_rows) in [
        ("n between 20000 and 20009", 10, 10_000),
        ("_offset >= 39990", 10, 10_000),
        ("_event_time < '1970-01-01T00:00:10Z'", 10, 10_000),
        ("n > 40000", 0, 0),
        ("n is null", 0, 0),
        ("_key = 'key-31'", 0, 0),
        ("_key in ('key-31', 'key-32')", 800, 40_000),
    ] {
        let before = world.metric(PARQUET_ROWS);
        assert_eq!(world.rows(&format!("select count(*) from t where {condition}")).await, count.to_string());
        assert!((count..=most_rows).contains(&(world.metric(PARQUET_ROWS) - before)), "{condition}");
    }
}

#[tokio::test]
async fn statistics_prune_across_siblings_and_files_that_predate_a_column() {
    let world = World::new().await;
    let files =
        [[r#"{"y":0}"#, "{}"], [r#"{"x":1}"#, r#"{"x":2}"#], [r#"{"x":10}"#, r#"{"x":20.5}"#], [r#"{"x":30.5}"#, "{}"]];
    world.topic("t", &files.map(|file| (Typed, values(file)))).await;
    for (condition, offsets, files_read) in [
        ("x = 2", "3", 1),
        ("x = 10", "4", 1),
        ("x = 20.5", "5", 1),
        ("x > 25", "6", 1),
        ("x is null", "0; 1; 7", 2),
        ("x > 99 or y = 0", "0", 1),
    ] {
        let before = world.metric(PARQUET_ROWS);
        assert_eq!(world.rows(&format!("select _offset from t where {condition}")).await, offsets);
        assert_eq!(world.metric(PARQUET_ROWS) - before, 2 * files_read, "{condition}");
    }
}

#[tokio::test]
async fn a_limit_stops_the_scan() {
    let world = World::new().await;
    world.topic("t", &[(Typed, numbered(0..10)), (Typed, numbered(10..20)), (Hot, numbered(20..30))]).await;
    world.rows("describe t").await;
    world.records_read();
    assert_eq!(world.rows("select n from t limit 3").await, "0; 1; 2");
    assert_eq!((world.metric(PARQUET_ROWS), world.records_read()), (3, 0));
}
