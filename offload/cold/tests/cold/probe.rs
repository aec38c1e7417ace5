//! The start-up probe names what is wrong with a bucket.

use esker_cold::{Bucket, Operation};
use esker_components::{Fault, GcsStandIn, Proxy, S3Server};
use esker_types::ErrorCode;

use crate::rig::*;

async fn assert_refused(url: &str, variables: Vec<(String, String)>, expected: &str) -> String {
    let error = Bucket::open_with(url, variables).await.unwrap().probe().await.unwrap_err();
    assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(expected), "not {expected:?}: {error}");
    error.message
}

#[tokio::test]
async fn an_outage_at_any_step_is_one_to_wait_out() {
    use Operation::*;
    for operation in [Put, Get, List, StartUpload, PutPart, CompleteUpload, AbortUpload, Delete] {
        let rig = Rig::new();
        rig.store.only_operations(&[operation]);
        rig.store.set_outage(true);
        assert_eq!(rig.bucket.probe().await.unwrap_err().code, ErrorCode::Unavailable, "{operation:?}");
        rig.store.heal();
        rig.bucket.probe().await.unwrap();
        assert_eq!(rig.object_count().await, if operation == Delete { 3 } else { 0 });
    }
}

#[tokio::test]
#[ignore = "needs minio"]
async fn each_missing_s3_action_is_named() {
    const NEEDED: [&str; 5] =
        ["s3:PutObject", "s3:GetObject", "s3:ListBucket", "s3:AbortMultipartUpload", "s3:DeleteObject"];
    let s3 = S3Server::start().await;
    let (url, anyone) = (s3.bucket_url("p"), with(s3.env(), &[("AWS_SKIP_SIGNATURE", "true")]));
    for missing in NEEDED {
        let granted: Vec<_> = NEEDED.into_iter().filter(|action| *action != missing).collect();
        s3.allow_anyone(&granted).await;
        let message = assert_refused(&url, anyone.clone(), &format!("grant {missing}")).await;
        assert!(granted.iter().all(|action| !message.contains(action)), "{message}");
    }
    s3.allow_anyone(&NEEDED).await;
    Bucket::open_with(&url, anyone).await.unwrap().probe().await.unwrap();
}

#[tokio::test]
#[ignore = "needs minio"]
async fn a_missing_bucket_and_wrong_credentials_are_named_without_a_secret() {
    let s3 = S3Server::start().await;
    assert_refused("s3://absent", s3.env(), "it does not exist").await;
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        let wrong = with(s3.env(), &[(name, "hunter2")]);
        assert!(!assert_refused(&s3.bucket_url(""), wrong, "credentials are not accepted").await.contains("hunter2"));
    }

    let proxy = Proxy::start(s3.address()).await;
    let variables = with(s3.env_through(proxy.address()), &[("AWS_SESSION_TOKEN", "hunter2")]);
    let answers = [
        (400, "ExpiredToken", "credentials are not accepted"),
        (301, "PermanentRedirect", "set AWS_REGION"),
        (403, "RequestTimeTooSkewed", "clock"),
        (404, "", "check the endpoint"),
    ];
    for (status, code, expected) in answers {
        proxy.inject(move |_| Fault::Answer(status, code));
        assert!(!assert_refused(&s3.bucket_url(""), variables.clone(), expected).await.contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs minio"]
async fn each_missing_feature_is_named_and_nothing_is_left_behind() {
    let gcs = GcsStandIn::start().await;
    let (url, s3) = (gcs.store().bucket_url(""), gcs.store());
    let proxy = Proxy::start(s3.address()).await;
    // Unsigned, as a signature covers the headers.
    let anyone = with(s3.env_through(proxy.address()), &[("AWS_SKIP_SIGNATURE", "true")]);
    for (header, feature) in
        [("if-none-match", "create-if-absent"), ("if-match", "conditional update"), ("range", "reading a range")]
    {
        let expected = format!("does not support {feature}");
        for fault in [Fault::DropHeader(header), Fault::Answer(501, "NotImplemented")] {
            proxy.inject(move |request| if request.headers.contains_key(header) { fault } else { Fault::None });
            assert_refused(&url, anyone.clone(), &expected).await;
        }
    }
    proxy.inject(|request| if request.method == "POST" { Fault::Answer(405, "MethodNotAllowed") } else { Fault::None });
    assert_refused(&url, anyone, "does not support multipart upload").await;

    // Without the translation, MinIO ignores Google's conditions.
    assert_refused(&gcs.bucket_url(""), gcs.env_through(s3.address()), "does not support create-if-absent").await;
    let rig = Rig::on(Bucket::open_with(&url, s3.env()).await.unwrap().store());
    assert_eq!((rig.object_count().await, s3.open_uploads().await), (0, 0));
}

#[tokio::test]
#[ignore = "needs minio"]
async fn each_missing_gcs_permission_is_named() {
    let gcs = GcsStandIn::start().await;
    let denials = [
        ("PUT", "", "storage.objects.create"),
        ("GET", "", "storage.objects.get"),
        ("GET", "list-type", "storage.objects.list"),
        ("DELETE", "", "storage.objects.delete"),
        ("POST", "uploads", "storage.multipartUploads.create"),
        ("DELETE", "uploadId", "storage.multipartUploads.abort"),
    ];
    for (method, parameter, permission) in denials {
        gcs.proxy().inject(move |request| {
            let queried =
                request.uri.query().map_or(parameter.is_empty(), |q| !parameter.is_empty() && q.contains(parameter));
            if request.method == method && queried { Fault::Answer(403, "AccessDenied") } else { Fault::None }
        });
        assert_refused(&gcs.bucket_url(""), gcs.env(), &format!("grant {permission}")).await;
    }
}
