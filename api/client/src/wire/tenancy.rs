use std::collections::BTreeMap;

use esker_types::tenancy::{Inherited, Policies};
use esker_types::usage::Resource;
use esker_types::{ConfigChange, Error, Layout, Result, TopicConfig};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::TopicSettings;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TenantList {
    pub tenants: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TenantDescription {
    pub name: String,
    /// Without the tenant's name.
    pub namespaces: Vec<String>,
    /// Those that were given; the others have their defaults.
    #[serde(default, deserialize_with = "known_policies")]
    pub policies: PolicySettings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NamespaceDescription {
    /// `TENANT/NAMESPACE`.
    pub name: String,
    /// Those that were given; the others have their defaults.
    #[serde(deserialize_with = "known_policies")]
    pub policies: PolicySettings,
    /// Its tenant's, if that has any. They apply where `policies` is silent, and their quotas in any case.
    #[serde(default, deserialize_with = "known_policies", skip_serializing_if = "is_empty")]
    pub inherited: PolicySettings,
}

fn is_empty(policies: &PolicySettings) -> bool {
    *policies == PolicySettings::default()
}

/// The first five apply to each topic that lacks the setting of that name. One that is left out takes its default
/// on `PUT` and stays as it is on `PATCH`, except that the last three always stay.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicySettings {
    /// Null is forever, which is the default.
    #[serde(deserialize_with = "super::settings::null_is_forever", skip_serializing_if = "Option::is_none")]
    pub retention: Option<super::RetentionSettings>,
    #[serde(deserialize_with = "super::settings::ttl", serialize_with = "super::settings::as_text")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "1h")]
    pub ttl: Option<esker_types::Keep<std::time::Duration>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<super::Columns>,
    #[serde(deserialize_with = "super::settings::null_is_off", skip_serializing_if = "Option::is_none")]
    pub validate: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "packed")]
    pub layout: Option<Layout>,
    /// The rule for the schemas of topics that have none of their own. Default `backward`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compatibility: Option<String>,
    /// Whether a missing topic is created by its first use. Default true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_create: Option<bool>,
    /// Whether a Pulsar producer's repeated sequence ids are dropped. By default they are, if it has a name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deduplication: Option<bool>,
    /// The linked clusters that get its topics. An empty list is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicate_to: Option<Vec<String>>,
    /// The pool of bookies. It can change only while there is no topic. For an admin of the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Where the files of new topics go: a URL, or `default` for the cluster's bucket. For an admin of the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bucket: Option<String>,
    /// Of `bytes_in`, `records_in`, `bytes_out` and `records_out` in a second, and of `storage`, `topics`,
    /// `connections` and `sql_memory`. Each is a number or a size such as `10MiB`; null lifts it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = Object)]
    pub quotas: BTreeMap<String, Value>,
}

impl From<Policies> for PolicySettings {
    fn from(
        Policies { inherited, compatibility, deduplication, auto_create, replicate_to, pool, bucket, quotas }: Policies,
    ) -> Self {
        let TopicSettings { retention, ttl, columns, validate, layout, .. } =
            inherited.under(&TopicConfig::default()).into();
        let compatibility = compatibility.map(|rule| rule.to_string());
        let quotas = quotas.into_iter().map(|(resource, most)| (resource.to_string(), most.into())).collect();
        Self {
            retention,
            ttl,
            columns,
            validate,
            layout,
            compatibility,
            auto_create,
            deduplication,
            replicate_to,
            pool,
            bucket,
            quotas,
        }
    }
}

impl TryFrom<PolicySettings> for Policies {
    type Error = Error;

    fn try_from(given: PolicySettings) -> Result<Self> {
        let PolicySettings {
            retention,
            ttl,
            columns,
            validate,
            layout,
            auto_create,
            deduplication,
            replicate_to,
            pool,
            bucket,
            ..
        } = given;
        let config = TopicSettings { retention, ttl, columns, validate, layout, ..TopicSettings::default() }.into();
        let config = ConfigChange::Replace(config).applied_to(&TopicConfig::default())?;
        let compatibility = given.compatibility.map(|rule| rule.parse()).transpose()?;
        let quotas = given.quotas.into_iter().map(quota).collect::<Result<_>>()?;
        Ok(Self {
            inherited: Inherited::of(&config),
            compatibility,
            deduplication,
            auto_create,
            replicate_to,
            pool,
            bucket,
            quotas,
        })
    }
}

fn quota((name, most): (String, Value)) -> Result<(Resource, Option<u64>)> {
    let resource: Resource = name.parse()?;
    let most = match most {
        Value::Null => None,
        Value::String(text) => Some(resource.parse_quota(&text)?),
        other => Some(resource.parse_quota(&other.to_string())?),
    };
    Ok((resource, most))
}

/// Passes over the policies that a newer server has and this version lacks.
fn known_policies<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PolicySettings, D::Error> {
    let mut all = serde_json::Map::deserialize(deserializer)?;
    if let Some(Value::Object(quotas)) = all.get_mut("quotas") {
        quotas.retain(|name, _| name.parse::<Resource>().is_ok());
    }
    all.retain(|name, value| PolicySettings::deserialize(serde_json::json!({ name: value })).is_ok());
    PolicySettings::deserialize(Value::Object(all)).map_err(serde::de::Error::custom)
}
