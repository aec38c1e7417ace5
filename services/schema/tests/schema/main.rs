mod avro;
mod columns;
mod json;
mod json_compatibility;
mod protobuf;

use esker_schema::Schema;
use esker_types::schema::{Compatibility, SchemaDefinition, SchemaType};
use esker_types::{Detail, Error, ErrorCode, limits};

#[track_caller]
fn parse(kind: SchemaType, text: &str) -> Schema {
    Schema::parse(&SchemaDefinition::new(kind, text)).unwrap()
}

#[track_caller]
fn assert_refused(kind: SchemaType, text: &str, cause: &str) {
    let error = Schema::parse(&SchemaDefinition::new(kind, text)).err().expect(text);
    assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(cause), "{error}");
}

fn path(error: Error) -> String {
    let Detail::Text(path) = error.details["path"].clone() else { panic!("{error:?}") };
    path
}

/// Where the value does not fit.
fn violation(schema: &Schema, value: impl AsRef<[u8]>) -> Option<String> {
    schema.validate(value.as_ref()).err().map(path)
}

/// Where the reader cannot read the writer.
#[track_caller]
fn breach(kind: SchemaType, reader: &str, writer: &str) -> Option<String> {
    parse(kind, reader).check_after(&parse(kind, writer), 1, Compatibility::Backward).err().map(path)
}

#[track_caller]
fn assert_gives_up(schema: &Schema, value: impl AsRef<[u8]>, cause: &str) {
    let error = schema.validate(value.as_ref()).unwrap_err();
    assert!(error.message.contains(cause), "{error}");
}

#[test]
fn a_string_is_any_utf8() {
    let schema = parse(SchemaType::String, "");
    assert_eq!((violation(&schema, "é"), violation(&schema, [0xff])), (None, Some(String::new())));
    assert_refused(SchemaType::String, "{}", "no definition");
}

#[test]
fn each_rule_checks_its_own_directions_and_names_the_version() {
    let (int, long) = (parse(SchemaType::Avro, r#""int""#), parse(SchemaType::Avro, r#""long""#));
    for (rule, widens, narrows) in [
        ("backward", true, false),
        ("backward_transitive", true, false),
        ("forward", false, true),
        ("forward_transitive", false, true),
        ("full", false, false),
        ("full_transitive", false, false),
        ("none", true, true),
    ] {
        let passes = |new: &Schema, old| new.check_after(old, 1, rule.parse().unwrap()).is_ok();
        assert_eq!((passes(&long, &int), passes(&int, &long)), (widens, narrows), "{rule}");
    }
    let error = parse(SchemaType::String, "").check_after(&int, 7, Compatibility::Backward).unwrap_err();
    assert!(error.message.contains("version 7") && error.message.contains("different types"), "{error}");
}

#[test]
fn a_definition_past_the_limits_is_refused() {
    let large = SchemaDefinition::new(SchemaType::Json, " ".repeat(limits::SCHEMA_BYTES) + "{}");
    assert_eq!(Schema::parse(&large).err().unwrap().code, ErrorCode::TooLarge);
    let negated = |depth| r#"{"not":"#.repeat(depth) + "true" + &"}".repeat(depth);
    parse(SchemaType::Json, &negated(limits::SCHEMA_NESTING));
    assert_refused(SchemaType::Json, &negated(limits::SCHEMA_NESTING + 1), "nested");
    assert_refused(SchemaType::Avro, &("[".repeat(9000) + &"]".repeat(9000)), "nested");
    parse(SchemaType::Protobuf, &("message M {".repeat(31) + &"}".repeat(31)));
    let option = |depth| format!("option (a) = {}{};", "{a:".repeat(depth) + "1", "}".repeat(depth));
    assert_refused(SchemaType::Protobuf, &option(limits::SCHEMA_NESTING), "'a'");
    assert_refused(SchemaType::Protobuf, &option(9000), "nested");
    assert_refused(SchemaType::Protobuf, &"message M { /* } */ // }\n".repeat(4000), "nested");
    assert_refused(SchemaType::Protobuf, &format!("option {}a = 1;", "a.".repeat(9000)), "nested");
}
