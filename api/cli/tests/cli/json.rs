use esker_cli::import::Format;

use crate::importing::{assert_refused, gzip, open_file, records, resaved};

const LINES: [&str; 2] = [r#"{"id":"é \"1\" ]","total":12.50}"#, r#"{"id":2,"tags":[1e3,{}]}"#];

#[test]
fn a_line_is_stored_byte_for_byte_however_the_file_is_saved() {
    let lines = [r#" { "a" : 12.50, "a":"\u00e9 é" } "#, "[1, 2]", "null", "1e999"];
    for bytes in resaved(&(lines.join("\n\n") + "\n")) {
        assert_eq!(records("a.jsonl", &bytes), lines);
        assert_eq!(records("no-extension", &bytes), lines);
    }
}

#[test]
fn an_array_or_pretty_printing_gives_the_same_records_as_lines() {
    let pretty = LINES.map(|line| line.replace(',', ",\n  ").replace('{', "{\n  ").replace(':', ": "));
    let forms = [
        format!("[{}]", LINES.join(",")),
        format!("[\n{}\n]\n", pretty.join(",\n")),
        pretty.join("\n"),
        LINES.concat(),
    ];
    for bytes in forms.iter().flat_map(|form| resaved(form)) {
        assert_eq!(records("no-extension", bytes), LINES);
    }
    assert_eq!(records("a.json", "[\n1,\"a\" ,true]"), ["1", "\"a\"", "true"]);
    assert_eq!(records("a.jsonl", "[{}]\n[{}, {}]\n"), ["[{}]", "[{}, {}]"]);
}

#[test]
fn an_array_on_one_line_may_be_longer_than_a_record() {
    let element = format!("{{\"a\":\"{}\"}}", "x".repeat(1 << 20));
    assert_eq!(records("a.json", format!("[{}]", [&*element; 6].join(","))), vec![element; 6]);
}

#[test]
fn a_null_or_missing_field_gives_no_key_and_no_time() {
    let lines = [r#"{"k":"a\tb","t":"2026-01-01T01:00:00+01:00"}"#, r#"{"k":1.50,"t":null}"#, r#"{"n":{"k":1}}"#, "7"];
    let prefixes = ["[a\tb] @2026-01-01T00:00:00Z ", "[1.50] ", "", ""];
    let expected: Vec<_> = prefixes.iter().zip(lines).map(|(prefix, line)| format!("{prefix}{line}")).collect();
    assert_eq!(records("a.jsonl --key-field k --time-field t", lines.join("\n")), expected);
}

#[test]
fn a_field_that_no_record_has_is_refused_with_those_that_exist() {
    assert_refused("a.jsonl --key-field ID", LINES.join("\n"), &["\"ID\"", r#""id", "total", "tags""#]);
    assert_refused("a.jsonl --key-field tags", LINES.join("\n"), &["line 2", "not text or a number"]);
    assert_refused("a.jsonl --types id=text", LINES.join("\n"), &["--types"]);
}

#[test]
fn malformed_json_is_refused_at_its_line() {
    assert_refused("a.jsonl", "{}\n\n{\"a\":1,}\n", &["line 3", "not valid JSON"]);
    assert_refused("a.jsonl", "{\"a\":\n{}\n{}\n", &["line 1", "cut short"]);
    assert_refused("a.json", "[\n{},\n{\n\"a\": 1 2\n}]", &["line 4", "not valid JSON"]);
    assert_refused("a.json", "[\n{},\n{}", &["line 3", "not closed"]);
    assert_refused("a.json", "[\n{}\n{}]", &["line 3", "comma"]);
    assert_refused("a.jsonl", format!("1\n{}{}", "[".repeat(129), "]".repeat(129)), &["line 2", "128"]);
    assert_refused("a.jsonl", format!("1\n\"{}\"\n", "x".repeat((5 << 20) - 1)), &["line 2", "5 MiB"]);
}

#[test]
fn cut_or_damaged_gzip_is_refused() {
    let mut packed = gzip(LINES.join("\n").as_bytes());
    assert_refused("a.gz", &packed[..packed.len() - 3], &["gzip", "cut short"]);
    let checksum = packed.len() - 6;
    packed[checksum] ^= 1;
    assert_refused("a.gz", packed, &["gzip", "damaged"]);
}

#[test]
fn a_binary_file_is_refused_as_what_it_is() {
    assert_refused("a.csv", b"PK\x03\x04\x14\0\x06\0", &["spreadsheet", "CSV"]);
    assert_refused("a.bin", (0..=255).collect::<Vec<u8>>(), &["binary"]);
}

#[test]
fn logs_and_prose_stay_plain_lines() {
    let texts = [
        "2026-01-01 10:00:00,123 INFO up\n2026-01-01 10:00:01,456 INFO down",
        "[INFO] up\n[WARN] down",
        "[1] started\n[2] stopped",
        "Hello, world\nGoodbye, world",
        " padded \n\n50%\r100%",
    ];
    for text in texts {
        assert_eq!(open_file("a.txt", text).unwrap().findings().format, Format::Lines, "{text}");
        assert_eq!(records("a.txt", text).join("\n"), text);
    }
    assert_eq!(records("a.csv --format lines", "a,b\r\n1,2\r\n"), ["a,b", "1,2"]);
}
