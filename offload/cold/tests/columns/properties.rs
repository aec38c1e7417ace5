use std::slice;

use esker_cold::Columns;
use esker_cold::columns::ShownField;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{batch, cells, from_storage, observed};

const VALUES: &[&str] = &[
    "null",
    "true",
    "0",
    "-12",
    "12.0",
    "12.50",
    "-1e-9",
    "9007199254740992",
    "9007199254740993",
    "1e999",
    r#""plain text of more than eight bytes, é""#,
    r#""a\t\u0041""#,
    r#"{"k":[1,"}"]}"#,
];

fn object() -> impl Strategy<Value = String> {
    let member = (select(&["a", "b", "A"][..]), select(VALUES)).prop_map(|(key, value)| format!(r#""{key}":{value}"#));
    prop::collection::vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(",")))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn sql_shows_the_same_however_records_were_split_and_stored(
        groups in prop::collection::vec(prop::collection::vec(object(), 1..3), 1..4),
    ) {
        let fields = ShownField::union(&[observed(&[&batch(&groups.concat())])]);
        let mut columns = Columns::default();
        for batch in groups.iter().map(|group| batch(group)) {
            let earlier = columns.clone();
            prop_assert_eq!(columns.observe(&batch), earlier.extract(&batch).is_none());
            prop_assert!(columns.extends(&earlier));
            for (field, hot) in fields.iter().zip(ShownField::extract(&fields, &columns, &batch).unwrap()) {
                prop_assert_eq!(&from_storage(field, &columns, &batch), &hot);
            }
        }
        prop_assert_eq!(ShownField::union(slice::from_ref(&columns)), fields);
    }

    #[test]
    fn a_mangled_object_has_fields_exactly_when_it_is_still_json(
        object in object(),
        at in any::<prop::sample::Index>(),
        byte in select(&b"\"\\{}[],:0-+.eEu \n\x01\xff"[..]),
        removed in 0..2usize,
    ) {
        let mut value = format!(r#"{{"first":1{}{}"#, if object == "{}" { "" } else { "," }, &object[1..]).into_bytes();
        let at = at.index(value.len());
        value.splice(at..at + removed, [byte]);
        let has_fields = observed(&[&batch(&[&value])]).keys().next().is_some();
        prop_assert_eq!(has_fields, esker_types::json::is_json(&value));
    }

    #[test]
    fn any_string_and_any_double_come_back_as_they_were(text in any::<String>(), number in prop::num::f64::NORMAL) {
        let batch = batch(&[serde_json::json!({ "text": format!("{text}\n\u{1}"), "number": number }).to_string()]);
        let arrays = observed(&[&batch]).extract(&batch).unwrap();
        prop_assert_eq!(cells(&arrays[0]), [format!("{text}\n\u{1}")]);
        prop_assert_eq!(arrays[1].as_ref(), &arrow::array::Float64Array::from(vec![number]) as &dyn arrow::array::Array);
    }
}
