//! `esker serve`'s flags, variables and config file, and `esker demo`.

use std::path::Path;
use std::process::{Command, Output};

use esker_loadtests::{ServerCommand, ServerProcess};

const BINARY: &str = env!("CARGO_BIN_EXE_esker");

fn esker(directory: &Path, arguments: &[&str]) -> Output {
    Command::new(BINARY).current_dir(directory).args(arguments).output().unwrap()
}

#[tokio::test]
async fn a_config_file_as_windows_saves_it_sets_what_no_flag_does() {
    let directory = tempfile::tempdir().unwrap();
    let (config, data) = (directory.path().join("esker.toml"), directory.path().join("from file"));
    let text = format!("\u{feff}data_dir = {data:?}\r\n\r\nlisten = \"not an address\"\r\nSegment-Size = 65536\r\n");
    std::fs::write(&config, text).unwrap();
    let args = vec!["serve".into(), "--config".into(), config.into(), "--listen=127.0.0.1:0".into()];
    let command = ServerCommand { binary: BINARY.into(), args, log: directory.path().join("log") };
    let mut server = ServerProcess::start(command).await.unwrap();
    assert!(data.join("bucket/esker.json").exists());
    server.terminate().await.unwrap();
}

#[test]
fn a_bad_config_file_is_wrong_usage_and_names_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let cases = [
        ("segment-sise = \"8MiB\"", "unknown key \"segment-sise\""),
        ("segment-size = \"lots\"", "segment-size: \"lots\" is not a size"),
        ("memory = 1", "memory: it must be at least 64 MiB"),
        ("segment-age = 60", "segment-age: \"60\" is not a duration"),
        ("data-dir = \"a\"\ndata_dir = \"b\"", "data-dir is set twice"),
        ("[server]\nlisten = 1", "unknown key \"server\""),
        ("listen = 127.0.0.1:8080", "line 1"),
    ];
    for (text, cause) in cases {
        std::fs::write(directory.path().join("esker.toml"), text).unwrap();
        let output = esker(directory.path(), &["serve", "--config", "esker.toml"]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{message}");
        assert!(message.contains("esker.toml") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_variable_beats_the_file_and_a_busy_port_says_what_to_do() {
    let directory = tempfile::tempdir().unwrap();
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap().to_string();
    std::fs::write(directory.path().join("esker.toml"), "listen = \"not an address\"").unwrap();
    let mut command = Command::new(BINARY);
    command.current_dir(directory.path()).arg("serve").env("ESKER_CONFIG", "esker.toml").env("ESKER_LISTEN", &address);
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(message.contains(&format!("cannot listen on {address}; choose another")), "{message}");
}

#[test]
fn no_listener_is_opened_beyond_loopback_unless_that_is_asked_for() {
    let directory = tempfile::tempdir().unwrap();
    for (flags, flag) in [
        (&["--listen=0.0.0.0:0"][..], "--listen"),
        (&["--listen=[::]:0", "--insecure=false"], "--listen"),
        (&["--pulsar-listen=0.0.0.0:0"], "--pulsar-listen"),
        (&["--internal-listen=0.0.0.0:0", "--metadata=etcd://127.0.0.1:1"], "--internal-listen"),
    ] {
        let output = esker(directory.path(), &[&["serve"], flags].concat());
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.starts_with(&format!("error: {flag} ")) && message.contains("add --insecure"), "{message}");
    }
    // The address is kept for documentation, so that the attempt gets as far as the system's refusal.
    std::fs::write(directory.path().join("esker.toml"), "insecure = true").unwrap();
    for leave in ["--insecure", "--config=esker.toml"] {
        let output = esker(directory.path(), &["serve", "--listen=192.0.2.1:0", leave]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains("cannot listen on 192.0.2.1:0"), "{message}");
    }
}

#[tokio::test]
async fn every_line_of_a_json_log_is_an_object_and_so_is_a_last_error() {
    let directory = tempfile::tempdir().unwrap();
    let (data, log) = (directory.path().join("data"), directory.path().join("log"));
    let args = vec![
        "serve".into(),
        "--log-format=json".into(),
        "--listen=127.0.0.1:0".into(),
        "--data-dir".into(),
        data.into(),
    ];
    let command = ServerCommand { binary: BINARY.into(), args, log: log.clone() };
    ServerProcess::start(command).await.unwrap().terminate().await.unwrap();
    let log = std::fs::read_to_string(log).unwrap();
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "starting" && line["node"].is_string()), "{log}");

    let output = esker(directory.path(), &["serve", "--log-format=json", "--listen=nowhere"]);
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&output.stderr).unwrap()["level"], "ERROR");
}

#[test]
fn the_demo_takes_a_file_and_leaves_the_parquet_that_it_points_to() {
    let directory = tempfile::tempdir().unwrap();
    let rows: String = (0..200).map(|row| format!("{row};city {}\r\n", row % 3)).collect();
    std::fs::write(directory.path().join("visits.csv"), format!("id;city\r\n{rows}")).unwrap();
    let output = esker(directory.path(), &["demo", "visits.csv", "--data-dir", "data"]);
    let story = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(story.contains("Read 200 records"), "{story}");
    let file = story.split('\'').find(|quoted| quoted.ends_with(".parquet")).unwrap();
    assert!(std::fs::read(file).unwrap().starts_with(b"PAR1"));
}
