use std::time::Duration;

use esker_broker::{Append, Broker, Session, Subscription};
use esker_types::subscription::{
    Ack, AckId, AckIds, ChangeMode, ConsumerName, Delivered, Nack, Receive, SubscriptionChange, SubscriptionRef,
    SubscriptionSettings, SubscriptionStats, SubscriptionType,
};
use esker_types::{BatchBuilder, Record, Result};

use crate::world::{World, name, until};

/// Long enough that nothing times out or falls silent until a test moves the clock.
pub const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Got {
    pub topic: String,
    pub partition: Option<u32>,
    pub offset: u64,
    pub key: Option<String>,
    pub value: String,
    pub delivery: u32,
    pub id: String,
}

#[derive(Clone)]
pub struct Queue(pub Subscription);

pub fn of_type(kind: SubscriptionType) -> SubscriptionSettings {
    let hour = Some(HOUR);
    SubscriptionSettings { kind: Some(kind), ack_timeout: hour, consumer_timeout: hour, ..<_>::default() }
}

pub fn shared() -> SubscriptionSettings {
    of_type(SubscriptionType::Shared)
}

pub fn replace(settings: SubscriptionSettings) -> SubscriptionChange {
    SubscriptionChange { mode: ChangeMode::Replace, settings, from: None }
}

pub fn consumer(name: &str) -> ConsumerName {
    name.parse().unwrap()
}

pub fn up_to(max: usize) -> Receive {
    Receive { max, ..Receive::default() }
}

pub fn waiting(max: usize) -> Receive {
    Receive { wait: Duration::from_secs(60), ..up_to(max) }
}

pub fn batch_of<'a>(records: impl IntoIterator<Item = Record<'a>>) -> Append {
    let mut batch = BatchBuilder::default();
    records.into_iter().for_each(|record| batch.push(&record).unwrap());
    Append { batch: batch.finish(), ..Append::default() }
}

/// Each value is its key.
pub fn keyed(keys: &[impl AsRef<[u8]>]) -> Append {
    batch_of(keys.iter().map(|key| Record { key: Some(key.as_ref()), ..Record::of_value(key.as_ref()) }))
}

pub fn unpack(parts: Vec<Delivered>) -> Vec<Got> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut all = Vec::new();
    for part in &parts {
        assert_eq!(part.batch.len(), part.stamps.len());
        for (stored, stamp) in part.batch.iter().zip(&part.stamps) {
            assert_eq!(stored.offset, stamp.offset);
            all.push(Got {
                topic: part.topic.local_name().into(),
                partition: part.partition,
                offset: stored.offset.0,
                key: stored.record.key.map(text),
                value: text(stored.record.value.unwrap()),
                delivery: stamp.delivery,
                id: AckId(*stamp, &part.issuer).to_string(),
            });
        }
    }
    all
}

pub async fn next_of(session: &mut Session, request: Receive) -> Vec<Got> {
    unpack(session.receive(request).await.unwrap())
}

pub fn ids(got: &[Got]) -> AckIds {
    AckIds::parse(got.iter().map(|got| &got.id)).unwrap()
}

pub fn values(got: &[Got]) -> Vec<&str> {
    got.iter().map(|got| got.value.as_str()).collect()
}

pub fn offsets(got: &[Got]) -> Vec<u64> {
    got.iter().map(|got| got.offset).collect()
}

/// Each value with its delivery count.
pub fn counted(got: &[Got]) -> Vec<(&str, u32)> {
    got.iter().map(|got| (got.value.as_str(), got.delivery)).collect()
}

impl Queue {
    pub fn on(broker: &Broker, topic: &str, subscription: &str) -> Self {
        Self(broker.subscription(SubscriptionRef::on_topic(name(topic), subscription.parse().unwrap())))
    }

    pub async fn with(self, settings: SubscriptionSettings) -> Self {
        self.0.configure(&replace(settings)).await.unwrap();
        self
    }

    pub async fn try_take(&self, by: &str, request: Receive) -> Result<Vec<Got>> {
        self.0.receive(&consumer(by), request).await.map(unpack)
    }

    pub async fn take(&self, by: &str, max: usize) -> Vec<Got> {
        self.try_take(by, up_to(max)).await.unwrap()
    }

    /// Receives, retrying as a client would, until it holds `count` records.
    pub async fn gather(&self, by: &str, count: usize) -> Vec<Got> {
        let mut all = Vec::new();
        until(async || {
            let request = Receive { wait: Duration::from_millis(200), ..up_to((count - all.len()).min(100_000)) };
            match self.try_take(by, request).await {
                Ok(got) => all.extend(got),
                Err(error) => assert!(error.code.retryable(), "{error}"),
            }
            all.len() == count
        })
        .await;
        all
    }

    /// Receives and acknowledges until nothing is ready.
    pub async fn drain(&self, by: &str) -> Vec<Got> {
        let mut all = Vec::new();
        loop {
            let got = self.take(by, 10_000).await;
            if got.is_empty() {
                return all;
            }
            self.ack(&got).await;
            all.extend(got);
        }
    }

    pub async fn ack(&self, got: &[Got]) {
        assert!(self.0.ack(Ack::Ids(ids(got))).await.unwrap().is_empty());
    }

    pub async fn nack(&self, got: &[Got], delay: Option<Duration>) {
        assert!(self.0.nack(ids(got), Nack { delay, reason: None }).await.unwrap().is_empty());
    }

    pub async fn leave(&self, name: &str) {
        self.0.leave(&consumer(name)).await.unwrap();
    }

    pub async fn stats(&self) -> SubscriptionStats {
        self.0.describe().await.unwrap().stats
    }

    pub async fn until_backlog(&self, backlog: u64) {
        until(async || self.0.describe().await.is_ok_and(|info| info.stats.backlog == backlog)).await;
    }

    pub async fn until_consumers(&self, count: usize) {
        until(async || self.0.describe().await.unwrap().consumers.len() == count).await;
    }
}

impl World {
    /// The subscription `s` of the topic `t`.
    pub fn queue(&self) -> Queue {
        Queue::on(&self.broker(), "t", "s")
    }

    pub async fn send(&self, append: Append) {
        self.broker().append(&name("t"), append).await.unwrap();
    }
}
