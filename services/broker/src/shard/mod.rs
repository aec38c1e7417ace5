//! One shard on its owner: many topics, one log.
//!
//! A request drafts its changes under the state's lock (`draft`), the `writer` logs them and applies them once
//! they are acknowledged, and the tiering tasks move sealed segments to the bucket.

mod append;
mod bookmarks;
mod bounds;
mod catalog;
mod draft;
mod entry;
mod erase;
mod expiry;
mod fetch;
mod fetch_key;
mod home;
mod inflow;
mod inheritance;
mod load;
mod log_driver;
mod memory;
mod namespaces;
mod notes;
mod parents;
mod pins;
mod relay;
mod repair;
mod replay;
mod running;
mod schemas;
mod sizes;
mod split;
mod subscriptions;
mod takeover;
mod transactions;
mod usage;
mod versions;
mod writer;
mod writers;

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use esker_types::{Epoch, Error, Result, ShardId, Slot, TopicName};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};

pub(crate) use self::append::{PreparedAppend, fingerprint, no_records};
pub(crate) use self::bounds::Resolved;
pub(crate) use self::catalog::missing;
pub(crate) use self::fetch::{ColdSnapshot, Fetched};
pub(crate) use self::fetch_key::KeyFetched;
pub(crate) use self::home::HomeChange;
use self::load::LoadMeter;
use self::memory::ShardMemory;
pub(crate) use self::notes::NOTES_IN_A_PAGE;
pub(crate) use self::parents::is_partitioned;
pub(crate) use self::relay::{Admission, PartStored, Recognition, Route};
use self::running::Exit;
pub(crate) use self::schemas::{Registered, Registration, is_unvalidated, no_schema};
use self::subscriptions::Subscriptions;
pub(crate) use self::subscriptions::{
    Claim, HomeStep, OriginHeaders, Reading, Report, Settlement, Take, Taken, is_origin_header,
};
pub(crate) use self::takeover::take_over;
pub(crate) use self::transactions::{Beginning, Concluded, Enlistment, Entrance, Joining, Verdict, request_token};
pub(crate) use self::versions::{check_versioned, no_key_versions};
pub use self::writers::WRITER_HEARTBEAT;
use crate::checkpoint::Checkpoint;
use crate::context::Context;
use crate::router::Router;
use crate::state::row::Change;
use crate::tiering::Tiering;

pub(crate) struct Shard {
    pub id: ShardId,
    pub epoch: Epoch,
    pub slots: Range<Slot>,
    pub pool: String,
    pub load: LoadMeter,
    pub context: Arc<Context>,
    pub checkpoint: Checkpoint,
    pub memory: Mutex<ShardMemory>,
    pub tiering: Tiering,
    /// The way to other shards while this one runs. Weak, since the routes lead back here.
    pub router: OnceLock<Weak<Router>>,
    subscriptions: Subscriptions,
    writers: writers::Writers,
    /// Bytes of transactions' records that are being committed.
    unstaging: Semaphore,
    /// Fires when another cluster's records have got their place.
    arrivals: Notify,
    note_signals: notes::NoteSignals,
    /// That of the links and policies that its agendas follow.
    pub links_serial: watch::Sender<Option<u64>>,
    /// Wakes the writer: there is something to log, seal or trim.
    pub writer_wakeup: Notify,
    exit_requested: Notify,
    /// Why the shard has stopped, once it has.
    stopped: watch::Sender<Option<Error>>,
}

impl Shard {
    /// Whether a name among its rows is its own. After a split, some are the other half's for a while.
    pub(crate) fn owns(&self, topic: &TopicName) -> bool {
        self.slots.contains(&topic.slot().in_pool_of(self.slots.start))
    }

    /// Ends this ownership. Whoever opens the shard next reads back what is true.
    pub(crate) fn stop(&self, reason: Error) {
        let mut memory = self.memory.lock();
        (memory.closing, memory.stopped) = (true, true);
        memory.watched.clear();
        memory.agendas.clear();
        drop(memory);
        self.stopped.send_if_modified(|stopped| stopped.is_none() && stopped.replace(reason).is_none());
    }

    pub(crate) async fn stopped(&self) -> Error {
        let mut stopped = self.stopped.subscribe();
        let reason = stopped.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        reason.unwrap_or_else(moving)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.memory.lock().stopped
    }

    /// Writes rows to the checkpoint. A failure leaves the outcome unknown, so it stops the shard.
    pub(crate) async fn commit(&self, changes: Vec<Change>) -> Result<()> {
        let report_stall = async {
            tokio::time::sleep(self.context.settings.patience / 2).await;
            tracing::warn!(shard = %self.id, "waiting for the bucket to take a checkpoint");
            self.tiering.set_stalled(true);
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = self.checkpoint.commit(&changes) => outcome,
            never = report_stall => never,
        };
        self.tiering.set_stalled(false);
        outcome.inspect_err(|error| self.stop(error.clone()))?;
        self.memory.lock().layers.checkpointed(changes);
        Ok(())
    }
}

/// What a request is told by a shard that is closing. Nothing has happened, so the router tries the next owner.
pub(crate) fn moving() -> Error {
    Error::unavailable("the topic's shard is changing owner").with(MOVING, 1)
}

pub(crate) fn is_moving(error: &Error) -> bool {
    error.details.contains_key(MOVING)
}

const MOVING: &str = "shard_moving";
