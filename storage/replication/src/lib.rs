//! Replication of a shard log.

mod protocol;

pub use protocol::{BookieError, EntryPart, Read, Write, Written};
