use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use esker_types::limits::{WEBSOCKET_IN_FLIGHT, WEBSOCKET_MESSAGE_BYTES};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::node::*;

fn append(id: usize) -> Value {
    json!({"type": "append", "id": id, "records": [{"value": id}]})
}

async fn receive(socket: &mut Socket, count: usize) -> Vec<u64> {
    let mut received = Vec::new();
    while received.len() < count {
        received.extend(offsets(&socket.frame().await["records"]));
    }
    received
}

#[tokio::test]
async fn pipelined_appends_are_stored_and_answered_in_order() {
    let node = Node::start().await;
    let count = 2 * WEBSOCKET_IN_FLIGHT;
    let (mut sink, mut answers) = node.socket("").await.0.split();
    let send = async {
        for id in 0..count {
            sink.send(Message::text(append(id).to_string())).await.unwrap();
        }
    };
    let check = async {
        for id in 0..count {
            let answer: Value = serde_json::from_slice(&answers.next().await.unwrap().unwrap().into_data()).unwrap();
            assert_eq!(answer, json!({"type": "appended", "id": id, "first_offset": id, "count": 1}));
        }
    };
    soon(futures::future::join(send, check)).await;
}

#[tokio::test]
async fn a_bad_frame_gets_an_error_and_the_connection_lives() {
    let node = Node::start().await;
    let mut socket = node.socket("").await;
    for (frame, id) in [
        (Message::text("{nonsense"), json!(null)),
        (Message::text(r#"{"type":"ack","id":"a"}"#), json!("a")),
        (Message::text(r#"{"type":"append","records":[{"value":1,"deliver_at":"soon"}],"id":2}"#), json!(2)),
        (Message::text(r#"{"type":"append","id":3,"records":[]}"#), json!(3)),
        (Message::text(r#"{"type":"credit","records":1}"#), json!(null)),
        (Message::binary(vec![1, 2, 3]), json!(null)),
    ] {
        socket.0.send(frame).await.unwrap();
        let answer = socket.frame().await;
        assert_eq!(
            [&answer["type"], &answer["id"], &answer["error"]["code"]],
            [&json!("error"), &id, &json!("invalid_request")]
        );
    }
    socket.send(append(9)).await;
    assert_eq!(socket.frame().await["first_offset"], 0);
}

#[tokio::test]
async fn text_and_binary_frames_are_safe_to_retry() {
    let node = Node::start().await;
    let mut socket = node.socket("").await;
    let mut numbered = append(0);
    numbered["producer"] = json!({"name": "p", "sequence": 0});
    socket.send(numbered).await;
    socket.frame().await;

    let metadata = [("esker.id", "b"), ("esker.producer", "p"), ("esker.sequence", "0")];
    let metadata = HashMap::from(metadata.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let schema = Schema::new_with_metadata(vec![Field::new("_value", DataType::Utf8, false)], metadata);
    let batch = RecordBatch::try_new(schema.into(), vec![Arc::new(StringArray::from(vec!["0", "1"]))]).unwrap();
    socket.0.send(arrow_stream(&[batch], Default::default()).into()).await.unwrap();
    assert_eq!(
        socket.frame().await,
        json!({"type": "appended", "id": "b", "first_offset": 0, "count": 2, "duplicates": 1})
    );

    let mut keyed = append(2);
    keyed["idempotency_key"] = json!("once");
    for _ in 0..2 {
        socket.send(keyed.clone()).await;
        assert_eq!(socket.frame().await["first_offset"], 2);
    }
    assert_eq!(node.supplied("").await, json!([{"value": 0}, {"value": 1}, {"value": 2}]));
}

#[tokio::test]
async fn a_reader_gets_no_more_than_its_credit() {
    let node = Node::start().await;
    node.fill(0..10).await;
    let mut socket = node.socket("from=2&credit=3").await;
    assert_eq!(receive(&mut socket, 3).await, [2, 3, 4]);
    // A record beyond the credit would arrive before this answer.
    socket.send(append(10)).await;
    assert_eq!(socket.frame().await["type"], "appended");

    socket.send(json!({"type": "credit", "records": 7})).await;
    assert_eq!(receive(&mut socket, 6).await, [5, 6, 7, 8, 9, 10]);
    node.fill(11..13).await;
    assert_eq!(receive(&mut socket, 1).await, [11]);

    socket.0.close(None).await.unwrap();
    assert!(socket.message().await.is_close());
    node.metrics_show("esker_http_websockets 0").await;
}

#[tokio::test]
async fn a_reader_can_ask_for_arrow() {
    let node = Node::start().await;
    node.fill(0..3).await;
    let frame = node.socket("from=earliest&format=arrow").await.message().await;
    assert_eq!(arrow_batches(&frame.into_data()).unwrap()[0].num_rows(), 3);
}

#[tokio::test]
async fn an_oversized_message_is_explained_before_the_close() {
    let node = Node::start().await;
    let mut socket = node.socket("").await;
    socket.0.send(Message::binary(vec![0; WEBSOCKET_MESSAGE_BYTES + 1])).await.unwrap();
    assert_eq!(socket.frame().await["error"]["code"], "too_large");
    assert_eq!(socket.close_code().await, 1009);
}

#[tokio::test]
async fn a_socket_that_cannot_work_is_refused_before_the_upgrade() {
    let node = Node::start().await;
    let own = format!("http://{}", node.address);
    for (query, origin, status) in [
        ("", &*own, 101),
        ("", "https://example.com", 403),
        ("from=earliest", &own, 404),
        ("credit=5", &own, 400),
        ("consumer=c", &own, 400),
    ] {
        let mut request = format!("ws://{}{T}/ws?{query}", node.address).into_client_request().unwrap();
        request.headers_mut().insert("origin", origin.parse().unwrap());
        let found = match tokio_tungstenite::connect_async(request).await {
            Ok((_, response)) => response.status(),
            Err(tungstenite::Error::Http(response)) => response.status(),
            Err(error) => panic!("{error}"),
        };
        assert_eq!(found, status, "{query} from {origin}");
    }
}
