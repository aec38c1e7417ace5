use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, DictionaryArray, Float64Array, Int8Array, NullArray, RecordBatch, StringArray,
    StringViewArray, StringViewBuilder, TimestampSecondArray,
};
use arrow::ipc::CompressionType;
use arrow::ipc::writer::IpcWriteOptions;
use esker_client::wire::media::{ARROW, JSON};
use esker_types::limits::MIB;
use serde_json::json;

use crate::node::*;

fn plain(named: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    arrow_stream(&[columns(named)], IpcWriteOptions::default())
}

fn compressed(batches: &[RecordBatch], codec: CompressionType) -> Vec<u8> {
    arrow_stream(batches, IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap())
}

fn text(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

/// What a read gives for records that use every column.
async fn envelope_stream(node: &Node) -> Vec<u8> {
    let records = json!([
        {"key": "k", "headers": {"a": "1"}, "event_time": "2026-01-01T00:00:00Z", "value": {"n": 1}},
        {"deliver_at": "2036-01-01T00:00:00Z", "tombstone": true},
    ]);
    ok(node.append(JSON, "", json!({"records": records}).to_string())).await;
    node.stream(ARROW, "").await.bytes().await.unwrap().into()
}

#[tokio::test]
async fn what_is_read_as_arrow_can_be_appended_again() {
    let node = Node::start().await;
    let stream = envelope_stream(&node).await;
    assert_eq!(ok(node.append(ARROW, "", stream)).await, json!({"first_offset": 2, "count": 2}));
    assert_eq!(node.supplied("from=2").await, node.supplied("to=2").await);
}

#[tokio::test]
async fn views_dictionaries_and_compression_are_taken() {
    let node = Node::start().await;
    let long = "a value too long to sit inside its view";
    let batch = columns(vec![
        ("_value", Arc::new(StringViewArray::from(vec![Some(long), None]))),
        ("_key", Arc::new(DictionaryArray::new(Int8Array::from(vec![None, Some(1)]), text(&["a", "b"])))),
        ("_event_time", Arc::new(TimestampSecondArray::from(vec![Some(60), None]))),
    ]);
    let expected = json!([{"event_time": "1970-01-01T00:01:00Z", "value_text": long}, {"key": "b", "tombstone": true}]);
    for codec in [CompressionType::ZSTD, CompressionType::LZ4_FRAME] {
        let answer = ok(node.append(ARROW, "", compressed(&[batch.clone(), batch.clone()], codec))).await;
        assert_eq!(answer["count"], 4);
        assert_eq!(node.supplied(&format!("from={}&limit=2", answer["first_offset"])).await, expected);
    }
}

#[tokio::test]
async fn columns_that_are_no_part_of_a_record_are_refused() {
    let node = Node::start().await;
    for (stream, cause) in [
        (plain(vec![("_value", text(&["1"])), ("total", text(&["1"]))]), "\"total\" is not a column"),
        (plain(vec![("_value", text(&["1"])), ("_deliver_at", text(&["soon"]))]), "must be a timestamp"),
        (plain(vec![("_key", text(&["1"]))]), "_value is missing"),
        (plain(vec![("_value", Arc::new(Float64Array::from(vec![1.0])))]), "Float64"),
        (b"ARROW1\0\0".to_vec(), "stream format"),
        ([plain(vec![("_value", text(&["1"]))]), vec![0]].concat(), "follow its end marker"),
    ] {
        invalid(node.append(ARROW, "", stream), cause).await;
    }
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn a_stream_cut_at_any_point_stores_nothing() {
    let node = Node::start().await;
    let batch = columns(vec![("_value", text(&["1", "2"]))]);
    let stream = arrow_stream(&[batch.clone(), batch], IpcWriteOptions::default());
    // Every boundary between messages is a multiple of four.
    for length in (0..stream.len()).step_by(4).chain([stream.len() - 1]) {
        invalid(node.append(ARROW, "", stream[..length].to_vec()), "end marker").await;
    }
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn a_small_stream_that_stands_for_too_much_is_refused() {
    let node = Node::start().await;
    let megabyte = "x".repeat(MIB);
    let mut views = StringViewBuilder::new();
    let block = views.append_block(megabyte.as_bytes().into());
    (0..100).for_each(|_| views.try_append_view(block, 0, MIB as u32).unwrap());
    let zeros = columns(vec![("_value", Arc::new(BinaryArray::from_vec(vec![&vec![0; 4 * MIB]])))]);
    for stream in [
        plain(vec![("_value", Arc::new(views.finish()))]),
        plain(vec![("_value", Arc::new(DictionaryArray::new(Int8Array::from(vec![0; 100]), text(&[&megabyte]))))]),
        compressed(&vec![zeros; 17], CompressionType::ZSTD),
        plain(vec![("_value", Arc::new(NullArray::new(1 << 40)))]),
    ] {
        assert!(stream.len() < 2 * MIB);
        assert!(refused(node.append(ARROW, "", stream), 413, "too_large").await.contains("once unpacked"));
    }
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn a_damaged_stream_is_never_a_server_error() {
    let node = Node::start().await;
    let stream = envelope_stream(&node).await;
    let mut socket = node.socket("").await;
    let mut refusals = 0;
    for at in (0..stream.len()).step_by(3) {
        let mut damaged = stream.clone();
        damaged[at] ^= [0x01, 0x7f, 0x80, 0xff, 0x04][at % 5];
        futures::SinkExt::send(&mut socket.0, damaged.into()).await.unwrap();
        let answer = socket.frame().await;
        if let Some(code) = answer["error"]["code"].as_str() {
            assert!(["invalid_request", "too_large"].contains(&code), "byte {at}: {answer}");
            refusals += 1;
        }
    }
    assert!(refusals > 100);
}
