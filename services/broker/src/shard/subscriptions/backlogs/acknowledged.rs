//! Finds what every subscription of a topic has acknowledged, for retention to remove.
//!
//! A stored floor only rises, except through a seek, a redrive or a new subscription. Each of those keeps the
//! topic's start where it is, from before it looks at the start until its own write is durable.

use std::collections::HashMap;
use std::sync::Arc;

use esker_types::{Offset, Result, TopicName};
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use crate::shard::Shard;
use crate::state::rows::TopicHead;

#[derive(Default)]
pub(in crate::shard) struct StartLocks(Mutex<HashMap<TopicName, Arc<RwLock<()>>>>);

impl StartLocks {
    fn of(&self, name: &TopicName) -> Arc<RwLock<()>> {
        let mut locks = self.0.lock();
        // Those that nobody holds make way before the map grows.
        if locks.len() == locks.capacity() {
            locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        }
        locks.entry(name.clone()).or_default().clone()
    }
}

/// It stays true for as long as it is kept.
pub(in crate::shard) struct Acknowledged {
    /// `None` if the topic has no subscription.
    pub below: Option<Offset>,
    _no_way_back: OwnedRwLockWriteGuard<()>,
}

impl Shard {
    /// For `work` that may put a subscription before records that all others have acknowledged.
    pub(crate) async fn keeping_start<T>(&self, name: &TopicName, work: impl Future<Output = T>) -> T {
        let _kept = self.subscriptions.start_locks.of(name).read_owned().await;
        work.await
    }

    /// `None` while a subscription is being put somewhere.
    pub(in crate::shard) async fn acknowledged(
        &self,
        name: &TopicName,
        head: &TopicHead,
    ) -> Result<Option<Acknowledged>> {
        let Ok(guard) = self.subscriptions.start_locks.of(name).try_write_owned() else { return Ok(None) };
        let below = self.backlogs(head).await?.into_iter().map(|backlog| backlog.floor).min();
        Ok(Some(Acknowledged { below, _no_way_back: guard }))
    }
}
