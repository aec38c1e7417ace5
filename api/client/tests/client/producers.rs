use std::time::Duration;

use esker_client::{Error, ErrorCode, Offset, PendingRecord, Producer, ProducerOptions, Record, Timestamp};
use esker_types::limits;
use futures::FutureExt;
use futures::future::join_all;

use crate::mock::{Mock, hang_up, json, refusal, topic};

fn stored_at(offset: u64) -> Vec<u8> {
    json(200, &format!(r#"{{"first_offset":{offset},"count":1}}"#))
}

/// Only a full batch, a full buffer or a flush sends anything.
fn patient() -> ProducerOptions {
    ProducerOptions { linger: limits::PAGE_WAIT, ..ProducerOptions::default() }
}

async fn send(producer: &Producer, count: usize) -> Vec<PendingRecord> {
    let mut pending = Vec::new();
    for _ in 0..count {
        pending.push(producer.send(Record::of_value(&[b'x'; 100])).await.unwrap());
    }
    pending
}

async fn outcomes(pending: Vec<PendingRecord>) -> Vec<Result<u64, ErrorCode>> {
    let all = join_all(pending).await.into_iter();
    all.map(|outcome| outcome.map(|stored| stored.offset.0).map_err(|error| error.code)).collect()
}

/// Of each request's first record.
fn sequences(mock: &Mock) -> Vec<u64> {
    let sequence = |head: &String| head.split("sequence=").nth(1)?.split(' ').next()?.parse().ok();
    mock.heads().iter().map(|head| sequence(head).unwrap()).collect()
}

#[tokio::test]
async fn a_batch_goes_when_it_is_full_by_count_or_bytes_and_the_rest_at_a_flush() {
    for options in
        [ProducerOptions { batch_records: 3, ..patient() }, ProducerOptions { batch_bytes: 350, ..patient() }]
    {
        let mock = Mock::playing(vec![stored_at(10), stored_at(20), stored_at(30)]).await;
        let producer = mock.client().producer(&topic(), options).unwrap();
        let mut pending = send(&producer, 7).await;
        let last = pending.pop().unwrap();
        assert_eq!(outcomes(pending).await, [10, 11, 12, 20, 21, 22].map(Ok));
        assert_eq!(sequences(&mock), [0, 3]);
        producer.flush().await.unwrap();
        assert_eq!(last.now_or_never().unwrap().unwrap().offset, Offset(30));
    }
}

#[tokio::test]
async fn a_lone_record_goes_after_the_linger_or_when_the_producer_is_dropped() {
    let mock = Mock::playing(vec![stored_at(5)]).await;
    let lingering = mock.client().producer(&topic(), ProducerOptions::default()).unwrap();
    assert_eq!(outcomes(send(&lingering, 1).await).await, [Ok(5)]);
    let pending = send(&mock.client().producer(&topic(), patient()).unwrap(), 1).await;
    assert_eq!(outcomes(pending).await, [Ok(5)]);
}

#[tokio::test]
async fn a_full_buffer_holds_the_sender_back_until_records_are_stored() {
    let mock = Mock::playing(vec![stored_at(0)]).await;
    let producer = mock.client().producer(&topic(), ProducerOptions { buffer_bytes: 300, ..patient() }).unwrap();
    send(&producer, 2).await;
    assert!(send(&producer, 1).now_or_never().is_none());
    // One that is larger than the whole buffer goes too.
    producer.send(Record::of_value(&[0; 1000])).await.unwrap();
    assert_eq!(sequences(&mock), [0]);
    producer.close().await.unwrap();
    assert_eq!(sequences(&mock), [0, 2]);
}

#[tokio::test]
async fn a_record_that_cannot_be_sent_is_refused_at_once_and_alone() {
    let mock = Mock::playing(vec![stored_at(0)]).await;
    let producer = mock.client().producer(&topic(), patient()).unwrap();
    let mut pending = send(&producer, 1).await;
    let huge = vec![0; limits::RECORD_BYTES + 1];
    assert_eq!(producer.send(Record::of_value(&huge)).await.unwrap_err().code, ErrorCode::TooLarge);
    let never = Record { deliver_at: Some(Timestamp(i64::MAX)), ..Record::of_value(b"1") };
    assert!(producer.send(never).await.unwrap_err().message.contains("deliver_at"));
    pending.extend(send(&producer, 1).await);
    producer.close().await.unwrap();
    assert_eq!(outcomes(pending).await, [Ok(0), Ok(1)]);
}

#[tokio::test]
async fn a_record_that_the_server_refuses_fails_alone_and_the_next_flush_says_so() {
    let bad = || refusal(Error::invalid("bad row"));
    // All four, the first two, the last two, the third, the fourth.
    let mock = Mock::playing(vec![bad(), stored_at(0), bad(), bad(), stored_at(2)]).await;
    let producer = mock.client().producer(&topic(), patient()).unwrap();
    let pending = send(&producer, 4).await;
    assert_eq!(producer.flush().await.unwrap_err().message, "a record was refused: bad row");
    assert_eq!(outcomes(pending).await, [Ok(0), Ok(1), Err(ErrorCode::InvalidRequest), Ok(2)]);
    assert_eq!(sequences(&mock), [0, 0, 2, 2, 2]);
    producer.close().await.unwrap();
}

#[tokio::test]
async fn nothing_is_sent_past_a_batch_whose_outcome_stays_unknown() {
    let mock = Mock::playing(vec![stored_at(0), hang_up(), stored_at(9)]).await;
    let client = mock.client().with_retry_deadline(Duration::ZERO);
    let producer = client.producer(&topic(), ProducerOptions { batch_records: 1, ..patient() }).unwrap();
    let pending = send(&producer, 3).await;
    assert_eq!(outcomes(pending).await, [Ok(0), Err(ErrorCode::OutcomeUnknown), Err(ErrorCode::Unavailable)]);
    assert!(producer.send(Record::of_value(b"1")).await.unwrap_err().message.contains("not sent"));
    assert_eq!(producer.close().await.unwrap_err().code, ErrorCode::OutcomeUnknown);
    assert_eq!(sequences(&mock), [0, 1]);
}

#[tokio::test]
async fn options_that_could_send_nothing_are_refused() {
    let mock = Mock::playing(vec![stored_at(0)]).await;
    let refused = mock.client().producer(&topic(), ProducerOptions { batch_records: 0, ..patient() });
    assert!(refused.err().unwrap().message.starts_with("batch_records must be from 1"));
}
