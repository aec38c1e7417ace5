//! A whole node, with its checkpoint, on S3 and on the stand-in for GCS.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use esker_bookie::SimDisk;
use esker_broker::{Node, NodeConfig};
use esker_cold::Bucket;
use esker_components::{Fault, GcsStandIn, Proxy, S3Server};
use esker_types::Position;
use futures::TryStreamExt;
use slatedb::admin::Admin;
use slatedb::config::{GarbageCollectorDirectoryOptions, GarbageCollectorOptions};

use crate::world::{drain, name, numbered, sequenced, until};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio"]
async fn a_node_keeps_its_records_on_s3_even_if_replies_are_lost() {
    let s3 = S3Server::start().await;
    let proxy = Proxy::start(s3.address()).await;
    let open = async |prefix| Bucket::open_with(&s3.bucket_url(prefix), s3.env_through(proxy.address())).await.unwrap();
    check(open("plain").await).await;
    check_losing_replies(open("lossy").await, &proxy).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs minio"]
async fn a_node_keeps_its_records_on_gcs_even_if_replies_are_lost() {
    let gcs = GcsStandIn::start().await;
    let open = async |prefix| Bucket::open_with(&gcs.bucket_url(prefix), gcs.env()).await.unwrap();
    check(open("plain").await).await;
    check_losing_replies(open("lossy").await, gcs.proxy()).await;
}

/// Every write is carried out twice, so each conditional one meets its own success.
async fn check_losing_replies(bucket: Bucket, proxy: &Proxy) {
    let mut unanswered = HashSet::new();
    proxy.inject(move |request| {
        let write = (request.method.clone(), request.uri.clone());
        if request.method.is_safe() || unanswered.remove(&write) {
            return Fault::None;
        }
        unanswered.insert(write);
        Fault::LoseReply
    });
    check(bucket).await;
    assert!(proxy.faults() > 20);
}

async fn check(bucket: Bucket) {
    let (directory, disk, topic) = (tempfile::tempdir().unwrap(), SimDisk::new(7), name("t"));
    let start = async || {
        Node::standalone_on(NodeConfig::new(directory.path()), Arc::new(disk.clone()), bucket.clone()).await.unwrap()
    };
    let values = numbered(0..300, 100);
    for (round, batch) in values.chunks(100).enumerate() {
        let node = start().await;
        node.broker().append(&topic, sequenced("p", 100 * round as u64, batch)).await.unwrap();
        let info = node.broker().offload(&topic).await.unwrap();
        assert_eq!(info.offloaded_offset, info.end_offset);
        node.close().await;
        collect_garbage(&bucket).await;
    }
    assert!(paths(&bucket).await.iter().any(|path| path.ends_with("manifest.boundary")));

    let node = start().await;
    let broker = node.broker();
    let mut cursor = broker.cursor(&topic, Position::Earliest, None).await.unwrap();
    assert_eq!(drain(&mut cursor).await.unwrap(), values);
    drop(cursor);
    assert_eq!(broker.append(&topic, sequenced("p", 200, &values[200..])).await.unwrap().duplicates, 100);

    let has_files = async || paths(&bucket).await.iter().any(|path| path.ends_with(".parquet"));
    assert!(has_files().await);
    broker.delete(&topic).await.unwrap();
    until(async || !has_files().await).await;
    node.close().await;
}

async fn paths(bucket: &Bucket) -> Vec<String> {
    bucket.store().list(None).map_ok(|object| object.location.to_string()).try_collect().await.unwrap()
}

/// Does now what a node does after a minute. This is the one user of conditional updates.
async fn collect_garbage(bucket: &Bucket) {
    let paths = paths(bucket).await;
    let (checkpoint, _) = paths.iter().find_map(|path| path.split_once("/manifest/")).unwrap();
    let at_once = GarbageCollectorDirectoryOptions { interval: None, min_age: Duration::ZERO, dry_run: false };
    let options = GarbageCollectorOptions { manifest_options: Some(at_once), ..GarbageCollectorOptions::default() };
    Admin::builder(checkpoint, bucket.store()).build().run_gc_once(options).await.unwrap();
    let manifests = |paths: &[String]| paths.iter().filter(|path| path.ends_with(".manifest")).count();
    assert!(manifests(&self::paths(bucket).await) < manifests(&paths));
}
