//! The conditional updates that decide who owns a shard.

use esker_replication::Chain;
use esker_types::{Error, NodeId, Result, ShardId};

use crate::records::{decode, encode};
use crate::{Metadata, Revision, ShardRecord, Transaction, keys};

impl Metadata {
    async fn shard(&self, shard: ShardId) -> Result<(ShardRecord, Revision)> {
        let entry = self.store.get(&keys::of(keys::SHARDS, shard)).await?;
        let entry = entry.ok_or_else(|| Error::unavailable(format!("shard {shard} is not in the metadata store")))?;
        Ok((decode(&entry.key, &entry.value)?, entry.revision))
    }

    /// Makes `node` the owner under the next epoch, unless another owner is alive.
    pub async fn claim(&self, shard: ShardId, node: NodeId) -> Result<Option<Ownership>> {
        loop {
            let (current, revision) = self.shard(shard).await?;
            let rival = current.owner.filter(|owner| *owner != node).map(|owner| keys::of(keys::ALIVE, owner));
            let record = ShardRecord { epoch: current.epoch.next(), owner: Some(node), successor: None, ..current };
            let mut transaction = replacement(&record, revision)?;
            transaction.expect.extend(rival.clone().map(|alive| (alive, None)));
            if let Some(revision) = self.store.commit(transaction).await? {
                return Ok(Some(Ownership { metadata: self.clone(), record, revision }));
            }
            if let Some(alive) = rival
                && self.store.get(&alive).await?.is_some()
            {
                return Ok(None);
            }
        }
    }
}

fn replacement(record: &ShardRecord, revision: Revision) -> Result<Transaction> {
    let key = keys::of(keys::SHARDS, record.id);
    let expect = vec![(key.clone(), Some(revision))];
    Ok(Transaction { expect, put: vec![(key, encode(record)?)], ..Transaction::default() })
}

/// The right to change one shard's record, which lasts until someone claims a higher epoch.
///
/// Each update gives `false` if the shard has a newer owner. After an error, make the same update again.
pub struct Ownership {
    metadata: Metadata,
    record: ShardRecord,
    revision: Revision,
}

impl Ownership {
    pub fn record(&self) -> &ShardRecord {
        &self.record
    }

    pub async fn store_chain(&mut self, chain: &Chain) -> Result<bool> {
        self.update(None, |record| record.chain = chain.clone()).await
    }

    /// Leaves the shard without an owner, asking that `successor` be the next.
    pub async fn release(&mut self, successor: Option<NodeId>) -> Result<bool> {
        self.update(None, |record| (record.owner, record.successor) = (None, successor)).await
    }

    /// Gives the shard's upper slots to a new shard, and releases what is left.
    pub async fn split_off(&mut self, upper: &ShardRecord) -> Result<bool> {
        self.update(Some(upper), |record| {
            (record.slots.end, record.successor) = (upper.slots.start, record.owner.take());
        })
        .await
    }

    async fn update(&mut self, created: Option<&ShardRecord>, change: impl Fn(&mut ShardRecord)) -> Result<bool> {
        let mut wanted = self.record.clone();
        change(&mut wanted);
        loop {
            let mut transaction = replacement(&wanted, self.revision)?;
            if let Some(created) = created {
                transaction.put.push((keys::of(keys::SHARDS, created.id), encode(created)?));
            }
            if let Some(revision) = self.metadata.store.commit(transaction).await? {
                (self.record, self.revision) = (wanted, revision);
                return Ok(true);
            }
            // An earlier attempt of our own may be what changed the record.
            let (current, revision) = self.metadata.shard(self.record.id).await?;
            if current.epoch != self.record.epoch {
                return Ok(false);
            }
            self.revision = revision;
            if current == wanted {
                self.record = current;
                return Ok(true);
            }
        }
    }
}
