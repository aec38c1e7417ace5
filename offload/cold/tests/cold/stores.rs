//! What Esker needs of a bucket, checked alike on every kind.

use std::sync::Arc;

use esker_cold::{Bucket, Operation};
use esker_components::{GcsStandIn, S3Server};
use esker_types::{ErrorCode, Offset};
use futures::TryStreamExt;
use futures::future::join_all;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use crate::rig::*;

#[tokio::test]
async fn a_bucket_in_memory_does_all_that_is_needed() {
    check(Bucket::from_store(Arc::new(InMemory::new()), "memory://test"), None).await;
}

#[tokio::test]
async fn a_local_bucket_does_all_that_is_needed() {
    let root = tempfile::tempdir().unwrap();
    check(Bucket::open_directory(root.path()).await.unwrap(), None).await;
}

#[tokio::test]
#[ignore = "needs minio"]
async fn s3_does_all_that_is_needed() {
    let s3 = S3Server::start().await;
    let variables = with(s3.env(), &[("AWS_ALLOW_HTTP", "")]);
    check(Bucket::open_with(&s3.bucket_url("a%20b/c+d"), variables).await.unwrap(), Some(&s3)).await;
}

#[tokio::test]
#[ignore = "needs minio"]
async fn the_gcs_client_does_all_that_is_needed() {
    let gcs = GcsStandIn::start().await;
    check(Bucket::open_with(&gcs.bucket_url("a/b"), gcs.env()).await.unwrap(), Some(gcs.store())).await;
}

async fn check(bucket: Bucket, server: Option<&S3Server>) {
    let rig = Rig::on(bucket.store());
    let open_uploads = async || if let Some(server) = server { server.open_uploads().await } else { 0 };
    bucket.probe().await.unwrap();
    assert_eq!((rig.object_count().await, open_uploads().await), (0, 0));

    files_come_back_by_range_until_they_are_deleted(&rig).await;
    one_of_several_creators_wins(&rig).await;
    a_listing_can_start_after_a_name(&rig).await;

    let mut upload = rig.store.put_multipart(&"aborted.parquet".into()).await.unwrap();
    upload.put_part("a part".into()).await.unwrap();
    assert_eq!(open_uploads().await, usize::from(server.is_some()));
    upload.abort().await.unwrap();
    assert_eq!((rig.object_count().await, open_uploads().await), (0, 0));
}

async fn files_come_back_by_range_until_they_are_deleted(rig: &Rig) {
    for (batch, uploads) in [(small(0..320), 0), (large(), 1)] {
        let run = rig.write(&batch).await;
        assert_eq!(rig.store.requests(Operation::CompleteUpload), uploads);
        let middle = Offset(200)..Offset(203);
        let before = rig.store.bytes_read();
        assert_same(&read(&rig.reader().await, &run, middle.clone()).await.unwrap(), &batch.clone().within(middle));
        assert!(uploads == 0 || rig.store.bytes_read() - before < run.object.bytes / 2);
        assert_same(&read(&rig.reader().await, &run, ALL).await.unwrap(), &batch);

        rig.bucket.delete(&run.object.path).await.unwrap();
        rig.bucket.delete(&run.object.path).await.unwrap();
        let error = read(&rig.reader().await, &run, ALL).await.unwrap_err();
        assert!(error.code == ErrorCode::DataDamaged && error.message.contains("it is missing"), "{error}");
    }
}

async fn one_of_several_creators_wins(rig: &Rig) {
    let path = "contested".into();
    let create = |writer: u8| rig.store.put_opts(&path, vec![writer].into(), PutMode::Create.into());
    let mut winners = Vec::new();
    for (writer, outcome) in (0..).zip(join_all((0..8).map(create)).await) {
        match outcome {
            Ok(_) => winners.push(writer),
            Err(error) => assert!(matches!(error, object_store::Error::AlreadyExists { .. }), "{error}"),
        }
    }
    assert_eq!(rig.store.get(&path).await.unwrap().bytes().await.unwrap(), winners);
    rig.bucket.delete("contested").await.unwrap();
}

async fn a_listing_can_start_after_a_name(rig: &Rig) {
    let names = ["l/1", "l/2", "l0"];
    for name in names {
        rig.store.put(&name.into(), "x".into()).await.unwrap();
    }
    let later = rig.store.list_with_offset(Some(&"l".into()), &"l/1".into());
    assert_eq!(later.map_ok(|object| object.location.to_string()).try_collect::<Vec<_>>().await.unwrap(), ["l/2"]);
    for name in names {
        rig.bucket.delete(name).await.unwrap();
    }
}
