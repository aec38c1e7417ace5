//! A query's answer depends on the records alone, never on where they lie.

use std::sync::atomic::Ordering;

use esker_types::{Batch, BatchBuilder, ColumnPolicy, HeaderList, Record, Timestamp, TopicId, limits};

use crate::world::Tier::{Hot, Shared, Typed, Untyped};
use crate::world::{World, values};

/// Fields come and go, and change type.
fn drifting() -> [Batch; 3] {
    [
        values([r#"{"id":1,"price":10,"tag":7,"void":null}"#, r#"{"id":2,"price":20,"big":9007199254740993}"#]),
        values([r#"{"id":3,"price":12.50,"tag":10,"late":true}"#, "not json", r#"{"id":5,"price":3,"big":0.5}"#]),
        values([r#"{"id":6,"tag":"9","nested":{"a":1}}"#, r#"{"id":7,"price":null,"tag":2.50}"#]),
    ]
}

#[tokio::test]
async fn every_placement_of_the_records_gives_the_same_answers() {
    let expected = [
        ("select count(*), count(distinct _offset), sum(id), sum(price) from t", "7,7,24,45.5"),
        ("select _offset, id from t", "0,1; 1,2; 2,3; 3,NULL; 4,5; 5,6; 6,7"),
        ("select tag from t where tag is not null", "7; 10; 9; 2.5"),
        ("select id from t where tag > '8'", "6"),
        ("select id from t where tag < '2'", "3"),
        ("select big from t where big is not null", "9007199254740993; 0.5"),
        ("select id from t where price between 12 and 13 or price < 4", "3; 5"),
        ("select count(*) from t where price is null", "3"),
        ("select count(*) from t where late is null", "6"),
        ("select id, nested from t where late or nested like '%a%'", r#"3,NULL; 6,{"a":1}"#),
        (
            "select count(*), count(void), sum(void), avg(void), max(void) from t where void is null",
            "7,0,NULL,NULL,NULL",
        ),
        ("select id from t where void = 'x' or void > 1 or void like 'a%'", ""),
        ("select id from t limit 2 offset 1", "2; 3"),
    ];
    let world = World::new().await;
    let placements = [[Hot; 3], [Typed; 3], [Typed, Shared, Hot], [Untyped, Typed, Hot], [Shared, Shared, Typed]];
    for tiers in placements {
        world.topic("t", &tiers.into_iter().zip(drifting()).collect::<Vec<_>>()).await;
        for (sql, rows) in expected {
            assert_eq!(world.rows(sql).await, rows, "{sql} on {tiers:?}");
        }
        let mut typed = world.columns("select * from t").await.split_off(13);
        typed.sort();
        let shown = ["big Utf8", "id Int64", "late Boolean", "nested Utf8", "price Float64", "tag Utf8", "void Null"];
        assert_eq!(typed, shown, "{tiers:?}");
    }
}

fn keyed() -> Batch {
    let mut headers = HeaderList::default();
    headers.push("trace", b"abc");
    let records = [
        Record { key: Some(b"abc"), headers: headers.as_headers(), ..Record::of_value(br#"{"n":1}"#) },
        Record { key: Some(b"\xff"), event_time: Some(Timestamp(1_000_000)), ..Record::of_value(b"\xfe needle") },
        Record { key: Some(b""), ..Record::default() },
        Record { key: Some(b"42"), ..Record::of_value(b"") },
        Record::of_value(b"hay"),
    ];
    let mut builder = BatchBuilder::default();
    records.iter().for_each(|record| builder.push(record).unwrap());
    builder.finish()
}

#[tokio::test]
async fn keys_and_values_work_as_text_though_some_are_not_utf8() {
    let world = World::new().await;
    for tier in [Hot, Typed] {
        world.topic("t", &[(tier, keyed())]).await;
        for (condition, offsets) in [
            ("_key = 'abc'", "0"),
            ("_key = ''", "2"),
            ("_key = x'ff'", "1"),
            ("_key = 'absent'", ""),
            ("_key is null", "4"),
            ("_key in ('abc', '42', 'p', 'q')", "0; 3"),
            ("_key not in ('abc', '42', 'p', 'q')", "1; 2"),
            ("_key like 'a%'", "0"),
            ("_value ilike '%NEEDLE%'", "1"),
            ("_value is null", "2"),
            ("_value = ''", "3"),
            ("upper(cast(_value as varchar)) = 'HAY'", "4"),
            ("upper(t._key) = 'ABC' or substr(_value, 1, 2) = 'ha' or trim(_key) = '42'", "0; 3; 4"),
            ("contains(_value, 'need') and _value ~ 'le$' and octet_length(_value) = 8", "1"),
            ("_event_time = '1970-01-01T00:00:01Z'", "1"),
            ("_headers[1]['name'] = 'trace' and _headers[1]['value'] = 'abc'", "0"),
        ] {
            assert_eq!(world.rows(&format!("select _offset from t where {condition}")).await, offsets, "{condition}");
        }
        let grouped = "select _value::text, count(*) from t where _offset = 1 group by _value::text";
        assert_eq!(world.rows(grouped).await, "\u{fffd} needle,1");
        let first = "0,2026-01-01T00:00:00Z,NULL,616263,7b226e223a317d,[{name: trace, value: 616263}],NULL,NULL,NULL,NULL,NULL,NULL,NULL,1";
        assert_eq!(world.rows("select * from t limit 1").await, first);
    }
}

#[tokio::test]
async fn a_delayed_record_shows_at_once_with_its_delivery_time() {
    let (world, mut builder) = (World::new().await, BatchBuilder::default());
    for deliver_at in [None, Some(Timestamp(4_102_444_800_000_000))] {
        builder.push(&Record { deliver_at, ..Record::of_value(b"{}") }).unwrap();
    }
    let batch = builder.finish();
    world.topic("t", &[(Typed, values(["{}"])), (Typed, batch.clone()), (Hot, batch)]).await;
    let delayed = world.rows("select _offset, _deliver_at from t where _deliver_at > now()").await;
    assert_eq!(delayed, "2,2100-01-01T00:00:00Z; 4,2100-01-01T00:00:00Z");
    assert_eq!(world.rows("select _offset from t where _deliver_at is null").await, "0; 1; 3");
}

#[tokio::test]
async fn rows_come_in_offset_order_and_once_however_many_threads_read_them() {
    let world = World::new().await;
    let batch = |count| values(std::iter::repeat_n("{}", count));
    world.topic("t", &[(Typed, batch(9000)), (Shared, batch(10)), (Typed, batch(990)), (Hot, batch(20_001))]).await;
    let every_third: Vec<_> = (0..30_001).step_by(3).map(|offset| offset.to_string()).collect();
    assert!(world.rows("select _offset from t where _offset % 3 = 0").await == every_third.join("; "));
    assert_eq!(world.rows("select count(*), count(distinct _offset) from t").await, "30001,30001");
}

#[tokio::test]
async fn an_empty_topic_has_the_envelope_and_no_rows() {
    let world = World::new().await;
    world.topic("t", &[]).await;
    assert_eq!(world.rows("select count(*) from t").await, "0");
    assert_eq!(world.rows("select * from t where _offset > 3").await, "");
    assert_eq!(world.columns("select * from t").await.len(), 13);
}

#[tokio::test]
async fn a_topic_without_typed_columns_shows_the_envelope_alone() {
    let world = World::new().await;
    world.topic("t", &[Typed, Untyped, Hot].into_iter().zip(drifting()).collect::<Vec<_>>()).await;
    world.broker.topics.lock().values_mut().for_each(|topic| topic.policy = ColumnPolicy::None);
    assert_eq!(world.columns("select * from t").await.len(), 13);
    assert_eq!(world.rows("select count(_value) from t").await, "7");
}

#[tokio::test]
async fn partitions_show_the_union_of_their_columns() {
    let world = World::new().await;
    let mut parts = vec![
        world.part(TopicId::random(), &[(Typed, values([r#"{"a":1,"b":"x"}"#]))]).await,
        world
            .part(TopicId::random(), &[(Typed, values([r#"{"B":true,"a":1.5}"#])), (Hot, values([r#"{"c":2}"#]))])
            .await,
    ];
    (parts[0].partition, parts[1].partition) = (Some(0), Some(1));
    world.put("t", parts);
    let columns = ["_partition Int32", "a Float64", "b Utf8", "B__2 Boolean", "c Int64"];
    assert_eq!(world.columns("select * from t").await[13..], columns);
    let rows = "0,0,1.0,x,NULL,NULL; 1,0,1.5,NULL,true,NULL; 1,1,NULL,NULL,NULL,2";
    assert_eq!(world.rows("select _partition, _offset, a, b, b__2, c from t").await, rows);
    world.records_read();
    assert_eq!(world.rows("select count(*) from t where _partition = 0").await, "1");
    assert_eq!(world.records_read(), 0);
}

#[tokio::test]
async fn a_field_that_one_partition_had_no_room_for_is_not_lost() {
    let world = World::new().await;
    let crowded = (0..limits::TYPED_FIELDS).map(|n| format!(r#"{{"k{n}":0}}"#)).chain([r#"{"x":"late"}"#.to_owned()]);
    let roomy = world.part(TopicId::random(), &[(Typed, values([r#"{"x":1}"#]))]).await;
    world.put("t", vec![roomy, world.part(TopicId::random(), &[(Typed, values(crowded))]).await]);
    assert_eq!(world.rows("select x from t where x is not null").await, "1; late");
}

#[tokio::test]
async fn planning_parses_each_untyped_record_once_and_sees_new_fields() {
    let (world, topic) = (World::new().await, TopicId::random());
    let [first, second, third] = drifting();
    world.put("t", vec![world.part(topic, &[(Shared, first.clone()), (Hot, second.clone())]).await]);
    for parsed in [5, 0] {
        world.rows("describe t").await;
        assert_eq!(world.records_read(), parsed);
    }
    world.put("t", vec![world.part(topic, &[(Typed, first), (Hot, second), (Hot, third)]).await]);
    let described = world.rows("describe t").await;
    assert!(described.contains("late,Boolean") && described.contains("tag,Utf8"), "{described}");
    assert_eq!(world.records_read(), 2);
}

#[tokio::test]
async fn a_query_takes_one_snapshot_of_a_topic_however_it_names_it() {
    let world = World::new().await;
    world.topic("t", &[Typed, Shared, Hot].into_iter().zip(drifting()).collect::<Vec<_>>()).await;
    let sql = r#"select count(*) from t a join public.default.t b on a.id = b.id and a.price >= b.price
        where a.id in (select id from "t") and a.id < (select max(id) from t) and a._publish_time < now() + interval '99 years'"#;
    assert_eq!(world.rows(sql).await, "4");
    assert_eq!(world.broker.snapshots_taken.load(Ordering::Relaxed), 1);
}
