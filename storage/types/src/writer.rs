//! A producer that holds a place at one topic for as long as it is connected.

use serde::{Deserialize, Serialize};

use crate::ProducerName;

/// Whom a writer shares its topic with. Appends of any other kind are never kept out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Shared,
    /// Refused if there is another.
    Exclusive,
    /// Waits until there is no other.
    Queued,
    /// Shuts the others out.
    Fencing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writer {
    pub name: ProducerName,
    /// Random, and new for each connection.
    pub session: u64,
    pub access: Access,
    /// For one that had the topic to itself and comes back: the epoch that it had.
    pub epoch: Option<u64>,
    /// Its name is its own alone, so it replaces an earlier session, and is forgotten a day after its last append.
    pub is_anonymous: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attachment {
    /// The epoch rises each time that a writer gets the topic to itself.
    Ready {
        epoch: u64,
        progress: WriterProgress,
    },
    Waiting,
    /// Its name is in use, or it is to share a topic that another has alone.
    Busy(String),
    /// It cannot have the topic alone, or no longer has.
    Fenced(String),
}

/// Makes an append conditional: on the topic's epoch, and on the writer's previous append having been stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriterStep {
    pub name: ProducerName,
    pub is_anonymous: bool,
    pub epoch: u64,
    /// What the append leaves behind.
    pub progress: WriterProgress,
}

/// What a topic keeps of a writer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriterProgress {
    pub appends: u64,
    /// The adapter's own, by which it knows records that are sent again.
    pub note: Vec<u8>,
}
