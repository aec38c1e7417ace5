//! Rows that change in a transaction, together with its appends and acks: the state of a function or a connector.

use bytes::Bytes;
use esker_types::transaction::TransactionId;
use esker_types::{Batch, ErrorCode, Result, TopicName};

use crate::shard::Joining;
use crate::state::transaction_rows::Participant;
use crate::{Broker, calls};

/// It lies on the shard that a topic of its name would, and has nothing else to do with that topic.
#[derive(Clone)]
pub struct Store {
    broker: Broker,
    name: TopicName,
}

/// The right to change a store, until another seizes it. Its holder must end each transaction before the next.
pub struct Hold {
    store: Store,
    holder: u64,
}

impl Broker {
    pub fn store(&self, name: TopicName) -> Result<Store> {
        self.check_may_watch_cluster().map(|()| Store { broker: self.clone(), name })
    }
}

impl Store {
    /// Once it answers, each transaction of an earlier holder has either taken effect everywhere, or never will.
    pub async fn seize(&self) -> Result<Hold> {
        let (router, name, holder) = (&self.broker.router, &self.name, rand::random());
        if let Some(id) = router.call(name, calls::SeizeStore { name: name.clone(), holder }).await? {
            match self.broker.abort(id).await {
                // It is over a day old, or a restore has lost it.
                Err(error) if error.code == ErrorCode::NotFound => {
                    let participant = Participant::Store(name.clone());
                    router.call(name, calls::EndPart { id, participant, commits: false }).await?;
                }
                Err(error) if error.code != ErrorCode::TransactionEnded => return Err(error),
                _ => {}
            }
        }
        Ok(Hold { store: self.clone(), holder })
    }

    /// The first keys that begin so, in order, with their values.
    pub async fn scan(&self, prefix: &[u8], after: Option<&[u8]>, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let (name, prefix, after) = (self.name.clone(), prefix.to_vec(), after.map(<[u8]>::to_vec));
        self.broker.router.call(&self.name, calls::ScanStore { name, prefix, after, limit }).await
    }

    pub async fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.scan(key, None, 1).await?.pop().filter(|(found, _)| found == key).map(|(_, value)| value))
    }

    pub async fn clear(&self) -> Result<()> {
        self.broker.router.call(&self.name, calls::ClearStore { name: self.name.clone() }).await
    }
}

impl Hold {
    /// Once for each transaction. Each record is a row, and a tombstone deletes one.
    pub async fn stage(&self, id: TransactionId, changes: Batch) -> Result<()> {
        let Store { broker, name } = &self.store;
        let joining = Joining { participants: vec![Participant::Store(name.clone())], layout: None };
        let (enlistment, _) = broker.join(id, joining).await?;
        broker
            .router
            .call(name, calls::StageInStore { name: name.clone(), holder: self.holder, enlistment, changes })
            .await
    }
}
