//! A crash test is only as good as its notice of a server that misbehaves; shell scripts stand in for one.

use esker_loadtests::{ServerCommand, ServerProcess};
use tempfile::TempDir;

const LISTEN: &str = "echo listening on http://127.0.0.1:1; while :; do sleep 0.05; done";

async fn start(directory: &TempDir, script: &str) -> anyhow::Result<ServerProcess> {
    let (args, log) = (vec!["-c".into(), script.into()], directory.path().join("log"));
    ServerProcess::start(ServerCommand { binary: "sh".into(), args, log }).await
}

#[tokio::test]
async fn a_server_that_fails_to_start_is_reported_with_its_log() {
    let directory = TempDir::new().unwrap();
    let error = start(&directory, "echo no such bucket >&2; exit 1").await.err().unwrap();
    assert!(error.to_string().contains("no such bucket"), "{error}");
}

#[tokio::test]
async fn only_a_clean_exit_counts_as_terminated() {
    let directory = TempDir::new().unwrap();
    for status in [0, 3] {
        let mut server = start(&directory, &format!("trap 'exit {status}' TERM; {LISTEN}")).await.unwrap();
        assert_eq!(server.terminate().await.is_ok(), status == 0);
        assert!(server.kill().unwrap_err().to_string().contains("ended by itself"));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn cpu_time_and_memory_are_those_of_the_running_server() {
    let directory = TempDir::new().unwrap();
    let work = "x=$(printf %08000000d 0); i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done";
    let mut server = start(&directory, &format!("{work}; {LISTEN}")).await.unwrap();
    assert!(server.cpu_seconds().unwrap() > 0.0);
    assert!(server.peak_resident_bytes().unwrap() > 8_000_000);
    server.kill().unwrap();
    assert_eq!(server.cpu_seconds(), None);
}
