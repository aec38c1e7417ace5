use esker_broker::{Append, Broker};
use esker_types::schema::{Compatibility, SchemaDefinition, SchemaType};
use esker_types::{BatchBuilder, ConfigChange, Detail, ErrorCode, Record, Result, TopicConfig};

use crate::world::{World, name, numbered, records, sequenced};

pub fn json(text: &str) -> SchemaDefinition {
    SchemaDefinition::new(SchemaType::Json, text)
}

pub async fn set(broker: &Broker, topic: &str, text: &str, rule: Option<Compatibility>) -> Result<u32> {
    Ok(broker.set_schema(&name(topic), json(text), rule).await?.version)
}

pub async fn validating(broker: &Broker, topic: &str, partitions: Option<u32>, schema: &str) {
    let config = TopicConfig { validate: Some(true), partitions, ..TopicConfig::default() };
    broker.configure(&name(topic), ConfigChange::Replace(config)).await.unwrap();
    set(broker, topic, schema, None).await.unwrap();
}

/// The record that the refusal names.
pub async fn violator(broker: &Broker, topic: &str, append: Append) -> Detail {
    let error = broker.append(&name(topic), append).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::SchemaViolation, "{error}");
    error.details["record"].clone()
}

pub const NUMBER: &str = r#"{"type":"number"}"#;

#[tokio::test]
async fn versions_outlast_a_crash_and_their_numbers_outlast_a_deletion() {
    let (mut world, t) = (World::new().await, name("t"));
    assert_eq!(set(&world.broker(), "t", r#"{"type":"integer"}"#, None).await, Ok(1));
    world.append("t", &["unchecked"]).await;
    world.offload("t").await;
    assert_eq!(set(&world.broker(), "t", NUMBER, None).await, Ok(2));
    world.crash_and_restart().await;
    assert_eq!(set(&world.broker(), "t", r#"{ "type": "integer" }"#, None).await, Ok(1));
    assert_eq!(world.broker().schema(&t, None).await.unwrap().definition, json(NUMBER));
    assert_eq!(world.broker().schema(&t, Some(1)).await.unwrap().definition, json(r#"{"type":"integer"}"#));

    world.broker().delete_schema(&t).await.unwrap();
    world.crash_and_restart().await;
    assert_eq!(world.broker().schema(&t, Some(1)).await.unwrap_err().code, ErrorCode::NotFound);
    assert_eq!(set(&world.broker(), "t", r#"{"type":"string"}"#, None).await, Ok(3));
    world.broker().delete(&t).await.unwrap();
    world.append("t", &["anew"]).await;
    assert_eq!(world.broker().schema_versions(&t).await.unwrap(), []);
}

#[tokio::test]
async fn a_transitive_rule_reaches_the_first_version_and_a_refusal_changes_nothing() {
    let world = World::new().await;
    let (broker, retyped) = (world.broker(), r#"{"properties":{"a":{"type":"string"}}}"#);
    set(&broker, "t", r#"{"properties":{"a":{"type":"number"}}}"#, None).await.unwrap();
    set(&broker, "t", "{}", None).await.unwrap();
    let error = set(&broker, "t", retyped, Some(Compatibility::BackwardTransitive)).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::SchemaIncompatible);
    assert_eq!((&error.details["version"], &error.details["path"]), (&1.into(), &"/a".to_owned().into()));
    assert_eq!(set(&broker, "t", retyped, None).await, Ok(3));
}

#[tokio::test]
async fn of_racing_schemas_that_exclude_each_other_one_wins() {
    let world = World::new().await;
    let (broker, texts) = (world.broker(), (0..8).map(|n| format!(r#"{{"const":{n}}}"#)).collect::<Vec<_>>());
    let outcomes = futures::future::join_all(texts.iter().map(|text| set(&broker, "t", text, None))).await;
    let refusals: Vec<_> = outcomes.into_iter().filter_map(|outcome| Some(outcome.err()?.code)).collect();
    assert_eq!(refusals, [ErrorCode::SchemaIncompatible; 7]);
}

#[tokio::test]
async fn one_bad_record_keeps_the_whole_request_out_of_every_partition() {
    let mut world = World::new().await;
    for (topic, partitions) in [("plain", None), ("split", Some(3))] {
        validating(&world.broker(), topic, partitions, NUMBER).await;
        world.crash_and_restart().await;
        let (broker, mut many) = (world.broker(), numbered(0..3000, 1));
        many[2500] = "null".into();
        assert_eq!(violator(&broker, topic, records(&many)).await, 2501.into());
        assert_eq!(violator(&broker, topic, sequenced("p", 0, &["1", "x"])).await, 2.into());
        let keyed = |values: &[&str]| Append { idempotency_key: Some("k".parse().unwrap()), ..records(values) };
        assert_eq!(violator(&broker, topic, keyed(&["x"])).await, 1.into());
        assert!(world.read(topic).await.is_empty());

        let mut batch = BatchBuilder::default();
        batch.push(&Record { key: Some(b"gone"), ..Record::default() }).unwrap();
        batch.push(&Record::of_value(b"1")).unwrap();
        for append in [keyed(&["1"]), sequenced("p", 0, &["1"]), Append { batch: batch.finish(), ..Append::default() }]
        {
            broker.append(&name(topic), append).await.unwrap();
        }
        assert_eq!(broker.describe(&name(topic)).await.unwrap().end_offset.0, 4);
    }
}

#[tokio::test]
async fn a_partition_follows_its_parents_schema() {
    let world = World::new().await;
    let (broker, partition) = (world.broker(), "t-partition-1");
    validating(&broker, "t", Some(2), NUMBER).await;
    assert_eq!(violator(&broker, partition, records(&["null"])).await, 1.into());
    assert_eq!(set(&broker, partition, "{}", None).await.unwrap_err().code, ErrorCode::InvalidRequest);
    assert_eq!(broker.delete_schema(&name(partition)).await.unwrap_err().code, ErrorCode::InvalidRequest);
    set(&broker, "t", "{}", None).await.unwrap();
    world.append(partition, &["null"]).await;
    assert_eq!(broker.schema(&name(partition), None).await.unwrap().version, 2);
}

#[tokio::test]
async fn a_retry_of_stored_records_is_acknowledged_under_a_schema_that_refuses_them() {
    let world = World::new().await;
    let broker = world.broker();
    for (topic, partitions) in [("plain", None), ("split", Some(2))] {
        validating(&broker, topic, partitions, NUMBER).await;
        let keyed = Append { idempotency_key: Some("k".parse().unwrap()), ..records(&["1", "2"]) };
        let appends = [sequenced("p", 0, &["1", "2"]), keyed];
        for duplicates in [0, 2] {
            for append in appends.clone() {
                assert_eq!(broker.append(&name(topic), append).await.unwrap().duplicates, duplicates);
            }
            set(&broker, topic, "false", Some(Compatibility::None)).await.unwrap();
        }
        assert_eq!(violator(&broker, topic, sequenced("p", 2, &["3"])).await, 1.into());
    }
}

#[tokio::test]
async fn a_topic_that_validates_takes_no_value_while_it_has_no_schema() {
    let world = World::new().await;
    validating(&world.broker(), "t", None, NUMBER).await;
    world.append("t", &["1"]).await;
    world.broker().delete_schema(&name("t")).await.unwrap();
    assert_eq!(violator(&world.broker(), "t", records(&["1"])).await, 1.into());
}
