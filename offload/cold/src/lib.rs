//! The cold tier: Parquet files in a bucket.

pub mod columns;
pub mod query;
mod run;

pub use columns::Columns;
pub use run::{ColdObject, ColdRun, FileKind};
