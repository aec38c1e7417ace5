//! The HTTP adapter, over a real standalone node on loopback.

mod append;
mod arrow_input;
mod deliver_at;
mod node;
mod origins;
mod partitions;
mod read;
mod refusals;
mod schemas;
mod shutdown;
mod sql;
mod subscriptions;
mod tenancy;
mod topics;
mod versions;
mod views;
mod websocket;
