//! A shard's state is a set of rows. A log entry carries the new value of each row that it changes, so replay
//! reads nothing else, and the checkpoint is the same rows as of the end of the last offloaded segment.

pub(crate) mod backlog_rows;
pub(crate) mod erasure_rows;
pub(crate) mod hot_index;
pub(crate) mod iceberg_rows;
pub(crate) mod key_filter;
pub(crate) mod key_index;
pub(crate) mod layers;
pub(crate) mod link_rows;
pub(crate) mod note_rows;
pub(crate) mod partition_rows;
pub(crate) mod row;
pub(crate) mod rows;
pub(crate) mod schema_rows;
pub(crate) mod shared_rows;
pub(crate) mod store_rows;
pub(crate) mod subscription_rows;
pub(crate) mod tail;
pub(crate) mod traffic_rows;
pub(crate) mod transaction_rows;
pub(crate) mod version_rows;
