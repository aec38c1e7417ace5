//! What all shards of one broker share.

use std::sync::Arc;

use esker_cold::{Bucket, ColdReader, ColdWriter};
use esker_metadata::Metadata;
use esker_types::{Error, NodeId, Result, Timestamp};
use tokio::sync::watch;

use crate::Settings;
use crate::checkpoint::Checkpoints;
use crate::cluster::RecentTraffic;
use crate::cursor::Compactions;
use crate::links::Couriers;
use crate::metrics::Metrics;
use crate::quotas::Meters;
use crate::roster::Roster;
use crate::schemas::Validator;
use crate::schemas::history::Histories;

pub(crate) struct Context {
    pub node: NodeId,
    /// How many times the cluster has been restored from its bucket.
    pub incarnation: u64,
    pub settings: Settings,
    pub metadata: Metadata,
    /// Between nodes.
    pub tls: esker_tls::Tls,
    pub roster: watch::Receiver<Arc<Roster>>,
    pub bucket: Bucket,
    pub cold_writer: ColdWriter,
    pub cold_reader: ColdReader,
    pub checkpoints: Checkpoints,
    pub compactions: Compactions,
    pub couriers: Couriers,
    pub metrics: Metrics,
    pub recent: RecentTraffic,
    pub meters: Meters,
    pub validator: Validator,
    pub histories: Histories,
}

impl Context {
    pub(crate) fn now(&self) -> Timestamp {
        (self.settings.clock)()
    }

    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    /// Until this node has seen the tenants' policies of `serial`, or later ones.
    pub(crate) async fn catch_up(&self, serial: u64) -> Result<()> {
        let mut roster = self.roster.clone();
        let seen = async { roster.wait_for(|now| now.view.tenancy.serial >= serial).await.map(drop) };
        let seen = tokio::time::timeout(self.settings.patience / 2, seen).await.ok().and_then(Result::ok);
        seen.ok_or_else(|| Error::unavailable("this node has not heard of the latest policies yet"))
    }

    /// One shard's part of a budget that all shards of this broker share.
    pub(crate) fn per_shard(&self, bytes: usize) -> usize {
        bytes / self.metrics.shards_owned.get().max(1) as usize
    }

    /// Likewise for one loaded subscription.
    pub(crate) fn per_subscription(&self, bytes: usize) -> usize {
        bytes / self.metrics.subscriptions_loaded.get().max(1) as usize
    }
}
