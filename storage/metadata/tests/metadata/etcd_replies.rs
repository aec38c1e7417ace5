//! Replies that a real etcd cannot be made to give on demand, from a scripted server.

use esker_metadata::{EtcdStore, Lease, MetadataStore};
use esker_types::ErrorCode;
use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::{patiently, put};

const EMPTY: &str = r#"{"header":{"revision":"5"}}"#;
/// Holds `/esker/t/a`.
const ONE_KEY: &str =
    r#"{"header":{"revision":"6"},"count":"1","kvs":[{"key":"L2Vza2VyL3QvYQ==","mod_revision":"6"}]}"#;

/// Answers a watch with `stream` and leaves it open, the first other request with `first`, and the rest with `later`.
async fn scripted(first: &'static str, later: &'static str, stream: &'static str) -> EtcdStore {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let store = EtcdStore::new(&format!("etcd://{}", listener.local_addr().unwrap()), "t").unwrap();
    tokio::spawn(async move {
        let (mut first, mut open) = (Some(first), Vec::new());
        loop {
            let mut socket = BufReader::new(listener.accept().await.unwrap().0);
            let is_watch = request_line(&mut socket).await.contains("/watch");
            let body = if is_watch { stream } else { first.take().unwrap_or(later) };
            socket.write_all(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}").as_bytes()).await.unwrap();
            open.extend(is_watch.then_some(socket));
        }
    });
    store
}

/// Reads the whole request.
async fn request_line(socket: &mut BufReader<TcpStream>) -> String {
    let mut head = String::new();
    while socket.read_line(&mut head).await.unwrap() > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    socket.read_exact(&mut vec![0; length.unwrap()]).await.unwrap();
    head.lines().next().unwrap().to_owned()
}

#[tokio::test]
async fn a_watch_that_cannot_keep_up_ends_with_the_reason() {
    let half_a_revision = r#"{"result":{"events":[{"kv":{"key":"L2Vza2VyL3QvYQ==","mod_revision":"6"}},"#;
    let cases = [
        (EMPTY, EMPTY, "{\"result\":{\"canceled\":true,\"compact_revision\":\"9\"}}\n", "compacted"),
        (EMPTY, EMPTY, "{\"result\":{\"canceled\":true,\"cancel_reason\":\"denied\"}}\n", "cancelled: denied"),
        (EMPTY, EMPTY, "{\"error\":{\"grpc_code\":14,\"message\":\"etcdserver: no leader\"}}\n", "no leader"),
        (EMPTY, EMPTY, "{\"error\":{\"code\":14,\"message\":\"etcdserver: no leader\"}}\n", "no leader"),
        (EMPTY, ONE_KEY, half_a_revision, "stopped reporting"),
        (ONE_KEY, EMPTY, "{\"result\":{\"created\":true}}\n", "stopped reporting"),
    ];
    let ends = async |(first, later, stream, reason): (_, _, _, &str)| {
        let items: Vec<_> = patiently(scripted(first, later, stream).await.watch().collect()).await;
        assert!(matches!(&items[..], [Ok(_), Err(error)] if error.message.contains(reason)), "{items:?}");
    };
    futures::future::join_all(cases.map(ends)).await;
}

#[tokio::test]
async fn another_servers_answer_never_passes_for_an_absent_key_or_an_ended_lease() {
    for answer in ["{}", "<html>", ""] {
        let store = scripted(answer, answer, answer).await;
        let errors =
            [store.get("a").await.err(), store.commit(put("a", "1")).await.err(), store.renew(Lease(1)).await.err()];
        assert_eq!(errors.map(|error| error.unwrap().code), [ErrorCode::Unavailable; 3]);
    }
}

#[test]
fn a_mistaken_url_or_cluster_name_is_refused_without_showing_a_password() {
    let urls =
        ["", "etcd://", "etcd://a", "http://a:1", "etcd://a:1,", "etcd://a:1/x", "etcd://u:hunter2@a:1", "etcd://:1"];
    let names = ["", "a/b", "é", &"n".repeat(65)];
    for (url, name) in urls.map(|url| (url, "t")).into_iter().chain(names.map(|name| ("etcd://a:1", name))) {
        let error = EtcdStore::new(url, name).err().unwrap();
        assert!(error.code == ErrorCode::InvalidRequest && !error.message.contains("hunter2"), "{url} {name}");
    }
    assert!(EtcdStore::new("etcd://[::1]:2379,etcd-0.etcd:2379/", "eu_1.a-b").is_ok());
}
