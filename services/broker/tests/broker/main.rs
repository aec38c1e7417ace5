//! The broker through its public interface, on a simulated disk and a bucket that can be made to fail.

mod appends;
mod backlogs;
mod bucket;
mod cluster;
mod disk;
mod erasure;
mod fixture;
mod iceberg;
mod key_index;
mod partitions;
mod positions;
mod restored_readers;
mod retention;
mod schema_columns;
mod schemas;
mod slow_topics;
mod stores;
mod subscriptions;
mod tenancy;
mod tiers;
mod topics;
mod versions;
mod views;
mod world;
