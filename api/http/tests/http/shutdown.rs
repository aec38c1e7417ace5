use esker_client::wire::media::{ARROW, BYTES, EVENTS, NDJSON};
use esker_client::wire::stream_failure;
use esker_types::limits::MIB;
use esker_types::{ErrorCode, Offset};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::node::*;

#[tokio::test]
async fn streams_cut_by_shutdown_do_not_look_complete() {
    let node = Node::start().await;
    node.fill(0..2).await;
    let mut streams = Vec::new();
    for media_type in [NDJSON, EVENTS, ARROW] {
        streams.push((media_type, node.stream(media_type, "follow=true").await));
    }
    node.shutdown.cancel();
    for (media_type, response) in streams {
        let body = broken_body(response).await;
        assert_eq!(stream_failure(&body).unwrap().code, ErrorCode::Unavailable, "{media_type}");
        match media_type {
            EVENTS => assert!(String::from_utf8(body).unwrap().contains("\n\nevent: error\ndata: ")),
            ARROW => assert!(arrow_batches(&body).is_err()),
            _ => assert_eq!(String::from_utf8(body).unwrap().lines().count(), 3),
        }
    }
    soon(node.serving).await.unwrap().unwrap();
}

#[tokio::test]
async fn shutdown_ends_long_polls_and_websockets_and_finishes_an_append() {
    let node = Node::start().await;
    node.fill(0..1).await;
    let poll = node.raw(&format!("GET {T}/records?from=1&wait=5m HTTP/1.1\r\nHost: localhost\r\n\r\n")).await;
    let head =
        format!("POST {T}/records HTTP/1.1\r\nHost: localhost\r\nContent-Type: {BYTES}\r\nContent-Length: 1\r\n");
    let mut append = node.raw(&format!("{head}Expect: 100-continue\r\n\r\n")).await;
    append.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
    let mut socket = node.socket("from=latest").await;
    node.metrics_show("esker_http_websockets 1").await;

    node.shutdown.cancel();
    assert!(raw_answer(poll).await.ends_with(r#"{"records":[],"next":1,"caught_up":true,"incarnation":0}"#));
    assert_eq!(socket.frame().await["error"]["code"], json!("unavailable"));
    assert_eq!(socket.close_code().await, 1001);
    append.write_all(b"1").await.unwrap();
    assert!(raw_answer(append).await.ends_with(r#"{"first_offset":1,"count":1}"#));

    soon(node.serving).await.unwrap().unwrap();
    assert!(TcpStream::connect(node.address).await.is_err());
    assert_eq!(node.standalone.broker().describe(&"t".parse().unwrap()).await.unwrap().end_offset, Offset(2));
}

#[tokio::test]
async fn shutdown_does_not_wait_for_clients_that_do_nothing() {
    let node = Node::start().await;
    for _ in 0..4 {
        ok(node.append(BYTES, "", vec![b'x'; 5 * MIB])).await;
    }
    let _half_a_request = node.raw("GET /healthz HT").await;
    let mut not_reading =
        node.raw(&format!("GET {T}/records HTTP/1.1\r\nHost: localhost\r\nAccept: {ARROW}\r\n\r\n")).await;
    not_reading.read_exact(&mut [0; 1024]).await.unwrap();
    let _silent = node.socket("from=earliest").await;
    node.shutdown.cancel();
    soon(node.serving).await.unwrap().unwrap();
}
