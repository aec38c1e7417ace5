//! A shard's roles in transactions: `coordinator` of some, and the keeper of its own topics' `parts` of any.
//!
//! A participant is known to the coordinator before it takes anything, and whatever it takes it can no longer refuse.
//! So a commit is one write at the coordinator, after which every participant is told until it has heard. Where the
//! two share a shard, `shortcut` takes several of these steps in one write.

mod coordinator;
mod parts;
mod shortcut;
mod staging;
mod stores;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use esker_types::transaction::{TransactionId, TransactionState};
use esker_types::{ErrorCode, Result, Timestamp};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

pub(crate) use self::coordinator::{Beginning, Concluded, Joining, Verdict};
pub(crate) use self::shortcut::Entrance;
pub(crate) use self::staging::request_token;
use super::memory::ShardMemory;
use super::{Shard, is_moving};
use crate::calls;
use crate::router::Router;
use crate::state::row::{Change, Key, Row};
use crate::state::transaction_rows::{self, UNFINISHED, Unfinished};

/// How often it looks at the clock, which may jump.
const TICK: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);
const PARTIES_AT_ONCE: usize = 64;

/// The coordinator's word that a participant is in an open transaction.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Enlistment {
    pub transaction: TransactionId,
    pub deadline: Timestamp,
}

impl ShardMemory {
    pub(super) fn note_unfinished(&mut self, changes: &[Change]) {
        for Change { key, value, .. } in changes.iter().filter(|change| change.key.starts_with(UNFINISHED)) {
            match value.as_deref().map(Unfinished::decode) {
                Some(row) => self.unfinished.insert(key.clone(), row.map_or(Timestamp(0), |row| row.due)),
                None => self.unfinished.remove(key),
            };
        }
    }
}

/// Times transactions out, and carries through those whose end was cut short.
pub(super) async fn finish_continually(shard: Arc<Shard>, router: Router) {
    let stored = loop {
        match shard.checkpoint.scan_bytes(transaction_rows::rows_in(UNFINISHED, &shard.slots), usize::MAX).await {
            Ok(rows) => break rows,
            Err(_) => tokio::time::sleep(RETRY).await,
        }
    };
    for (key, _) in stored {
        shard.memory.lock().unfinished.entry(key).or_insert(Timestamp(0));
    }
    loop {
        let now = shard.context.now();
        let due: Vec<Bytes> =
            shard.memory.lock().unfinished.iter().filter(|(_, due)| **due <= now).map(|(key, _)| key.clone()).collect();
        stream::iter(due).for_each_concurrent(PARTIES_AT_ONCE, |key| shard.look_after(&router, key)).await;
        tokio::time::sleep(TICK).await;
    }
}

impl Shard {
    async fn look_after(&self, router: &Router, key: Bytes) {
        let (now, key) = (self.context.now(), Key::<Unfinished>::of(key));
        let found = self.inspect(|memory| {
            let row = memory.get(&key)?;
            match &row {
                Some(row) => memory.unfinished.insert(key.bytes.clone(), row.due.max(now.plus(RETRY))),
                None => memory.unfinished.remove(&key.bytes),
            };
            Ok(row.filter(|row| row.due <= now))
        });
        let outcome = match found.await {
            Ok(Some(row)) => self.finish_late(router, row).await,
            other => other.map(drop),
        };
        if let Some(error) = outcome.err().filter(|error| !is_moving(error)) {
            tracing::warn!(shard = %self.id, %error, "ending a transaction failed and will be repeated");
        }
    }

    /// A participant gets here only if its coordinator is slow, or a restore has made that forget it.
    async fn finish_late(&self, router: &Router, Unfinished { party, .. }: Unfinished) -> Result<()> {
        let call = calls::Conclude { id: party.transaction, caller: None, verdict: None, next: None };
        let state = match router.call(party.transaction.slot(), call).await {
            Err(error) if error.code == ErrorCode::NotFound => TransactionState::Aborted,
            concluded => concluded?.0.state,
        };
        match party.participant.filter(|_| state != TransactionState::Open) {
            Some(own) => self.end_part(party.transaction, &own, state == TransactionState::Committed).await.map(drop),
            None => Ok(()),
        }
    }
}
