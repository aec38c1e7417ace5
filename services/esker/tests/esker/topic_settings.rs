//! Partitions and retention, through the real binary.

use crate::commands::{Site, lines};

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn an_import_into_a_partitioned_topic_resumes_and_is_read_and_queried_whole() {
    let (site, text) = (Site::start().await, lines(900));
    site.write("part.jsonl", &lines(500));
    site.write("all.jsonl", &text);
    site.write("other.jsonl", &text.replacen("12.50", "12.51", 1));
    site.run("topic create t --partitions 3").await.done();
    site.run("produce t part.jsonl --key-field n --import-id i").await.done();
    site.run("topic offload t").await.done();
    site.run("topic create t --partitions 5").await.assert_ends(1, &["--update"]);
    site.run("topic create t --partitions 5 --update").await.done();
    site.run("produce t other.jsonl --key-field n --import-id i").await.assert_ends(1, &["same ones"]);
    site.run("produce t all.jsonl --key-field n --import-id i").await.assert_ends(0, &["Stored 400 records"]);

    assert!(sorted(&site.run("read t").await.done()) == sorted(&text));
    assert_eq!(site.run("read t --output json").await.done().matches("\"partition\":").count(), 900);
    site.run("read t --from 3").await.assert_ends(1, &["is partitioned"]);
    assert!(site.run("topic info t").await.done().contains("900 records in 5 partitions"));
    let query = "select count(*) as n, count(distinct _partition) as p, sum(n) as s from t";
    assert_eq!(site.pipe(query, "sql --output csv").await.done().lines().nth(1), Some("900,5,404550"));
}

#[tokio::test]
async fn an_import_resumes_after_its_first_records_have_expired_and_sql_does_not_see_them() {
    let site = Site::start().await;
    site.write("part.jsonl", &lines(500));
    site.write("all.jsonl", &lines(600));
    site.run("produce t part.jsonl --import-id i").await.done();
    site.run("topic offload t").await.done();
    site.run("topic create t --retention-size 4KiB --update").await.done();
    while site.run("topic info t").await.done().contains("offsets 0 to") {}
    site.run("topic create t --retention-size forever --update").await.done();
    site.run("produce t all.jsonl --import-id i").await.assert_ends(0, &["expired", "Stored 100 records"]);

    let kept = site.run("read t").await.done();
    let count = kept.lines().count();
    assert!((101..600).contains(&count) && lines(600).ends_with(&kept));
    let answer = site.pipe("select count(*) as c, min(n) as m from t", "sql --output csv").await.done();
    assert_eq!(answer.lines().nth(1), Some(&*format!("{count},{}", 600 - count)));
}
