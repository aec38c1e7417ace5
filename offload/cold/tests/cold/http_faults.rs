//! S3 behind a proxy that refuses requests, and loses or cuts answers.

use std::collections::HashSet;

use esker_cold::Bucket;
use esker_components::{Fault, GcsStandIn, Proxy, S3Server};
use esker_types::ErrorCode;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use crate::rig::*;

async fn proxied() -> (S3Server, Proxy, Rig) {
    let s3 = S3Server::start().await;
    let proxy = Proxy::start(s3.address()).await;
    let bucket = Bucket::open_with(&s3.bucket_url("p"), s3.env_through(proxy.address())).await.unwrap();
    (s3, proxy, Rig::on(bucket.store()))
}

/// Strikes the next `count` requests.
fn strike(proxy: &Proxy, count: usize, fault: Fault) {
    let mut faults = std::iter::repeat_n(fault, count);
    proxy.inject(move |_| faults.next().unwrap_or(Fault::None));
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_bucket_that_is_down_or_answers_503_at_start_up_is_waited_out() {
    let (s3, proxy, rig) = proxied().await;
    proxy.inject(|_| Fault::Answer(503, "SlowDown"));
    let error = rig.bucket.probe().await.unwrap_err();
    assert!(error.code == ErrorCode::Unavailable && error.message.contains("503"), "{error}");
    strike(&proxy, 2, Fault::Answer(503, "SlowDown"));
    rig.bucket.probe().await.unwrap();

    let direct = Bucket::open_with(&s3.bucket_url("p"), s3.env()).await.unwrap();
    s3.kill();
    let error = direct.probe().await.unwrap_err();
    assert!(error.code == ErrorCode::Unavailable && error.message.contains("Connection refused"), "{error}");
    s3.restart().await;
    direct.probe().await.unwrap();
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_request_that_hangs_is_sent_again() {
    let (_s3, proxy, rig) = proxied().await;
    let run = rig.write(&small(0..10)).await;
    strike(&proxy, 1, Fault::Hang);
    assert_same(&read(&rig.reader().await, &run, ALL).await.unwrap(), &small(0..10));
    assert_eq!(proxy.faults(), 1);
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_conditional_write_that_meets_its_own_success_is_refused_yet_stored() {
    let (_s3, proxy, rig) = proxied().await;
    strike(&proxy, 1, Fault::LoseReply);
    let outcome = rig.store.put_opts(&"once".into(), "mine".into(), PutMode::Create.into()).await;
    assert!(matches!(outcome, Err(object_store::Error::AlreadyExists { .. })), "{outcome:?}");
    assert_eq!(rig.store.get(&"once".into()).await.unwrap().bytes().await.unwrap(), "mine");
}

#[tokio::test]
#[ignore = "needs minio"]
async fn the_probe_passes_although_every_request_is_carried_out_twice() {
    let gcs = GcsStandIn::start().await;
    let proxy = Proxy::start(gcs.store().address()).await;
    let s3 = (gcs.store().bucket_url("p"), gcs.store().env_through(proxy.address()), &proxy);
    for (url, variables, proxy) in [s3, (gcs.bucket_url("p"), gcs.env(), gcs.proxy())] {
        let mut unanswered = HashSet::new();
        proxy.inject(move |request| {
            let request = (request.method.clone(), request.uri.clone());
            if !unanswered.remove(&request) && unanswered.insert(request) { Fault::LoseReply } else { Fault::None }
        });
        let bucket = Bucket::open_with(&url, variables).await.unwrap();
        bucket.probe().await.unwrap();
        assert!(proxy.faults() > 10);
        assert_eq!(Rig::on(bucket.store()).object_count().await, 0);
    }
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_409_is_never_taken_for_an_object_that_exists() {
    let (_s3, proxy, rig) = proxied().await;
    let create = async || rig.store.put_opts(&"once".into(), "mine".into(), PutMode::Create.into()).await;
    strike(&proxy, usize::MAX, Fault::Answer(409, "ConditionalRequestConflict"));
    assert!(matches!(create().await, Err(object_store::Error::Generic { .. })));
    strike(&proxy, 2, Fault::Answer(409, "ConditionalRequestConflict"));
    create().await.unwrap();
    strike(&proxy, 2, Fault::Answer(409, "ConditionalRequestConflict"));
    assert!(matches!(create().await, Err(object_store::Error::AlreadyExists { .. })));
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_failed_multipart_upload_is_aborted_and_can_be_repeated() {
    let (s3, proxy, rig) = proxied().await;
    for (method, parameter) in [("PUT", "partNumber=2"), ("POST", "uploadId")] {
        proxy.inject(move |request| {
            let struck = request.method == method && request.uri.query().is_some_and(|query| query.contains(parameter));
            if struck { Fault::Answer(500, "InternalError") } else { Fault::None }
        });
        assert_eq!(rig.try_write("file.parquet", &large()).await.unwrap_err().code, ErrorCode::Unavailable);
        let aborted = async {
            while s3.open_uploads().await > 0 {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(60), aborted).await.expect("the upload stays open");
        assert_eq!(rig.object_count().await, 0);
    }
    proxy.heal();
    let run = rig.try_write("file.parquet", &large()).await.unwrap();
    assert_same(&read(&rig.reader().await, &run, ALL).await.unwrap(), &large());
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_read_that_is_cut_or_misdirected_is_resumed_or_unavailable_and_never_damage() {
    let (s3, proxy, rig) = proxied().await;
    let batch = noise(0..100, 4096);
    let run = rig.write(&batch).await;
    strike(&proxy, 2, Fault::CutBody);
    assert_same(&read(&rig.reader().await, &run, ALL).await.unwrap(), &batch);
    assert_eq!(proxy.faults(), 2);

    for fault in [Fault::CutBody, Fault::Answer(404, ""), Fault::Answer(403, "AccessDenied")] {
        strike(&proxy, usize::MAX, fault);
        assert_eq!(read(&rig.reader().await, &run, ALL).await.unwrap_err().code, ErrorCode::Unavailable, "{fault:?}");
    }

    let absent = Rig::on(Bucket::open_with("s3://absent/p", s3.env()).await.unwrap().store());
    let unread = read(&absent.reader().await, &run, ALL).await.unwrap_err();
    for error in [unread, absent.bucket.delete(&run.object.path).await.unwrap_err()] {
        assert!(error.code == ErrorCode::Unavailable && error.message.contains("NoSuchBucket"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_runtime_that_has_stalled_holds_up_no_other_user_of_the_bucket() {
    let (_s3, _proxy, rig) = proxied().await;
    let store = rig.store.clone();
    // Nothing drives this runtime after its request, whose connection is the only one to reuse.
    let stalled = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(store.put(&"a".into(), "1".into())).unwrap();
        runtime
    });
    let stalled = stalled.await.unwrap();
    // A conditional write is not sent again after a timeout.
    let outcome = rig.store.put_opts(&"b".into(), "2".into(), PutMode::Create.into()).await;
    stalled.shutdown_background();
    outcome.unwrap();
}
