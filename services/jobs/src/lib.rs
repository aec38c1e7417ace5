//! Functions and connectors, which are both *jobs*.
//!
//! The `catalog` lists them in the cluster's notes, and `deploy` changes it. Each broker's `worker` runs its share of
//! their instances. An `instance` works in steps: it takes records from its `feed` or its source, and its `ledger`
//! commits what has come of them in one transaction. `docs/functions.md` and `docs/connectors.md` are the manuals.

// The proof that an instance is `Send` goes down to the shard.
#![recursion_limit = "256"]

mod catalog;
mod connector;
mod deploy;
mod feed;
mod function;
mod inputs;
mod instance;
mod ledger;
mod report;
mod transfer;
mod trial;
mod worker;

use std::sync::Arc;

use esker_broker::Broker;
use esker_broker::query::StreamEngine;
use esker_types::function::Sandbox;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

pub use self::catalog::Entry;
pub use self::connector::{Connectors, Fetched, Pace, Setup, Sink, Source};
pub use self::deploy::Deployment;
pub use self::report::{Condition, InstanceReport, Report, StateEntry};
pub use self::trial::{Sample, Trial};

/// Among a node's endpoints, it marks one that runs jobs.
pub const WORKER: &str = "worker";

/// Functions that are being checked or tried. Each may take a core for seconds.
const TRIALS_AT_ONCE: usize = 2;

pub struct Engines {
    pub sql: Arc<dyn StreamEngine>,
    pub wasm: Arc<dyn Sandbox>,
    pub connectors: Arc<dyn Connectors>,
}

type Labels = [(&'static str, String); 2];

#[derive(Default)]
struct Metrics {
    read: Family<Labels, Counter>,
    written: Family<Labels, Counter>,
    dead_lettered: Family<Labels, Counter>,
    failing: Family<Labels, Gauge>,
}

pub struct Jobs {
    /// Allows everything. Only for the jobs' own rows and subscriptions.
    root: Broker,
    /// Allows nothing, and gives one that acts as a job's owner.
    gate: Broker,
    engines: Engines,
    trials: Arc<Semaphore>,
    metrics: Metrics,
}

impl Jobs {
    pub fn new(root: Broker, gate: Broker, engines: Engines) -> Arc<Self> {
        Arc::new(Self {
            root,
            gate,
            engines,
            trials: Semaphore::new(TRIALS_AT_ONCE).into(),
            metrics: Metrics::default(),
        })
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let Metrics { read, written, dead_lettered, failing } = &self.metrics;
        registry.register("job_read_records", "Records that functions and connectors have taken here", read.clone());
        registry.register("job_written_records", "Records that they have written", written.clone());
        registry.register("job_dead_letters", "Records that they have given up on", dead_lettered.clone());
        registry.register("job_failing_instances", "Their instances here that cannot go on", failing.clone());
    }
}
