//! Geo-replication. A shard's owner keeps an `agenda` for each link, and `sends` the topics on it, and their
//! subscriptions' `positions`, through the node's `courier`. The other cluster `receives` them.
//!
//! Only records that began here are sent, so none loops. The receiver remembers how far each topic has arrived, in
//! the same write as its records, so none comes twice.

mod admin;
mod agenda;
mod courier;
mod freight;
mod gauges;
mod line;
mod positions;
mod reading;
mod receives;
mod sends;
mod wire;

pub use self::admin::LinkStatus;
pub(crate) use self::agenda::{Agenda, replicate_continually};
pub(crate) use self::courier::Couriers;
pub(crate) use self::gauges::LinkGauges;
pub(crate) use self::wire::Stretch;
