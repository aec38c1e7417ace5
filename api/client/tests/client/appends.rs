use std::time::Duration;

use esker_client::{AppendOptions, Client};
use esker_types::{Appended, BatchBuilder, Error, ErrorCode, Offset, Producer, Record, Result};

use crate::mock::{Mock, hang_up, json, refusal, refusing, topic};

pub fn stored() -> Vec<u8> {
    json(200, r#"{"first_offset":7,"count":1}"#)
}

pub fn numbered() -> AppendOptions {
    AppendOptions { producer: Some(Producer { name: "a&b".parse().unwrap(), sequence: 4 }), idempotency_key: None }
}

pub async fn append(client: &Client, options: AppendOptions) -> Result<Appended> {
    let mut batch = BatchBuilder::default();
    batch.push(&Record::of_value(b"1")).unwrap();
    client.append(&topic(), &batch.finish(), &options).await
}

#[tokio::test]
async fn an_append_with_a_sequence_or_a_key_is_sent_again_unchanged() {
    let keyed = AppendOptions { producer: None, idempotency_key: Some("k1".parse().unwrap()) };
    for (options, mark) in [(numbered(), "?producer=a%26b&sequence=4 "), (keyed, "idempotency-key: k1\r\n")] {
        let mock = Mock::playing(vec![hang_up(), refusal(Error::outcome_unknown("slow")), stored()]).await;
        assert_eq!(append(&mock.client(), options).await.unwrap().first_offset, Some(Offset(7)));
        assert_eq!(mock.heads(), vec![mock.heads()[0].clone(); 3]);
        assert!(mock.heads()[0].contains(mark), "{:?}", mock.heads());
    }
}

#[tokio::test]
async fn a_bare_append_is_not_repeated_once_it_may_have_arrived() {
    for first in [hang_up(), refusal(Error::outcome_unknown("slow")), json(502, "Bad Gateway")] {
        let mock = Mock::playing(vec![first, stored()]).await;
        let error = append(&mock.client(), AppendOptions::default()).await.unwrap_err();
        assert_eq!((error.code, mock.heads().len()), (ErrorCode::OutcomeUnknown, 1));
    }
}

#[tokio::test]
async fn a_bare_append_is_repeated_when_the_server_says_that_nothing_happened() {
    let mock = Mock::playing(vec![refusal(Error::unavailable("full")), stored()]).await;
    assert_eq!(append(&mock.client(), AppendOptions::default()).await.unwrap().count, 1);
}

#[tokio::test]
async fn later_refusals_do_not_hide_that_an_earlier_try_may_have_been_stored() {
    let mock = Mock::playing(vec![hang_up(), refusal(Error::unavailable("full"))]).await;
    let client = mock.client().with_retry_deadline(Duration::from_millis(100));
    assert_eq!(append(&client, numbered()).await.unwrap_err().code, ErrorCode::OutcomeUnknown);
    assert!(mock.heads().len() > 1);
}

#[tokio::test]
async fn a_refusal_of_the_request_itself_comes_back_as_it_is() {
    let error = Error::invalid("bad row").with("line", 3);
    let mock = Mock::playing(vec![refusal(error.clone()), stored()]).await;
    assert_eq!(append(&mock.client(), numbered()).await.unwrap_err(), error);
}

#[tokio::test]
async fn a_zero_deadline_sends_once_but_still_finds_the_live_server() {
    let (_socket, dead) = refusing();
    let mock = Mock::playing(vec![refusal(Error::unavailable("full")), stored()]).await;
    let client = Client::new([&dead, &mock.url]).unwrap().with_retry_deadline(Duration::ZERO);
    let client = client.with_token("secret").unwrap();
    assert_eq!(append(&client, numbered()).await.unwrap_err().message, "full");
    assert_eq!(mock.heads().len(), 1);
    assert!(mock.heads()[0].contains("authorization: Bearer secret\r\n"));
}

#[tokio::test]
async fn no_server_is_an_error_that_names_the_url_and_the_cure() {
    let (_socket, dead) = refusing();
    let error = append(&Client::new([&dead]).unwrap(), numbered()).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::Unavailable);
    assert!(error.message.contains(&dead) && error.message.contains("esker serve"), "{error}");
}

#[test]
fn only_http_urls_are_taken() {
    for bad in ["", "ftp://localhost", "http://localhost/?a=1", "http://me:secret@localhost"] {
        assert!(Client::new([bad]).is_err(), "{bad}");
    }
    assert_eq!(Client::new(["localhost:9/"]).unwrap().url(), "http://localhost:9");
}
