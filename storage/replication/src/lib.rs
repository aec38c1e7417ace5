//! Replication of a shard log: quorum writes, seal-and-roll, fencing and recovery.
//!
//! [`ShardLog`] is a state machine with no I/O, clock or randomness. Its driver carries out each [`Action`]
//! and reports the outcome, so the broker and a simulation run the same code.

mod action;
mod backlog;
mod chain;
mod log;
mod open_segment;
mod placement;
mod protocol;
mod recovery;
mod trimming;

pub use action::{Action, Call, Event, LogPosition};
pub use chain::{Chain, Quorum, Segment};
pub use log::{Appendix, LogConfig, ShardLog};
pub use placement::Candidate;
pub use protocol::{BookieError, EntryPart, Read, Write, Written};
