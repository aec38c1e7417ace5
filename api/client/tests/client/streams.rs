use std::ops::Range;
use std::time::Duration;

use arrow::ipc::writer::StreamWriter;
use esker_client::{Client, ReadOptions, SqlFormat};
use esker_types::{BatchBuilder, Error, ErrorCode, Offset, Position, Record, Timestamp, envelope};
use futures::StreamExt;

use crate::mock::{Mock, cut, error_line, json, topic, whole};

pub fn described(id: u8) -> Vec<u8> {
    let topic = serde_json::json!({
        "name": "public/default/orders", "id": id.to_string(), "created": "2026-01-01T00:00:00Z", "config": {},
        "start_offset": 0, "end_offset": 9, "offloaded_offset": 0, "hot_bytes": 0, "cold_bytes": 0, "location": "",
    });
    json(200, &topic.to_string())
}

/// An Arrow stream with one message per record, and its end marker.
fn arrow(offsets: Range<u64>) -> Vec<u8> {
    let mut writer = StreamWriter::try_new(Vec::new(), &envelope::schema()).unwrap();
    for offset in offsets {
        let mut batch = BatchBuilder::default();
        batch.push(&Record::of_value(b"value")).unwrap();
        let batch = batch.finish().stamped(Offset(offset), Timestamp(0), None);
        writer.write(&envelope::to_arrow(&batch, &envelope::schema()).unwrap()).unwrap();
    }
    writer.into_inner().unwrap()
}

fn without_last(bytes: usize, stream: &[u8]) -> &[u8] {
    &stream[..stream.len() - bytes]
}

async fn offsets(client: &Client, options: ReadOptions) -> (Vec<u64>, Option<Error>) {
    let (mut stream, mut offsets) = (client.read(&topic(), options), Vec::new());
    while let Some(batch) = stream.next().await {
        match batch {
            Ok(batch) => offsets.extend(batch.iter().map(|stored| stored.offset.0)),
            Err(error) => return (offsets, Some(error)),
        }
    }
    (offsets, None)
}

#[tokio::test]
async fn a_read_resumes_after_the_last_whole_record_with_what_is_left_of_its_limit() {
    let first = cut(0, without_last(30, &arrow(0..3)));
    let mock = Mock::playing(vec![described(1), first, described(1), whole(2, &arrow(2..5))]).await;
    let options = ReadOptions { limit: Some(5), ..ReadOptions::default() };
    assert_eq!(offsets(&mock.client(), options).await, (vec![0, 1, 2, 3, 4], None));
    assert!(mock.heads()[3].contains("records?from=2&limit=3 "), "{:?}", mock.heads());
}

#[tokio::test]
async fn a_read_from_latest_resumes_where_latest_was() {
    let mock = Mock::playing(vec![described(1), cut(9, b""), described(1), whole(9, &arrow(9..10))]).await;
    let options = ReadOptions { from: Position::Latest, ..ReadOptions::default() };
    assert_eq!(offsets(&mock.client(), options).await, (vec![9], None));
    assert!(mock.heads()[3].contains("records?from=9 "), "{:?}", mock.heads());
}

#[tokio::test]
async fn a_stream_without_either_of_its_endings_is_not_complete() {
    let stream = arrow(0..2);
    for reply in [cut(0, &stream), whole(0, without_last(8, &stream)), whole(0, without_last(3, &stream))] {
        let mock = Mock::playing(vec![described(1), reply]).await;
        let (seen, error) = offsets(&mock.client().with_retry_deadline(Duration::ZERO), ReadOptions::default()).await;
        assert_eq!((seen, error.map(|error| error.code)), (vec![0, 1], Some(ErrorCode::Unavailable)));
    }
}

#[tokio::test]
async fn a_failed_read_gives_its_records_and_then_the_cause() {
    let cause = Error::damaged("a.parquet is missing");
    let body =
        [without_last(8, &arrow(0..1)), b"\xff\xff\xff\xff\x08\0\0\0garbage\n", error_line(cause.clone()).as_bytes()]
            .concat();
    let mock = Mock::playing(vec![described(1), cut(0, &body)]).await;
    assert_eq!(offsets(&mock.client(), ReadOptions::default()).await, (vec![0], Some(cause)));
}

#[tokio::test]
async fn a_read_does_not_resume_in_a_new_topic_of_the_same_name() {
    let first = cut(0, without_last(8, &arrow(0..1)));
    let mock = Mock::playing(vec![described(1), first, described(2), whole(1, &arrow(1..2))]).await;
    let (seen, error) = offsets(&mock.client(), ReadOptions::default()).await;
    assert_eq!((seen, error.map(|error| error.code)), (vec![0], Some(ErrorCode::NotFound)));
}

#[tokio::test]
async fn json_lines_resume_without_a_partial_line_or_an_error_line() {
    let failing = format!("{{\"offset\":1}}\n{}", error_line(Error::unavailable("restarting")));
    let bodies = [cut(0, b"{\"offset\":0}\n{\"offs"), cut(1, failing.as_bytes()), whole(2, b"{\"offset\":2}\n")];
    let mock = Mock::playing(bodies.into_iter().flat_map(|body| [described(1), body]).collect()).await;
    let lines: Vec<_> = mock.client().read_ndjson(&topic(), ReadOptions::default()).map(Result::unwrap).collect().await;
    assert_eq!(lines.concat(), b"{\"offset\":0}\n{\"offset\":1}\n{\"offset\":2}\n");
    assert!(mock.heads()[5].contains("records?from=2 "), "{:?}", mock.heads());
}

#[tokio::test]
async fn a_query_that_fails_midway_ends_in_its_cause_which_is_never_a_row() {
    let cause = Error::invalid("divide by zero");
    let body = "1\n".repeat(20_000) + &error_line(cause.clone());
    let mock = Mock::playing(vec![cut(0, body.as_bytes())]).await;
    let mut items: Vec<_> = mock.client().sql("select 1", SqlFormat::Csv).collect().await;
    assert_eq!(items.pop(), Some(Err(cause)));
    assert!(!items.is_empty() && items.into_iter().all(|rows| !rows.unwrap().contains(&b'{')));
}

#[tokio::test]
async fn a_complete_result_may_end_in_a_row_that_looks_like_an_error() {
    let body = error_line(Error::invalid("only data"));
    let mock = Mock::playing(vec![whole(0, body.as_bytes())]).await;
    let rows: Vec<_> = mock.client().sql("select 1", SqlFormat::Ndjson).map(Result::unwrap).collect().await;
    assert_eq!(rows.concat(), body.as_bytes());
}
