//! What a shard's owner asks of a bookie, and what it hears back.
//!
//! A bookie holds each segment as an unbroken run of entries from 0, so one number, the segment's length,
//! says which entries it has and which it denies.

use std::ops::Range;

use bytes::Bytes;
use esker_types::{EntryId, Epoch, SegmentId, ShardId};
use serde::{Deserialize, Serialize};

/// A request that changes a bookie. It applies them in the order received, and answers each only once that
/// request and all before it are on disk. Each is refused if its epoch is below the shard's highest so far,
/// and otherwise raises that fence to its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    /// Stores the next entry of a segment. An entry that is already held is acknowledged and left alone.
    Add { segment: SegmentId, epoch: Epoch, entry: EntryId, payload: Bytes },
    /// Shuts out earlier owners of the shard, and asks for the segment's length.
    Fence { segment: SegmentId, epoch: Epoch },
    /// Drops the shard's segments numbered below `below`, and refuses them from then on.
    Trim { shard: ShardId, epoch: Epoch, below: u64 },
    /// As `Add`, for a takeover's copy. It may pass the journal's capacity, since the shard offloads nothing, and so
    /// frees nothing, before its takeover has ended.
    Recover { segment: SegmentId, epoch: Epoch, entry: EntryId, payload: Bytes },
}

/// The answer to a [`Write`]: how many entries of the segment are durable on this bookie (0 for a trim).
pub type Written = Result<EntryId, BookieError>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryPart {
    pub entry: EntryId,
    /// Clipped to the entry's length. `None` is the whole entry, checked against the journal's checksum;
    /// whoever asks for a range checks it against a checksum of their own.
    pub bytes: Option<Range<u32>>,
}

/// Asks for durable entries; the answer has one buffer per part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    pub segment: SegmentId,
    pub parts: Vec<EntryPart>,
    /// Whether others are likely to read the same parts. Offload and recovery leave the cache alone.
    pub cache: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum BookieError {
    #[error("the shard has a newer owner, at epoch {0}")]
    Fenced(Epoch),
    #[error("the segment has been offloaded and dropped")]
    Trimmed,
    /// An explicit denial: the entry to read, or the one before the entry to add, was never stored here.
    #[error("the bookie holds only {0} entries of the segment")]
    Short(EntryId),
    /// The entry was not stored.
    #[error("the journal is full: {0}")]
    Full(String),
    /// Says nothing about what the bookie holds: a timeout, a bad checksum, a stopped or replaced bookie.
    #[error("{0}")]
    Unknown(String),
}
