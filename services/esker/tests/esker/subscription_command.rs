//! `esker subscription`, through the real binary.

use anyhow::ensure;
use esker_client::{Receive, SubscriptionRef};
use esker_loadtests::wait_until;
use serde_json::{Value, json};

use crate::commands::Site;

pub async fn info(site: &Site, subscription: &str) -> Value {
    serde_json::from_str(&site.run(&format!("subscription info {subscription} --output json")).await.done()).unwrap()
}

pub async fn figures<const N: usize>(site: &Site, subscription: &str, names: [&str; N]) -> [u64; N] {
    let info = info(site, subscription).await;
    names.map(|name| info[name].as_u64().unwrap())
}

#[tokio::test]
async fn creating_again_resets_nothing_and_an_update_changes_only_what_it_names() {
    let site = Site::start().await;
    let create = r#"subscription create t s --type key-shared --max-per-key 2 --backoff 1s..5m --filter {"key":"a"}"#;
    site.run(create).await.assert_ends(0, &["Created key_shared subscription s"]);
    site.run(create).await.assert_ends(0, &["exists already"]);
    site.run("subscription create t s --ack-timeout 1m").await.assert_ends(1, &["subscription update"]);
    site.run("subscription update t s --ack-timeout 1m --unset filter,max-per-key").await.done();
    let backoff = json!({"min": "1s", "max": "5m"});
    let expected = json!({"type": "key_shared", "ack_timeout": "1m", "consumer_timeout": "15s", "backoff": backoff});
    assert_eq!(info(&site, "t s").await["config"], expected);

    site.run("subscription delete t s").await.done();
    for words in ["info t s", "update t s --ack-timeout 1m", "delete t s", "seek t s --to 0"] {
        site.run(&format!("subscription {words}")).await.assert_ends(1, &["no subscription s"]);
    }
}

#[tokio::test]
async fn wrong_usage_exits_with_2_and_creates_nothing() {
    let site = Site::start().await;
    for (words, cause) in [
        ("create t s --type queue", "key_shared"),
        ("create t s --backoff 1s", "MIN..MAX"),
        (r#"create t s --filter {"value":1}"#, "unknown field"),
        ("create t s --pattern x", "namespace"),
        ("update t s", "give a setting"),
        ("update t s --max-per-key 1 --unset max-per-key", "--unset"),
        ("skip t s", "--records"),
        ("skip t s --records 1 --to 1", "cannot be used with"),
    ] {
        site.run(&format!("subscription {words}")).await.assert_ends(2, &[cause]);
    }
    assert_eq!(site.run("topic list").await.done(), "");
}

#[tokio::test]
async fn seek_skip_and_redrive_decide_what_comes_next() {
    let site = Site::start().await;
    site.pipe("a\nb\nc\nd\ne\n", "produce t").await.done();
    site.run("subscription create t s --from 1 --max-deliveries 1 --dead-letter-topic dead").await.done();
    site.run("subscription skip t s --records 1").await.assert_ends(0, &["Skipped 1 record "]);
    site.run("subscription skip t s --to 3").await.assert_ends(0, &["Skipped 1 record "]);

    let name = SubscriptionRef::on_topic("t".parse().unwrap(), "s".parse().unwrap());
    let consumer = site.server.client().unwrap().subscription(name).consumer();
    let held = consumer.receive(Receive { wait: std::time::Duration::from_secs(100), ..Receive::default() }).await;
    consumer.nack(held.unwrap(), Default::default()).await.unwrap();
    let all_dead = async || {
        ensure!(figures(&site, "t s", ["dead_lettered"]).await == [2]);
        Ok(())
    };
    wait_until("they are dead letters", all_dead).await.unwrap();
    assert_eq!(site.run("read dead").await.done(), "d\ne\n");
    site.run("subscription redrive t s --limit 1").await.assert_ends(0, &["Sent 1 dead letter "]);
    assert_eq!(site.run("consume t -s s --limit 1").await.done(), "d\n");

    site.run("subscription seek t s --to earliest").await.assert_ends(0, &["backlog is 5 records"]);
    assert_eq!(site.run("consume t -s s --limit 2").await.done(), "a\nb\n");
}

#[tokio::test]
async fn list_and_info_show_each_subscription_once_with_its_figures() {
    let site = Site::start().await;
    site.run("topic create split --partitions 2").await.done();
    site.pipe("a\nb\nc\n", "produce t").await.done();
    for words in ["t s --ack-timeout 1h", "split p", "public/default all --topics t,split"] {
        site.run(&format!("subscription create {words}")).await.done();
    }
    let name = SubscriptionRef::on_topic("t".parse().unwrap(), "s".parse().unwrap());
    let consumer = site.server.client().unwrap().subscription(name).consumer_named("w\u{202e}".parse().unwrap());
    let two = Receive { max: 2, wait: std::time::Duration::from_secs(100), ..Receive::default() };
    consumer.nack(&consumer.receive(two).await.unwrap()[..1], Default::default()).await.unwrap();
    consumer.receive(Receive { max: 1, ..two }).await.unwrap();

    let table = site.run("subscription list").await.done();
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split('│').skip(1).map(str::trim).collect()).collect();
    let rows: Vec<_> = rows.into_iter().filter(|cells| !cells.is_empty()).skip(1).collect();
    let names: Vec<_> = rows.iter().map(|cells| &cells[..2]).collect();
    assert_eq!(names, [["public/default", "all"], ["split", "p"], ["t", "s"]], "{table}");
    assert_eq!([rows[2][3], rows[2][4], rows[2][7], rows[1][6]], ["3", "2", "1", "-"], "{table}");
    assert!(rows[2][6].ends_with('s'), "{table}");

    let shown = site.run("subscription info t s").await.done().split_whitespace().collect::<Vec<_>>().join(" ");
    for part in ["Backlog 3 records, from offset 0", "In flight 2", "Redeliveries 1", r"w\u{202e}: 2 in flight"] {
        assert!(shown.contains(part), "{shown}");
    }
    let listed: Vec<Value> = serde_json::from_str(&site.run("subscription list t -o json").await.done()).unwrap();
    assert_eq!(listed.iter().map(|one| &one["name"]).collect::<Vec<_>>(), ["s", "all"]);
}
