//! The values in the metadata store: JSON, so that an operator can read them, with a format version.

use std::ops::Range;

use esker_replication::{Chain, Quorum};
use esker_types::{ClusterId, Epoch, Error, NodeId, Result, ShardId, Slot};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterRecord {
    /// Also written to the bucket, which ties the two together.
    pub id: ClusterId,
    pub quorum: Quorum,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRecord {
    pub id: ShardId,
    pub slots: Range<Slot>,
    pub epoch: Epoch,
    pub owner: Option<NodeId>,
    pub chain: Chain,
}

impl ShardRecord {
    pub fn new(slots: Range<Slot>) -> Self {
        Self { id: ShardId::random(), slots, epoch: Epoch(0), owner: None, chain: Chain::default() }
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
