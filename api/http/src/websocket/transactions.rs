//! A connection's transactions. A client may send a commit before the frames ahead of it are answered, so the commit
//! waits for them, and turns into an abort if one has failed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use esker_broker::Broker;
use esker_client::wire::TransactionDescription;
use esker_types::transaction::TransactionId;
use esker_types::{Result, limits};

use super::frames::Done;

pub(super) enum Step {
    Begin(Option<Duration>),
    Commit(TransactionId),
    Abort(TransactionId),
}

/// The latest transactions in which a frame has failed.
#[derive(Clone, Default)]
pub(super) struct Spoiled(Arc<Mutex<VecDeque<TransactionId>>>);

impl Spoiled {
    fn ids(&self) -> MutexGuard<'_, VecDeque<TransactionId>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, id: TransactionId) {
        let mut ids = self.ids();
        if !ids.contains(&id) {
            ids.push_front(id);
            ids.truncate(limits::WEBSOCKET_IN_FLIGHT);
        }
    }
}

impl Step {
    /// To be awaited in its turn among the answers.
    pub async fn take(self, broker: Broker, spoiled: Spoiled) -> Result<Done> {
        let (kind, info) = match self {
            Self::Begin(timeout) => ("begun", broker.begin(timeout).await?),
            Self::Commit(id) if spoiled.ids().contains(&id) => {
                return Err(broker.abort(id).await?.state.refusal(id).at("an earlier frame failed"));
            }
            Self::Commit(id) => ("committed", broker.commit(id).await?),
            Self::Abort(id) => ("aborted", broker.abort(id).await?),
        };
        let TransactionDescription { id, appended, .. } = info.into();
        Ok(Done::Transaction { kind, transaction: id, appended })
    }
}
