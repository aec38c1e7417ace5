//! What all shards of one broker share.

use std::sync::Arc;

use esker_cold::{Bucket, ColdReader, ColdWriter};
use esker_metadata::Metadata;
use esker_replication::Quorum;
use esker_types::{NodeId, Timestamp};
use slatedb::db_cache::DbCache;
use tokio::sync::watch;

use crate::Settings;
use crate::metrics::Metrics;
use crate::roster::Roster;

pub(crate) struct Context {
    pub node: NodeId,
    pub settings: Settings,
    pub quorum: Quorum,
    pub metadata: Metadata,
    pub roster: watch::Receiver<Arc<Roster>>,
    pub bucket: Bucket,
    pub cold_writer: ColdWriter,
    pub cold_reader: ColdReader,
    pub checkpoint_cache: Arc<dyn DbCache>,
    pub metrics: Metrics,
}

impl Context {
    pub(crate) fn now(&self) -> Timestamp {
        (self.settings.clock)()
    }

    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    /// One shard's part of a budget that all shards of this broker share.
    pub(crate) fn per_shard(&self, bytes: usize) -> usize {
        bytes / self.metrics.shards_owned.get().max(1) as usize
    }
}
