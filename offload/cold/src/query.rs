//! The seam between the broker, which has tables, and the SQL engine, which neither it nor an adapter links.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use arrow::record_batch::RecordBatch;
use async_trait::async_trait;
use esker_types::function::{Processor, State};
use esker_types::job::SqlWork;
use esker_types::{Batch, ColumnPolicy, Namespace, Offset, Result, Timestamp, TopicId, TopicName};
use futures::stream::BoxStream;

use crate::{ColdRun, Columns, ReadTally};

/// A topic at one moment.
#[derive(Clone)]
pub struct TableSnapshot {
    pub policy: ColumnPolicy,
    /// One part, or one for each partition.
    pub parts: Vec<TablePart>,
    /// All of them bind a query that reads the topic.
    pub quotas: Vec<MemoryQuota>,
}

/// What the queries of a tenant or namespace may hold together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemoryQuota {
    pub bytes: usize,
    pub group: String,
}

/// Each record lies in exactly one of `cold` and `hot`.
#[derive(Clone)]
pub struct TablePart {
    pub topic: TopicId,
    pub partition: Option<u32>,
    /// Follows the topic's schemas, and covers every run of kind `Typed`; other records may have fields that it lacks.
    pub columns: Columns,
    /// In offset order.
    pub cold: Vec<ColdRun>,
    pub hot: Range<Offset>,
    pub records: Arc<dyn TopicRecords>,
}

/// A topic's cursor: it reads any offsets of the snapshot, wherever they have moved since.
#[async_trait]
pub trait TopicRecords: Send + Sync {
    fn read(&self, offsets: Range<Offset>) -> BoxStream<'static, Result<Batch>>;

    /// The first record published at or after `time`, or the topic's end.
    async fn offset_at(&self, time: Timestamp) -> Result<Offset>;

    /// The same cursor, with what it reads of cold files added to `tally`.
    fn counting(&self, tally: &ReadTally) -> Arc<dyn TopicRecords>;
}

#[async_trait]
pub trait Tables: Send + Sync {
    /// `None` if there is no such topic.
    async fn snapshot(&self, name: &TopicName) -> Result<Option<TableSnapshot>>;

    /// The namespace's topics, in order.
    async fn names(&self, namespace: &Namespace) -> Result<Vec<TopicName>>;
}

/// Dropping `batches` cancels the query.
pub struct QueryResult {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

#[async_trait]
pub trait QueryEngine: Send + Sync {
    /// `timeout` lowers the engine's own time limit.
    async fn query(&self, sql: &str, timeout: Option<Duration>, tables: Arc<dyn Tables>) -> Result<QueryResult>;
}

/// The row of a SQL function's state that has its columns.
pub const COLUMNS: &str = "columns";

pub struct StreamQuery {
    pub work: SqlWork,
    /// Where a bare name of a table is.
    pub namespace: Namespace,
    /// For its open windows.
    pub memory: u64,
    /// Refuses a column that the topic lacks, unless it has none yet.
    pub is_strict: bool,
}

#[async_trait]
pub trait StreamEngine: Send + Sync {
    /// The topic that the query reads: as it is written, and as it is with unquoted parts in lower case.
    async fn inputs_of(&self, query: &str, namespace: &Namespace) -> Result<[TopicName; 2]>;

    /// Goes on from `state`. `table` is `None` if the topic is missing.
    async fn open(&self, query: StreamQuery, table: Option<TableSnapshot>, state: &State)
    -> Result<Box<dyn Processor>>;
}
