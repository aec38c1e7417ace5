use esker_types::{
    ColumnPolicy, Error, FileInfo, Offset, Result, TopicConfig, TopicFiles, TopicInfo, TopicName, TopicPage,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Which typed columns a topic has: one per top-level JSON field (`auto`), or `none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Columns {
    Auto,
    None,
}

/// A topic's settings. One that is left out takes its default on `PUT` and stays as it is on `PATCH`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicSettings {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Columns>,
}

impl From<TopicConfig> for TopicSettings {
    fn from(config: TopicConfig) -> Self {
        let columns = config.columns.map(|policy| match policy {
            ColumnPolicy::Auto => Columns::Auto,
            ColumnPolicy::None => Columns::None,
        });
        Self { columns }
    }
}

impl From<TopicSettings> for TopicConfig {
    fn from(settings: TopicSettings) -> Self {
        let columns = settings.columns.map(|columns| match columns {
            Columns::Auto => ColumnPolicy::Auto,
            Columns::None => ColumnPolicy::None,
        });
        Self { columns }
    }
}

/// Reads settings out of an answer, where a newer server may have put some that this version lacks.
fn known_settings<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<TopicSettings, D::Error> {
    let mut all = serde_json::Map::deserialize(deserializer)?;
    let columns = all.remove("columns").and_then(|value| serde_json::from_value(value).ok());
    Ok(TopicSettings { columns })
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TopicDescription {
    #[schema(example = "public/default/orders")]
    pub name: String,
    /// A topic created again under the same name gets another id.
    pub id: String,
    #[schema(format = DateTime)]
    pub created: String,
    /// The settings that were given; the others have their defaults.
    #[serde(deserialize_with = "known_settings")]
    pub config: TopicSettings,
    pub start_offset: u64,
    /// One past the last record.
    pub end_offset: u64,
    /// One past the last record in the bucket.
    pub offloaded_offset: u64,
    pub hot_bytes: u64,
    pub cold_bytes: u64,
    /// The URL of the folder under which the topic's Parquet files lie.
    pub location: String,
}

impl From<TopicInfo> for TopicDescription {
    fn from(info: TopicInfo) -> Self {
        Self {
            name: info.name.into(),
            id: info.id.to_string(),
            created: info.created.to_millis_string(),
            config: info.config.into(),
            start_offset: info.start_offset.0,
            end_offset: info.end_offset.0,
            offloaded_offset: info.offloaded_offset.0,
            hot_bytes: info.hot_bytes,
            cold_bytes: info.cold_bytes,
            location: info.location,
        }
    }
}

impl TryFrom<TopicDescription> for TopicInfo {
    type Error = Error;

    fn try_from(topic: TopicDescription) -> Result<Self> {
        Ok(Self {
            name: topic.name.parse()?,
            id: topic.id.parse().map_err(|_| Error::invalid("the topic's id is not a hexadecimal number"))?,
            created: topic.created.parse()?,
            config: topic.config.into(),
            start_offset: Offset(topic.start_offset),
            end_offset: Offset(topic.end_offset),
            offloaded_offset: Offset(topic.offloaded_offset),
            hot_bytes: topic.hot_bytes,
            cold_bytes: topic.cold_bytes,
            location: topic.location,
        })
    }
}

/// One page of a namespace's topics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TopicList {
    /// Names within the namespace, in order.
    pub topics: Vec<String>,
    /// Pass this as `after` for the next page; null on the last.
    pub next: Option<String>,
}

impl From<TopicPage> for TopicList {
    fn from(page: TopicPage) -> Self {
        let topics: Vec<String> = page.topics.iter().map(TopicName::local_name).map(str::to_owned).collect();
        Self { next: topics.last().filter(|_| page.more).cloned(), topics }
    }
}

/// The Parquet files that hold exactly the records below `end_offset`, in offset order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileList {
    pub files: Vec<FileEntry>,
    pub end_offset: u64,
    /// No listed file is deleted before this time, unless the topic is.
    #[schema(format = DateTime)]
    pub valid_until: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    pub url: String,
    pub first_offset: u64,
    pub end_offset: u64,
    pub records: u64,
    pub bytes: u64,
}

impl From<TopicFiles> for FileList {
    fn from(list: TopicFiles) -> Self {
        let files = list.files.into_iter().map(|FileInfo { url, first_offset, end_offset, records, bytes }| {
            FileEntry { url, first_offset: first_offset.0, end_offset: end_offset.0, records, bytes }
        });
        Self { files: files.collect(), end_offset: list.end_offset.0, valid_until: list.valid_until.to_millis_string() }
    }
}

impl TryFrom<FileList> for TopicFiles {
    type Error = Error;

    fn try_from(list: FileList) -> Result<Self> {
        let files = list.files.into_iter().map(|FileEntry { url, first_offset, end_offset, records, bytes }| {
            FileInfo { url, first_offset: Offset(first_offset), end_offset: Offset(end_offset), records, bytes }
        });
        Ok(Self { files: files.collect(), end_offset: Offset(list.end_offset), valid_until: list.valid_until.parse()? })
    }
}
