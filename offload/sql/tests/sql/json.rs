//! The JSON operators and functions.

use esker_types::ErrorCode;

use crate::world::Tier::{Hot, Typed};
use crate::world::{World, values};

const ORDER: &str = r#" {"id": 1, "id": 12345678901234567890123.50, "userId": "u", "none": null, "a.b": true,
    "$ref": -7, "caf\u00e9": "a\n\"\ud83d\ude00", "n": 1,
    "customer": {"name": "Ada", "tags": [ "x", {"deep": [1e999, 2.50]}, [] ]}} "#;

#[tokio::test]
async fn operators_and_functions_reach_any_value_and_keep_its_digits() {
    let world = World::new().await;
    for tier in [Hot, Typed] {
        world.topic("t", &[(tier, values([ORDER]))]).await;
        for (select, row) in [
            ("_value->>'id'", "12345678901234567890123.50"),
            ("_value->'userId', t._value ->> 'userId', _value->>'userid'", r#""u",u,NULL"#),
            ("_value->'none', _value->>'none', _value->'absent', _value->null, null->'a'", "null,NULL,NULL,NULL,NULL"),
            (r#"_value->>'a.b', _value->>'$."a.b"', _value->>'$ref'"#, "true,true,-7"),
            ("_value->>'café'", "a\n\"😀"),
            ("_value->'customer'->'tags'->1->'deep'->>0", "1e999"),
            ("customer->'tags'->>-3, customer->'tags'->-4, customer->'tags'->3, customer->0", "x,NULL,NULL,NULL"),
            ("customer->'tags'->n, customer->>lower('NAME' || repeat('x', n - 1))", r#"{"deep": [1e999, 2.50]},Ada"#),
            ("json_extract(_value, '$.customer.name'), json_extract_string(customer, '$.tags[0]')", r#""Ada",x"#),
            ("json_extract(customer, '$.tags[1].deep[#-1]'), json_extract(' 1.0 ', '$')", "2.50,1.0"),
            ("json_array_length(customer->'tags'), json_array_length(customer, '$.tags[2]')", "3,0"),
            ("json_array_length(_value), json_array_length(_value, '$.absent')", "0,NULL"),
            ("json_type(_value), json_type(customer, '$.tags'), json_type(_value->'userId')", "OBJECT,ARRAY,VARCHAR"),
            ("json_type(n), json_type('-1'), json_type('1.0'), json_type('true')", "UBIGINT,BIGINT,DOUBLE,BOOLEAN"),
            ("json_type('null') is null, json_valid(_value), json_valid(null)", "false,true,NULL"),
            ("(_value->>'$ref')::int + 1", "-6"),
            ("'<' || _value->'customer'->>'name' || ' ' || _value->>'userId' || '>'", "<Ada u>"),
            ("_value->>('user' || 'Id')", "u"),
        ] {
            assert_eq!(world.rows(&format!("select {select} from t")).await, row, "{select} on {tier:?}");
        }
    }
}

#[tokio::test]
async fn arrows_bind_tighter_than_comparisons() {
    let world = World::new().await;
    let batch = || values([r#"{"o":{"a":"x"}}"#, r#"{"o":{"a":"y"}}"#, "{}"]);
    world.topic("t", &[(Typed, batch()), (Hot, batch())]).await;
    for (condition, offsets) in [
        ("o->>'a' = 'x'", "0; 3"),
        ("'y' = _value->'o'->>'a' and _offset > 1", "4"),
        ("not o->>'a' <> 'x' or o->>'a' is null", "0; 2; 3; 5"),
        ("o->>'a' in ('y', 'z')", "1; 4"),
        ("o->>'a' like 'x%'", "0; 3"),
        ("o->>'a' between 'y' and 'z'", "1; 4"),
    ] {
        assert_eq!(world.rows(&format!("select _offset from t where {condition}")).await, offsets, "{condition}");
    }
    let grouped = "select _value->'o'->>'a', count(*) from t group by _value->'o'->>'a' order by 1";
    assert_eq!(world.rows(grouped).await, "x,2; y,2; NULL,2");
}

#[tokio::test]
async fn a_value_that_is_not_json_gives_null() {
    let (world, deep) = (World::new().await, "[".repeat(100_000));
    let broken: [&[u8]; 9] =
        [b"", b"a", b"{\"a\":1", b"{\"a\":1} x", b"{\"a\":\"\xff\"}", b"[1,]", b"[1] [", b"01", deep.as_bytes()];
    world.topic("t", &[(Typed, values(broken)), (Hot, values(broken))]).await;
    let sql = "select count(*), count(_value->'a'), count(_value->>0), count(_value->-1), count(json_type(_value)),
        count(json_array_length(_value)) from t where not json_valid(_value)";
    assert_eq!(world.rows(sql).await, "18,0,0,0,0,0");
}

#[tokio::test]
async fn a_bad_path_or_argument_is_refused_even_without_rows() {
    let world = World::new().await;
    world.topic("t", &[]).await;
    for (call, cause) in [
        ("_value->'$.a[x]'", "[x]"),
        ("_value->>'$.a.*'", "wildcards"),
        ("json_type(_value, '$..a')", "JSON path"),
        ("json_extract(_value)", "takes JSON"),
        ("_value->1.5", "takes JSON"),
        ("_publish_time->'a'", "takes JSON"),
    ] {
        let error = world.error(&format!("select {call} from t")).await;
        assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(cause), "{call}: {error:?}");
    }
}
