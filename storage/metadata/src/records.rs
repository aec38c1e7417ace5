//! The values in the metadata store: JSON, so that an operator can read them, with a format version.

use std::collections::BTreeMap;
use std::ops::Range;

use esker_replication::{Chain, Quorum};
use esker_types::{ClusterId, Epoch, Error, NodeId, Result, Role, ShardId, Slot};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;

/// The pool that every bookie and shard is in.
pub const DEFAULT_POOL: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterRecord {
    /// Also written to the bucket and to each data directory, which ties them together. A restore changes it.
    pub id: ClusterId,
    /// How many times the cluster has been restored from its bucket.
    pub incarnation: u64,
    pub pools: BTreeMap<String, Quorum>,
}

impl ClusterRecord {
    pub fn new(incarnation: u64, quorum: Quorum) -> Self {
        Self { id: ClusterId::random(), incarnation, pools: [(DEFAULT_POOL.to_owned(), quorum)].into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub id: NodeId,
    /// Where other nodes reach it; none for a standalone node.
    pub address: Option<String>,
    pub zone: String,
    pub roles: Vec<Role>,
    pub release: String,
    /// It has been told to stop, and is handing its work over.
    pub stopping: bool,
    /// Its journal is filling up, and owners should seal their segments on it early.
    #[serde(default)]
    pub crowded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRecord {
    pub id: ShardId,
    pub slots: Range<Slot>,
    pub pool: String,
    pub epoch: Epoch,
    pub owner: Option<NodeId>,
    /// Whom the last owner released it to.
    pub successor: Option<NodeId>,
    pub chain: Chain,
}

impl ShardRecord {
    pub fn new(slots: Range<Slot>) -> Self {
        let (id, pool) = (ShardId::random(), DEFAULT_POOL.to_owned());
        Self { id, slots, pool, epoch: Epoch(0), owner: None, successor: None, chain: Chain::default() }
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

pub(crate) fn encode<T: Serialize>(record: &T) -> Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { version: FORMAT_VERSION, record }).map_err(|e| Error::internal(e.to_string()))
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    let unreadable = |cause: String| Error::damaged(format!("metadata key {key}: {cause}"));
    let header: Versioned<()> = serde_json::from_slice(bytes).map_err(|error| unreadable(error.to_string()))?;
    if header.version != FORMAT_VERSION {
        return Err(unreadable(format!("format version {} needs a newer Esker", header.version)));
    }
    serde_json::from_slice(bytes).map_err(|error| unreadable(error.to_string()))
}
