//! The interface that every protocol adapter uses.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use esker_cold::query::Tables;
use esker_types::access::{Grant, Right};
use esker_types::transaction::TransactionId;
use esker_types::usage::{Resource, Usage};
use esker_types::writer::WriterStep;
use esker_types::{
    Appended, Batch, ConfigChange, Error, IdempotencyKey, Namespace, Offset, Position, Producer, ProducerName, Result,
    Role, Timestamp, TopicConfig, TopicFiles, TopicInfo, TopicName, TopicPage, limits,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tracing::Instrument;

use crate::access::{Guard, Keys};
use crate::context::Context;
use crate::cursor::View;
use crate::door::Door;
use crate::partitioned::{Answers, KnownParents};
use crate::request_memory::{RequestMemory, Reservation};
use crate::router::Router;
use crate::shard::is_partitioned;
use crate::state::partition_rows::TopicKind;
use crate::subscription::KnownPlaces;
use crate::{Cluster, Cursor, calls};

/// A name can turn into a parent's, or stop being one, between two steps of a request. It then starts again.
const ATTEMPTS: usize = 100;
const ATTEMPT_PAUSE: Duration = Duration::from_millis(10);

/// Records for one topic, stored all or nothing in each partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Append {
    pub batch: Batch,
    pub producer: Option<Producer>,
    pub idempotency_key: Option<IdempotencyKey>,
    /// For a writer that is attached to the topic.
    pub step: Option<WriterStep>,
    /// The records wait for its commit, and get their offsets then.
    pub transaction: Option<TransactionId>,
}

/// Resolves when the records are durable. They are stored whether or not it is awaited.
pub type PendingAppend = BoxFuture<'static, Result<Appended>>;

#[derive(Clone)]
pub struct Broker {
    pub(crate) context: Arc<Context>,
    pub(crate) router: Router,
    pub(crate) known_parents: Arc<KnownParents>,
    pub(crate) known_places: Arc<KnownPlaces>,
    /// `None` allows everything.
    pub(crate) guard: Option<Guard>,
    pub(crate) door: Arc<Door>,
    request_memory: Arc<RequestMemory>,
}

impl Broker {
    pub(crate) fn new(context: &Arc<Context>, router: Router) -> Self {
        Self {
            context: context.clone(),
            router,
            known_parents: Arc::default(),
            known_places: Arc::default(),
            guard: None,
            door: Arc::new(Door::new(context.settings.max_connections)),
            request_memory: Arc::new(RequestMemory::new(context.settings.request_memory(), context.settings.patience)),
        }
    }

    /// Take one before buffering a request of `bytes`, and hold it until the request is answered.
    pub async fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.request_memory.reserve(bytes).await
    }

    /// Returns once the append's place in the topic is fixed, so that a connection can pipeline the next one.
    /// On a partitioned topic that is when it is durable. Creates the topic if it is missing.
    pub async fn submit(&self, topic: &TopicName, append: Append) -> Result<PendingAppend> {
        let (span, count) = self.admit_append(topic, &append.batch).await?;
        let pending = self.place(topic, append).instrument(span.clone()).await?;
        Ok(pending.map(move |outcome| outcome.inspect(count)).instrument(span).boxed())
    }

    /// Checks rights and quotas. Gives the append's span, and what counts it once it is stored.
    pub(crate) async fn admit_append(
        &self,
        topic: &TopicName,
        batch: &Batch,
    ) -> Result<(tracing::Span, impl FnOnce(&Appended) + use<>)> {
        self.require_keys("append", Right::Produce, topic, |keys| keys.include_all(batch))?;
        self.context.admit_records(topic, batch)?;
        self.context.pace_append(topic, batch).await;
        let (records, bytes) = (batch.len() as u64, batch.byte_len() as u64);
        let span = tracing::trace_span!(target: "spans", "append", %topic, records, bytes);
        let began = tokio::time::Instant::now();
        let (context, topic) = (self.context.clone(), topic.clone());
        let count = move |&Appended { duplicates, .. }: &Appended| {
            context.metrics.duplicate_records.inc_by(duplicates);
            let stored = records.saturating_sub(duplicates);
            let traffic = Usage::of(Resource::IN.into_iter().zip([bytes * stored / records.max(1), stored]));
            context.meters.bill(topic.namespace_text(), traffic);
            context.recent.note(traffic, Some(began.elapsed()));
        };
        Ok((span, count))
    }

    /// Refuses an append that is bound to fail for a right or a quota, before its records are buffered.
    pub fn check_may_append(&self, topic: &TopicName) -> Result<()> {
        self.require_some("append", Right::Produce, topic)?;
        self.context.admit_records(topic, &Batch::default())
    }

    async fn place(&self, topic: &TopicName, append: Append) -> Result<PendingAppend> {
        if let Some(transaction) = append.transaction {
            return Box::pin(self.stage(transaction, topic, append)).await;
        }
        for attempt in 0..ATTEMPTS {
            if self.known_parents.contains(topic)
                && let Some(appended) = Box::pin(self.append_to_family(topic, &append)).await?
            {
                return Ok(std::future::ready(Ok(appended)).boxed());
            }
            match self.router.submit(topic, append.clone(), None).await {
                Err(error) if is_partitioned(&error) => self.known_parents.insert(topic),
                pending => return pending,
            }
            if attempt > 0 {
                tokio::time::sleep(ATTEMPT_PAUSE).await;
            }
        }
        Err(unsteady(topic))
    }

    pub async fn append(&self, topic: &TopicName, append: Append) -> Result<Appended> {
        self.submit(topic, append).await?.await
    }

    pub async fn configure(&self, topic: &TopicName, change: ConfigChange) -> Result<TopicInfo> {
        self.require("configure a topic", Right::Admin, topic)?;
        change.settings().check()?;
        for _ in 0..ATTEMPTS {
            match self.router.call(topic, calls::Configure { name: topic.clone(), change: change.clone() }).await {
                Err(error) if is_partitioned(&error) => {}
                info => return info,
            }
            if self.configure_family(topic, &change).await? {
                return self.describe(topic).await;
            }
            tokio::time::sleep(ATTEMPT_PAUSE).await;
        }
        Err(unsteady(topic))
    }

    /// Leaves a topic that exists as it is, and then gives `false`.
    pub async fn create(&self, topic: &TopicName, config: TopicConfig) -> Result<bool> {
        self.require("create a topic", Right::Admin, topic)?;
        config.check()?;
        if config.partitions.is_none() {
            return self.router.call(topic, calls::Create { name: topic.clone(), config }).await;
        }
        match self.partitions(topic).await? {
            None => self.configure(topic, ConfigChange::Replace(config)).await.map(|_| true),
            Some(_) => Ok(false),
        }
    }

    /// As [`Broker::create`], unpartitioned, for a client that only means to produce or consume.
    pub async fn create_for_use(&self, topic: &TopicName, config: TopicConfig) -> Result<bool> {
        let uses =
            |grant: &Grant| grant.touches(topic.into()) && grant.rights.iter().any(|right| *right != Right::Query);
        match self.has_grant(topic.tenant(), uses) {
            true => self.require_any("create a topic", topic)?,
            false => self.require("create a topic", Right::Produce, topic)?,
        }
        if !topic.is_temporary() {
            self.context.check_auto_creation(topic)?;
        }
        config.check()?;
        let config = TopicConfig { partitions: None, ..config };
        self.router.call(topic, calls::Create { name: topic.clone(), config }).await
    }

    pub async fn describe(&self, topic: &TopicName) -> Result<TopicInfo> {
        self.require_any("describe a topic", topic)?;
        Ok(self.ask_all(topic, |name| calls::Describe { name }).await?.combined(topic))
    }

    /// The name is free at once; the topic's objects leave the bucket moments later.
    pub async fn delete(&self, topic: &TopicName) -> Result<()> {
        self.require("delete a topic", if topic.is_temporary() { Right::Consume } else { Right::Admin }, topic)?;
        match self.router.call(topic, calls::Delete { name: topic.clone() }).await {
            Err(error) if is_partitioned(&error) => self.delete_related(topic).await,
            outcome => outcome,
        }
    }

    pub async fn list(&self, namespace: &Namespace, after: Option<&TopicName>, limit: usize) -> Result<TopicPage> {
        self.require_any("list topics", namespace)?;
        let limit = limit.clamp(1, limits::LIST_PAGE);
        if self.has_grant(namespace.tenant(), |grant| grant.topic.is_none() && grant.touches(namespace.into())) {
            return self.list_all(namespace, after, limit).await;
        }
        let (mut topics, mut after) = (Vec::new(), after.cloned());
        loop {
            let page = self.list_all(namespace, after.as_ref(), limits::LIST_PAGE).await?;
            after = page.topics.last().cloned();
            topics.extend(page.topics.into_iter().filter(|topic| self.may_know(topic)));
            let more = topics.len() > limit;
            if more || !page.more {
                topics.truncate(limit);
                return Ok(TopicPage { topics, more });
            }
        }
    }

    async fn list_all(&self, namespace: &Namespace, after: Option<&TopicName>, limit: usize) -> Result<TopicPage> {
        let mut page = TopicPage::default();
        let call = || calls::List { namespace: namespace.clone(), after: after.cloned(), limit };
        for TopicPage { topics, more } in self.router.call_each(self.router.slots_of(namespace), call).await? {
            page.topics.extend(topics);
            page.topics.sort();
            page.more |= more || page.topics.len() > limit;
            page.topics.truncate(limit);
        }
        Ok(page)
    }

    /// Answers when every record acknowledged before the call is in the topic's own Parquet files.
    pub async fn offload(&self, topic: &TopicName) -> Result<TopicInfo> {
        self.require("offload a topic", Right::Admin, topic)?;
        Ok(self.ask_all(topic, |name| calls::Offload { name }).await?.combined(topic))
    }

    /// No read that starts afterwards gives a record that the key has now. Gives the time by which no file holds one.
    pub async fn erase(&self, topic: &TopicName, key: &[u8]) -> Result<Timestamp> {
        self.require("erase a key", Right::Admin, topic)?;
        let key = Bytes::copy_from_slice(key);
        Ok(match self.ask_all(topic, |name| calls::Erase { name, key: key.clone() }).await? {
            Answers::OfTopic(deadline) => deadline,
            Answers::OfPartitions(_, deadlines) => deadlines.into_iter().max().unwrap_or_default(),
        })
    }

    pub async fn files(&self, topic: &TopicName) -> Result<TopicFiles> {
        self.require("list files", Right::Query, topic)?;
        Ok(self.ask_all(topic, |name| calls::Files { name }).await?.combined())
    }

    /// 0 if the topic is not partitioned, and `None` if it is missing.
    pub async fn partitions(&self, topic: &TopicName) -> Result<Option<u32>> {
        self.require_any("describe a topic", topic)?;
        Ok(match self.look_up(topic.clone()).await?.map(|head| head.kind) {
            Some(TopicKind::Parent(_)) => Some(self.family(topic).await?.partitions.len() as u32),
            other => other.map(|_| 0),
        })
    }

    /// What a topic that is not partitioned holds now.
    pub async fn offsets(&self, topic: &TopicName) -> Result<Range<Offset>> {
        self.require_any("describe a topic", topic)?;
        let call = calls::Resolve { name: topic.clone(), topic: None, position: Position::Latest };
        self.router.call(topic, call).await.map(|resolved| resolved.start_offset..resolved.end_offset)
    }

    /// 0 for a producer that the topic has not seen.
    pub async fn next_sequence(&self, topic: &TopicName, producer: &ProducerName) -> Result<u64> {
        self.require_some("append", Right::Produce, topic)?;
        self.router.call(topic, calls::NextSequence { name: topic.clone(), producer: producer.clone() }).await
    }

    /// Reads from `from` up to, but not including, `to`; without `to`, for as long as records arrive.
    pub async fn cursor(&self, topic: &TopicName, from: Position, to: Option<Position>) -> Result<Cursor> {
        self.resume(topic, from, to, None).await
    }

    /// As [`Broker::cursor`], for a reader that got `from` in `incarnation`. It is refused if a restore since
    /// then has given offsets that it has read to other records.
    pub async fn resume(
        &self,
        topic: &TopicName,
        from: Position,
        to: Option<Position>,
        incarnation: Option<u64>,
    ) -> Result<Cursor> {
        self.view(topic, from, to, incarnation, View::All).await
    }

    /// As [`Broker::resume`], for some of the records.
    pub async fn view(
        &self,
        topic: &TopicName,
        from: Position,
        to: Option<Position>,
        incarnation: Option<u64>,
        view: View,
    ) -> Result<Cursor> {
        let suffice = |keys: &Keys| if let View::Key { key, .. } = &view { keys.include(Some(key)) } else { true };
        let keys = self.require_keys("read", Right::Consume, topic, suffice)?;
        self.context.admit_read(topic.namespace_text())?;
        Cursor::open(self, topic, from, to, incarnation, view, keys).await
    }

    pub fn tables(&self) -> Arc<dyn Tables> {
        Arc::new(self.clone())
    }

    pub fn cluster(&self) -> Result<Cluster> {
        self.check_may_watch_cluster()?;
        Ok(Cluster { broker: self.clone() })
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

fn unsteady(topic: &TopicName) -> Error {
    Error::unavailable(format!("nothing was stored: {topic} is being created or deleted"))
}
