use esker_types::schema::SchemaType::{Avro, Json, Protobuf};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::Topic;

fn members(inner: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let member = (select(&["a", "b"][..]), inner).prop_map(|(key, inner)| format!(r#""{key}":{inner}"#));
    prop::collection::vec(member, 0..3).prop_map(|members| format!("{{{}}}", members.join(",")))
}

fn json_schema() -> impl Strategy<Value = String> {
    const LEAVES: &[&str] = &[
        "true",
        r#"{"type":"integer"}"#,
        r#"{"type":["number","boolean"]}"#,
        r#"{"type":"string"}"#,
        r#"{"type":"string","format":"date-time"}"#,
        r#"{"type":"number","multipleOf":0.1}"#,
        r##"{"$ref":"#"}"##,
    ];
    let object = |inner| members(inner).prop_map(|members| format!(r#"{{"properties":{members}}}"#));
    let nested = select(LEAVES).prop_map(String::from).prop_recursive(2, 8, 2, move |inner| {
        prop_oneof![
            object(inner.clone()),
            inner.clone().prop_map(|item| format!(r#"{{"items":{item}}}"#)),
            inner.prop_map(|value| format!(r#"{{"type":"object","additionalProperties":{value}}}"#)),
        ]
    });
    object(nested.boxed())
}

fn json_values() -> impl Strategy<Value = Vec<String>> {
    const LEAVES: &[&str] = &[
        "null",
        "true",
        "3",
        "1.0",
        "2.5",
        "0.25",
        "9007199254740993",
        "1e999",
        r#""a\tb""#,
        r#""2026-01-01T00:00:00Z""#,
        r#""2026-01-01T00:00:00.000000001Z""#,
    ];
    let nested = select(LEAVES).prop_map(String::from).prop_recursive(3, 8, 2, |inner| {
        let array = prop::collection::vec(inner.clone(), 0..3).prop_map(|items| format!("[{}]", items.join(",")));
        prop_oneof![members(inner), array]
    });
    prop::collection::vec(members(nested), 1..4)
}

const AVRO: &str = r#"{"type":"record","name":"R","fields":[{"name":"a","type":["null","R","string",
    {"type":"array","items":["int",{"type":"bytes","logicalType":"decimal","precision":3}]},
    {"type":"map","values":"R"},{"type":"long","logicalType":"timestamp-nanos"}]}]}"#;
const PROTOBUF: &str = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";
    message M { repeated google.protobuf.Timestamp a = 1; map<int32, M> b = 2; }"#;

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn under_one_schema_files_show_what_the_values_do(
        schema in json_schema(),
        appends in prop::collection::vec(json_values(), 1..4),
    ) {
        let mut topic = Topic::with(Json, &schema);
        appends.iter().for_each(|values| topic.append(values));
        prop_assert_eq!(topic.read(true), topic.read(false));
    }

    /// A merge observes all its records, and then takes them for what they are.
    #[test]
    fn whatever_the_versions_every_file_is_read_and_observing_once_is_enough(
        steps in prop::collection::vec((json_values(), json_schema()), 1..4),
    ) {
        let mut topic = Topic::default();
        for (values, schema) in &steps {
            topic.append(values);
            topic.declare(Json, schema);
        }
        topic.columns = topic.followed();
        for (batch, _) in &topic.files {
            topic.columns.observe(batch);
        }
        prop_assert!(topic.files.iter().all(|(batch, _)| topic.columns.extract(batch).is_some()));
        prop_assert_eq!(topic.read(true).len(), topic.read(false).len());
    }

    #[test]
    fn any_bytes_are_stored_and_shown_alike(
        values in prop::collection::vec(prop::collection::vec(select(&[0, 0, 1, 2, 2, 4, 6, 8, 10, 16, 18, 255][..]), 0..7), 60),
    ) {
        for (kind, definition) in [(Avro, AVRO), (Protobuf, PROTOBUF)] {
            let mut topic = Topic::with(kind, definition);
            topic.append(&values);
            prop_assert_eq!(topic.read(true), topic.read(false));
        }
    }
}
