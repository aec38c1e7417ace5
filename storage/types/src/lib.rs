//! The vocabulary that every Esker crate shares: names, ids, records, positions, errors and limits.
//!
//! A [`Batch`] is the one form in which records travel between an adapter, the log and the cold tier;
//! [`envelope`] gives the same records as Arrow columns.

pub mod access;
mod append;
mod batch;
mod bundle;
pub mod cells;
mod cluster;
pub mod envelope;
mod error;
pub mod function;
mod headers;
mod ids;
pub mod job;
pub mod json;
pub mod limits;
pub mod link;
mod name;
mod partition;
mod position;
mod quota;
mod record;
mod retention;
pub mod schema;
pub mod shape;
pub mod subscription;
pub mod tenancy;
mod time;
mod topic;
pub mod transaction;
pub mod units;
pub mod usage;
pub mod varint;
pub mod writer;

pub use append::{Appended, IdempotencyKey, Placement, Producer, ProducerName};
pub use batch::{Batch, BatchBuilder, BatchView, Records};
pub use bundle::{Bundling, Route};
pub use cluster::{ClusterStatus, NodeState, NodeStatus, PoolStatus, Role, ShardActivity, ShardStatus};
pub use error::{Detail, Error, ErrorCode, Result, quoted, unless_missing};
pub use headers::{HeaderList, Headers};
pub use ids::{BucketNumber, ClusterId, EntryId, Epoch, NodeId, ObjectId, Offset, SegmentId, ShardId, TopicId};
pub use name::{Namespace, Slot, TopicName};
pub use partition::{PartitionOffsets, partition_for};
pub use position::Position;
pub use quota::{BacklogQuota, QuotaPolicy};
pub use record::{Origin, Record, Sequence, StoredRecord};
pub use retention::{Keep, Retention};
pub use time::Timestamp;
pub use topic::{ColumnPolicy, ConfigChange, FileInfo, Layout, TopicConfig, TopicFiles, TopicInfo, TopicPage};
