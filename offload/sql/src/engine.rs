//! Admits queries and runs them on threads of their own.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use esker_cold::ColdReader;
use esker_cold::query::{QueryEngine, QueryResult, StreamEngine, StreamQuery, TableSnapshot, Tables};
use esker_types::function::{Processor, State};
use esker_types::{Error, ErrorCode, Namespace, Result, TopicName, limits};
use futures::StreamExt;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::errors;
use crate::metrics::Metrics;
use crate::plan::{self, Planner, Streaming};
use crate::query::Query;
use crate::stream::{self, Remembered};
use crate::threads::Threads;
use crate::time_limit::TimeLimit;

#[derive(Clone, Debug)]
pub struct SqlConfig {
    /// For the sorts, joins and groupings of all queries together.
    pub memory_bytes: usize,
    pub threads: usize,
    /// A directory for this engine alone. Without one, a query that outgrows `memory_bytes` fails.
    pub spill_directory: Option<PathBuf>,
    /// From a query's arrival to its last row.
    pub timeout: Duration,
}

/// Starts no thread and touches no file before the first query.
pub struct SqlEngine {
    planner: Arc<Planner>,
    threads: Mutex<Option<Arc<Threads>>>,
    turns: Arc<Semaphore>,
    metrics: Metrics,
}

impl SqlEngine {
    pub fn new(reader: ColdReader, mut config: SqlConfig) -> Self {
        config.threads = config.threads.max(1);
        let metrics = Metrics::default();
        Self {
            planner: Arc::new(Planner::new(reader, config, metrics.scanned.clone())),
            threads: Mutex::default(),
            turns: Arc::new(Semaphore::new(limits::SQL_RUNNING_QUERIES)),
            metrics,
        }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry, self.planner.pool());
    }

    fn threads(&self) -> Result<Arc<Threads>> {
        match &mut *self.threads.lock() {
            Some(threads) => Ok(threads.clone()),
            none => Ok(none.insert(Threads::start(self.planner.config().threads)?).clone()),
        }
    }

    /// On the engine's threads, whose stacks are large enough.
    async fn planning<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let threads = self.threads()?;
        AbortOnDropHandle::new(threads.all.handle.spawn(work)).await.map_err(errors::of_task)?
    }
}

#[async_trait]
impl StreamEngine for SqlEngine {
    async fn inputs_of(&self, query: &str, namespace: &Namespace) -> Result<[TopicName; 2]> {
        let (query, namespace) = (query.to_owned(), namespace.clone());
        self.planning(async move { Ok(Streaming::parse(&query, &namespace)?.inputs) }).await
    }

    async fn open(
        &self,
        query: StreamQuery,
        table: Option<TableSnapshot>,
        state: &State,
    ) -> Result<Box<dyn Processor>> {
        let (planner, remembered) = (self.planner.clone(), Remembered::read(state)?);
        self.planning(async move { stream::open(&planner, query, table, remembered).await }).await
    }
}

#[async_trait]
impl QueryEngine for SqlEngine {
    async fn query(&self, sql: &str, timeout: Option<Duration>, tables: Arc<dyn Tables>) -> Result<QueryResult> {
        plan::check_length(sql).inspect_err(|_| self.metrics.refused())?;
        let limit = TimeLimit::start(self.planner.config().timeout, timeout).inspect_err(|_| self.metrics.refused())?;
        let wait = limits::SQL_QUEUE_WAIT.min(limit.span);
        let Ok(Ok(turn)) = tokio::time::timeout(wait, self.turns.clone().acquire_owned()).await else {
            self.metrics.refused();
            let message = format!("{} queries are running already; try again later", limits::SQL_RUNNING_QUERIES);
            return Err(Error::new(ErrorCode::Throttled, message));
        };
        let threads = self.threads()?;
        let (schema_sender, schema) = oneshot::channel();
        let (batch_sender, mut batches) = mpsc::channel(1);
        let cancelled = CancellationToken::new();
        let query = Query {
            planner: self.planner.clone(),
            sql: sql.to_owned(),
            tables,
            cancelled: cancelled.clone(),
            under_quota: threads.under_quota.handle.clone(),
        };
        let cancel_on_drop = cancelled.clone().drop_guard();
        let running = self.metrics.start(limit.clone());
        let task = AbortOnDropHandle::new(
            threads.all.handle.spawn(
                async move {
                    let _turn = turn;
                    let outcome = query.run(schema_sender, &batch_sender).await;
                    if !batch_sender.is_closed() && !query.cancelled.is_cancelled() {
                        running.finish(outcome.is_ok());
                    }
                    outcome
                }
                .instrument(tracing::trace_span!(target: "spans", "query")),
            ),
        );
        let watch = limit.watch(task.abort_handle(), cancelled);
        // A closed channel proves nothing: only the task's outcome tells a whole result from a broken one.
        let outcome = async move {
            let _held = (threads, cancel_on_drop, watch);
            task.await.unwrap_or_else(|failure| Err(errors::of_task(failure)))
        };
        let Ok(schema) = limit.within(schema).await? else {
            return Err(limit
                .within(outcome)
                .await?
                .err()
                .unwrap_or_else(|| Error::internal("the query ended without a result")));
        };
        let batches = async_stream::try_stream! {
            while let Some(batch) = limit.within(batches.recv()).await? {
                yield batch;
            }
            limit.within(outcome).await.flatten()?;
        };
        Ok(QueryResult { schema, batches: batches.boxed() })
    }
}
