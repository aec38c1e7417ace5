//! The broker: topics multiplexed onto shard logs, their way into the bucket, and the cursor over both tiers.
//!
//! Adapters use [`Broker`], [`Cursor`] and [`Subscription`] alone. A request is routed to its topic's `shard`, which
//! keeps its `state` in the log and in a `checkpoint`, and whose `tiering` tasks move records to the bucket.
//! A [`Node`] starts all of it, and `cluster` decides which shards it owns.

mod access;
mod attachments;
mod broker;
mod calls;
mod checkpoint;
mod cluster;
mod context;
mod cursor;
mod door;
mod endpoints;
mod lakehouse;
mod links;
mod metrics;
mod node;
mod notes;
mod partitioned;
mod quotas;
mod request_memory;
mod roster;
mod router;
mod schemas;
mod settings;
mod shard;
mod state;
mod stores;
mod subscription;
mod tables;
mod tenancy;
mod tiering;
mod transactions;

pub use access::{Provider, PublicKey, Secret, TICKET_LIFE, TokenKeys};
pub use broker::{Append, Broker, PendingAppend};
pub use cluster::{Cluster, Traffic, TrafficStep};
pub use cursor::{Bookmark, Budget, Cursor, Survivors, View};
pub use door::Entrant;
pub use esker_cold::query;
pub use links::LinkStatus;
pub use node::{Joining, Node, NodeConfig, RestoreTarget, RestoredTopic, restore};
pub use notes::{Audience, Note, Notes};
pub use quotas::Connection;
pub use request_memory::Reservation;
pub use settings::{Clock, Settings};
pub use shard::WRITER_HEARTBEAT;
pub use stores::{Hold, Store};
pub use subscription::{Session, Subscription};
pub use tenancy::Directory;
