use async_trait::async_trait;
use esker_types::Result;

/// Rises with every transaction; a key's revision is that of the last one to write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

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
    pub delete: Vec<String>,
}

/// A linearizable, durable key-value store.
///
/// An error never means that a key is absent, and a `commit` that fails may still have taken effect, or take
/// effect later if its expectations hold then.
#[async_trait]
pub trait MetadataStore: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// The keys that start with `prefix`, in order, as of one moment.
    async fn list(&self, prefix: &str) -> Result<Vec<Entry>>;

    /// Applies all of the transaction durably, or none of it and gives `None` if an expectation fails.
    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>>;
}
