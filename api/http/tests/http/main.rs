//! The HTTP adapter, over a real standalone node on loopback.

mod append;
mod arrow_input;
mod node;
mod partitions;
mod read;
mod refusals;
mod shutdown;
mod sql;
mod topics;
mod websocket;
