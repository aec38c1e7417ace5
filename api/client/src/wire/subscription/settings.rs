use esker_types::subscription::{
    Backoff, ChangeMode, Selection, SubscriptionChange, SubscriptionConfig, SubscriptionSettings, SubscriptionType,
};
use esker_types::{Error, Namespace, Result, TopicName};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::FilterSettings;
use crate::wire::object::given;
use crate::wire::scalars::Parsed;
use crate::wire::{DurationField, Object, PositionField};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SubscriptionKind {
    Exclusive,
    Failover,
    Shared,
    KeyShared,
}

impl<'de> Deserialize<'de> for SubscriptionKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "exclusive, failover, shared or key_shared";
        deserializer.deserialize_str(Parsed { expected, parse: str::parse::<SubscriptionType> }).map(Self::from)
    }
}

/// A subscription's settings. One that is left out takes its default on `PUT` and stays as it is on `PATCH`. Null
/// switches off one that is off by default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SubscriptionBody {
    /// `shared` by default.
    #[serde(default, rename = "type", deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub kind: Option<SubscriptionKind>,
    /// Where a new subscription starts, `earliest` by default. It never moves one that exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "earliest")]
    pub from: Option<PositionField>,
    /// How long a record stays in flight without an ack, `30s` by default.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = String, example = "30s")]
    pub ack_timeout: Option<DurationField>,
    /// The silence after which a consumer without a connection gets no further records, `15s` by default.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = String, example = "15s")]
    pub consumer_timeout: Option<DurationField>,
    /// After so many deliveries a record goes to the dead-letter topic.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub max_deliveries: Option<Option<u32>>,
    /// `TENANT/NAMESPACE/NAME`, or a name in the subscription's namespace. `NAME-SUBSCRIPTION-DLQ` by default.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub dead_letter_topic: Option<Option<String>>,
    #[serde(default, deserialize_with = "given_object", skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Option<BackoffSettings>>,
    /// On a key-shared subscription, the most records of one key in flight.
    #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub max_per_key: Option<Option<u32>>,
    #[serde(default, deserialize_with = "given_object", skip_serializing_if = "Option::is_none")]
    pub filter: Option<Option<FilterSettings>>,
    /// For a namespace's subscription: the names of its topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topics: Option<Vec<String>>,
    /// For a namespace's subscription: a regex that matches the whole name of each of its topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// Whether the clusters that get its topics also get its position. Off by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicated: Option<bool>,
}

/// The delay of a nack that names none: `min` after the first delivery, doubling up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BackoffSettings {
    #[schema(value_type = String, example = "1s")]
    pub min: DurationField,
    #[schema(value_type = String, example = "5m")]
    pub max: DurationField,
}

fn given_object<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Option<T>>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.map(|Object(object)| object)))
}

/// Reads settings out of an answer, where a newer server may have put some that this version lacks.
pub(super) fn known_settings<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SubscriptionBody, D::Error> {
    let mut all = Map::deserialize(deserializer)?;
    all.retain(|name, value| SubscriptionBody::deserialize(Value::from_iter([(name, value.clone())])).is_ok());
    SubscriptionBody::deserialize(Value::Object(all)).map_err(serde::de::Error::custom)
}

impl SubscriptionBody {
    /// Bare topic names are in `namespace`.
    pub fn into_change(self, mode: ChangeMode, namespace: &Namespace) -> Result<SubscriptionChange> {
        let topic = |name: String| namespace.resolve(&name);
        let selection = match (self.topics, self.pattern) {
            (Some(_), Some(_)) => return Err(Error::invalid("give topics or pattern, not both")),
            (Some(names), None) => Some(Selection::Topics(names.into_iter().map(topic).collect::<Result<_>>()?)),
            (None, pattern) => pattern.map(Selection::Pattern),
        };
        let dead_letter_topic = self.dead_letter_topic.map(|name| name.map(topic).transpose()).transpose();
        let backoff = |BackoffSettings { min, max }| Backoff { min: min.0, max: max.0 };
        let settings = SubscriptionSettings {
            kind: self.kind.map(Into::into),
            ack_timeout: self.ack_timeout.map(|span| span.0),
            consumer_timeout: self.consumer_timeout.map(|span| span.0),
            max_deliveries: self.max_deliveries,
            dead_letter_topic: dead_letter_topic.map_err(|error| error.at("dead_letter_topic"))?,
            backoff: self.backoff.map(|given| given.map(backoff)),
            max_per_key: self.max_per_key,
            filter: self.filter.map(|given| given.map(Into::into)),
            selection,
            keeps_bundles: None,
            is_replicated: self.replicated,
        };
        Ok(SubscriptionChange { mode, settings, from: self.from.map(|from| from.0) })
    }
}

/// The mode is not in the body: it chooses `PUT`, `PATCH` or `PUT ?if_missing=true`.
impl From<SubscriptionChange> for SubscriptionBody {
    fn from(SubscriptionChange { settings, from, .. }: SubscriptionChange) -> Self {
        let (topics, pattern) = match settings.selection {
            Some(Selection::Topics(topics)) => (Some(topics.into_iter().map(String::from).collect()), None),
            Some(Selection::Pattern(pattern)) => (None, Some(pattern)),
            None => (None, None),
        };
        let backoff = |Backoff { min, max }| BackoffSettings { min: DurationField(min), max: DurationField(max) };
        Self {
            kind: settings.kind.map(Into::into),
            from: from.map(PositionField),
            ack_timeout: settings.ack_timeout.map(DurationField),
            consumer_timeout: settings.consumer_timeout.map(DurationField),
            max_deliveries: settings.max_deliveries,
            dead_letter_topic: settings.dead_letter_topic.map(|given| given.map(TopicName::into)),
            backoff: settings.backoff.map(|given| given.map(backoff)),
            max_per_key: settings.max_per_key,
            filter: settings.filter.map(|given| given.map(Into::into)),
            topics,
            pattern,
            replicated: settings.is_replicated,
        }
    }
}

impl From<SubscriptionConfig> for SubscriptionBody {
    fn from(config: SubscriptionConfig) -> Self {
        SubscriptionChange { settings: config.into(), ..SubscriptionChange::default() }.into()
    }
}

impl From<SubscriptionType> for SubscriptionKind {
    fn from(kind: SubscriptionType) -> Self {
        match kind {
            SubscriptionType::Exclusive => Self::Exclusive,
            SubscriptionType::Failover => Self::Failover,
            SubscriptionType::Shared => Self::Shared,
            SubscriptionType::KeyShared => Self::KeyShared,
        }
    }
}

impl From<SubscriptionKind> for SubscriptionType {
    fn from(kind: SubscriptionKind) -> Self {
        match kind {
            SubscriptionKind::Exclusive => Self::Exclusive,
            SubscriptionKind::Failover => Self::Failover,
            SubscriptionKind::Shared => Self::Shared,
            SubscriptionKind::KeyShared => Self::KeyShared,
        }
    }
}
