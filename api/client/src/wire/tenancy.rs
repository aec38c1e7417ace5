use esker_types::tenancy::{Inherited, Policies};
use esker_types::{ConfigChange, Error, Result, TopicConfig};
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NamespaceDescription {
    /// `TENANT/NAMESPACE`.
    pub name: String,
    /// Those that were given; the others have their defaults.
    #[serde(deserialize_with = "known_policies")]
    pub policies: NamespacePolicies,
}

/// The first four apply to each topic that lacks the setting of that name. One that is left out takes its default
/// on `PUT` and stays as it is on `PATCH`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NamespacePolicies {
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
    /// The rule for the schemas of topics that have none of their own. Default `backward`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compatibility: Option<String>,
    /// Whether a missing topic is created by its first use. Default true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_create: Option<bool>,
    /// Whether a Pulsar producer's repeated sequence ids are dropped. By default they are, if it has a name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deduplication: Option<bool>,
}

impl From<Policies> for NamespacePolicies {
    fn from(Policies { inherited, compatibility, deduplication, auto_create }: Policies) -> Self {
        let TopicSettings { retention, ttl, columns, validate, .. } = inherited.under(&TopicConfig::default()).into();
        let compatibility = compatibility.map(|rule| rule.to_string());
        Self { retention, ttl, columns, validate, compatibility, auto_create, deduplication }
    }
}

impl TryFrom<NamespacePolicies> for Policies {
    type Error = Error;

    fn try_from(given: NamespacePolicies) -> Result<Self> {
        let NamespacePolicies { retention, ttl, columns, validate, compatibility, auto_create, deduplication } = given;
        let config = TopicSettings { retention, ttl, columns, validate, ..TopicSettings::default() }.into();
        let config = ConfigChange::Replace(config).applied_to(&TopicConfig::default())?;
        let compatibility = compatibility.map(|rule| rule.parse()).transpose()?;
        Ok(Self { inherited: Inherited::of(&config), compatibility, deduplication, auto_create })
    }
}

/// Passes over the policies that a newer server has and this version lacks.
fn known_policies<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NamespacePolicies, D::Error> {
    let mut all = serde_json::Map::deserialize(deserializer)?;
    all.retain(|name, value| NamespacePolicies::deserialize(serde_json::json!({ name: value })).is_ok());
    NamespacePolicies::deserialize(Value::Object(all)).map_err(serde::de::Error::custom)
}
