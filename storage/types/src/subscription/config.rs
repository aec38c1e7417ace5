//! A subscription's settings, and changes to them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::requests::check_span;
use super::{Scope, SubscriptionRef};
use crate::error::quoted;
use crate::{Error, Position, Result, TopicName, limits};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SubscriptionType {
    /// One consumer; a second is refused.
    Exclusive,
    /// One consumer at a time; the others stand by.
    Failover,
    #[default]
    Shared,
    /// Shared, with each key at one consumer at a time, in order.
    KeyShared,
}

impl SubscriptionType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Failover => "failover",
            Self::Shared => "shared",
            Self::KeyShared => "key_shared",
        }
    }

    pub fn has_one_active_consumer(self) -> bool {
        matches!(self, Self::Exclusive | Self::Failover)
    }
}

impl FromStr for SubscriptionType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Exclusive, Self::Failover, Self::Shared, Self::KeyShared];
        all.into_iter().find(|kind| kind.name() == text.replace('-', "_")).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a subscription type: use exclusive, failover, shared or key_shared",
                quoted(text)
            ))
        })
    }
}

impl fmt::Display for SubscriptionType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The delay of a nack that names none: `min` after the first delivery, doubling up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    pub min: Duration,
    pub max: Duration,
}

impl Backoff {
    pub fn after(self, deliveries: u32) -> Duration {
        self.min.saturating_mul(2u32.saturating_pow(deliveries.saturating_sub(1))).min(self.max)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Match {
    OneOf(Vec<String>),
    Prefix(String),
    /// Must match the whole key or value.
    Regex(String),
}

/// A record passes if every part matches. One without the key or the header does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub key: Option<Match>,
    pub headers: Vec<(String, Match)>,
}

/// The topics of a namespace's subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    Topics(Vec<TopicName>),
    /// A regex that must match the whole name within the namespace.
    Pattern(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionConfig {
    pub kind: SubscriptionType,
    pub ack_timeout: Duration,
    /// The silence after which a consumer gets no further records.
    pub consumer_timeout: Duration,
    pub max_deliveries: Option<u32>,
    /// Always given if `max_deliveries` is.
    pub dead_letter_topic: Option<TopicName>,
    pub backoff: Option<Backoff>,
    /// On a key-shared subscription, the most records of one key in flight.
    pub max_per_key: Option<u32>,
    pub filter: Option<Filter>,
    /// Given exactly on a namespace's subscription.
    pub selection: Option<Selection>,
    /// Whether records that a protocol sent as one go to a consumer as one; see [`crate::Bundling`].
    pub keeps_bundles: bool,
    /// Whether the clusters that get its topics also get its position.
    pub is_replicated: bool,
}

impl Default for SubscriptionConfig {
    fn default() -> Self {
        Self {
            kind: SubscriptionType::default(),
            ack_timeout: Duration::from_secs(30),
            consumer_timeout: Duration::from_secs(15),
            max_deliveries: None,
            dead_letter_topic: None,
            backoff: None,
            max_per_key: None,
            filter: None,
            selection: None,
            keeps_bundles: false,
            is_replicated: false,
        }
    }
}

/// Settings to change: `None` is left out, and `Some(None)` is switched off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionSettings {
    pub kind: Option<SubscriptionType>,
    pub ack_timeout: Option<Duration>,
    pub consumer_timeout: Option<Duration>,
    pub max_deliveries: Option<Option<u32>>,
    pub dead_letter_topic: Option<Option<TopicName>>,
    pub backoff: Option<Option<Backoff>>,
    pub max_per_key: Option<Option<u32>>,
    pub filter: Option<Option<Filter>>,
    pub selection: Option<Selection>,
    /// Only an adapter sets it. Left out, it stays.
    pub keeps_bundles: Option<bool>,
    pub is_replicated: Option<bool>,
}

/// Leaves out what is switched off.
impl From<SubscriptionConfig> for SubscriptionSettings {
    fn from(config: SubscriptionConfig) -> Self {
        Self {
            kind: Some(config.kind),
            ack_timeout: Some(config.ack_timeout),
            consumer_timeout: Some(config.consumer_timeout),
            max_deliveries: config.max_deliveries.map(Some),
            dead_letter_topic: config.dead_letter_topic.map(Some),
            backoff: config.backoff.map(Some),
            max_per_key: config.max_per_key.map(Some),
            filter: config.filter.map(Some),
            selection: config.selection,
            keeps_bundles: config.keeps_bundles.then_some(true),
            is_replicated: config.is_replicated.then_some(true),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeMode {
    /// Creates the subscription, or replaces its settings: those left out take their defaults.
    #[default]
    Replace,
    /// Changes the given settings of one that exists.
    Merge,
    /// Creates it if it is missing. One that exists stays as it is, and must have the type, if that is given.
    Ensure,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionChange {
    pub mode: ChangeMode,
    pub settings: SubscriptionSettings,
    /// Where a new subscription starts; `None` is the earliest record. It never moves one that exists.
    pub from: Option<Position>,
}

impl SubscriptionChange {
    /// The settings that result, checked except for their regexes.
    pub fn applied_to(&self, to: &SubscriptionRef, current: Option<&SubscriptionConfig>) -> Result<SubscriptionConfig> {
        let given = self.settings.clone();
        let base = match (self.mode, current) {
            (ChangeMode::Merge, None) => return Err(Error::not_found(format!("there is no {to}"))),
            (ChangeMode::Merge, Some(current)) => current.clone(),
            (ChangeMode::Ensure, Some(current)) => {
                return match given.kind.filter(|kind| *kind != current.kind) {
                    Some(kind) => Err(Error::invalid(format!("{to} is of type {}, not {kind}", current.kind))),
                    None => Ok(current.clone()),
                };
            }
            _ => SubscriptionConfig::default(),
        };
        let mut config = SubscriptionConfig {
            kind: given.kind.unwrap_or(base.kind),
            ack_timeout: given.ack_timeout.unwrap_or(base.ack_timeout),
            consumer_timeout: given.consumer_timeout.unwrap_or(base.consumer_timeout),
            max_deliveries: given.max_deliveries.unwrap_or(base.max_deliveries),
            dead_letter_topic: given.dead_letter_topic.unwrap_or(base.dead_letter_topic),
            backoff: given.backoff.unwrap_or(base.backoff),
            max_per_key: given.max_per_key.unwrap_or(base.max_per_key),
            filter: given.filter.unwrap_or(base.filter).filter(|filter| *filter != Filter::default()),
            selection: given.selection.or(base.selection),
            keeps_bundles: given.keeps_bundles.unwrap_or(current.is_some_and(|current| current.keeps_bundles)),
            is_replicated: given.is_replicated.unwrap_or(base.is_replicated),
        };
        if config.max_deliveries.is_some() && config.dead_letter_topic.is_none() {
            config.dead_letter_topic = Some(default_dead_letter_topic(to)?);
        }
        config.check(&to.scope).map(|()| config)
    }
}

fn default_dead_letter_topic(of: &SubscriptionRef) -> Result<TopicName> {
    let name = match &of.scope {
        Scope::Topic(topic) => format!("{}-{}-DLQ", topic.local_name(), of.name),
        Scope::Namespace(_) => format!("{}-DLQ", of.name),
    };
    of.scope.namespace().topic(&name).map_err(|error| error.at("give a dead_letter_topic, as the default will not do"))
}

impl SubscriptionConfig {
    fn check(&self, scope: &Scope) -> Result<()> {
        check_span("ack_timeout", self.ack_timeout, Duration::from_millis(1))?;
        check_span("consumer_timeout", self.consumer_timeout, Duration::from_millis(100))?;
        if let Some(Backoff { min, max }) = self.backoff {
            check_span("the backoff's min", min, Duration::from_millis(1))?;
            check_span("the backoff's max", max, min)?;
        }
        for (name, count) in [("max_deliveries", self.max_deliveries), ("max_per_key", self.max_per_key)] {
            if count == Some(0) {
                return Err(Error::invalid(format!("{name} must be at least 1; for no limit, leave it out")));
            }
        }
        if self.max_per_key.is_some() && self.kind != SubscriptionType::KeyShared {
            return Err(Error::invalid("max_per_key needs the type key_shared"));
        }
        self.filter.iter().try_for_each(Filter::check)?;
        let topics = self.check_selection(scope)?;
        let feeds_itself = |dead: &&TopicName| {
            let related =
                |topic: &TopicName| dead.parent().as_ref() == Some(topic) || topic.parent().as_ref() == Some(dead);
            topics.iter().any(|topic| topic == *dead || related(topic))
        };
        match self.dead_letter_topic.as_ref().filter(feeds_itself) {
            Some(dead) => Err(Error::invalid(format!("{dead} cannot take the dead letters of its own subscription"))),
            None => Ok(()),
        }
    }

    /// Gives the topics that it names.
    fn check_selection<'a>(&'a self, scope: &'a Scope) -> Result<&'a [TopicName]> {
        let refuse = |why: String| Err(Error::invalid(why));
        match (scope, &self.selection) {
            (Scope::Topic(topic), None) => Ok(std::slice::from_ref(topic)),
            (Scope::Topic(_), Some(_)) => refuse("only a namespace's subscription takes topics or a pattern".into()),
            (Scope::Namespace(_), None) => refuse("a namespace's subscription needs topics or a pattern".into()),
            (Scope::Namespace(_), Some(Selection::Pattern(_))) => Ok(&[]),
            (Scope::Namespace(namespace), Some(Selection::Topics(topics))) => {
                if !(1..=limits::SUBSCRIPTION_TOPICS).contains(&topics.len()) {
                    return refuse(format!("topics must list from 1 to {} names", limits::SUBSCRIPTION_TOPICS));
                }
                match topics.iter().find(|topic| topic.namespace() != *namespace) {
                    Some(topic) => refuse(format!("{topic} is not in the subscription's namespace, {namespace}")),
                    None => Ok(topics),
                }
            }
        }
    }
}

impl Filter {
    fn check(&self) -> Result<()> {
        let mut bytes: usize = self.headers.iter().map(|(name, _)| name.len() + 1).sum();
        for part in self.key.iter().chain(self.headers.iter().map(|(_, part)| part)) {
            bytes += match part {
                Match::OneOf(values) if values.is_empty() => {
                    return Err(Error::invalid("an empty list in a filter would pass no record"));
                }
                Match::OneOf(values) => values.iter().map(|value| value.len() + 1).sum(),
                Match::Prefix(text) | Match::Regex(text) => text.len(),
            };
        }
        if bytes > limits::FILTER_BYTES || self.headers.len() > limits::FILTER_HEADERS {
            let (bytes, headers) = (limits::FILTER_BYTES, limits::FILTER_HEADERS);
            return Err(Error::too_large(format!("a filter may have {bytes} bytes and {headers} headers at most")));
        }
        Ok(())
    }
}
