use crate::importing::{assert_refused, records};

fn file(times: &[&str]) -> String {
    times.iter().map(|time| format!("{{\"t\":\"{time}\"}}\n")).collect()
}

fn read(flags: &str, times: &[&str]) -> Vec<String> {
    let records = records(format!("a.jsonl --time-field t {flags}").trim(), file(times));
    records.iter().map(|record| record[1..].split(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn every_clear_spelling_of_an_instant_gives_that_instant() {
    let spellings = [
        "2024-01-31 15:04",
        "2024/1/31 15:04:00",
        "2024-01-31T16:04:00+0100",
        "2024-01-31 10:04:00-05",
        "2024-01-31 15:04:00,000 UTC",
        "31.01.2024 15:04",
        "31/01/2024 15:04",
        "1/31/24 3:04 PM",
        "31-Jan-24 15:04",
        "January 31st, 2024 at 3:04pm",
        "Wed, 31 Jan 2024 15:04:00 GMT",
        "Wed Jan 31 15:04:00 UTC 2024",
        "31/Jan/2024:15:04:00 +0000",
        "20240131T150400Z",
        "20240131150400",
        "1706713440",
        "1706713440000",
        "1706713440000000000",
    ];
    for spelling in spellings {
        assert_eq!(read("", &[spelling]), ["2024-01-31T15:04:00Z"], "{spelling}");
    }
    assert_eq!(read("", &["1706713440.25", "20240131"]), ["2024-01-31T15:04:00.250Z", "2024-01-31T00:00:00Z"]);
    assert_eq!(read("--utc-offset -05:00", &["2024-01-31 12:00 AM"]), ["2024-01-31T05:00:00Z"]);
    assert_eq!(read("--time-format excel", &["45322.333333"]), ["2024-01-31T08:00:00Z"]);
}

#[test]
fn the_order_of_day_and_month_comes_from_an_option_or_another_row_and_is_never_guessed() {
    assert_refused("a.jsonl --time-field t", file(&["01/01/2024", "01/02/2024"]), &["line 2", "01/02/2024", "dmy"]);
    assert_refused("a.csv --time-field t", "t\n01/02/2024\n", &["line 2", "01/02/2024", "--time-format"]);
    assert_eq!(read("--time-format mdy", &["01/02/2024"]), ["2024-01-02T00:00:00Z"]);
    assert_eq!(read("", &["01/02/2024", "13/02/2024"]), ["2024-02-01T00:00:00Z", "2024-02-13T00:00:00Z"]);
    assert_refused("a.jsonl --time-field t", file(&["13/02/2024", "02/13/2024"]), &["line 2", "line 1", "day first"]);
}

#[test]
fn what_is_no_clear_time_is_refused() {
    for time in ["soon", "2024-02-30", "2024-01-31 25:00", "2024-01-31 10:00 CST", "45322", "10:00", "é:é", "1234:"] {
        assert_refused("a.jsonl --time-field t", file(&[time]), &["line 1", time]);
    }
}
