//! The cluster's records by type, and the conditional updates that decide who owns a shard.

use std::sync::Arc;

use esker_replication::Chain;
use esker_types::{Error, NodeId, Result, ShardId};

use crate::records::{decode, encode};
use crate::{ClusterRecord, MetadataStore, Revision, ShardRecord, Transaction};

const CLUSTER: &str = "cluster";
const SHARDS: &str = "shards/";

fn shard_key(shard: ShardId) -> String {
    format!("{SHARDS}{shard}")
}

#[derive(Clone)]
pub struct Metadata {
    store: Arc<dyn MetadataStore>,
}

impl Metadata {
    pub fn new(store: Arc<dyn MetadataStore>) -> Self {
        Self { store }
    }

    pub async fn cluster(&self) -> Result<Option<ClusterRecord>> {
        self.store.get(CLUSTER).await?.map(|entry| decode(CLUSTER, &entry.value)).transpose()
    }

    /// Does nothing, and gives `false`, if there is a cluster already.
    pub async fn create_cluster(&self, cluster: &ClusterRecord, shards: &[ShardRecord]) -> Result<bool> {
        let mut put = vec![(CLUSTER.to_owned(), encode(cluster)?)];
        for shard in shards {
            put.push((shard_key(shard.id), encode(shard)?));
        }
        let transaction = Transaction { expect: vec![(CLUSTER.to_owned(), None)], put, ..Transaction::default() };
        Ok(self.store.commit(transaction).await?.is_some())
    }

    pub async fn shards(&self) -> Result<Vec<ShardRecord>> {
        self.store.list(SHARDS).await?.iter().map(|entry| decode(&entry.key, &entry.value)).collect()
    }

    async fn shard(&self, shard: ShardId) -> Result<(ShardRecord, Revision)> {
        let entry = self.store.get(&shard_key(shard)).await?;
        let entry = entry.ok_or_else(|| Error::unavailable(format!("shard {shard} is not in the metadata store")))?;
        Ok((decode(&entry.key, &entry.value)?, entry.revision))
    }

    async fn replace_shard(&self, record: &ShardRecord, revision: Revision) -> Result<Option<Revision>> {
        let key = shard_key(record.id);
        let expect = vec![(key.clone(), Some(revision))];
        self.store.commit(Transaction { expect, put: vec![(key, encode(record)?)], ..Transaction::default() }).await
    }

    /// Makes `node` the owner under the next epoch, if `claimable` holds for the record as it then stands.
    pub async fn claim(
        &self,
        shard: ShardId,
        node: NodeId,
        claimable: impl Fn(&ShardRecord) -> bool,
    ) -> Result<Option<Ownership>> {
        loop {
            let (current, revision) = self.shard(shard).await?;
            if !claimable(&current) {
                return Ok(None);
            }
            let record = ShardRecord { epoch: current.epoch.next(), owner: Some(node), ..current };
            if let Some(revision) = self.replace_shard(&record, revision).await? {
                return Ok(Some(Ownership { metadata: self.clone(), record, revision }));
            }
        }
    }
}

/// The right to change one shard's record, which lasts until someone claims a higher epoch.
pub struct Ownership {
    metadata: Metadata,
    record: ShardRecord,
    revision: Revision,
}

impl Ownership {
    pub fn record(&self) -> &ShardRecord {
        &self.record
    }

    /// Gives `false` if the shard has a newer owner. After an error, call it again with the same chain.
    pub async fn store_chain(&mut self, chain: &Chain) -> Result<bool> {
        self.update(|record| record.chain = chain.clone()).await
    }

    async fn update(&mut self, change: impl Fn(&mut ShardRecord)) -> Result<bool> {
        loop {
            let mut record = self.record.clone();
            change(&mut record);
            if let Some(revision) = self.metadata.replace_shard(&record, self.revision).await? {
                (self.record, self.revision) = (record, revision);
                return Ok(true);
            }
            // An earlier attempt of our own may be what changed the record.
            let (current, revision) = self.metadata.shard(self.record.id).await?;
            if current.epoch != self.record.epoch {
                return Ok(false);
            }
            (self.record, self.revision) = (current, revision);
        }
    }
}
