use std::time::Duration;

use esker_types::subscription::{
    ChangeMode, ConsumerInfo, Counters, MemberInfo, Scope, SubscriptionInfo, SubscriptionPage, SubscriptionRef,
    SubscriptionStats,
};
use esker_types::{Error, Offset, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::settings::{SubscriptionBody, SubscriptionKind, known_settings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SubscriptionDescription {
    pub name: String,
    /// On a topic's subscription.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// On a namespace's subscription.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(rename = "type")]
    pub kind: SubscriptionKind,
    #[schema(format = DateTime)]
    pub created: String,
    #[serde(deserialize_with = "known_settings")]
    pub config: SubscriptionBody,
    #[serde(flatten)]
    pub figures: SubscriptionFigures,
    pub consumers: Vec<ConsumerDescription>,
    /// Each topic or partition that it covers.
    pub topics: Vec<SubscribedTopic>,
}

/// From `delivered` on, these are totals since the subscription was created.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SubscriptionFigures {
    /// Records that are not acknowledged, those in flight and delayed ones included.
    pub backlog: u64,
    pub in_flight: u64,
    /// Records that the subscription has reached and set aside until their `deliver_at`.
    pub delayed: u64,
    /// Since the oldest record of the backlog was published; null without a backlog.
    pub oldest_age_seconds: Option<f64>,
    /// Deliveries, repeated ones included.
    pub delivered: u64,
    pub redeliveries: u64,
    pub acked: u64,
    pub dead_lettered: u64,
    /// Passed over unacknowledged: by the TTL, the backlog quota, retention or a skip.
    pub skipped: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ConsumerDescription {
    pub name: String,
    pub in_flight: u64,
    /// Whether it gets records: it is neither standing by nor silent.
    pub active: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SubscribedTopic {
    pub topic: String,
    /// The oldest record that is not acknowledged, or the topic's end.
    pub next_offset: u64,
    #[serde(flatten)]
    pub figures: SubscriptionFigures,
}

impl From<SubscriptionStats> for SubscriptionFigures {
    fn from(SubscriptionStats { backlog, in_flight, delayed, oldest_age, counters }: SubscriptionStats) -> Self {
        let Counters { delivered, redeliveries, acked, dead_lettered, skipped } = counters;
        let oldest_age_seconds = oldest_age.map(|age| age.as_millis() as f64 / 1000.0);
        Self { backlog, in_flight, delayed, oldest_age_seconds, delivered, redeliveries, acked, dead_lettered, skipped }
    }
}

impl From<SubscriptionFigures> for SubscriptionStats {
    fn from(figures: SubscriptionFigures) -> Self {
        let SubscriptionFigures { delivered, redeliveries, acked, dead_lettered, skipped, .. } = figures;
        let counters = Counters { delivered, redeliveries, acked, dead_lettered, skipped };
        let oldest_age = figures.oldest_age_seconds.map(|age| Duration::from_millis((age * 1000.0).round() as u64));
        Self { backlog: figures.backlog, in_flight: figures.in_flight, delayed: figures.delayed, oldest_age, counters }
    }
}

impl From<SubscriptionInfo> for SubscriptionDescription {
    fn from(info: SubscriptionInfo) -> Self {
        let (topic, namespace) = match info.subscription.scope {
            Scope::Topic(topic) => (Some(topic.into()), None),
            Scope::Namespace(namespace) => (None, Some(namespace.into())),
        };
        let consumer =
            |ConsumerInfo { name, in_flight, active }| ConsumerDescription { name: name.into(), in_flight, active };
        let member = |MemberInfo { topic, next_offset, stats }| SubscribedTopic {
            topic: topic.into(),
            next_offset: next_offset.0,
            figures: stats.into(),
        };
        Self {
            name: info.subscription.name.into(),
            topic,
            namespace,
            kind: info.config.kind.into(),
            created: info.created.to_millis_string(),
            config: info.config.into(),
            figures: info.stats.into(),
            consumers: info.consumers.into_iter().map(consumer).collect(),
            topics: info.topics.into_iter().map(member).collect(),
        }
    }
}

impl TryFrom<SubscriptionDescription> for SubscriptionInfo {
    type Error = Error;

    fn try_from(described: SubscriptionDescription) -> Result<Self> {
        let scope = match described.topic {
            Some(topic) => Scope::Topic(topic.parse()?),
            None => Scope::Namespace(described.namespace.unwrap_or_default().parse()?),
        };
        let subscription = SubscriptionRef { scope, name: described.name.parse()? };
        let change = described.config.into_change(ChangeMode::Replace, &subscription.scope.namespace())?;
        let consumer = |ConsumerDescription { name, in_flight, active }| {
            Ok(ConsumerInfo { name: name.parse()?, in_flight, active })
        };
        let member = |SubscribedTopic { topic, next_offset, figures }| {
            Ok(MemberInfo { topic: topic.parse()?, next_offset: Offset(next_offset), stats: figures.into() })
        };
        Ok(Self {
            created: described.created.parse()?,
            config: change.applied_to(&subscription, None)?,
            subscription,
            stats: described.figures.into(),
            consumers: described.consumers.into_iter().map(consumer).collect::<Result<_>>()?,
            topics: described.topics.into_iter().map(member).collect::<Result<_>>()?,
        })
    }
}

/// One page of the subscriptions of a topic or a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SubscriptionList {
    pub subscriptions: Vec<String>,
    /// Of a topic: its namespace's subscriptions that cover it. Left out if there is none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespace_subscriptions: Vec<String>,
    /// Pass this as `after` for the next page; null on the last.
    pub next: Option<String>,
}

impl SubscriptionList {
    pub fn from_page(page: SubscriptionPage, listed: &Scope) -> Self {
        let mut list = Self { next: page.next, ..Self::default() };
        for SubscriptionRef { scope, name } in page.subscriptions {
            match (scope, listed) {
                (Scope::Namespace(_), Scope::Topic(_)) => list.namespace_subscriptions.push(name.into()),
                _ => list.subscriptions.push(name.into()),
            }
        }
        list
    }

    pub fn into_page(self, listed: &Scope) -> Result<SubscriptionPage> {
        let own = self.subscriptions.iter().map(|name| (listed.clone(), name));
        let wider = self.namespace_subscriptions.iter().map(|name| (Scope::Namespace(listed.namespace()), name));
        let named = own.chain(wider).map(|(scope, name)| Ok(SubscriptionRef { scope, name: name.parse()? }));
        Ok(SubscriptionPage { subscriptions: named.collect::<Result<_>>()?, next: self.next })
    }
}
