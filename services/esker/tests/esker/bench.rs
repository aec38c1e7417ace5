//! The queue benchmarks fail unless every record comes as promised, so at a small size they are tests.

use std::fmt::Write;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

async fn bench(directory: &TempDir, words: &str) -> Result<Value, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_esker"));
    command.args(["bench", "--dir", ".", "--output", "json"]).args(words.split(' ')).current_dir(directory);
    let output = command.kill_on_drop(true).output().await.unwrap();
    match output.status.success() {
        true => Ok(serde_json::from_slice(&output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

#[tokio::test]
async fn workers_that_join_leave_and_crash_keep_each_keys_order_on_a_log_in_the_bucket() {
    let (directory, mut lines) = (TempDir::new().unwrap(), String::new());
    for flight in 0..3000 {
        let aircraft = if flight % 100 == 0 { "null".into() } else { format!(r#""N{}""#, flight * flight % 101) };
        writeln!(lines, r#"{{"flight":{flight},"aircraft":{aircraft}}}"#).unwrap();
    }
    std::fs::write(directory.path().join("log.jsonl"), lines).unwrap();
    let report = bench(&directory, "--workers log.jsonl --key-field aircraft").await.unwrap();
    assert_eq!([&report["records"], &report["keys"], &report["records_without_key"]], [3000, 51, 30]);
    for (count, least) in [("leaves", 1), ("crashes", 1), ("nacks", 1), ("deliveries", 3001)] {
        assert!(report[count].as_u64().unwrap() >= least, "{report}");
    }
}

#[tokio::test]
async fn workers_are_not_started_on_a_broken_or_empty_file() {
    let directory = TempDir::new().unwrap();
    for (text, cause) in [("{\"k\":1}\n{\"k\":\n", "line 2"), ("", "holds no records")] {
        std::fs::write(directory.path().join("log.jsonl"), text).unwrap();
        let complaint = bench(&directory, "--workers log.jsonl --key-field k").await.unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
    }
}

#[tokio::test]
async fn a_flag_of_another_benchmark_is_refused() {
    for words in ["--queue --gaps 3", "--queue --repeats 3", "--size 1KB --key-field k"] {
        let complaint = bench(&TempDir::new().unwrap(), words).await.unwrap_err();
        assert!(complaint.contains("cannot be used with"), "{complaint}");
    }
}

#[tokio::test]
async fn a_shared_subscription_gives_each_record_once_from_either_tier() {
    let report = bench(&TempDir::new().unwrap(), "--queue --size 200KB --record-size 100 --batch 100").await.unwrap();
    assert_eq!([&report["hot_subscription"]["bytes"], &report["cold_subscription"]["bytes"]], [200_000; 2]);
}

#[tokio::test]
async fn both_protocols_give_each_record_once() {
    let report = bench(&TempDir::new().unwrap(), "--pulsar --size 200KB --record-size 100 --batch 100").await.unwrap();
    assert_eq!([&report["consume"]["native"]["bytes"], &report["consume"]["pulsar"]["bytes"]], [200_000; 2]);
}

#[tokio::test]
async fn a_quiet_tenant_is_measured_beside_one_that_is_held_to_its_quotas() {
    let report =
        bench(&TempDir::new().unwrap(), "--isolation --size 1MB --batch 100 --seconds 1 --rounds 1").await.unwrap();
    for case in report["cases"].as_array().unwrap() {
        assert!(case["quiet_tenant"]["latency_ms"]["samples"].as_u64().unwrap() > 0, "{case}");
    }
}

#[tokio::test]
#[ignore = "needs etcd and minio"]
async fn ack_gaps_and_delayed_records_survive_a_failover() {
    let words = "--queue-failover --gaps 3000 --delayed 70000 -- --shards 2";
    let report = bench(&TempDir::new().unwrap(), words).await.unwrap();
    assert_eq!(report["gaps"]["case"]["delivered_after"], 3000);
    assert!(report["delayed"]["case"]["open_at_failover"].as_u64().unwrap() >= 69_300, "{report}");
}

async fn suite(words: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_esker"));
    let output = command.arg("bench").args(words.split(' ')).args(["--output", "json"]).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[tokio::test]
async fn many_topics_and_readers_each_get_their_own_records() {
    let report = suite("scale --topics 300 --active 20 --readers 50 --seconds 1 --size 1MB").await;
    assert_eq!(judged(&report), 14, "{report}");
}

fn judged(report: &Value) -> usize {
    report["findings"].as_array().unwrap().iter().filter(|finding| finding["met"].is_boolean()).count()
}

#[tokio::test]
#[ignore = "needs minio"]
async fn the_first_record_after_a_cold_seek_takes_three_requests_at_most() {
    let report = suite("tiers --buckets remote --size 70MB --rounds 1").await;
    let findings = report["findings"].as_array().unwrap().iter();
    let counts_a_seek = |name: &str| name.starts_with("Cold seek") && name.ends_with("requests");
    let seeks: Vec<_> = findings.filter(|finding| counts_a_seek(finding["name"].as_str().unwrap())).collect();
    assert!(seeks.len() == 2 && seeks.iter().all(|seek| seek["met"] == true && seek["rounds"][0] != 0.0), "{report}");
}

#[tokio::test]
async fn the_comparison_judges_no_ratio_without_a_peer() {
    let report = suite("peers --systems esker --records 1KiB --copies 1 --batch 10 --seconds 1 --rounds 1").await;
    let case = &report["cases"][0];
    assert!(case["entries"][0]["rounds"][0]["end_to_end"]["bytes"].as_u64().unwrap() >= 10 * 1024);
    assert!(case["goals"][0][1]["met"].is_null(), "{report}");
}

#[tokio::test]
async fn transactions_a_link_and_kafka_store_each_record_once() {
    for suite in ["transactions", "link", "kafka"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_esker"));
        command.args(["bench", suite, "--records", "10KB", "--size", "15MB", "--rounds", "1"]);
        let output = command.kill_on_drop(true).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(String::from_utf8_lossy(&output.stdout).contains("or more"));
    }
}
