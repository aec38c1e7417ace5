//! The values in the metadata store: JSON, so that an operator can read them, with a format version.

use std::collections::BTreeMap;
use std::ops::Range;

use esker_replication::{Chain, Quorum};
use esker_types::{ClusterId, Epoch, Error, NodeId, Result, Role, ShardId, Slot, limits};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;

pub use esker_types::tenancy::DEFAULT as DEFAULT_POOL;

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
    /// Those that it serves as a bookie.
    #[serde(default = "default_pools")]
    pub pools: Vec<String>,
    /// Where clients find it, by protocol.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoints: BTreeMap<String, String>,
}

fn default_pools() -> Vec<String> {
    vec![DEFAULT_POOL.to_owned()]
}

impl NodeRecord {
    /// A standalone node serves every pool.
    pub fn serves(&self, pool: &str) -> bool {
        self.address.is_none() || self.pools.iter().any(|own| own == pool)
    }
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

    /// The shards of a new pool, whose slots begin at `first`.
    pub fn dividing(pool: &str, first: Slot, count: u16) -> Vec<Self> {
        let bound =
            |index: u16| Slot(first.0 + (u32::from(limits::SLOTS) * u32::from(index) / u32::from(count)) as u16);
        (0..count).map(|index| Self { pool: pool.to_owned(), ..Self::new(bound(index)..bound(index + 1)) }).collect()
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
