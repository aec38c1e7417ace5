//! The Rust client's consumer, against a real server behind a proxy that loses answers.

use std::time::Duration;

use esker_client::types::HeaderList;
use esker_client::types::subscription::Skip;
use esker_client::{
    Consumer, Delivery, ErrorCode, Nack, Offset, Position, ProducerOptions, Receive, Record, Subscription,
    SubscriptionRef, SubscriptionSettings, SubscriptionType, Timestamp,
};
use esker_loadtests::wait_until;

use crate::client_producers::Detour;
use crate::commands::Site;

#[expect(dead_code, reason = "its `main` only finds the server")]
#[path = "../../../../api/client/examples/queue.rs"]
mod example;

/// Nothing in a test times out, so a record that comes again was sent back.
const HOUR: Duration = Duration::from_secs(3600);

struct Queue {
    detour: Detour,
    subscription: Subscription,
    _site: Site,
}

impl Queue {
    /// Record N has the key N.
    async fn of(records: u8, kind: SubscriptionType) -> Self {
        let site = Site::start().await;
        let detour = Detour::to(&site).await;
        let name = SubscriptionRef::on_topic("t".parse().unwrap(), "s".parse().unwrap());
        let queue = Self { subscription: detour.client.subscription(name), detour, _site: site };
        let (kind, ack_timeout, consumer_timeout) = (Some(kind), Some(HOUR), Some(HOUR));
        let settings = SubscriptionSettings { kind, ack_timeout, consumer_timeout, ..Default::default() };
        queue.subscription.ensure(settings).await.unwrap();
        let keys: Vec<u8> = (0..records).collect();
        queue.produce(keys.chunks(1).map(|key| Record { key: Some(key), ..Record::of_value(b"v") })).await;
        queue
    }

    async fn produce(&self, records: impl IntoIterator<Item = Record<'_>>) {
        let producer = self.detour.client.producer(&"t".parse().unwrap(), ProducerOptions::default()).unwrap();
        for record in records {
            producer.send(record).await.unwrap();
        }
        producer.close().await.unwrap();
    }
}

async fn take(consumer: &Consumer, max: usize) -> Vec<Delivery> {
    consumer.receive(Receive { max, wait: Duration::from_secs(100), ..Receive::default() }).await.unwrap()
}

/// Each offset, with its delivery count.
fn seen(records: &[Delivery]) -> Vec<(u64, u32)> {
    records.iter().map(|record| (record.offset.0, record.delivery)).collect()
}

#[tokio::test]
async fn the_example_does_every_job() {
    let site = Site::start().await;
    let client = site.server.client().unwrap();
    example::run(&client).await.unwrap();
    let workers = client.subscription(SubscriptionRef::on_topic("jobs".parse().unwrap(), "workers".parse().unwrap()));
    let info = workers.describe().await.unwrap();
    assert_eq!((info.stats.backlog, info.stats.counters.acked, info.consumers.len()), (0, 10, 0));
    assert!(info.stats.counters.redeliveries >= 1);
}

#[tokio::test]
async fn a_delivery_has_the_exact_record_and_comes_no_sooner_than_it_is_due() {
    let queue = Queue::of(0, SubscriptionType::Shared).await;
    let mut headers = HeaderList::default();
    [b"\xff", b"b"].iter().for_each(|value| headers.push("h", *value));
    let (event_time, deliver_at) = (Some(Timestamp(7)), Some(Timestamp::now().plus(Duration::from_millis(700))));
    let (key, value) = (Some(&b"\xfe"[..]), Some(&b" {\n} "[..]));
    let full = Record { key, value, headers: headers.as_headers(), event_time, deliver_at, ..Record::default() };
    let (tombstone, empty) = (Record { key: Some(b""), ..Record::default() }, Record::of_value(b""));
    queue.produce([full, tombstone, empty]).await;

    let (consumer, mut got) = (queue.subscription.consumer(), Vec::new());
    while got.len() < 3 {
        got.extend(take(&consumer, 3).await);
    }
    assert!(Some(Timestamp::now()) >= deliver_at);
    got.sort_by_key(|record| record.offset);
    let contents: Vec<_> = got.iter().map(|record| (record.key.as_deref(), record.value.as_deref())).collect();
    assert_eq!(contents, [full, tombstone, empty].map(|record| (record.key, record.value)));
    assert_eq!((&got[0].headers, got[0].event_time, got[0].deliver_at), (&headers, event_time, deliver_at));
    assert_eq!(
        (got[0].header("h"), got[0].topic.as_str(), got[0].partition),
        (Some(&b"b"[..]), "public/default/t", None)
    );
}

#[tokio::test]
async fn nothing_overtakes_the_records_of_a_lost_answer() {
    let queue = Queue::of(6, SubscriptionType::Exclusive).await;
    let consumer = queue.subscription.consumer();
    let first = take(&consumer, 2).await;
    consumer.ack_through(first[1].offset).await.unwrap();
    queue.detour.lose_next("/receive");
    assert_eq!(seen(&take(&consumer, 2).await), [(2, 2), (3, 2)]);
}

#[tokio::test]
async fn after_a_lost_answer_an_ordered_consumer_waits_for_what_the_application_holds() {
    let queue = Queue::of(6, SubscriptionType::Failover).await;
    let consumer = queue.subscription.consumer();
    let held = take(&consumer, 2).await;
    queue.detour.lose_next("/receive");
    assert!(consumer.receive(Receive { max: 2, ..Receive::default() }).await.unwrap().is_empty());
    consumer.ack([&held[0]]).await.unwrap();
    assert!(consumer.receive(Receive::default()).await.unwrap().is_empty());
    assert_eq!(queue.subscription.describe().await.unwrap().stats.in_flight, 3);

    let (next, acked) = tokio::join!(take(&consumer, 3), consumer.ack([&held[1]]));
    assert_eq!((seen(&next), acked.unwrap()), (vec![(2, 2), (3, 2), (4, 1)], vec![]));
}

#[tokio::test]
async fn after_a_lost_answer_a_shared_consumer_goes_on_and_leaves_once_it_holds_nothing() {
    for kind in [SubscriptionType::Shared, SubscriptionType::KeyShared] {
        let queue = Queue::of(3, kind).await;
        let consumer = queue.subscription.consumer();
        let held = take(&consumer, 1).await;
        queue.detour.lose_next("/receive");
        let next = take(&consumer, 1).await;
        assert_eq!((seen(&held), seen(&next)), (vec![(0, 1)], vec![(2, 1)]));
        assert_eq!(consumer.extend(&held, HOUR).await.unwrap(), []);
        consumer.ack(held.iter().chain(&next)).await.unwrap();
        assert_eq!(seen(&take(&consumer, 9).await), [(1, 2)]);
    }
}

#[tokio::test]
async fn a_consumer_takes_over_from_an_earlier_one_of_its_name_but_not_from_another() {
    let queue = Queue::of(2, SubscriptionType::Exclusive).await;
    let named = || queue.subscription.consumer_named("a b/ü?".parse().unwrap());
    take(&named(), 1).await;
    let refused = queue.subscription.consumer().receive(Receive::default()).await;
    assert_eq!(refused.unwrap_err().code, ErrorCode::ConsumerConflict);
    assert_eq!(seen(&take(&named(), 2).await), [(0, 2), (1, 1)]);
}

#[tokio::test]
async fn an_ack_is_sent_again_and_ids_that_had_no_effect_are_named() {
    let queue = Queue::of(3, SubscriptionType::Shared).await;
    let consumer = queue.subscription.consumer();
    let held = take(&consumer, 3).await;
    queue.detour.lose_next("/ack");
    assert_eq!((consumer.ack([&held[0]]).await.unwrap(), queue.detour.proxy.faults()), (vec![], 1));
    assert_eq!(consumer.extend(&held, HOUR).await.unwrap(), [held[0].ack_id.clone()]);
    assert_eq!(consumer.ack_through(Offset(2)).await.unwrap_err().code, ErrorCode::InvalidRequest);
    assert_eq!(queue.subscription.seek(Position::Earliest).await.unwrap().stats.backlog, 3);
    assert_eq!(consumer.ack(&held[1..]).await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_skip_or_a_redrive_whose_answer_is_lost_is_not_done_twice() {
    let queue = Queue::of(5, SubscriptionType::Shared).await;
    let (subscription, consumer) = (&queue.subscription, queue.subscription.consumer());
    queue.detour.lose_next("/skip");
    assert_eq!(subscription.skip(Skip::Records(2)).await.unwrap_err().code, ErrorCode::OutcomeUnknown);
    subscription.update(SubscriptionSettings { max_deliveries: Some(Some(1)), ..Default::default() }).await.unwrap();
    let held = take(&consumer, 9).await;
    assert_eq!(seen(&held), [(2, 1), (3, 1), (4, 1)]);

    consumer.nack(&held, Nack { delay: None, reason: Some("no".into()) }).await.unwrap();
    let all_dead = async || {
        anyhow::ensure!(subscription.describe().await?.stats.counters.dead_lettered == 3);
        Ok(())
    };
    wait_until("they are dead letters", all_dead).await.unwrap();
    queue.detour.lose_next("/redrive");
    assert_eq!(subscription.redrive(Some(1)).await.unwrap_err().code, ErrorCode::OutcomeUnknown);
    assert_eq!(subscription.redrive(None).await.unwrap(), 2);
}
