//! What ties a partitioned topic to its partitions, and the rows that make an append to it safe to retry.

use std::collections::VecDeque;

use esker_types::{IdempotencyKey, Offset, Producer, ProducerName, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use super::row::{Key, Row};
use super::rows::{IdempotentAnswer, TopicRef};
use super::version_rows::RecentVersions;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TopicKind {
    Plain,
    /// Holds no records.
    Parent(Parent),
    Partition(Membership),
}

/// Orders a parent's settings. A restore can set the counter back, so the incarnation comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub incarnation: u64,
    pub counter: u64,
}

/// A change is written here first and then to the partitions, so that anyone can finish it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Parent {
    pub revision: Revision,
    /// The revision that every partition has.
    pub settled: Revision,
    /// The partitions known to exist. Only these take records.
    pub ready: u32,
    /// The incarnation in which they were seen: a restore may bring back a parent without them.
    pub ready_in: u64,
    pub deleting: bool,
}

impl Parent {
    pub(crate) fn is_usable(&self, incarnation: u64) -> bool {
        self.ready > 0 && self.ready_in == incarnation && !self.deleting
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub parent: TopicId,
    pub parent_created: Timestamp,
    pub revision: Revision,
    /// Which partition it is, and of how many.
    pub number: u32,
    pub partitions: u32,
}

/// From `first` on, records are spread over this many partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub first: u64,
    pub partitions: u32,
}

/// A producer, at the parent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RoutedProducer {
    /// Every sequence below this has its partition fixed by `spans`, and may have been sent there.
    pub admitted: u64,
    /// Every sequence below this is stored.
    pub complete: u64,
    pub spans: Vec<Span>,
}

impl Row for RoutedProducer {}

/// An idempotency key, at the parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RoutedRequest {
    pub fingerprint: u64,
    pub expires: Timestamp,
    pub partitions: u32,
    /// Stands for the key at the partitions, so that the key's next use after `expires` is new to all of them.
    pub token: u128,
    pub producer: Option<Producer>,
}

impl Row for RoutedRequest {}

/// Records of one request that got consecutive offsets in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredPart {
    pub first_sequence: u64,
    pub first_offset: Offset,
    pub count: u64,
}

/// A parent's producer, at a partition, which sees only some of its sequences.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RelayedProducer {
    /// Every sequence below this that belongs here is stored.
    pub next_sequence: u64,
    /// Oldest first, so that a retry can be told where its records went.
    pub recent: VecDeque<StoredPart>,
    pub versions: RecentVersions,
}

impl Row for RelayedProducer {}

impl TopicRef {
    pub(crate) fn routed_producer(self, name: &ProducerName) -> Key<RoutedProducer> {
        self.key(b"P", name.as_str().as_bytes())
    }

    pub(crate) fn routed_request(self, key: &IdempotencyKey) -> Key<RoutedRequest> {
        self.key(b"I", key.as_str().as_bytes())
    }

    pub(crate) fn relayed_producer(self, parent: TopicId, name: &ProducerName) -> Key<RelayedProducer> {
        self.key(b"q", &[&parent.0.to_be_bytes(), name.as_str().as_bytes()].concat())
    }

    pub(crate) fn relayed_request(self, token: u128) -> Key<IdempotentAnswer> {
        self.key(b"j", &token.to_be_bytes())
    }
}
