use std::time::Duration;

use async_trait::async_trait;
use esker_types::Result;
use futures::stream::BoxStream;

/// Rises with every transaction that changes something; a key's revision is that of the last one to write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

/// Keys that are put under a lease are deleted when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease(pub i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    pub revision: Revision,
}

#[derive(Clone, Debug, Default)]
pub struct Transaction {
    /// The revision that each key must have; `None` if it must be absent.
    pub expect: Vec<(String, Option<Revision>)>,
    pub put: Vec<(String, Vec<u8>)>,
    pub put_leased: Vec<(String, Vec<u8>, Lease)>,
    pub delete: Vec<String>,
}

/// A linearizable, durable key-value store. Every call ends within a few seconds.
///
/// An error never means that a key is absent, and a `commit` that fails may still have taken effect, or take
/// effect later if its expectations hold then.
#[async_trait]
pub trait MetadataStore: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// The keys that start with `prefix`, in order, as of one moment.
    async fn list(&self, prefix: &str) -> Result<Vec<Entry>>;

    /// Applies all of the transaction durably, or none of it and gives `None` if an expectation fails. A retry
    /// inside the store can meet its own first success, so `None` too calls for reading back.
    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>>;

    /// Every entry, in key order: as of now, and then after each change, though several may come as one. It
    /// never goes back in time. It ends with an error as soon as it cannot be sure that it is keeping up.
    fn watch(&self) -> BoxStream<'static, Result<Vec<Entry>>>;

    /// A lease that lasts at least `ttl` from this call, and from each later call of `renew` that gives `true`.
    async fn grant(&self, ttl: Duration) -> Result<Lease>;

    /// `false` if the lease has ended.
    async fn renew(&self, lease: Lease) -> Result<bool>;

    /// Ends the lease now. Succeeds if it has already ended.
    async fn revoke(&self, lease: Lease) -> Result<()>;
}
