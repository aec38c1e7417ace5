use esker_types::schema::SchemaType::Avro;

use super::Topic;

fn record(fields: &str) -> String {
    format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#)
}

fn holding(x: &str) -> String {
    record(&format!(r#"{{"name":"x","type":{x}}}"#))
}

#[test]
fn each_type_is_decoded_into_its_column() {
    let wide = [&[66, 0][..], &[0xff; 32]].concat();
    let huge = [&[34, 1][..], &[0; 16]].concat();
    let cases: [(_, &[u8], _, _); 12] = [
        (r#"["null","boolean"]"#, b"\x02\x01", "x Boolean", "true"),
        (r#"{"type":"enum","name":"E","symbols":["A","B"]}"#, b"\x02", "x Utf8", "B"),
        (r#"{"type":"fixed","name":"F","size":2}"#, b"\x01\xff", "x Binary", "01ff"),
        (r#"{"type":"array","items":"int"}"#, b"\x03\x04\x02\x04\x02\x01\x00", "x [Int32]", "[1, 2, -1]"),
        (r#"{"type":"map","values":"long"}"#, b"\x02\x02k\x0e\x00", "x Map{key Utf8, value Int64}", "{k: 7}"),
        (r#"["int","string"]"#, b"\x00\x0e", "x Utf8", "7"),
        (r#"{"type":"record","name":"Empty","fields":[]}"#, b"", "x Utf8", "{}"),
        (r#"{"type":"int","logicalType":"date"}"#, b"\xfe\xff\xff\xff\x0f", "x Date32, x__int64 Int64", "-|2147483647"),
        (
            r#"{"type":"long","logicalType":"timestamp-nanos"}"#,
            b"\x01",
            "x Timestamp, x__text Utf8",
            "1969-12-31T23:59:59.999999Z|1969-12-31T23:59:59.999999999Z",
        ),
        (
            r#"{"type":"bytes","logicalType":"decimal","precision":2,"scale":2}"#,
            b"\x04\xff\x00",
            "x Decimal128(2, 2), x__text Utf8",
            "-|-2.56",
        ),
        (
            r#"{"type":"bytes","logicalType":"decimal","precision":50,"scale":3}"#,
            &huge,
            "x Utf8",
            "340282366920938463463374607431768211.456",
        ),
        (
            r#"{"type":"bytes","logicalType":"decimal","precision":99}"#,
            &wide,
            "x Binary",
            &format!("00{}", "ff".repeat(32)),
        ),
    ];
    for (of, value, columns, row) in cases {
        let mut topic = Topic::with(Avro, &holding(of));
        topic.append(&[value]);
        assert_eq!((topic.shown().as_str(), topic.rows()[0].as_str()), (columns, row), "{of}");
    }
}

#[test]
fn a_value_that_is_no_record_has_one_column() {
    let mut topic = Topic::with(Avro, r#""long""#);
    topic.append(&[b"\x0e"]);
    assert_eq!((topic.stored().as_str(), topic.rows()[0].as_str()), ("value Int64", "7"));
}

#[test]
fn a_record_inside_itself_is_json_text_and_endless_nesting_is_a_row_of_nulls() {
    let mut topic = Topic::with(Avro, &record(r#"{"name":"n","type":"int"},{"name":"next","type":["null","R"]}"#));
    topic.append(&[&b"\x02\x02\x04\x02\x06\x00"[..], &[2; 100_000]]);
    assert_eq!(topic.rows(), [r#"1|{"n":2,"next":{"n":3,"next":null}}"#, "-|-"]);
}

#[test]
fn a_huge_count_of_empty_items_is_given_up() {
    let mut topic = Topic::with(Avro, &holding(r#"{"type":"array","items":"null"}"#));
    topic.append(&[b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\x00"]);
    assert_eq!(topic.rows(), ["-"]);
}

#[test]
fn a_value_is_decoded_by_its_stamp_or_else_by_the_newest_version_of_its_time_that_fits() {
    let ints = |names: &[&str]| {
        record(&names.iter().map(|name| format!(r#"{{"name":"{name}","type":"int"}}"#)).collect::<Vec<_>>().join(","))
    };
    let mut topic = Topic::default();
    topic.append(&[b"\x02\x04"]);
    topic.declare(Avro, &ints(&["a", "b"]));
    topic.append(&[b"\x02\x04"]);
    topic.declare(Avro, &ints(&["b", "a"]));
    topic.append_stamped(Some(1), &[b"\x02\x04"]);
    topic.append(&[b"\x02\x04"]);
    topic.declare(Avro, &ints(&["a", "b", "c"]));
    topic.append(&[&b"\x02\x04\x06"[..], b"\x02\x04", b"\x02", br#"{"c":9}"#]);
    assert_eq!(topic.rows(), ["-|-|-", "1|2|-", "1|2|-", "2|1|-", "1|2|3", "2|1|-", "-|-|-", "-|-|9"]);
}

#[test]
fn an_alias_renames_a_nested_column_and_frees_its_name() {
    let inner =
        |fields: &str| format!(r#"{{"type":"array","items":{{"type":"record","name":"I","fields":[{fields}]}}}}"#);
    let (a, b) = (r#"{"name":"a","type":"int"}"#, r#"{"name":"b","aliases":["a"],"type":"int"}"#);
    let mut topic = Topic::with(Avro, &holding(&inner(a)));
    topic.append(&[b"\x02\x02\x00"]);
    let before = topic.columns.clone();
    topic.declare(Avro, &holding(&format!(r#"["null",{}]"#, inner(b))));
    assert!(topic.followed().extends(&before) && !before.extends(&topic.followed()));
    topic.declare(Avro, &holding(&format!(r#"["null",{}]"#, inner(&format!("{a},{b}")))));
    topic.append(&[b"\x02\x02\x04\x06\x00"]);
    assert_eq!(topic.stored(), "x [{b Int32, a Int32}]");
    assert_eq!(topic.rows(), ["[{b: 1, a: -}]", "[{b: 3, a: 2}]"]);
}

#[test]
fn a_promotion_adds_a_sibling_and_sql_shows_the_wider_type() {
    let cases: [(_, &[u8], _, &[u8], _, _); 3] = [
        ("int", b"\x02", "double", &0.1f64.to_le_bytes(), "x Float64", ["1.0", "0.1"]),
        ("float", &0.5f32.to_le_bytes(), "double", &0.1f64.to_le_bytes(), "x Float64", ["0.5", "0.1"]),
        ("string", b"\x02a", "bytes", b"\x02\xff", "x Binary", ["61", "ff"]),
    ];
    for (from, old, to, new, shown, rows) in cases {
        let mut topic = Topic::with(Avro, &holding(&format!(r#""{from}""#)));
        topic.append(&[old]);
        topic.declare(Avro, &holding(&format!(r#""{to}""#)));
        topic.append(&[new]);
        assert_eq!((topic.columns.stored_fields().len(), topic.shown().as_str()), (2, shown));
        assert_eq!(topic.rows(), rows);
    }
}
