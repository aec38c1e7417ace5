//! The small, bounded state that a cluster must agree on: its identity, its nodes, its shards and their owners.
//!
//! [`MetadataStore`] is a key-value store with conditional transactions; [`Metadata`] gives its keys types.

mod embedded;
mod etcd;
mod keys;
mod metadata;
mod ownership;
mod records;
mod store;
mod view;

pub use embedded::EmbeddedStore;
pub use etcd::{EtcdAccess, EtcdStore};
pub use metadata::{Metadata, SHARDS_CREATED_AT_ONCE};
pub use ownership::Ownership;
pub use records::{ClusterRecord, DEFAULT_POOL, NodeRecord, ShardRecord};
pub use store::{Entry, Lease, MetadataStore, Revision, Transaction};
pub use view::ClusterView;
