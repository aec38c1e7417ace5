//! The SQL engine over real Parquet files, with a broker that is a list of batches.

mod answers;
mod explain;
mod first_rows;
mod guards;
mod joins;
mod json;
mod names;
mod pruning;
mod time_limit;
mod world;
