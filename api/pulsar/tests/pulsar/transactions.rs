//! The commands of a transaction, in the order in which Java's and Go's clients send them.

use esker_loadtests::PulsarSocket;
use esker_pulsar::wire::*;

use crate::rig::*;

const SHARED: i32 = 1;

impl Client {
    async fn transact(&mut self, number: u32, subject: u64, aborts: Option<bool>) -> TransactionAnswer {
        let mut frame = Vec::new();
        encode_as(number, &EndTransaction { request: 9, transaction: Some(subject), aborts }, &mut frame);
        self.write(&frame).await;
        let answer = soon(self.0.frame()).await.unwrap().unwrap();
        assert_eq!((answer.number, answer.first_number()), (number + 1, Some(9)));
        answer.command().unwrap()
    }

    async fn begin(&mut self) -> u64 {
        let answer = self.transact(50, 60_000, None).await;
        assert_eq!((answer.error, answer.coordinator), (None, Some(0)));
        answer.transaction.unwrap()
    }

    async fn end(&mut self, transaction: u64, aborts: bool) -> Option<i32> {
        self.transact(56, transaction, Some(aborts)).await.error
    }

    async fn ack_in(&mut self, transaction: u64, id: MessageId) -> Option<i32> {
        let ack = Acknowledge { ids: vec![id], transaction: Some(transaction), request: Some(1), ..<_>::default() };
        self.ask::<Acknowledged>(&ack).await.error
    }
}

fn batch_in(transaction: u64, sequence_id: u64, values: &[&str]) -> Vec<u8> {
    let (transaction, batch_size) = (Some(transaction), Some(values.len() as i32));
    let members = PulsarSocket::batch(sequence_id, values.iter().map(|value| value.as_bytes()));
    publish(&Metadata { sequence_id, batch_size, transaction, ..<_>::default() }, &members)
}

#[tokio::test]
async fn messages_appear_when_their_transaction_commits() {
    let server = Server::start().await;
    let mut coordinator = server.client().await;
    let topic = "persistent://pulsar/system/transaction_coordinator_assign".into();
    assert_eq!(coordinator.ask::<Partitions>(&GetPartitions { topic, ..<_>::default() }).await.partitions, Some(1));
    coordinator.transact(62, 0, None).await;
    let (kept, dropped) = (coordinator.begin().await, coordinator.begin().await);
    assert_eq!(coordinator.transact(52, kept, None).await.error, None);

    let (mut producer, _) = server.producer(<_>::default()).await;
    let frames = [batch_in(kept, 0, &["a", "b"]), batch_in(dropped, 2, &["c"]), single(3, 0, "plain")];
    producer.write(&frames.concat()).await;
    assert_eq!([producer.receipt().await, producer.receipt().await, producer.receipt().await], [-1, -1, 0]);
    assert_eq!(server.values().await, ["plain"]);
    assert_eq!([coordinator.end(dropped, true).await, coordinator.end(kept, false).await], [None; 2]);
    let mut consumer = server.consumer(<_>::default()).await;
    assert_eq!(consumer.entries(1).await, [0]);
    let (delivery, payload) = consumer.delivery().await;
    assert_eq!((delivery.id.entry, payload.metadata.batch_size, payload.metadata.transaction), (1, Some(2), None));

    assert_eq!(coordinator.end(dropped, false).await, Some(ServerError::InvalidTransactionStatus as i32));
    assert_eq!(coordinator.end(7, false).await, Some(ServerError::TransactionNotFound as i32));
    producer.write(&batch_in(dropped, 4, &["late"])).await;
    assert!(producer.expect::<PublishFailed>().await.message.contains("aborted"));
    assert_eq!(server.values().await, ["plain", "a", "b"]);
}

#[tokio::test]
async fn an_ack_belongs_to_one_transaction_and_comes_back_if_that_aborts() {
    let server = Server::start().await;
    server.fill(1).await;
    let (mut coordinator, mut consumer) =
        (server.client().await, server.consumer(Subscribe { kind: SHARED, ..<_>::default() }).await);
    assert_eq!(consumer.entries(1).await, [0]);
    let (kept, dropped) = (coordinator.begin().await, coordinator.begin().await);
    assert_eq!(coordinator.transact(54, kept, None).await.error, None);
    for (transaction, unacked) in [(kept, 0b110), (kept, 0b101), (dropped, 0b011)] {
        assert_eq!(consumer.ack_in(transaction, id(0, &[unacked])).await, None);
    }
    for taken in [id(0, &[0b110]), id(0, &[])] {
        assert_eq!(consumer.ack_in(dropped, taken).await, Some(ServerError::TransactionConflict as i32));
    }
    assert_eq!([coordinator.end(kept, false).await, coordinator.end(dropped, true).await], [None; 2]);
    let (again, payload) = consumer.delivery().await;
    assert_eq!((again.id.entry, again.redeliveries, &payload.bytes[..]), (2, Some(1), &b"c"[..]));
}
