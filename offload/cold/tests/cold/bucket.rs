use std::fs;

use esker_cold::{Bucket, CacheConfig, ColdReader, ColdWriter, CpuPool, table_directory, table_path};
use esker_types::{ErrorCode, ObjectId, Offset, TopicId};
use url::Url;

use crate::rig::*;

#[tokio::test]
async fn a_local_bucket_keeps_files_where_its_urls_say_and_nothing_after_a_delete() {
    let temporary = tempfile::tempdir().unwrap();
    let root = temporary.path().join("new folder/100% #1");
    let bucket = Bucket::open(Url::from_file_path(&root).unwrap().as_str()).await.unwrap();
    assert!(bucket.is_local());
    let (pool, batch, path) = (CpuPool::new(1), noise(0..220, 64 * 1024), table_path(TOPIC, Offset(0), ObjectId(1)));
    let writer = ColdWriter::new(bucket.clone(), pool.clone());
    let (run, _) = writer.write_table(&path, TOPIC, None, &vec![batch.clone()]).await.unwrap();
    let file = Url::parse(&bucket.url_of(&path)).unwrap().to_file_path().unwrap();
    assert_eq!(fs::metadata(file).unwrap().len(), run.object.bytes);
    let reader = ColdReader::open(bucket.clone(), pool, CacheConfig { memory_bytes: 0, disk: None }).await.unwrap();
    assert_same(&read(&reader, &run, ALL).await.unwrap(), &batch);

    fs::write(root.join(format!("{path}#1")), "a failed attempt").unwrap();
    bucket.delete(&path).await.unwrap();
    bucket.delete(&path).await.unwrap();
    assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
}

#[tokio::test]
async fn a_local_bucket_has_one_user_at_a_time() {
    let root = tempfile::tempdir().unwrap();
    let first = Bucket::open_directory(root.path()).await.unwrap();
    let error = Bucket::open_directory(root.path()).await.unwrap_err();
    assert!(error.message.contains("another Esker process"), "{error}");
    drop(first);
    Bucket::open_directory(root.path()).await.unwrap();
}

#[tokio::test]
async fn opening_removes_the_uploads_of_a_killed_process_and_nothing_else() {
    let root = tempfile::tempdir().unwrap();
    let (gone, kept) = (["topics/a/1.parquet#1", "topics/b/2.parquet#12"], ["topics/b/3.parquet", "notes.txt#1"]);
    for name in gone.iter().chain(&kept) {
        fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
        fs::write(root.path().join(name), "bytes").unwrap();
    }
    Bucket::open_directory(root.path()).await.unwrap();
    assert!(gone.iter().chain(&["topics/a"]).all(|name| !root.path().join(name).exists()));
    assert!(kept.iter().all(|name| root.path().join(name).exists()));
}

#[tokio::test]
async fn a_url_that_is_no_bucket_is_refused_without_showing_a_secret() {
    let urls = ["", "data", "file://data/x", "file:data", "ftp://a/b", "s3://", "s3://a:9000/b", "s3://a/b?region=x"];
    for url in urls.into_iter().chain(["s3://id:hunter2@a/b", "s3://id:hunter2/more@a/b", "s3://a/b?secret=hunter2"]) {
        let error = Bucket::open(url).await.unwrap_err();
        assert_eq!(error.code, ErrorCode::InvalidRequest, "{url}");
        assert!(!error.message.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_remote_bucket_opens_without_a_request_and_its_urls_have_the_prefix() {
    for (url, expected) in [("s3://logs", "s3://logs/a/b"), ("s3://logs/some/prefix/", "s3://logs/some/prefix/a/b")] {
        let bucket = Bucket::open_with(url, unused_endpoint(&[])).await.unwrap();
        assert_eq!((bucket.url_of("a/b").as_str(), bucket.is_local()), (expected, false));
        assert!(!format!("{bucket:?}").contains("hunter2"));
    }
}

fn unused_endpoint(changes: &[(&str, &str)]) -> Vec<(String, String)> {
    let endpoint = format!("http://127.0.0.1:{}", esker_components::free_port());
    let keys =
        [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "hunter2"), ("AWS_EC2_METADATA_DISABLED", "true")];
    with(with(Vec::new(), &[&[("AWS_ENDPOINT_URL", endpoint.as_str())], &keys[..]].concat()), changes)
}

#[tokio::test]
async fn a_mistaken_variable_is_named_without_its_value() {
    let cases: [(&str, &[_], &str); 9] = [
        ("s3://a", &[("AWS_ENDPOINT_URL", "127.0.0.1:9000")], "AWS_ENDPOINT_URL must have the form"),
        ("s3://a", &[("AWS_ENDPOINT_URL", "http://id:hunter2@127.0.0.1")], "AWS_ENDPOINT_URL must have the form"),
        ("s3://a", &[("AWS_ALLOW_HTTP", "false")], "set AWS_ALLOW_HTTP"),
        ("s3://a", &[("AWS_SESSION_TOKEN", "hunter2\nmore")], "AWS_SESSION_TOKEN has a space"),
        ("s3://a", &[("AWS_REGION", "US East")], "AWS_REGION is not"),
        ("s3://a", &[("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", "")], "set AWS_ACCESS_KEY_ID"),
        ("gs://a", &[("GOOGLE_SERVICE_ACCOUNT", r#"{"private_key":"hunter2"}"#)], "$GOOGLE_SERVICE_ACCOUNT"),
        ("gs://a", &[("GOOGLE_SERVICE_ACCOUNT_KEY", r#""{\u0022private_key: hunter2}""#)], "not a JSON key"),
        ("gs://a", &[("GOOGLE_SERVICE_ACCOUNT_KEY", r#"{"private_key":"hunter2"}"#)], "missing field"),
    ];
    for (url, changes, expected) in cases {
        let error = Bucket::open_with(url, unused_endpoint(changes)).await.unwrap_err();
        assert_eq!(error.code, ErrorCode::InvalidRequest);
        assert!(error.message.contains(expected) && !error.message.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_topics_files_lie_in_its_folder_and_sort_by_offset() {
    let (ninth, tenth) = (table_path(TOPIC, Offset(9), ObjectId(2)), table_path(TOPIC, Offset(10), ObjectId(1)));
    assert!(ninth < tenth && ninth.starts_with(&table_directory(TOPIC)));
    assert!(!ninth.starts_with(&table_directory(TopicId(0x70))));
}

#[tokio::test]
async fn requests_bytes_and_errors_are_counted_by_operation() {
    let rig = Rig::new();
    let run = rig.write(&small(0..10)).await;
    rig.store.set_outage(true);
    assert_eq!(rig.bucket.delete(&run.object.path).await.unwrap_err().code, ErrorCode::Unavailable);
    let text = metrics(|registry| rig.bucket.register_metrics(registry));
    assert!(text.contains("bucket_requests_total{operation=\"put\"} 1\n"), "{text}");
    assert!(text.contains(&format!("bucket_bytes_total{{operation=\"put\"}} {}\n", run.object.bytes)), "{text}");
    assert!(text.contains("bucket_errors_total{operation=\"delete\"} 1\n"), "{text}");
}
