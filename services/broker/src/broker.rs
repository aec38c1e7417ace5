//! The interface that every protocol adapter uses.

use std::sync::Arc;

use esker_cold::ColdReader;
use esker_cold::query::Tables;
use esker_types::{
    Appended, Batch, ConfigChange, IdempotencyKey, Namespace, Position, Producer, ProducerName, Result, Slot,
    TopicFiles, TopicInfo, TopicName, TopicPage, limits,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::context::Context;
use crate::metrics::Metrics;
use crate::request_memory::{RequestMemory, Reservation};
use crate::router::Router;
use crate::shard::PreparedAppend;
use crate::{Cursor, calls};

/// Records for one topic, stored all or nothing.
#[derive(Clone, Debug, Default)]
pub struct Append {
    pub batch: Batch,
    pub producer: Option<Producer>,
    pub idempotency_key: Option<IdempotencyKey>,
}

/// Resolves when the records are durable. They are stored whether or not it is awaited.
pub type PendingAppend = BoxFuture<'static, Result<Appended>>;

#[derive(Clone)]
pub struct Broker {
    pub(crate) router: Router,
    pub(crate) cold_reader: ColdReader,
    pub(crate) metrics: Arc<Metrics>,
    request_memory: Arc<RequestMemory>,
}

impl Broker {
    pub(crate) fn new(context: &Context, router: Router) -> Self {
        Self {
            router,
            cold_reader: context.cold_reader.clone(),
            metrics: Arc::new(context.metrics.clone()),
            request_memory: Arc::new(RequestMemory::new(context.settings.request_memory(), context.settings.patience)),
        }
    }

    /// Take one before buffering a request of `bytes`, and hold it until the request is answered.
    pub async fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.request_memory.reserve(bytes).await
    }

    /// Returns once the append's place in the topic is fixed, so that a connection can pipeline the next one.
    /// Creates the topic if it is missing.
    pub async fn submit(&self, topic: &TopicName, append: Append) -> Result<PendingAppend> {
        let prepared = &PreparedAppend::new(append)?;
        let sequenced =
            self.router.route(topic.slot(), |shard| async move { shard.append(topic, prepared).await }).await?;
        let duplicates = self.metrics.duplicate_records.clone();
        let count_duplicates = move |appended: &Appended| {
            duplicates.inc_by(appended.duplicates);
        };
        Ok(sequenced.durable().map(move |outcome| outcome.inspect(count_duplicates)).boxed())
    }

    pub async fn append(&self, topic: &TopicName, append: Append) -> Result<Appended> {
        self.submit(topic, append).await?.await
    }

    pub async fn configure(&self, topic: &TopicName, change: ConfigChange) -> Result<TopicInfo> {
        self.router.call(topic.slot(), calls::Configure { name: topic.clone(), change }).await
    }

    pub async fn describe(&self, topic: &TopicName) -> Result<TopicInfo> {
        self.router.call(topic.slot(), calls::Describe { name: topic.clone() }).await
    }

    /// The name is free at once; the topic's objects leave the bucket moments later.
    pub async fn delete(&self, topic: &TopicName) -> Result<()> {
        self.router.call(topic.slot(), calls::Delete { name: topic.clone() }).await
    }

    pub async fn list(&self, namespace: &Namespace, after: Option<&TopicName>, limit: usize) -> Result<TopicPage> {
        let limit = limit.clamp(1, limits::LIST_PAGE);
        let (mut page, mut slot) = (TopicPage::default(), Slot(0));
        while let Some(slots) = self.router.slots_with(slot) {
            let call = calls::List { namespace: namespace.clone(), after: after.cloned(), limit };
            let TopicPage { topics, more } = self.router.call(slot, call).await?;
            page.topics.extend(topics);
            page.topics.sort();
            page.more |= more || page.topics.len() > limit;
            page.topics.truncate(limit);
            slot = slots.end;
        }
        Ok(page)
    }

    /// Answers when every record acknowledged before the call is in the topic's own Parquet files.
    pub async fn offload(&self, topic: &TopicName) -> Result<TopicInfo> {
        self.router.call(topic.slot(), calls::Offload { name: topic.clone() }).await
    }

    pub async fn files(&self, topic: &TopicName) -> Result<TopicFiles> {
        self.router.call(topic.slot(), calls::Files { name: topic.clone() }).await
    }

    /// 0 for a producer that the topic has not seen.
    pub async fn next_sequence(&self, topic: &TopicName, producer: &ProducerName) -> Result<u64> {
        self.router.call(topic.slot(), calls::NextSequence { name: topic.clone(), producer: producer.clone() }).await
    }

    /// Reads from `from` up to, but not including, `to`; without `to`, for as long as records arrive.
    pub async fn cursor(&self, topic: &TopicName, from: Position, to: Option<Position>) -> Result<Cursor> {
        Cursor::open(self, topic, from, to).await
    }

    pub fn tables(&self) -> Arc<dyn Tables> {
        Arc::new(self.clone())
    }

    /// Whether every topic can be served, or why not.
    pub fn readiness(&self) -> Result<()> {
        self.router.readiness()
    }
}
