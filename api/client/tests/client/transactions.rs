use bytes::Bytes;
use esker_types::transaction::{TransactionId, TransactionState};
use esker_types::{Error, ErrorCode};

use crate::mock::{Mock, hang_up, json, refusal, topic};

const ID: TransactionId = TransactionId(7);

fn described(state: &str) -> Vec<u8> {
    json(200, &format!(r#"{{"id":"{ID}","state":"{state}","deadline":"2030-01-01T00:00:00Z"}}"#))
}

/// The commit's outcome, and the path of each request after the begin.
async fn commit_with_append(replies: &[Vec<u8>]) -> (Result<(), ErrorCode>, Vec<String>) {
    let mock = Mock::playing([&[described("open")], replies].concat()).await;
    let transaction = mock.client().begin(None).await.unwrap();
    transaction.append_at_commit(&topic(), Bytes::new()).unwrap();
    let outcome = transaction.commit().await.map(drop).map_err(|error| error.code);
    (outcome, mock.heads()[1..].iter().map(|head| head.split(' ').nth(1).unwrap().to_owned()).collect())
}

#[tokio::test]
async fn a_commit_with_an_append_succeeds_only_if_one_of_its_own_tries_may_have() {
    let append = format!("/v1/topics/public/default/orders/records?transaction={ID}&commit=true");
    let ended = |state: TransactionState| refusal(state.refusal(ID));
    assert_eq!(
        commit_with_append(&[hang_up(), ended(TransactionState::Committed), described("committed")]).await,
        (Ok(()), vec![append.clone(), append, format!("/v1/transactions/{ID}/commit")])
    );
    for (code, replies) in [
        (ErrorCode::TransactionEnded, vec![ended(TransactionState::Committed)]),
        (ErrorCode::TransactionEnded, vec![hang_up(), ended(TransactionState::TimedOut)]),
        (ErrorCode::InvalidRequest, vec![refusal(Error::invalid("bad row"))]),
    ] {
        let (outcome, paths) = commit_with_append(&[&replies[..], &[described("committed")]].concat()).await;
        assert_eq!((outcome, paths.len()), (Err(code), replies.len()));
    }
}

#[tokio::test]
async fn a_second_append_for_the_commit_is_refused_and_makes_it_abort() {
    let mock = Mock::playing(vec![described("open"), described("aborted")]).await;
    let transaction = mock.client().begin(None).await.unwrap();
    transaction.append_at_commit(&topic(), Bytes::new()).unwrap();
    transaction.append_at_commit(&topic(), Bytes::new()).unwrap_err();
    assert_eq!(transaction.commit().await.unwrap_err().code, ErrorCode::TransactionEnded);
    assert!(mock.heads()[1].contains("/abort "), "{:?}", mock.heads());
}
