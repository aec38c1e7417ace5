//! `esker consume`, through the real binary.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use esker_components::Fault;
use esker_loadtests::wait_until;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;
use tokio::sync::Notify;

use crate::client_producers::Detour;
use crate::commands::{Outcome, Site, lines};
use crate::subscription_command::{figures, info};

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Each of its three records is more than a pipe holds.
async fn stuck_on_its_output(site: &Site, ack_timeout: &str, url: &str) -> Child {
    site.pipe(&format!("{}\n", "x".repeat(1_100_000)).repeat(3), "produce t").await.done();
    site.run(&format!("subscription create t s --ack-timeout {ack_timeout}")).await.done();
    let mut consumer = site.spawn(&format!("consume t -s s --limit 3 --url {url}"));
    BufReader::new(consumer.stdout.as_mut().unwrap()).fill_buf().await.unwrap();
    consumer
}

#[tokio::test]
async fn each_run_takes_only_its_limit_and_the_next_goes_on_from_there() {
    let (site, text) = (Site::start().await, lines(2_500));
    site.pipe(&text, "produce t").await.done();
    site.run("topic offload t").await.done();
    let first = site.run("consume t --subscription s --type exclusive --limit 1200").await;
    first.assert_ends(0, &["Created exclusive subscription s"]);
    assert!(first.done() == lines(1200));
    assert_eq!(figures(&site, "t s", ["backlog", "delivered", "in_flight"]).await, [1300, 1200, 0]);

    let record = site.run("consume t -s s --limit 1 --output json").await.done();
    let record: Value = serde_json::from_str(&record).unwrap();
    assert_eq!([&record["offset"], &record["value"]["n"], &record["delivery"]], [1200, 1200, 1]);
    assert!(site.run("consume t -s s --limit 1299").await.done() == text[lines(1201).len()..]);
    assert_eq!(site.run("consume t -s s --idle-timeout 50ms").await.done(), "");
    site.run("consume t -s s --type shared").await.assert_ends(1, &["exclusive, not shared"]);
}

#[tokio::test]
async fn a_closed_pipe_or_a_signal_leaves_and_acknowledges_nothing_that_was_not_written() {
    for interrupt in [None, Some(Signal::INT)] {
        let site = Site::start().await;
        let mut consumer = stuck_on_its_output(&site, "1h", site.server.url()).await;
        let output = consumer.stdout.take();
        match interrupt {
            Some(interrupt) => signal(&consumer, interrupt),
            None => drop(output),
        }
        Outcome::of(consumer).await.assert_ends(0, &[]);
        assert_eq!(figures(&site, "t s", ["backlog", "in_flight"]).await, [3, 0]);
        assert_eq!(info(&site, "t s").await["consumers"], json!([]));
    }
}

#[tokio::test]
async fn a_batch_that_a_slow_reader_holds_up_is_extended() {
    let site = Site::start().await;
    let (detour, extended) = (Detour::to(&site).await, Arc::new(Notify::new()));
    let seen = extended.clone();
    detour.proxy.inject(move |request| {
        if request.uri.path().ends_with("/extend") {
            seen.notify_one();
        }
        Fault::None
    });
    let consumer = stuck_on_its_output(&site, "1s", detour.proxy.address()).await;
    tokio::time::timeout(Duration::from_secs(120), extended.notified()).await.unwrap();
    Outcome::of(consumer).await.done();
    assert_eq!(figures(&site, "t s", ["backlog"]).await, [0]);
}

#[tokio::test]
async fn a_waiting_consumer_gets_new_records_excludes_another_and_ends_cleanly() {
    let site = Site::start().await;
    site.pipe("old\n", "produce t").await.done();
    let mut consumer = site.spawn("consume t -s s --type exclusive --from latest --consumer first");
    let joined = async || {
        let listed = site.run("subscription list t --output json").await.done();
        ensure!(listed.contains("\"first\""));
        Ok(())
    };
    wait_until("it has joined", joined).await.unwrap();
    site.run("consume t -s s").await.assert_ends(1, &["first"]);
    site.pipe("new\n", "produce t").await.done();
    let mut output = BufReader::new(consumer.stdout.take().unwrap()).lines();
    assert_eq!(output.next_line().await.unwrap().unwrap(), "new");
    signal(&consumer, Signal::TERM);
    Outcome::of(consumer).await.assert_ends(0, &[]);
    let info = info(&site, "t s").await;
    assert_eq!((&info["backlog"], &info["consumers"]), (&json!(0), &json!([])));
}

#[tokio::test]
async fn one_subscription_takes_several_topics_or_a_pattern() {
    let site = Site::start().await;
    site.run("topic create eu-b --partitions 2").await.done();
    for (topic, text) in [("eu-a", "a\n"), ("eu-b", "b\nb\n"), ("us", "c\n")] {
        site.pipe(text, &format!("produce {topic}")).await.done();
    }
    assert_eq!(sorted(&site.run("consume --pattern eu-.* -s eu --limit 3").await.done()), ["a", "b", "b"]);
    assert_eq!(sorted(&site.run("consume us eu-a -s two --limit 2").await.done()), ["a", "c"]);
    site.pipe("d\ne\n", "produce us").await.done();
    assert_eq!(site.run("consume eu-a us -s two --limit 1").await.done(), "d\n");
    assert_eq!(site.run("consume public/default -s two --limit 1").await.done(), "e\n");

    site.run("consume us eu-b -s two").await.assert_ends(1, &["covers other topics"]);
    site.run("consume --pattern ( -s bad").await.assert_ends(1, &["regex"]);
    site.run("consume us a/b/c -s two").await.assert_ends(2, &["a/b/c is not a topic of public/default"]);
    site.run("consume us --pattern x -s two").await.assert_ends(2, &["not both"]);
}

#[tokio::test]
async fn a_delayed_record_is_readable_at_once_but_consumed_only_when_due() {
    let site = Site::start().await;
    site.pipe("far\n", "produce t --deliver-at 2999-01-01T00:00:00Z").await.done();
    site.pipe("later\n", "produce t --delay 1h").await.done();
    site.pipe("soon\n", "produce t --delay 200ms").await.done();
    assert_eq!(site.run("read t").await.done(), "far\nlater\nsoon\n");
    assert_eq!(site.run("consume t -s s --limit 1").await.done(), "soon\n");
    assert_eq!(figures(&site, "t s", ["backlog", "delayed"]).await, [2, 2]);
    site.run("produce t --delay 1h --deliver-at 2999-01-01T00:00:00Z").await.assert_ends(2, &["cannot be used with"]);
}
