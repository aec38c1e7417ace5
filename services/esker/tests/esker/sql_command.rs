//! SQL with the real broker under it.

use crate::commands::Site;

#[tokio::test]
async fn show_tables_json_and_explain_work_on_real_topics() {
    let site = Site::start().await;
    for words in ["produce b", "produce a", "produce acme/eu/c"] {
        site.pipe("{\"o\":{\"n\":1.50}}\n", words).await.done();
    }
    let script = "show tables; show tables from acme.eu; select _value->'o'->>'n' as n from a";
    assert_eq!(site.pipe(script, "sql --output csv").await.done(), "name\na\nb\nname\nc\nn\n1.50\n");

    // A file without typed columns is read through the broker's cursor.
    site.run("topic create raw --columns none").await.done();
    site.pipe("{}\n", "produce raw").await.done();
    site.run("topic offload raw").await.done();
    let plan = site.pipe("explain analyze select _value from raw", "sql --output csv").await.done();
    assert!(plan.contains("public/default/raw,\"files_read=1, files_skipped=0,"), "{plan}");
    assert!(!plan.contains("bucket_requests=0"), "{plan}");
}

#[tokio::test]
async fn a_query_that_is_cut_by_its_timeout_fails_in_every_form() {
    let site = Site::start().await;
    let endless = "select value from range(1000000000000000) where value < 10000 or value % 7 = 8";
    for form in ["table", "csv", "json", "jsonl"] {
        let outcome = site.pipe(endless, &format!("sql --timeout 300ms --output {form}")).await;
        outcome.assert_ends(1, &["time limit of 300ms"]);
    }
    site.pipe("select 1", "sql --timeout 1h").await.assert_ends(1, &["at most 10m", "--sql-timeout"]);
}
