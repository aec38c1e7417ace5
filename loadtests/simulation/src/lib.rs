//! One shard, its would-be owners, their bookies and a metadata store, on one thread and a simulated clock.
//!
//! The shard log, the journal and the ownership updates are the product's own. [`run_seed`] puts them through
//! random faults; a [`World`] can also be scripted. `docs/simulation.md` lists what is checked.

mod bookie;
mod broker;
mod faults;
mod history;
mod membership;
mod metadata;
mod network;
mod reading;
mod run;
mod setup;
mod store;
mod world;

pub use faults::Fault;
pub use history::Violation;
pub use network::{Host, Weather};
pub use run::{Report, run_seed};
pub use setup::{Sabotage, Setup};
pub use world::World;
