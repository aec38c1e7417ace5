//! Read-only SQL over the hot and cold tiers. The only crate that links DataFusion.
//!
//! [`SqlEngine`] runs each query on threads of its own: `plan` checks the text and binds it to one snapshot of
//! each topic, and `scan` reads that snapshot. `stream` runs a query as a function. `docs/sql.md` is the manual.

mod engine;
mod errors;
mod join;
mod metrics;
mod observed;
mod plan;
mod query;
mod scan;
mod stream;
mod threads;
mod time_limit;

pub use engine::{SqlConfig, SqlEngine};
