//! What the state machine asks of its driver.

use esker_types::{EntryId, NodeId};

use crate::{Chain, Read, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition {
    pub segment: u64,
    pub entry: EntryId,
}

/// Names a request to a bookie. The driver hands it back with the outcome, exactly once: a request that gets
/// no answer must end in `BookieError::Unknown`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub bookie: NodeId,
    pub(crate) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Append(LogPosition),
    Trim {
        below: u64,
    },
    Fence {
        segment: u64,
    },
    /// Reads entries that `target` lacks, from `first` on.
    CopyOut {
        segment: u64,
        target: NodeId,
        first: EntryId,
    },
    CopyIn {
        segment: u64,
    },
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Writes to one bookie should be sent in the order given; one that overtakes another costs a roll.
    Write(Call, Write),
    Read(Call, Read),
    /// Replace the shard's chain, provided that its epoch is still this owner's. Retry until the outcome is
    /// known, then call `stored` or `deposed`.
    Store(Chain),
    Tell(Event),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Earlier owners are shut out and every segment is sealed: the log can be replayed. Comes once, first.
    Recovered,
    /// The oldest entry not yet settled is durable, at this position.
    Acknowledged(LogPosition),
    /// None of the entries not yet settled is in the log, and none ever will be.
    Rejected(String),
    /// The stored chain has changed; see `ShardLog::chain`.
    ChainChanged,
    /// The shard has another owner. Entries not yet settled may or may not be in the log.
    Deposed,
}
