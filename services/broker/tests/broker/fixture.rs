//! A data directory written by an earlier build: metadata, journal, log entries, checkpoint and Parquet.
//!
//! To add one for a new format version, set `ESKER_WRITE_FIXTURE` to its name. Never rewrite a released one.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use esker_broker::{Append, Node, NodeConfig};
use esker_types::{ColumnPolicy, ConfigChange, ErrorCode, Offset, Position, Timestamp, TopicConfig};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::world::{drain, name, records, sequenced};

/// Far ahead, so that the stored idempotency key is still within its window.
const WRITTEN_AT: Timestamp = Timestamp(4_000_000_000_000_000);

async fn open(directory: &Path) -> Node {
    let mut config = NodeConfig::new(directory);
    (config.settings.segment_size, config.settings.segment_age) = (200_000, Duration::from_secs(3600));
    config.settings.clock = Arc::new(|| WRITTEN_AT);
    Node::standalone(config).await.unwrap()
}

fn keyed() -> Append {
    Append { idempotency_key: Some("k".parse().unwrap()), ..records(&["keyed"]) }
}

fn untyped() -> TopicConfig {
    TopicConfig { columns: Some(ColumnPolicy::None), ..TopicConfig::default() }
}

async fn write(directory: &Path) {
    let node = open(directory).await;
    let broker = node.broker();
    broker.configure(&name("shared"), ConfigChange::Replace(untyped())).await.unwrap();
    broker.append(&name("shared"), keyed()).await.unwrap();
    broker.append(&name("both"), sequenced("p", 0, &[r#"{"tier":"cold"}"#])).await.unwrap();
    broker.append(&name("deleted"), records(&["gone"])).await.unwrap();
    broker.offload(&name("both")).await.unwrap();
    broker.append(&name("both"), sequenced("p", 1, &[r#"{"tier":"hot"}"#])).await.unwrap();
    broker.delete(&name("deleted")).await.unwrap();
    node.close().await;
}

async fn check(directory: &Path) {
    let node = open(directory).await;
    let broker = node.broker();
    let read = async |topic| drain(&mut broker.cursor(&name(topic), Position::Earliest, None).await?).await;
    assert_eq!(read("both").await.unwrap(), [r#"{"tier":"cold"}"#, r#"{"tier":"hot"}"#]);
    assert_eq!(read("shared").await.unwrap(), ["keyed"]);
    assert_eq!(read("deleted").await.unwrap_err().code, ErrorCode::NotFound);
    assert_eq!(broker.describe(&name("shared")).await.unwrap().config, untyped());
    assert_eq!(broker.append(&name("shared"), keyed()).await.unwrap().duplicates, 1);
    assert_eq!(broker.append(&name("both"), sequenced("p", 1, &["again", "new"])).await.unwrap().duplicates, 1);
    assert_eq!(broker.offload(&name("both")).await.unwrap().offloaded_offset, Offset(3));
    assert_eq!(broker.files(&name("shared")).await.unwrap().end_offset, Offset(1));
    node.close().await;
}

fn copy_tree(from: &Path, to: &Path, convert: fn(Vec<u8>) -> Vec<u8>) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            copy_tree(&entry.path(), &target, convert);
        } else {
            fs::create_dir_all(to).unwrap();
            fs::write(target, convert(fs::read(entry.path()).unwrap())).unwrap();
        }
    }
}

fn pack(bytes: Vec<u8>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&bytes).unwrap();
    encoder.finish().unwrap()
}

fn unpack(packed: Vec<u8>) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn every_stored_data_directory_still_opens_whole() {
    let fixtures = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    if let Some(fixture) = std::env::var_os("ESKER_WRITE_FIXTURE") {
        let directory = tempfile::tempdir().unwrap();
        write(directory.path()).await;
        copy_tree(directory.path(), &fixtures.join(fixture), pack);
    }
    let stored: Vec<_> = fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!stored.is_empty());
    for fixture in stored {
        let directory = tempfile::tempdir().unwrap();
        copy_tree(&fixture, directory.path(), unpack);
        check(directory.path()).await;
    }
}
