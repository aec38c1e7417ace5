//! The bookie: durable storage for hot segments.
//!
//! [`Bookie`] is what a shard's owner talks to. [`LocalBookie`] puts a journal behind it, with one thread that
//! commits writes in groups and a separate, cached path for reads.

mod bookie;
mod local;
mod metrics;
mod reads;
mod writer;

pub use bookie::Bookie;
pub use esker_journal::{Disk, FsDisk, JournalError, JournalUsage, SimDisk};
pub use local::{BookieConfig, LocalBookie};
