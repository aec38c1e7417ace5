//! Load and faults for a real `esker` process.
//!
//! [`bench`] is `esker bench`. [`ServerProcess`] and [`AuditedProducers`] are the parts of a crash test.

mod bench;
mod producers;
mod server;

pub use bench::{BenchArgs, bench};
pub use producers::AuditedProducers;
pub use server::{ServerCommand, ServerProcess};
