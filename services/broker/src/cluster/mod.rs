//! A node among others: its lease, its connections, and which shards it takes or gives away.
//!
//! No node leads. Each works from the same view of the metadata store, and a wrong guess costs only a failed
//! claim or a takeover: safety rests on epochs and fences alone.

mod admin;
mod balance;
mod gauges;
mod membership;
mod peers;
mod placement;
mod traffic;

pub use self::admin::Cluster;
pub(crate) use self::balance::serve_activity;
pub(crate) use self::gauges::ClusterGauges;
pub(crate) use self::membership::{Membership, Registration};
pub(crate) use self::placement::Placement;
pub(crate) use self::traffic::{RecentTraffic, serve_traffic};
pub use self::traffic::{Traffic, TrafficStep};
