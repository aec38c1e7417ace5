use esker_types::units::{format_exact_size, parse_size};
use esker_types::{BacklogQuota, QuotaPolicy};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use utoipa::ToSchema;

/// What a backlog at the quota does: `hold` producers with `throttled`, or `skip` its oldest records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BacklogPolicy {
    Hold,
    Skip,
}

/// Limits on each subscription's backlog; null lifts one. On a partitioned topic they apply to each partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QuotaSettings {
    #[serde(default, deserialize_with = "records", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>, minimum = 1, example = 100_000)]
    pub records: Option<Option<u64>>,
    /// In stored bytes, as retention counts them.
    #[serde(default, deserialize_with = "size", serialize_with = "as_size", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "1GiB")]
    pub size: Option<Option<u64>>,
    /// The default is `hold`.
    #[serde(default, deserialize_with = "policy", skip_serializing_if = "Option::is_none")]
    pub policy: Option<BacklogPolicy>,
}

pub(super) fn null_lifts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<QuotaSettings>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Some(BacklogQuota::LIFTED.into())),
        object @ Value::Object(_) => QuotaSettings::deserialize(object)
            .map(Some)
            .map_err(|error| de::Error::custom(format_args!("backlog_quota: {error}"))),
        _ => Err(de::Error::custom(r#"backlog_quota is an object such as {"records":1000,"policy":"hold"}, or null"#)),
    }
}

fn records<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(deserializer).map(Some).map_err(|_| de::Error::custom("records is a whole number, or null"))
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<u64>>, D::Error> {
    let parsed = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(Some(None)),
        Value::String(text) => parse_size(&text),
        other => parse_size(&other.to_string()),
    };
    parsed.map(|bytes| Some(Some(bytes))).map_err(de::Error::custom)
}

fn policy<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<BacklogPolicy>, D::Error> {
    BacklogPolicy::deserialize(deserializer).map(Some).map_err(|_| de::Error::custom("the policy is hold or skip"))
}

fn as_size<S: Serializer>(size: &Option<Option<u64>>, serializer: S) -> Result<S::Ok, S::Error> {
    size.flatten().map(format_exact_size).serialize(serializer)
}

impl From<BacklogQuota> for QuotaSettings {
    fn from(BacklogQuota { records, size, policy }: BacklogQuota) -> Self {
        let policy = policy.map(|policy| match policy {
            QuotaPolicy::Hold => BacklogPolicy::Hold,
            QuotaPolicy::Skip => BacklogPolicy::Skip,
        });
        Self { records, size, policy }
    }
}

impl From<QuotaSettings> for BacklogQuota {
    fn from(QuotaSettings { records, size, policy }: QuotaSettings) -> Self {
        let policy = policy.map(|policy| match policy {
            BacklogPolicy::Hold => QuotaPolicy::Hold,
            BacklogPolicy::Skip => QuotaPolicy::Skip,
        });
        Self { records, size, policy }
    }
}
