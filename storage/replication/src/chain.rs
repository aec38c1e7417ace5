//! What the metadata store remembers of a shard log.

use esker_types::{EntryId, Error, NodeId, Result};
use serde::{Deserialize, Serialize};

/// How many bookies get each entry, and how many must have synced it before it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quorum {
    pub write: usize,
    pub ack: usize,
}

impl Quorum {
    pub const SINGLE: Self = Self { write: 1, ack: 1 };

    pub fn new(write: usize, ack: usize) -> Result<Self> {
        if ack == 0 || ack > write {
            return Err(Error::invalid(format!(
                "the ack quorum must be from 1 to the write quorum ({write}), not {ack}"
            )));
        }
        Ok(Self { write, ack })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub number: u64,
    /// Fixed while the segment is open. A bookie may hold only the first part of a sealed one.
    pub bookies: Vec<NodeId>,
    pub ack_quorum: usize,
    /// Set when the segment is sealed. Whatever a bookie holds beyond it is not part of the log.
    pub length: Option<EntryId>,
}

/// The segments that are still hot, oldest first. Only the last two can be unsealed, and the later of them gets
/// an entry only once every entry sent to the earlier has been acknowledged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    pub segments: Vec<Segment>,
    pub next_number: u64,
    /// Every segment below this number is in the bucket.
    pub trimmed_below: u64,
}

impl Chain {
    pub fn segment(&self, number: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.number == number)
    }

    /// Two during a roll. Only the owner knows which of them it writes to: see `ShardLog::writing_segment`.
    pub fn unsealed(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.length.is_none())
    }

    /// The newest unsealed segment: it takes the shard's writes, or is about to.
    pub fn open_segment(&self) -> Option<&Segment> {
        self.segments.last().filter(|segment| segment.length.is_none())
    }

    /// Seals a segment, or forgets it if it is empty.
    pub(crate) fn seal(&mut self, number: u64, length: EntryId, bookies: Vec<NodeId>) {
        if length == EntryId(0) {
            self.segments.retain(|segment| segment.number != number);
        } else if let Some(segment) = self.segments.iter_mut().find(|segment| segment.number == number) {
            (segment.length, segment.bookies) = (Some(length), bookies);
        }
    }

    pub(crate) fn open(&mut self, bookies: Vec<NodeId>, ack_quorum: usize) {
        self.segments.push(Segment { number: self.next_number, bookies, ack_quorum, length: None });
        self.next_number += 1;
    }

    /// The lowest number that a bookie may still need.
    pub(crate) fn first_live_number(&self) -> u64 {
        self.segments.first().map_or(self.next_number, |segment| segment.number)
    }
}
