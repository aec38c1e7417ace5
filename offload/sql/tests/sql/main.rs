//! The SQL engine over real Parquet files, with a broker that is a list of batches.

mod answers;
mod guards;
mod names;
mod pruning;
mod world;
