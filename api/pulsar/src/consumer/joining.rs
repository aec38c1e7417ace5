//! Joins a subscription as Pulsar would: creating it, and taking the type of its first consumer.

use std::ops::RangeInclusive;
use std::time::Duration;

use esker_broker::{Broker, Session};
use esker_types::subscription::{
    ChangeMode, ConsumerName, SubscriptionChange, SubscriptionRef, SubscriptionSettings, SubscriptionType,
};
use esker_types::{Error, ErrorCode, Position, Result, TopicName, limits};

use crate::names;

/// Pulsar's clients time acks out themselves, if at all.
const NO_ACK_TIMEOUT: Duration = limits::SUBSCRIPTION_SPAN;
/// Pulsar's own default for a consumer that shares its subscription.
const SHARED_UNACKED: u64 = 50_000;
/// Pulsar has no bound here, and a consumer may ack cumulatively and seldom.
const SOLE_UNACKED: u64 = 1_000_000;
const SHOWN_NAME_CHARS: usize = 48;

/// In the order of their numbers, each with Pulsar's name for it.
pub(crate) const TYPES: [(SubscriptionType, &str); 4] = [
    (SubscriptionType::Exclusive, "Exclusive"),
    (SubscriptionType::Shared, "Shared"),
    (SubscriptionType::Failover, "Failover"),
    (SubscriptionType::KeyShared, "Key_Shared"),
];

pub(crate) fn type_name(kind: SubscriptionType) -> &'static str {
    TYPES.iter().find(|(known, _)| *known == kind).map_or("", |(_, name)| name)
}

pub(crate) fn settings_of_new(kind: Option<SubscriptionType>) -> SubscriptionSettings {
    SubscriptionSettings { kind, ack_timeout: Some(NO_ACK_TIMEOUT), keeps_bundles: Some(true), ..<_>::default() }
}

pub(super) fn most_unacked(kind: SubscriptionType) -> u64 {
    if kind.has_one_active_consumer() { SOLE_UNACKED } else { SHARED_UNACKED }
}

pub(crate) struct Joining<'a> {
    pub subscription: &'a str,
    pub consumer: &'a str,
    pub kind: SubscriptionType,
    /// Where a new subscription starts.
    pub from: Position,
    /// The only keys that it takes, unless there are none.
    pub ranges: Vec<RangeInclusive<u16>>,
    /// To change as well.
    pub settings: SubscriptionSettings,
}

impl Joining<'_> {
    /// `topic` is not partitioned.
    pub async fn join(&self, broker: &Broker, topic: &TopicName) -> Result<Session> {
        let (name, kind) = (names::subscription(topic, self.subscription)?, self.kind);
        let (subscription, is_persistent) = (broker.subscription(name.clone()), names::is_persistent(topic));
        let from = Some(if is_persistent { self.from.clone() } else { Position::Latest });
        let ensure = SubscriptionChange { mode: ChangeMode::Ensure, settings: settings_of_new(None), from };
        let found = subscription.configure(&ensure).await?;
        if found.config.kind != kind && !found.consumers.is_empty() {
            return Err(other_type(&name, found.config.kind));
        }
        let settings = SubscriptionSettings {
            kind: Some(kind),
            keeps_bundles: Some(true),
            max_per_key: (kind != SubscriptionType::KeyShared).then_some(None),
            ..self.settings.clone()
        };
        let change = SubscriptionChange { mode: ChangeMode::Merge, settings, from: None };
        if change.applied_to(&name, Some(&found.config))? != found.config {
            match subscription.configure(&change).await {
                // It follows a subscription of its parent. Batches may then come as single messages.
                Err(error)
                    if error.code == ErrorCode::InvalidRequest
                        && found.config.kind == kind
                        && topic.parent().is_some() => {}
                outcome => drop(outcome?),
            }
        }
        if !is_persistent && found.consumers.is_empty() {
            subscription.seek(&Position::Latest).await?;
        }
        subscription.connect_to(&self.consumer_name()?, most_unacked(kind), self.ranges.clone()).await
    }

    /// Pulsar lets consumers share a name, where Esker would take them for one.
    fn consumer_name(&self) -> Result<ConsumerName> {
        let shown: String = self.consumer.chars().filter(|it| !it.is_control()).take(SHOWN_NAME_CHARS).collect();
        format!("{shown}#{:08x}", rand::random::<u32>()).parse()
    }
}

/// The name that the client gave.
pub(crate) fn shown_name(name: &ConsumerName) -> &str {
    name.as_str().rsplit_once('#').map_or(name.as_str(), |(shown, _)| shown)
}

fn other_type(name: &SubscriptionRef, kind: SubscriptionType) -> Error {
    Error::new(ErrorCode::ConsumerConflict, format!("{name} has consumers of type {}", type_name(kind)))
}
