use esker_types::schema::SchemaType::Json;

use crate::{assert_gives_up, assert_refused, parse, violation};

#[test]
fn each_keyword_takes_what_it_allows_and_refuses_the_rest() {
    for (schema, good, bad, path) in [
        (r#"{"type":"integer"}"#, " 1.0e2 ", "1.00000000000000000001", ""),
        (r#"{"type":["string","null"]}"#, "null", "true", ""),
        ("true", "[]", "{", ""),
        (r#"{"enum":[1,{"a":1,"b":"x"}]}"#, r#"{"b":"\u0078","a":1.0}"#, "10", ""),
        (r#"{"const":0}"#, "-0.0", "false", ""),
        (r#"{"maximum":9007199254740992}"#, "9007199254740992", "9007199254740993", ""),
        (r#"{"minimum":-1.5}"#, "-1.5", "-1e99999999999", ""),
        (r#"{"exclusiveMinimum":0}"#, "1e-400", "0", ""),
        (r#"{"exclusiveMaximum":10}"#, "9.99", "10", ""),
        (r#"{"multipleOf":0.01}"#, "19.99", "19.999", ""),
        (r#"{"multipleOf":8}"#, "1e400", "100", ""),
        (r#"{"maxLength":2}"#, r#""é\"""#, r#""abc""#, ""),
        (r#"{"pattern":"^\\d+$"}"#, r#""12""#, r#""١٢""#, ""),
        (r#"{"items":{"required":["a/b"]}}"#, r#"[{"a\/b":"]}"}, 3]"#, r#"[{"a/b":1},{}]"#, "/1/a~1b"),
        (r#"{"prefixItems":[{"type":"string"}],"items":false}"#, r#"["a"]"#, r#"["a",1]"#, "/1"),
        (r#"{"minItems":1,"uniqueItems":true}"#, "[1,[1]]", "[1,1.0]", ""),
        (r#"{"contains":{"const":2}}"#, "[1,2]", "[1]", ""),
        (r#"{"properties":{"a":{"type":"null"}}}"#, r#"{"b":1}"#, r#"{"a":null,"a":1}"#, "/a"),
        (r#"{"patternProperties":{"^x":true},"additionalProperties":false}"#, r#"{"x1":1}"#, r#"{"y":1}"#, "/y"),
        (r#"{"propertyNames":{"maxLength":1},"maxProperties":1}"#, r#"{ "a" : 1 }"#, r#"{"ab":1}"#, "/ab"),
        (r#"{"dependentRequired":{"a":["b"]}}"#, r#"{"c":1}"#, r#"{"a":1}"#, "/b"),
        (r#"{"anyOf":[{"type":"null"},{"type":"object","required":["a"]}]}"#, "null", "{}", "/a"),
        (r#"{"oneOf":[{"minimum":1},{"maximum":2}]}"#, "3", "2", ""),
        (r#"{"allOf":[{"minimum":1},{"not":{"const":2}}]}"#, "3", "2", ""),
        (r#"{"if":{"type":"string"},"then":{"minLength":1},"else":{"const":1}}"#, "1", r#""""#, ""),
        (r##"{"type":"array","items":{"$ref":"#"}}"##, "[[],[[]]]", "[[],[1]]", "/1/0"),
    ] {
        let parsed = parse(Json, schema);
        assert_eq!(violation(&parsed, good), None, "{schema}");
        assert_eq!(violation(&parsed, bad).as_deref(), Some(path), "{schema}");
    }
}

#[test]
fn what_would_not_be_enforced_or_lies_outside_is_refused() {
    for (schema, cause) in [
        (r#"{"$ref":"other.json"}"#, "not in this definition"),
        (r##"{"$defs":{"unused":{"$ref":"urn:x#/a"}}}"##, "/$defs/unused/$ref"),
        (r##"{"$ref":"#/$defs/absent"}"##, "not in this definition"),
        (r#"{"properties":{"a":{"requierd":[]}}}"#, "/properties/a/requierd"),
        (r#"{"unevaluatedProperties":false}"#, "not supported"),
        (r#"{"type":"text"}"#, "/type"),
        (r#"{"pattern":"(?=a)"}"#, "look-around"),
        ("[]", "an object"),
    ] {
        assert_refused(Json, schema, cause);
    }
}

#[test]
fn whitespace_and_key_order_make_no_other_schema() {
    let canonical = |text| parse(Json, text).canonical().to_vec();
    assert_eq!(canonical(r#"{"type":"number","minimum":1}"#), canonical("{ \"minimum\": 1.0,\n\"type\": \"number\" }"));
    assert_ne!(canonical(r#"{"minimum":1}"#), canonical(r#"{"minimum":10}"#));
}

#[test]
fn a_check_that_would_not_end_is_given_up_and_never_counts_as_a_pass() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_gives_up(&parse(Json, "true"), nested(100_000), "deeper");
    assert_gives_up(&parse(Json, r##"{"not":{"$ref":"#"}}"##), "1", "limit");
    let looping = format!(r##"{{"title":"{}","anyOf":[{{"$ref":"#"}}]}}"##, "x".repeat(9000));
    assert_gives_up(&parse(Json, &looping), "1", "deeper");
    let doubling = r##"{"allOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]}"##;
    assert_gives_up(&parse(Json, doubling), nested(60), "steps");
    assert_eq!(violation(&parse(Json, r##"{"items":{"$ref":"#"}}"##), nested(128)), None);
}
