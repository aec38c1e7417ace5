use esker_schema::Schema;
use esker_types::schema::SchemaDefinition;
use esker_types::schema::SchemaType::Protobuf;

use crate::{assert_gives_up, assert_refused, breach, parse, violation};

const SHOP: &str = r#"syntax = "proto3"; package shop; import "google/protobuf/timestamp.proto";
    message Order { int64 id = 1; Item item = 2; repeated fixed32 codes = 3; google.protobuf.Timestamp at = 4; }
    message Item { string name = 1; }"#;

fn message(fields: &str) -> String {
    format!(r#"syntax = "proto2"; message M {{ {fields} }}"#)
}

#[test]
fn known_fields_must_have_their_types_and_unknown_ones_pass() {
    let schema = parse(Protobuf, SHOP);
    assert_eq!(violation(&schema, b"\x08\x96\x01\x12\x03\x0a\x01a\x1a\x04abcd\x22\x02\x08\x01\x78\x01"), None);
    for (bad, path) in [
        (&b"\x0a\x00"[..], "/id"),
        (b"\x12\x03\x0a\x01\xff", "/item/name"),
        (b"\x12\xff\xff\xff\xff\x0f", "/item"),
        (b"\x1a\x03abc", "/codes"),
        (b"\x00", ""),
    ] {
        assert_eq!(violation(&schema, bad).as_deref(), Some(path));
    }
    assert_eq!(violation(&parse(Protobuf, &message("required int32 a = 1;")), b"").as_deref(), Some("/a"));
    assert_gives_up(&schema, [0x7b; 100_000], "deeper");
}

#[test]
fn the_message_and_the_fields_make_the_schema_and_comments_do_not() {
    let named = |name: &str| {
        Schema::parse(&SchemaDefinition { message: Some(name.into()), ..SchemaDefinition::new(Protobuf, SHOP) })
    };
    let commented = parse(Protobuf, &SHOP.replace("; ", "; // it's {\n"));
    assert_eq!(named("shop.Order").unwrap().canonical(), commented.canonical());
    assert_ne!(named("Item").unwrap().canonical(), commented.canonical());
    assert!(named("Absent").err().unwrap().message.contains("Absent"));
}

#[test]
fn no_file_is_imported_even_if_it_exists() {
    assert!(std::path::Path::new("Cargo.toml").exists());
    assert_refused(Protobuf, r#"import "Cargo.toml"; message M {}"#, "not found");
    assert_refused(Protobuf, "message M {\n int32 = 1; }", ":2:");
}

#[test]
fn fields_are_matched_by_number() {
    for (reader, writer, path) in [
        ("optional int64 b = 1; optional M c = 2;", "optional int32 a = 1; optional M c = 2;", None),
        ("optional int32 a = 1;", "", None),
        ("optional int32 a = 1;", "optional int64 a = 1;", Some("/a")),
        ("optional int32 a = 2;", "optional int32 a = 1;", Some("/a")),
        ("required int32 a = 1;", "optional int32 a = 1;", Some("/a")),
        ("optional int32 a = 1;", "repeated int32 a = 1;", Some("/a")),
        ("map<string, int32> a = 1;", "map<string, string> a = 1;", Some("/a/value")),
        ("oneof o { int32 a = 1; int32 b = 2; }", "optional int32 a = 1;", None),
        ("oneof o { int32 a = 1; int32 b = 2; }", "optional int32 a = 1; optional int32 b = 2;", Some("/b")),
    ] {
        assert_eq!(breach(Protobuf, &message(reader), &message(writer)).as_deref(), path, "{reader} after {writer}");
    }
}
