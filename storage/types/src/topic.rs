//! A topic's settings, and what a broker reports about it.

use serde::{Deserialize, Serialize};

use crate::{Offset, Timestamp, TopicId, TopicName};

/// Which typed columns a topic's Parquet files and SQL table have beside the envelope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnPolicy {
    /// One for each top-level field of the values that are JSON objects.
    #[default]
    Auto,
    None,
}

/// A setting that is `None` takes its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicConfig {
    pub columns: Option<ColumnPolicy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigChange {
    /// Creates the topic if it is missing.
    Replace(TopicConfig),
    /// Changes the given settings of a topic that exists.
    Merge(TopicConfig),
}

impl ConfigChange {
    pub fn applied_to(&self, current: &TopicConfig) -> TopicConfig {
        match self {
            Self::Replace(config) => config.clone(),
            Self::Merge(config) => TopicConfig { columns: config.columns.or(current.columns) },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicInfo {
    pub name: TopicName,
    pub id: TopicId,
    pub created: Timestamp,
    pub config: TopicConfig,
    pub start_offset: Offset,
    /// One past the last acknowledged record.
    pub end_offset: Offset,
    /// One past the last record in the bucket.
    pub offloaded_offset: Offset,
    /// The size of one copy of the records that are only on bookies.
    pub hot_bytes: u64,
    pub cold_bytes: u64,
    /// The URL of the folder that holds the topic's Parquet files, ending in `/`.
    pub location: String,
}

/// The Parquet files that hold exactly the topic's records below `end_offset`, in offset order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicFiles {
    pub files: Vec<FileInfo>,
    pub end_offset: Offset,
    /// No listed file is deleted before this time, unless the topic is.
    pub valid_until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    pub url: String,
    pub first_offset: Offset,
    pub end_offset: Offset,
    pub records: u64,
    pub bytes: u64,
}

/// Topics in name order. If `more`, ask again for those after the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPage {
    pub topics: Vec<TopicName>,
    pub more: bool,
}
