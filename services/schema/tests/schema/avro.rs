use esker_types::schema::SchemaType::Avro;

use crate::{assert_gives_up, assert_refused, breach, parse, violation};

fn record(fields: &str) -> String {
    format!(r#"{{"type":"record","name":"R","namespace":"shop","fields":[{fields}]}}"#)
}

fn holding(of: &str) -> String {
    record(&format!(r#"{{"name":"a","type":{of}}}"#))
}

#[test]
fn a_value_is_exactly_one_binary_datum() {
    let schema = parse(
        Avro,
        &record(
            r#"{"name":"id","type":"int"},{"name":"tags","type":{"type":"array","items":"string"}},
               {"name":"next","type":["null","shop.R"]}"#,
        ),
    );
    let good = b"\x36\x04\x02a\x02b\x00\x02\x01\x01\x04\x02c\x00\x00";
    assert_eq!(violation(&schema, good), None);
    assert!((0..good.len()).all(|cut| violation(&schema, &good[..cut]).is_some()));
    for (bad, path) in [
        (&b"\x36\x00\x00\x00"[..], ""),
        (b"\x36\x04\x02a\x02\xff\x00\x00", "/tags/1"),
        (b"\x36\x00\x04", "/next"),
        (b"\x36\x00\x02\xff\xff\xff\xff\x7f\x00\x00", "/next/id"),
    ] {
        assert_eq!(violation(&schema, bad).as_deref(), Some(path));
    }
}

#[test]
fn huge_counts_and_endless_nesting_are_given_up() {
    let nulls = parse(Avro, r#"{"type":"array","items":"null"}"#);
    assert_gives_up(&nulls, b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\x00", "steps");
    assert_gives_up(&parse(Avro, &holding(r#"["null","R"]"#)), [2; 100_000], "deeper");
}

#[test]
fn an_unsound_definition_is_refused() {
    assert_refused(Avro, &holding(r#""other.Thing""#), "not defined");
    assert_refused(Avro, &holding(r#""int","default":"1""#), "default");
    assert_refused(Avro, &holding(r#"["int","int"]"#), "twice");
    assert_refused(Avro, r#"{"type":"record","name":"R"}"#, "fields");
}

#[test]
fn a_default_makes_another_schema() {
    let canonical = |of| parse(Avro, &holding(of)).canonical().to_vec();
    assert_ne!(canonical(r#""int","default":1"#), canonical(r#""int","default":2"#));
}

#[test]
fn versions_resolve_by_avros_rules() {
    let colours = |rest: &str| holding(&format!(r#"{{"type":"enum","name":"C","symbols":{rest}}}"#));
    let time = |unit: &str| holding(&format!(r#"{{"type":"long","logicalType":"timestamp-{unit}"}}"#));
    for (reader, writer, reads) in [
        (holding(r#""int""#), record(""), false),
        (holding(r#""int","default":0"#), record(""), true),
        (record(""), holding(r#""int""#), true),
        (record(r#"{"name":"b","aliases":["a"],"type":"int"}"#), holding(r#""int""#), true),
        (holding(r#"["null","R","double"]"#), holding(r#"["R","int"]"#), true),
        (holding(r#""int""#), holding(r#"["null","int"]"#), false),
        (colours(r#"["X"]"#), colours(r#"["X","Y"]"#), false),
        (colours(r#"["X"],"default":"X""#), colours(r#"["X","Y"]"#), true),
        (time("micros"), time("millis"), false),
    ] {
        assert_eq!(breach(Avro, &reader, &writer).as_deref(), (!reads).then_some("/a"), "{reader} after {writer}");
    }
}
