//! Subscriptions as every adapter names them: settings, requests and reports.

mod ack_id;
mod config;
mod info;
mod requests;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::ack_id::{AckId, AckIds, Issuer, Source, Stamp};
pub use self::config::{
    Backoff, ChangeMode, Filter, Match, Selection, SubscriptionChange, SubscriptionConfig, SubscriptionSettings,
    SubscriptionType,
};
pub use self::info::{ConsumerInfo, Counters, MemberInfo, SubscriptionInfo, SubscriptionPage, SubscriptionStats};
pub use self::requests::{Ack, Delivered, Nack, Receive, Skip, check_span};
use crate::name::{check_part, checked_text};
use crate::{Error, Namespace, Result, TopicName};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SubscriptionName(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ConsumerName(Arc<str>);

impl FromStr for SubscriptionName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        check_part("subscription", text).map(|()| Self(text.into()))
    }
}

impl FromStr for ConsumerName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "." || text == ".." {
            check_part("consumer", text)?;
        }
        crate::append::label("consumer name", text).map(Self)
    }
}

impl ConsumerName {
    pub fn random() -> Self {
        Self(format!("consumer-{:012x}", rand::random::<u64>() >> 16).into())
    }
}

checked_text!(SubscriptionName);
checked_text!(ConsumerName);

/// What a subscription belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Scope {
    /// It covers the topic, or all of its partitions.
    Topic(TopicName),
    /// It covers the topics of its [`Selection`].
    Namespace(Namespace),
}

impl Scope {
    pub fn namespace(&self) -> Namespace {
        match self {
            Self::Topic(topic) => topic.namespace(),
            Self::Namespace(namespace) => namespace.clone(),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(topic) => topic.fmt(f),
            Self::Namespace(namespace) => namespace.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SubscriptionRef {
    pub scope: Scope,
    pub name: SubscriptionName,
}

impl SubscriptionRef {
    pub fn on_topic(topic: TopicName, name: SubscriptionName) -> Self {
        Self { scope: Scope::Topic(topic), name }
    }
}

impl fmt::Display for SubscriptionRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "subscription {} of {}", self.name, self.scope)
    }
}
