//! The interface that every protocol adapter uses.

use std::sync::Arc;

use esker_cold::query::Tables;
use esker_types::{
    Appended, Batch, ConfigChange, Error, IdempotencyKey, Namespace, Position, Producer, ProducerName, Result, Role,
    Slot, TopicFiles, TopicInfo, TopicName, TopicPage, limits,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::request_memory::{RequestMemory, Reservation};
use crate::router::Router;
use crate::{Cluster, Cursor, calls};

/// Records for one topic, stored all or nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Append {
    pub batch: Batch,
    pub producer: Option<Producer>,
    pub idempotency_key: Option<IdempotencyKey>,
}

/// Resolves when the records are durable. They are stored whether or not it is awaited.
pub type PendingAppend = BoxFuture<'static, Result<Appended>>;

#[derive(Clone)]
pub struct Broker {
    pub(crate) context: Arc<Context>,
    pub(crate) router: Router,
    request_memory: Arc<RequestMemory>,
}

impl Broker {
    pub(crate) fn new(context: &Arc<Context>, router: Router) -> Self {
        Self {
            context: context.clone(),
            router,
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
        let pending = self.router.submit(topic, append).await?;
        let duplicates = self.context.metrics.duplicate_records.clone();
        let count_duplicates = move |appended: &Appended| {
            duplicates.inc_by(appended.duplicates);
        };
        Ok(pending.map(move |outcome| outcome.inspect(count_duplicates)).boxed())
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
        while slot < Slot(limits::SLOTS) {
            let call = calls::List { namespace: namespace.clone(), after: after.cloned(), limit };
            let (TopicPage { topics, more }, next_slot) = self.router.call(slot, call).await?;
            page.topics.extend(topics);
            page.topics.sort();
            page.more |= more || page.topics.len() > limit;
            page.topics.truncate(limit);
            slot = next_slot;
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

    pub fn cluster(&self) -> Cluster {
        Cluster { context: self.context.clone(), router: self.router.clone() }
    }

    /// Whether this node is in its cluster and, if it is a broker, has a way to every topic; or why not.
    pub fn readiness(&self) -> Result<()> {
        match self.context.roster().view.alive.get(&self.context.node) {
            None => Err(Error::unavailable("the node has not joined its cluster yet")),
            Some((record, _)) if !record.roles.contains(&Role::Broker) => Ok(()),
            Some(_) => self.router.check_all_routed().map_err(|error| Error::unavailable(error.message)),
        }
    }
}
