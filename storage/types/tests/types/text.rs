use esker_types::units::{format_size, parse_size};
use esker_types::{ErrorCode, Offset, Position, Timestamp, TopicName, json};

#[test]
fn names_are_kept_apart_or_refused_with_the_cause() {
    let parse = |text: &str| text.parse::<TopicName>();
    assert_eq!(parse("Orders.v1").unwrap().as_str(), "public/default/Orders.v1");
    assert_ne!(parse("a").unwrap(), parse("A").unwrap());
    let long = "x".repeat(250);
    let refused = [
        ("", "empty"),
        ("a b", "' '"),
        ("50%", "'%'"),
        ("..", "path"),
        ("t/../x", "path"),
        ("заказ", "'з'"),
        ("a/b", "TENANT/NAMESPACE/NAME"),
        (&long, "249"),
    ];
    for (text, cause) in refused {
        let error = parse(text).unwrap_err();
        assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_names_slot_never_changes() {
    assert_eq!(["orders", "a/b/c"].map(|name| name.parse::<TopicName>().unwrap().slot().0), [692, 800]);
}

#[test]
fn positions_parse_and_print_alike() {
    let cases = [
        ("earliest", Position::Earliest),
        ("latest", Position::Latest),
        ("42", Position::Offset(Offset(42))),
        ("1970-01-01T00:00:01.500Z", Position::Time(Timestamp(1_500_000))),
    ];
    for (text, position) in cases {
        assert_eq!((text.parse(), position.to_string().as_str()), (Ok(position), text));
    }
    assert_eq!("1970-01-01T02:00:00+02:00".parse(), Ok(Position::Time(Timestamp(0))));
    for bad in ["", "-1", "+1", "1.5", "first", "2026-01-01", "9223372036854775808"] {
        assert!(bad.parse::<Position>().unwrap_err().message.contains("is not a position"), "{bad}");
    }
}

#[test]
fn sizes_take_binary_and_decimal_units() {
    for (text, bytes) in [("7", 7), ("64MiB", 64 << 20), ("1.5 gib", 3 << 29), ("2MB", 2_000_000)] {
        assert_eq!(parse_size(text), Ok(bytes));
    }
    for bad in ["", "MiB", "-1", "1.5", "8M", "99999999999PiB"] {
        assert!(parse_size(bad).is_err(), "{bad}");
    }
    assert_eq!([0, 1536, 5 << 20].map(format_size), ["0 B", "1.5 KiB", "5 MiB"]);
}

#[test]
fn nesting_is_counted_outside_strings_only() {
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    assert!(json::is_json(nested(128).as_bytes()));
    assert!(json::check_nesting(nested(129).as_bytes()).is_err());
    assert!(json::is_json(format!(r#"["\"{}"]"#, "[".repeat(500)).as_bytes()));
}

#[test]
fn error_codes_keep_their_names() {
    let codes = [ErrorCode::InvalidRequest, ErrorCode::TooLarge, ErrorCode::OutcomeUnknown, ErrorCode::Internal];
    assert_eq!(codes.map(ErrorCode::name), ["invalid_request", "too_large", "outcome_unknown", "internal"]);
    assert_eq!(codes.map(|code| ErrorCode::from_name(code.name())), codes.map(Some));
}
