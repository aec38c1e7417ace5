//! The cold tier: Parquet files in a bucket.
//!
//! A [`ColdWriter`] streams records into a file and answers with a [`ColdRun`]; a [`ColdReader`] gives a run's
//! records back, through a cache. Which runs make up a topic, and when a file may go, is the broker's to know.

mod bucket;
pub mod columns;
mod format;
pub mod iceberg;
pub mod keys;
mod pool;
pub mod query;
mod read;
mod run;
mod write;

pub use bucket::{
    Bucket, FaultyStore, Folder, Operation, root_of, shared_path, split_path, table_directory, table_path,
};
pub use columns::Columns;
pub use pool::CpuPool;
pub use read::{CacheConfig, ColdFile, ColdReader, FileReads, PageValues, Piece, ReadTally, Reads, ValuePage};
pub use run::{ColdObject, ColdRun, FileKind};
pub use write::{BatchSource, ColdWriter};
