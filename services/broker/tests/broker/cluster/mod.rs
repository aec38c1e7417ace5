//! Several nodes in one process, over loopback, each on a runtime that can be stopped dead.

mod backlogs;
mod failover;
mod iceberg;
pub mod nodes;
mod operations;
mod pools;
mod quotas;
mod schemas;
mod subscriptions;
mod topics;
mod versions;
