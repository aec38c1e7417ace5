//! The Rust client for Esker: producers, consumers, transactions, reads that resume, SQL and administration.
//!
//! [`Client`] is the entry point, and `examples/queue.rs` shows a [`Producer`] and a [`Consumer`] at work. [`wire`]
//! holds the JSON bodies that the client shares with the server, and [`types`] the vocabulary.

mod access;
mod append;
mod appender;
mod cluster;
mod consumer;
mod decode;
mod jobs;
mod links;
mod producer;
mod read;
mod replay;
mod schemas;
mod sql;
mod subscription;
mod tenancy;
mod topics;
mod transaction;
mod transport;
mod watchdog;
pub mod wire;

pub use append::{AppendOptions, encode_arrow};
pub use appender::Appender;
pub use consumer::{AckId, Consumer, Delivery, JsonDelivery};
pub use esker_types::subscription::{Nack, Receive, SubscriptionRef, SubscriptionSettings, SubscriptionType};
pub use esker_types::{self as types, Error, ErrorCode, Offset, Position, Record, Result, Timestamp, TopicName};
pub use producer::{PendingRecord, Producer, ProducerOptions, Stored};
pub use read::ReadOptions;
pub use sql::SqlFormat;
pub use subscription::Subscription;
pub use transaction::Transaction;
pub use transport::Client;
