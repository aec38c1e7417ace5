//! The small, bounded state that a cluster must agree on: its identity, its shards and their owners.
//!
//! [`MetadataStore`] is a key-value store with conditional transactions; [`Metadata`] gives its keys types.

mod embedded;
mod metadata;
mod records;
mod store;

pub use embedded::EmbeddedStore;
pub use metadata::{Metadata, Ownership};
pub use records::{ClusterRecord, ShardRecord};
pub use store::{Entry, MetadataStore, Revision, Transaction};
