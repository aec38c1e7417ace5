use std::str::FromStr;

use esker_types::{ColumnPolicy, Error, Keep, Retention, TopicConfig};
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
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
    /// Makes a new topic partitioned. The count can be raised later, and stays if it is left out, even on `PUT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 256)]
    pub partitions: Option<u32>,
    /// Null is forever, which is the default.
    #[serde(default, deserialize_with = "null_is_forever", skip_serializing_if = "Option::is_none")]
    pub retention: Option<RetentionSettings>,
}

/// A record expires once it is past either bound. On a partitioned topic they apply to each partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RetentionSettings {
    /// The age of a record, by its publish time; or `forever` or null.
    #[serde(default, deserialize_with = "bound", serialize_with = "as_text", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "7d")]
    pub time: Option<Keep<std::time::Duration>>,
    /// The stored bytes of the newest records, hot and cold together; or `forever` or null.
    #[serde(default, deserialize_with = "bound", serialize_with = "as_text", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "10GiB")]
    pub size: Option<Keep<u64>>,
}

/// A null that was taken for "left out" would let `PATCH` go on removing records.
fn null_is_forever<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<RetentionSettings>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Some(RetentionSettings { time: Some(Keep::Forever), size: Some(Keep::Forever) })),
        object @ Value::Object(_) => RetentionSettings::deserialize(object).map(Some).map_err(de::Error::custom),
        _ => Err(de::Error::custom(r#"retention is an object such as {"time":"7d","size":"10GiB"}, or null"#)),
    }
}

fn bound<'de, D: Deserializer<'de>, T>(deserializer: D) -> Result<Option<Keep<T>>, D::Error>
where
    Keep<T>: FromStr<Err = Error>,
{
    let parsed = match Value::deserialize(deserializer)? {
        Value::Null => Ok(Keep::Forever),
        Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    };
    parsed.map(Some).map_err(|error| de::Error::custom(error.at("retention")))
}

fn as_text<S: Serializer>(bound: &Option<impl ToString>, serializer: S) -> Result<S::Ok, S::Error> {
    bound.as_ref().map(ToString::to_string).serialize(serializer)
}

impl From<TopicConfig> for TopicSettings {
    fn from(TopicConfig { columns, partitions, retention }: TopicConfig) -> Self {
        let columns = columns.map(|policy| match policy {
            ColumnPolicy::Auto => Columns::Auto,
            ColumnPolicy::None => Columns::None,
        });
        let given = RetentionSettings { time: retention.time, size: retention.size };
        Self { columns, partitions, retention: (retention != Retention::default()).then_some(given) }
    }
}

impl From<TopicSettings> for TopicConfig {
    fn from(TopicSettings { columns, partitions, retention }: TopicSettings) -> Self {
        let columns = columns.map(|columns| match columns {
            Columns::Auto => ColumnPolicy::Auto,
            Columns::None => ColumnPolicy::None,
        });
        let RetentionSettings { time, size } = retention.unwrap_or_default();
        Self { columns, partitions, retention: Retention { time, size } }
    }
}

/// Reads settings out of an answer, where a newer server may have put some that this version lacks.
pub(super) fn known_settings<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TopicSettings, D::Error> {
    fn known<T: DeserializeOwned>(all: &Value, name: &str) -> Option<T> {
        T::deserialize(all.get(name)?).ok()
    }
    let all = Value::deserialize(deserializer)?;
    let (columns, partitions, retention) =
        (known(&all, "columns"), known(&all, "partitions"), known(&all, "retention"));
    Ok(TopicSettings { columns, partitions, retention })
}
