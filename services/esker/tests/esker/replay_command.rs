//! `esker read` of some records, and `esker replay`.

use serde_json::Value;

use crate::commands::Site;

const LINES: [&str; 4] = [
    "{\"id\":\"a\",\"at\":\"2020-01-01T00:00:00Z\"}\n",
    "{\"id\":\"-1\",\"at\":\"2020-01-02T00:00:00Z\"}\n",
    "{\"id\":\"a\",\"at\":\"2020-01-03T00:00:00Z\"}\n",
    "{\"id\":\"c\",\"at\":\"2020-01-04T00:00:00Z\"}\n",
];

async fn filled() -> Site {
    let site = Site::start().await;
    site.pipe(&LINES.concat(), "produce t --key-field id --time-field at").await.done();
    site
}

#[tokio::test]
async fn read_picks_one_key_or_the_latest_of_each() {
    let site = filled().await;
    assert_eq!(site.run("read t --key a").await.done(), [LINES[0], LINES[2]].concat());
    assert_eq!(site.run("read t --key -1").await.done(), LINES[1]);
    assert_eq!(site.run("read t --compacted").await.done(), LINES[1..].concat());
    site.run("read t --from-version 2").await.assert_ends(2, &["--key"]);
}

#[tokio::test]
async fn replay_copies_a_range_with_its_keys_and_times_and_never_into_its_source() {
    let site = filled().await;
    site.run("replay t copy --from 1 --to 3 --rate 100").await.assert_ends(0, &["Copied 2 records"]);
    assert_eq!(site.run("read copy").await.done(), LINES[1..3].concat());
    let copy: Value = serde_json::from_str(&site.run("read copy --key a --output json").await.done()).unwrap();
    assert_eq!(copy["event_time"], "2020-01-03T00:00:00Z");
    site.run("replay t t").await.assert_ends(1, &["its own copies"]);
    site.run("replay missing other").await.assert_ends(1, &["missing"]);
    assert_eq!(site.run("read t").await.done(), LINES.concat());
}

#[tokio::test]
async fn an_erased_key_is_gone_from_reads_and_sql_before_and_after_its_file_is_rewritten() {
    let site = filled().await;
    site.run("topic offload t").await.done();
    site.run("topic erase t --key a").await.assert_ends(0, &["every file by 20"]);
    for _ in 0..2 {
        assert_eq!(site.run("read t").await.done(), [LINES[1], LINES[3]].concat());
        assert_eq!(site.pipe("select _offset, id from t", "sql --output csv").await.done(), "_offset,id\n1,-1\n3,c\n");
        site.run("topic offload t").await.done();
    }
    site.run("topic erase missing --key a").await.assert_ends(1, &["missing"]);
    site.run("topic erase t").await.assert_ends(2, &["--key"]);
}
