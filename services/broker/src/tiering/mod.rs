//! A shard's work in the bucket: offload, merging, the key index, erasure and garbage collection.
//!
//! Every file goes the same way: record the intent, upload, verify, then commit with one checkpoint write. A
//! crash at any point leaves either a committed file or an intent that names an orphan.

mod chores;
mod columns;
mod commit;
mod erasure;
mod garbage;
mod iceberg;
mod key_index;
mod maintenance;
mod merge;
mod offload;
mod packs;
mod purge;
mod repack;
mod requests;
mod rewrite;
mod spill;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use esker_types::{BucketNumber, Error};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::maintenance::maintain_continually;
pub(crate) use self::offload::offload_continually;

#[derive(Default)]
pub(crate) struct Tiering {
    /// Held from reading the bucket's rows until their new values are durable.
    commit_lock: tokio::sync::Mutex<()>,
    offload_wakeup: Notify,
    maintenance_wakeup: Notify,
    /// Fires after each attempt to offload, whatever came of it, and when one stalls.
    attempted: Notify,
    chores: Mutex<Vec<chores::Request>>,
    publications: Mutex<Vec<iceberg::Publication>>,
    packing: Mutex<packs::Packing>,
    /// Tenants' buckets that were in a round that failed, until they take a write again.
    doubted_buckets: Mutex<BTreeSet<BucketNumber>>,
    last_failure: Mutex<Option<Error>>,
    /// A checkpoint write waits out an outage instead of failing, so it is no `last_failure`.
    stalled: AtomicBool,
}

impl Tiering {
    pub(crate) fn segment_sealed(&self) {
        self.offload_wakeup.notify_one();
    }

    pub(crate) fn failure(&self) -> Option<String> {
        let stall = || self.stalled.load(Ordering::Relaxed).then(|| "the bucket does not take the checkpoint".into());
        self.last_failure.lock().as_ref().map(Error::to_string).or_else(stall)
    }

    pub(crate) fn set_stalled(&self, stalled: bool) {
        self.stalled.store(stalled, Ordering::Relaxed);
        self.attempted.notify_waiters();
    }

    /// Adds why offload is failing, if it is: the likely reason behind any push-back.
    pub(crate) fn with_cause(&self, message: &str) -> String {
        match self.failure() {
            Some(failure) => format!("{message} (offload is failing: {failure})"),
            None => message.to_owned(),
        }
    }
}
