//! The JSON bodies that the HTTP server and its clients share.
//!
//! Requests refuse unknown fields. Answers tolerate them, so that an older client works with a newer server.

mod access;
mod append;
mod cluster;
mod error;
mod job;
mod job_reports;
mod link;
mod object;
mod quota;
mod scalars;
mod schema;
mod settings;
mod sql;
mod subscription;
mod tenancy;
mod topic;
mod transaction;
mod usage;

pub use access::{Role, RoleList};
pub use append::{AppendAnswer, NextSequence, RecordPlace};
pub use cluster::{ClusterDescription, NodeDescription, PoolDescription, PoolSettings, ShardDescription, SplitAnswer};
pub use error::{ErrorBody, ErrorObject, STREAM_FAILURE_BYTES, http_status, stream_failure};
pub use job::{ConnectorSettings, FunctionSettings};
pub use job_reports::{
    ConnectorList, FunctionList, JobDescription, JobFigures, JobInstance, StateEntry, StatePage, TrialAnswer,
    TrialOutput,
};
pub use link::{HomeAnswer, HomeRequest, LinkDescription, LinkList, LinkSettings};
pub use object::Object;
pub use quota::{BacklogPolicy, QuotaSettings};
pub use scalars::{DurationField, PositionField, SizeField};
pub use schema::{SchemaDescription, SchemaEntry, SchemaList, SchemaRequest};
pub use settings::{Columns, RetentionSettings, TopicSettings};
pub use sql::{SqlColumn, SqlRequest, SqlResult};
pub use subscription::{
    AckRequest, BackoffSettings, ConsumerDescription, ExtendRequest, FilterSettings, MatchSettings, NackRequest,
    ReceiveRequest, RedriveAnswer, RedriveRequest, SeekRequest, SkipAnswer, SkipRequest, StaleAnswer, SubscribedTopic,
    SubscriptionBody, SubscriptionDescription, SubscriptionFigures, SubscriptionKind, SubscriptionList,
    delivery_columns, subscription_path, subscriptions_path,
};
pub use tenancy::{NamespaceDescription, PolicySettings, TenantDescription, TenantList};
pub use topic::{EraseAnswer, FileEntry, FileList, TopicDescription, TopicList};
pub use transaction::{BeginRequest, CommitAnswer, CommitRequest, CommittedRecords, TransactionDescription};
pub use usage::{TenantUsage, UsageFigures};

/// The media types of requests and answers.
pub mod media {
    pub const JSON: &str = "application/json";
    pub const NDJSON: &str = "application/x-ndjson";
    pub const ARROW: &str = "application/vnd.apache.arrow.stream";
    pub const BYTES: &str = "application/octet-stream";
    pub const EVENTS: &str = "text/event-stream";
    pub const CSV: &str = "text/csv";
}

/// The request header that makes an append safe to repeat.
pub const IDEMPOTENCY_KEY_HEADER: &str = "idempotency-key";

/// On a streamed read, the position that `from` resolved to: where to resume if no record arrives.
pub const POSITION_HEADER: &str = "esker-position";

/// On a streamed read, how many times the cluster has been restored: to be sent back when resuming from an offset.
pub const INCARNATION_HEADER: &str = "esker-incarnation";
