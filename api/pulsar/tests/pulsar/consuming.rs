use esker_pulsar::wire::*;
use esker_types::subscription::SubscriptionRef;
use esker_types::{Offset, Position};

use crate::rig::{Client, Server, batch, id, topic};

const SHARED: i32 = 1;
const FAILOVER: i32 = 2;

/// Gives the backlog once the ack is answered.
async fn ack(client: &mut Client, is_cumulative: bool, id: MessageId) -> Result<u64, String> {
    let answer: Acknowledged =
        client.ask(&Acknowledge { is_cumulative, ids: vec![id], request: Some(1), ..<_>::default() }).await;
    answer.message.map_or(Ok(()), Err)?;
    Ok(client.ask::<ConsumerStats>(&GetConsumerStats::default()).await.backlog.unwrap())
}

#[tokio::test]
async fn an_ack_is_answered_when_it_counts_and_a_refused_one_says_why() {
    let server = Server::start().await;
    server.fill(2).await;
    let mut client = server.consumer(Subscribe { kind: SHARED, ..<_>::default() }).await;
    assert_eq!(client.entries(2).await, [0, 3]);
    assert_eq!(ack(&mut client, false, id(3, &[0b101])).await, Ok(5));
    assert_eq!(ack(&mut client, false, id(0, &[])).await, Ok(2));
    assert!(ack(&mut client, true, id(3, &[])).await.unwrap_err().contains("cumulative"));
    assert!(ack(&mut client, false, id(99, &[])).await.unwrap_err().contains("no record at offset 99"));
    assert_eq!(ack(&mut client, false, id(3, &[0])).await, Ok(0));
}

#[tokio::test]
async fn an_id_from_an_earlier_connection_acknowledges_no_more_than_it_surely_meant() {
    for (kind, is_cumulative, unacked, backlog) in [
        (0, false, &[][..], 6),
        (0, true, &[], 3),
        (0, true, &[0b100], 6),
        (SHARED, false, &[], 8),
        (SHARED, false, &[1], 9),
    ] {
        let server = Server::start().await;
        server.fill(3).await;
        let mut client = server.client().await;
        let asked = Subscribe {
            topic: "t".into(),
            subscription: "s".into(),
            kind,
            starts_at_earliest: Some(true),
            ..<_>::default()
        };
        client.ask::<Success>(&asked).await;
        assert_eq!(
            ack(&mut client, is_cumulative, id(3, unacked)).await,
            Ok(backlog),
            "{kind} {is_cumulative} {unacked:?}"
        );
    }
}

#[tokio::test]
async fn redeliveries_come_in_order_and_in_the_epoch_that_asked_for_them() {
    let server = Server::start().await;
    server.fill(2).await;
    let mut client = server.consumer(Subscribe { epoch: Some(0), ..<_>::default() }).await;
    client.entries(2).await;
    client.send(&Redeliver { ids: vec![id(3, &[])], epoch: Some(1), ..<_>::default() }).await;
    for entry in [0, 3] {
        let (delivery, payload) = client.delivery().await;
        assert_eq!((delivery.id.entry, delivery.epoch, delivery.redeliveries), (entry, Some(1), Some(1)));
        assert_eq!(payload.metadata.batch_size, Some(3));
    }
}

#[tokio::test]
async fn a_failover_consumer_is_told_when_its_turn_has_come() {
    let server = Server::start().await;
    let mut consumers = Vec::new();
    for is_active in [true, false] {
        consumers.push(server.consumer(Subscribe { kind: FAILOVER, ..<_>::default() }).await);
        assert_eq!(consumers.last_mut().unwrap().expect::<ActiveConsumerChange>().await.is_active, Some(is_active));
    }
    drop(consumers.remove(0));
    assert_eq!(consumers[0].expect::<ActiveConsumerChange>().await.is_active, Some(true));
}

#[tokio::test]
async fn a_consumer_reconnects_when_its_subscription_is_moved_or_deleted() {
    let server = Server::start().await;
    server.fill(1).await;
    let subscription = server.broker.subscription(SubscriptionRef::on_topic(topic(), "s".parse().unwrap()));
    let mut client = server.consumer(<_>::default()).await;
    client.entries(1).await;
    subscription.seek(&Position::Offset(Offset(1))).await.unwrap();
    client.expect::<CloseConsumer>().await;
    let mut client = server.consumer(<_>::default()).await;
    assert_eq!(client.entries(2).await, [1, 2]);
    subscription.delete().await.unwrap();
    client.expect::<CloseConsumer>().await;
}

#[tokio::test]
async fn a_reader_that_starts_within_a_batch_gets_its_rest_as_single_messages() {
    let server = Server::start().await;
    server.fill(2).await;
    let mut client =
        server.consumer(Subscribe { is_durable: Some(false), start: Some(id(2, &[])), ..<_>::default() }).await;
    let deliveries = [client.delivery().await, client.delivery().await];
    assert_eq!(deliveries.map(|(it, payload)| (it.id.entry, payload.metadata.batch_size)), [(2, None), (3, Some(3))]);
}

#[tokio::test]
async fn batches_stay_whole_wherever_the_reads_of_either_tier_end() {
    let (server, value) = (Server::start().await, "x".repeat(1000));
    let (mut producer, _) = server.producer(<_>::default()).await;
    let entries = Vec::from_iter((0..40).map(|batch| batch * 701));
    for first in &entries {
        producer.write(&batch(*first as u64, &[value.as_str(); 701])).await;
        producer.receipt().await;
    }
    for tier in ["hot", "cold"] {
        for is_durable in [Some(true), Some(false)] {
            let mut client = server.client().await;
            let asked = Subscribe {
                topic: "t".into(),
                subscription: tier.into(),
                is_durable,
                starts_at_earliest: Some(true),
                ..<_>::default()
            };
            client.ask::<Success>(&asked).await;
            for entry in &entries {
                client.send(&Flow { consumer: 0, permits: 701 }).await;
                let (delivery, payload) = client.delivery().await;
                assert_eq!(
                    (delivery.id.entry, delivery.unacked.len(), payload.metadata.batch_size),
                    (*entry, 0, Some(701))
                );
            }
        }
        server.broker.offload(&topic()).await.unwrap();
    }
}
