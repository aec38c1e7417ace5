use std::slice;

use esker_cold::Columns;
use esker_cold::columns::ShownField;
use esker_types::{Batch, BatchBuilder, Record, limits};

use crate::{batch, cells, from_storage, observed};

fn stored(columns: &Columns) -> Vec<String> {
    let fields = columns.stored_fields();
    fields.iter().map(|it| format!("{} {} {}", it.metadata()["PARQUET:field_id"], it.name(), it.data_type())).collect()
}

fn of_x(values: &[&str]) -> Batch {
    batch(&values.iter().map(|value| format!(r#"{{"x":{value}}}"#)).collect::<Vec<_>>())
}

/// The type and the cells that SQL shows for a field with these values.
fn shown(values: &[&str]) -> String {
    let batch = of_x(values);
    let columns = observed(&[&batch]);
    let column = from_storage(&ShownField::union(slice::from_ref(&columns))[0], &columns, &batch);
    format!("{}: {}", column.data_type(), cells(&column).join(" | "))
}

#[test]
fn each_field_gets_a_column_of_its_own_type() {
    let batch = batch(&[r#" { "n": -7, "d":12.50,"b":true,"s":"2013-01-01","o":{"a": [1.0]} } "#, r#"{"s":"","n":0}"#]);
    let columns = observed(&[&batch]);
    assert_eq!(stored(&columns), ["1000 n Int64", "1001 d Float64", "1002 b Boolean", "1003 s Utf8", "1004 o Utf8"]);
    let arrays: Vec<_> = columns.extract(&batch).unwrap().iter().map(cells).collect();
    let expected = [["-7", "0"], ["12.5", "NULL"], ["true", "NULL"], ["2013-01-01", ""], [r#"{"a": [1.0]}"#, "NULL"]];
    assert_eq!(arrays, expected);
}

#[test]
fn integers_share_a_double_column_that_exists_or_arrives_with_them() {
    let mut columns = observed(&[&of_x(&["12", "12.5"])]);
    assert!(!columns.observe(&of_x(&["13"])));
    assert_eq!(stored(&columns), ["1000 x Float64"]);
}

#[test]
fn a_value_that_does_not_fit_gets_a_sibling_and_nothing_earlier_changes() {
    let earlier = observed(&[&batch(&[r#"{"x":1,"y":1}"#])]);
    let later = of_x(&["2", "2.5", r#""n/a""#]);
    assert!(earlier.extract(&later).is_none());
    let mut columns = earlier.clone();
    assert!(columns.observe(&later));
    assert_eq!(stored(&columns), ["1000 x Int64", "1001 y Int64", "1002 x__double Float64", "1003 x__text Utf8"]);
    assert!(columns.extends(&earlier) && columns.extends(&columns) && !earlier.extends(&columns));

    let mut rival = earlier.clone();
    rival.observe(&of_x(&["true"]));
    assert!(!columns.extends(&rival) && !rival.extends(&columns));
}

#[test]
fn the_commonest_type_gets_the_plain_name() {
    assert_eq!(stored(&observed(&[&of_x(&["1", r#""a""#, r#""b""#])])), ["1000 x Utf8", "1001 x__int64 Int64"]);
}

#[test]
fn no_number_loses_digits() {
    assert_eq!(shown(&["9223372036854775807", "-1"]), "Int64: 9223372036854775807 | -1");
    assert_eq!(shown(&["9007199254740993", "0.5", "3"]), "Utf8: 9007199254740993 | 0.5 | 3");
    let inexact =
        ["9223372036854775808", "0.1234567890123456789012345", "1e999", "-1E-999", "9007199254740993.0", "3e-324"];
    for source in inexact {
        assert_eq!(shown(&[source]), format!("Utf8: {source}"));
    }
    let doubles = ["0.1", "0.30000000000000004", "0.10000000000000001", "1.7976931348623157e308", "5e-324", "0e999"];
    for source in doubles.into_iter().chain(["12.500000000000000000000000", "1E+2"]) {
        assert!(shown(&[source, "9007199254740992"]).starts_with("Float64"), "{source}");
    }
}

#[test]
fn a_first_wide_integer_must_be_observed_though_it_has_a_column() {
    let (earlier, wide) = (observed(&[&of_x(&["1"])]), of_x(&["9007199254740993"]));
    assert!(earlier.extract(&wide).is_none());
    let mut columns = earlier.clone();
    assert!(columns.observe(&wide) && !earlier.extends(&columns));
    assert_eq!(stored(&columns), stored(&earlier));
}

#[test]
fn mixed_types_are_shown_as_text() {
    assert_eq!(
        shown(&["true", "1", "2.5", "1e300", r#""a""#, "[1]", "null"]),
        "Utf8: true | 1 | 2.5 | 1e300 | a | [1] | NULL"
    );
}

#[test]
fn a_field_that_was_only_null_is_shown_and_has_no_type_yet() {
    assert_eq!(shown(&["null"]), "Null: NULL");
    assert!(Columns::default().extract(&of_x(&["null"])).is_none());
    assert_eq!(stored(&observed(&[&of_x(&["null"]), &of_x(&["true"])])), ["1000 x Boolean"]);
}

#[test]
fn awkward_names_are_escaped_and_kept_apart() {
    let value = r#"{"_offset":1,"":2,"Id":3,"id":4,"ID":5,"id__2":6,"a__text":7,"f__offset":8,"\u0000b":9,"a.b c":0}"#;
    let fields = observed(&[&batch(&[value])]).stored_fields();
    let names: Vec<_> = fields.iter().map(|field| field.name()).collect();
    let expected = ["f__offset", "f_", "Id", "id__2", "ID__3", "id__2__2", "a__text_", "f__offset__2", "f__b", "a.b c"];
    assert_eq!(names, expected);
}

#[test]
fn overlong_names_and_fields_past_the_limit_get_no_column() {
    let overlong = format!(r#"{{"{}":1}}"#, "n".repeat(limits::FIELD_NAME_BYTES + 1));
    assert_eq!(Columns::default().extract(&batch(&[overlong])), Some(vec![]));

    let many: Vec<_> = (0..limits::TYPED_FIELDS + 50).map(|n| format!(r#"{{"k{n}":1}}"#)).collect();
    let mut columns = observed(&[&batch(&many)]);
    assert_eq!(columns.extract(&batch(&many)).unwrap().len(), limits::TYPED_FIELDS);
    assert!(columns.tracks("k0") && !columns.tracks("k249"));
    assert!(columns.observe(&batch(&[r#"{"k0":"a sibling still fits"}"#])));
}

#[test]
fn the_last_of_duplicate_keys_wins() {
    let batch = batch(&[r#"{"x":"first","\u0078":2}"#, r#"{"x":1,"x":null}"#]);
    let columns = observed(&[&batch]);
    assert_eq!(stored(&columns), ["1000 x Int64"]);
    assert_eq!(cells(&columns.extract(&batch).unwrap()[0]), ["2", "NULL"]);
}

#[test]
fn escapes_are_decoded_and_half_a_surrogate_pair_is_replaced() {
    assert_eq!(
        shown(&[r#""a\n\"\\u0041\/\u00e9\ud83d\ude00""#, r#""\ud800x\udc00""#]),
        "Utf8: a\n\"\\u0041/é😀 | \u{fffd}x\u{fffd}"
    );
}

#[test]
fn a_value_that_is_not_a_json_object_is_a_row_of_nulls() {
    let deep = format!(r#"{{"x":1,"y":{}"#, "[".repeat(500_000));
    let values: [&[u8]; 9] = [
        b"",
        b"[1]",
        b"7",
        br#"{"x":1,"y":2"#,
        br#"{"x":1,"y":2,}"#,
        br#"{"x":01}"#,
        br#"{"x":1}{"y":2}"#,
        b"{\"x\":1,\"y\":\"\xff\"}",
        deep.as_bytes(),
    ];
    let mut builder = BatchBuilder::default();
    values.iter().for_each(|value| builder.push(&Record::of_value(value)).unwrap());
    builder.push(&Record::default()).unwrap();
    let (batch, mut columns) = (builder.finish(), observed(&[&of_x(&["1"])]));
    assert!(!columns.observe(&batch));
    assert_eq!(cells(&columns.extract(&batch).unwrap()[0]), ["NULL"; 10]);
}

#[test]
fn the_stored_form_keeps_its_bytes() {
    const FIXTURE: &[u8] = b"\x00\x03\
        \x01x\x01x\x01x\x00\x00\x03\xd0\x0f\x00\x01\x01\xd4\x0f\x00\x02\x00\xd6\x0f\x00\x03\x00\
        \x02_b\x02_b\x04f__b\x00\x00\x01\xd2\x0f\x00\x00\x00\
        \x01n\x01n\x01n\x00\x00\x00\
        \x08\x03\x00\x01\x00\x00";
    let first = batch(&[r#"{"x":9007199254740993,"_b":true,"n":null}"#]);
    let columns = observed(&[&first, &of_x(&["0.5", "[]"])]);
    assert_eq!(postcard::to_stdvec(&columns).unwrap(), FIXTURE);
    assert_eq!(postcard::from_bytes::<Columns>(FIXTURE).unwrap(), columns);
}
