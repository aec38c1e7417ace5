//! What a topic remembers of its replication, in both directions.

use esker_types::{ClusterId, Offset, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use super::row::{Key, Row};
use super::rows::TopicRef;

/// How far a link has sent a topic. It may lag: the other cluster's [`Inflow`] decides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outflow {
    /// Whom this is true of. A restore makes another cluster.
    pub remote: Option<ClusterId>,
    pub next: Offset,
    /// The other cluster is known to have the topic, with so many partitions; 0 if it has none.
    pub partitions: Option<u32>,
    /// Each schema version here, with its number there.
    pub schemas: Vec<(u32, u32)>,
    /// Of the last [`Home`] that it was told.
    pub home_epoch: u64,
}

/// How far another cluster's topic has arrived in this one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Inflow {
    pub incarnation: u64,
    pub next: Offset,
}

/// The one cluster in which a topic with key versions takes writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Home {
    /// `None` is this one.
    pub cluster: Option<String>,
    /// Rises with each move.
    pub epoch: u64,
    /// It was taken without the earlier home.
    pub is_forced: bool,
    /// The topic began in another cluster.
    pub is_copy: bool,
    /// Those that hold keys. The move waits for them, as they can no longer be refused.
    pub open_transactions: u32,
}

/// The last record from one cluster that a subscription has acknowledged, with all before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub cluster: String,
    /// As that cluster has it. The time tells it from a record of an earlier topic of the name.
    pub last: (Timestamp, Offset),
    /// Where the other cluster goes on looking for such records.
    pub resume: Offset,
    /// It has found them all.
    pub is_reached: bool,
}

/// What a link has told the other cluster of a subscription.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Relayed {
    pub remote: Option<ClusterId>,
    /// The subscription's count of its own consumers' work, when nothing was left to tell.
    pub settled: Option<u64>,
    /// The marks cover the records below this.
    pub scanned: Offset,
    pub marks: Vec<Mark>,
}

impl Row for Outflow {}
impl Row for Inflow {}
impl Row for Home {}
impl Row for Relayed {}

impl TopicRef {
    pub(crate) fn outflow(self, link: &str) -> Key<Outflow> {
        self.key(b"L", link.as_bytes())
    }

    /// By id, so that a topic which is created anew starts anew.
    pub(crate) fn inflow(self, origin: TopicId) -> Key<Inflow> {
        self.key(b"F", &origin.0.to_be_bytes())
    }

    pub(crate) fn home(self) -> Key<Home> {
        self.key(b"H", b"")
    }
}
