//! The Rust client for Esker: appends that are safe to retry, reads that resume, SQL and topic administration.
//!
//! [`Client`] is the entry point. [`wire`] holds the JSON bodies that it shares with the server.

mod append;
mod cluster;
mod decode;
mod read;
mod sql;
mod topics;
mod transport;
mod watchdog;
pub mod wire;

pub use append::{AppendOptions, encode_arrow};
pub use read::ReadOptions;
pub use sql::SqlFormat;
pub use transport::Client;
