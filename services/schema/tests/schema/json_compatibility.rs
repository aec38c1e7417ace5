use esker_types::schema::Compatibility;
use esker_types::schema::SchemaType::Json;

use crate::{breach, parse, violation};

/// Each takes more than the one beside it.
const WIDE_AND_NARROW: [(&str, &str, &str); 12] = [
    (r#"{"type":"number"}"#, r#"{"type":"integer"}"#, ""),
    (r#"{"type":["string","null"]}"#, r#"{"type":"string"}"#, ""),
    (r#"{"anyOf":[{"type":"string"},{"type":"null"}]}"#, r#"{"type":"string","maxLength":1}"#, ""),
    (r#"{"enum":["a","b"]}"#, r#"{"enum":["a"]}"#, ""),
    (r#"{"minimum":1}"#, r#"{"exclusiveMinimum":1}"#, ""),
    (r#"{"maxLength":2}"#, r#"{"maxLength":1}"#, ""),
    (r#"{"multipleOf":2}"#, r#"{"multipleOf":4}"#, ""),
    (r#"{"type":"string"}"#, r#"{"type":"string","pattern":"a"}"#, ""),
    (r#"{"required":["a"]}"#, r#"{"required":["a","b"]}"#, "/b"),
    (r#"{"items":{"properties":{"a":{"maximum":2}}}}"#, r#"{"items":{"properties":{"a":{"maximum":1}}}}"#, "/*/a"),
    (r#"{"properties":{"a":{}},"additionalProperties":false}"#, r#"{"additionalProperties":false}"#, "/a"),
    (
        r##"{"$ref":"#/$defs/n","$defs":{"n":{"properties":{"next":{"$ref":"#/$defs/n"},"a":{"type":"number"}}}}}"##,
        r##"{"$ref":"#/$defs/n","$defs":{"n":{"properties":{"next":{"$ref":"#/$defs/n"},"a":{"type":"integer"}}}}}"##,
        "/a",
    ),
];

#[test]
fn a_schema_may_widen_and_a_narrowing_is_named() {
    for (wide, narrow, path) in WIDE_AND_NARROW {
        assert_eq!(breach(Json, wide, narrow), None, "{wide}");
        assert_eq!(breach(Json, narrow, wide).as_deref(), Some(path), "{narrow}");
    }
}

#[test]
fn a_reader_that_passes_takes_every_value_of_the_writer() {
    let schemas: Vec<_> = WIDE_AND_NARROW.iter().flat_map(|(wide, narrow, _)| [*wide, *narrow]).collect();
    let values = ["null", "1", "1.5", "2", "4", r#""a""#, r#""b""#, r#""abc""#, "{}", r#"{"a":1}"#, "[]", "[{}]"];
    let parsed: Vec<_> = schemas.iter().map(|text| (text, parse(Json, text))).collect();
    for ((ours, reader), (theirs, writer)) in parsed.iter().flat_map(|one| parsed.iter().map(move |other| (one, other)))
    {
        if reader.check_after(writer, 1, Compatibility::Backward).is_ok() {
            let lost =
                values.iter().find(|value| violation(writer, value).is_none() && violation(reader, value).is_some());
            assert_eq!(lost, None, "{ours} after {theirs}");
        }
    }
}

#[test]
fn an_optional_property_can_be_added_unless_the_earlier_schema_gave_it_another_meaning() {
    let added = r#"{"type":"object","properties":{"id":{},"note":{"type":"string"}}}"#;
    let before = r#"{"type":"object","properties":{"id":{}}}"#;
    assert_eq!((breach(Json, added, before), breach(Json, before, added)), (None, None));
    for earlier in [
        r#"{"type":"object","additionalProperties":{"type":"number"}}"#,
        r#"{"type":"object","patternProperties":{"^n":{"type":"number"}}}"#,
        r#"{"type":"object","required":["note"]}"#,
        r#"{"allOf":[{"type":"object"},{"type":"object","properties":{"note":{"type":"number"}}}]}"#,
    ] {
        assert_eq!(breach(Json, added, earlier).as_deref(), Some("/note"), "{earlier}");
    }
}

#[test]
fn a_change_that_cannot_be_proved_safe_is_refused_by_its_keyword() {
    for (new, old, keyword) in [
        (r#"{"pattern":"a|b"}"#, r#"{"pattern":"a"}"#, "pattern"),
        (r#"{"oneOf":[{"minimum":1},{"minimum":5}]}"#, r#"{"oneOf":[{"minimum":1}]}"#, "oneOf"),
        (r#"{"additionalProperties":false}"#, "{}", "additionalProperties"),
        (
            r##"{"not":{"$ref":"#/$defs/a"},"$defs":{"a":{}}}"##,
            r##"{"not":{"$ref":"#/$defs/a"},"$defs":{"a":false}}"##,
            "not",
        ),
    ] {
        let error = parse(Json, new).check_after(&parse(Json, old), 1, Compatibility::Backward).unwrap_err();
        assert!(error.message.contains(&format!("the reader's {keyword} ")), "{error}");
    }
}

#[test]
fn comparing_schemas_that_refer_to_themselves_ends() {
    assert!(breach(Json, r##"{"anyOf":[{"$ref":"#"},{"$ref":"#"}]}"##, r##"{"allOf":[{"$ref":"#"}]}"##).is_some());
}
