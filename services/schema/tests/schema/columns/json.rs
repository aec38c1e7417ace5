use esker_types::limits;
use esker_types::schema::SchemaType::Json;

use super::Topic;

fn holding(x: &str) -> String {
    format!(r#"{{"properties":{{"x":{x}}}}}"#)
}

fn of_x(values: &[&str]) -> Vec<String> {
    values.iter().map(|value| format!(r#"{{"x":{value}}}"#)).collect()
}

#[test]
fn each_subschema_gives_the_type_that_it_describes() {
    for (schema, column) in [
        (r#"{"type":["integer","null"]}"#, "x Int64"),
        (r#"{"anyOf":[{"type":"null"},{"type":"string","format":"date"}]}"#, "x Date32"),
        (r#"{"type":"number","multipleOf":0.25}"#, "x Decimal128(38, 2)"),
        (r#"{"enum":[1,2]}"#, "x Int64"),
        (r#"{"type":["string","boolean"]}"#, "x Utf8, x__boolean Boolean"),
        (r#"{"type":"object"}"#, "x Utf8"),
        (r#"{"type":"array","prefixItems":[true]}"#, "x Utf8"),
        (r#"{"items":{"type":["integer","string"]}}"#, "x [Utf8]"),
        (r#"{"type":"object","additionalProperties":{"type":"number"}}"#, "x Map{key Utf8, value Float64}"),
        (
            r#"{"type":"object","oneOf":[{"properties":{"a":{"const":true}}},{"properties":{"_b":{"const":""}}}]}"#,
            "x {a Boolean, f__b Utf8}",
        ),
        (r#"{"properties":{"a":true}}"#, "x Utf8"),
        (r##"{"$ref":"#"}"##, "x Utf8"),
        (r##"{"items":{"$ref":"#/properties/x"}}"##, "x [Utf8]"),
        (r##"{"$ref":"#/properties/x"}"##, ""),
    ] {
        assert_eq!(Topic::with(Json, &holding(schema)).stored(), column, "{schema}");
    }
}

#[test]
fn a_decimal_keeps_digits_that_a_double_would_lose() {
    let mut topic = Topic::with(Json, &holding(r#"{"type":"number","multipleOf":0.01}"#));
    topic.append(&of_x(&["123456789012345678901234567890.12", "-0.5", "7", "1.5E2", "0.001", "1e40"]));
    let expected = ["123456789012345678901234567890.12|-", "-0.50|-", "7.00|-", "150.00|-", "-|0.001", "-|1e40"];
    assert_eq!(topic.rows(), expected);
}

#[test]
fn an_integer_written_with_a_point_needs_no_sibling() {
    let mut topic = Topic::with(Json, &holding(r#"{"type":"integer"}"#));
    topic.append(&of_x(&["1.0", "2e3"]));
    assert_eq!((topic.stored().as_str(), topic.rows()), ("x Int64", vec!["1".into(), "2000".into()]));
}

#[test]
fn a_time_is_in_utc_and_digits_below_the_microsecond_are_kept_beside_it() {
    let mut topic = Topic::with(Json, &holding(r#"{"type":"string","format":"date-time"}"#));
    topic.append(&of_x(&[r#""2026-01-01T01:00:00.250000000\u002B01:00""#, r#""2026-01-01T00:00:00.0000019Z""#]));
    assert_eq!(
        topic.rows(),
        ["2026-01-01T00:00:00.250Z|-", "2026-01-01T00:00:00.000001Z|2026-01-01T00:00:00.0000019Z"]
    );
}

#[test]
fn a_stray_item_sends_its_list_to_text_and_a_stray_member_gets_a_sibling() {
    let mut topic = Topic::with(Json, &holding(r#"{"items":{"properties":{"n":{"type":"integer"}}}}"#));
    topic.append(&of_x(&[r#"[{"n":1},null]"#, r#"[{"n":"a","new":true}]"#, r#"[{"n":1},2]"#]));
    assert_eq!(topic.stored(), "x [{n Int64, n__text Utf8, new Boolean}], x__text Utf8");
    assert_eq!(topic.rows(), ["[{n: 1, new: -}, -]|-", "[{n: a, new: true}]|-", r#"-|[{"n":1},2]"#]);
}

#[test]
fn the_last_of_a_maps_duplicate_keys_counts() {
    let mut topic = Topic::with(Json, &holding(r#"{"type":"object","additionalProperties":{"type":"integer"}}"#));
    topic.append(&of_x(&[r#"{"a":1,"b":null,"\u0061":3}"#]));
    assert_eq!(topic.rows(), ["{b: -, a: 3}"]);
}

#[test]
fn a_type_that_no_file_has_gives_way_to_the_next_versions() {
    let mut topic = Topic::with(Json, &holding(r#"{"type":"string"}"#));
    topic.declare(Json, &holding(r#"{"items":{"type":"integer"}}"#));
    topic.append(&of_x(&["[1]"]));
    topic.declare(Json, &holding(r#"{"items":{"type":"number"}}"#));
    topic.append(&of_x(&["[2.5]"]));
    assert_eq!((topic.stored().as_str(), topic.shown().as_str()), ("x [Int64], x__list [Float64]", "x [Float64]"));
    assert_eq!(topic.rows(), ["[1.0]", "[2.5]"]);
}

#[test]
fn a_schema_that_doubles_at_each_level_stays_within_the_limits_and_starves_no_top_level_field() {
    let level = |n: usize| {
        let next = format!(r##"{{"$ref":"#/$defs/d{}"}}"##, n + 1);
        format!(r#""d{n}":{{"properties":{{"l":{next},"r":{next}}},"items":{next}}}"#)
    };
    let levels = (0..60).map(level).collect::<Vec<_>>().join(",");
    let properties = r##""x":{"$ref":"#/$defs/d0"},"last":{"type":"integer"}"##;
    let topic = Topic::with(Json, &format!(r#"{{"$defs":{{{levels},"d60":true}},"properties":{{{properties}}}}}"#));
    let stored = topic.stored();
    assert!(stored.ends_with("last Int64") && stored.matches(',').count() <= 2 * limits::DECLARED_FIELDS);
}

#[test]
fn empty_items_of_a_wide_type_cannot_fill_memory() {
    let members: Vec<_> = (0..900).map(|n| format!(r#""m{n}":{{"type":"integer"}}"#)).collect();
    let mut topic = Topic::with(Json, &holding(&format!(r#"{{"items":{{"properties":{{{}}}}}}}"#, members.join(","))));
    topic.append(&of_x(&[&format!("[{}{{}}]", "{},".repeat(10_000)), r#"[{"m0":7}]"#]));
    let rows = topic.rows();
    assert!(rows[0] == "-" && rows[1].starts_with("[{m0: 7, m1: -"));
}
