//! What a broker reports about a subscription.

use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ConsumerName, SubscriptionConfig, SubscriptionRef};
use crate::{Offset, Timestamp, TopicName};

/// Totals since the subscription was created. They are as durable as its acknowledgements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Deliveries, repeated ones included.
    pub delivered: u64,
    pub redeliveries: u64,
    pub acked: u64,
    pub dead_lettered: u64,
    /// Passed over unacknowledged: by the TTL, the backlog quota, retention or a skip.
    pub skipped: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionStats {
    /// Records that are not acknowledged, those in flight and delayed ones included.
    pub backlog: u64,
    pub in_flight: u64,
    /// Records that the subscription has reached and set aside until their `deliver_at`.
    pub delayed: u64,
    /// Since the oldest record of the backlog was published.
    pub oldest_age: Option<Duration>,
    pub counters: Counters,
}

impl AddAssign for SubscriptionStats {
    fn add_assign(&mut self, other: Self) {
        self.backlog += other.backlog;
        self.in_flight += other.in_flight;
        self.delayed += other.delayed;
        self.oldest_age = self.oldest_age.max(other.oldest_age);
        self.counters.delivered += other.counters.delivered;
        self.counters.redeliveries += other.counters.redeliveries;
        self.counters.acked += other.counters.acked;
        self.counters.dead_lettered += other.counters.dead_lettered;
        self.counters.skipped += other.counters.skipped;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerInfo {
    pub name: ConsumerName,
    pub in_flight: u64,
    /// Whether it gets records: it is neither standing by nor silent.
    pub active: bool,
}

/// A subscription's place in one topic or partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberInfo {
    pub topic: TopicName,
    /// The oldest record that is not acknowledged, or the topic's end.
    pub next_offset: Offset,
    pub stats: SubscriptionStats,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionInfo {
    pub subscription: SubscriptionRef,
    pub created: Timestamp,
    pub config: SubscriptionConfig,
    /// Over all of its topics.
    pub stats: SubscriptionStats,
    pub consumers: Vec<ConsumerInfo>,
    pub topics: Vec<MemberInfo>,
}

/// If `next` is given, ask again for those after it. A topic's page also has the namespace's subscriptions that
/// cover the topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionPage {
    pub subscriptions: Vec<SubscriptionRef>,
    pub next: Option<String>,
}
