use esker_types::schema::SchemaType::Protobuf;

use super::Topic;

fn message(fields: &str) -> String {
    format!(
        r#"syntax = "proto3"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
        message M {{ {fields} }} message Pair {{ int32 a = 1; int32 b = 2; }} enum E {{ ZERO = 0; ONE = 1; }}"#
    )
}

#[test]
fn each_type_is_decoded_into_its_column_and_an_absent_one_is_zero_unless_it_has_presence() {
    let cases: [(_, &[u8], _, _); 11] = [
        ("int32 x = 1;", b"\x08\x01\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "x Int32", ["-1", "0"]),
        ("optional sint64 x = 1;", b"\x08\x03", "x Int64", ["-2", "-"]),
        ("fixed32 x = 1;", b"\x0d\xff\xff\xff\xff", "x Int64", ["4294967295", "0"]),
        ("sfixed32 x = 1;", b"\x0d\xff\xff\xff\xff", "x Int32", ["-1", "0"]),
        ("repeated float x = 1;", b"\x0a\x04\0\0\0\x3f\x0d\0\0\x80\x3f", "x [Float32]", ["[0.5, 1.0]", "[]"]),
        ("repeated E x = 1;", b"\x0a\x02\x01\x07", "x [Utf8]", ["[ONE, 7]", "[]"]),
        ("map<int32, bool> x = 1;", b"\x0a\x02\x08\x05", "x Map{key Utf8, value Boolean}", ["{5: false}", "{}"]),
        ("Pair x = 1;", b"\x0a\x02\x08\x01\x78\x01\x0a\x02\x10\x02", "x {a Int32, b Int32}", ["{a: 1, b: 2}", "-"]),
        ("oneof o { string a = 1; int32 b = 2; }", b"\x10\x01\x0a\x01a", "a Utf8, b Int32", ["a|-", "-|-"]),
        ("google.protobuf.Timestamp x = 1;", b"\x0a\x02\x08\x3c", "x Timestamp", ["1970-01-01T00:01:00Z", "-"]),
        ("google.protobuf.Int64Value x = 1;", b"\x0a\x00", "x Int64", ["0", "-"]),
    ];
    for (fields, value, columns, rows) in cases {
        let mut topic = Topic::with(Protobuf, &message(fields));
        topic.append(&[value, b""]);
        assert_eq!(topic.shown(), columns, "{fields}");
        assert_eq!(topic.rows(), rows, "{fields}");
    }
}

#[test]
fn a_group_is_a_struct_and_endless_groups_are_a_row_of_nulls() {
    let definition =
        r#"syntax = "proto2"; message M { optional int32 n = 3; optional group G = 1 { optional int32 a = 2; } }"#;
    let mut topic = Topic::with(Protobuf, definition);
    topic.append(&[&b"\x0b\x10\x05\x0c\x18\x01"[..], &[0x0b; 100_000]]);
    assert_eq!(topic.rows(), ["{a: 5}|1", "-|-"]);
}

#[test]
fn a_field_keeps_its_column_by_its_number_and_a_removed_one_stays() {
    let mut topic = Topic::with(Protobuf, &message("uint32 old = 1; string gone = 2;"));
    topic.append(&[b"\x08\x01\x12\x01g"]);
    topic.declare(Protobuf, &message("uint64 new = 1; bool added = 3;"));
    topic.append(&[b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"]);
    assert_eq!(topic.shown(), "new Decimal128(20, 0), gone Utf8, added Boolean");
    assert_eq!(topic.rows(), ["1|g|-", "18446744073709551615|-|false"]);
}
