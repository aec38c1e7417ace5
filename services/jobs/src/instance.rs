//! One instance of a job on its worker: it is started again after every failure, and says how it fares.

use std::sync::Arc;
use std::time::Duration;

use esker_types::job::Work;
use esker_types::units::format_size;
use esker_types::{Error, ErrorCode, Result, limits};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::catalog::Status;
use crate::function::Caution;
use crate::{Entry, Jobs};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// A worker that has lost the instance may have had the last word.
const REPEAT_STATUS: Duration = Duration::from_secs(10);

pub(crate) struct Instance {
    pub jobs: Arc<Jobs>,
    pub entry: Arc<Entry>,
    pub number: u32,
    pub caution: Caution,
    retry: Duration,
    told: Option<(Instant, Option<String>)>,
    failing: Option<Gauge>,
}

impl Instance {
    pub fn new(jobs: Arc<Jobs>, entry: Arc<Entry>, number: u32) -> Self {
        Self { jobs, entry, number, caution: Caution::default(), retry: FIRST_RETRY, told: None, failing: None }
    }

    fn count_as_failing(&mut self, is_failing: bool) {
        self.failing.take().inspect(|gauge| _ = gauge.dec());
        self.failing = is_failing.then(|| self.jobs.metrics.failing.get_or_create(&self.entry.labels()).clone());
        self.failing.as_ref().inspect(|gauge| _ = gauge.inc());
    }

    async fn tell(&mut self, error: Option<String>) {
        if self.told.as_ref().is_some_and(|(when, told)| *told == error && when.elapsed() < REPEAT_STATUS) {
            return;
        }
        self.count_as_failing(error.is_some());
        let status = Status { revision: self.entry.revision, worker: self.jobs.root.node(), error };
        let replace = |found: &mut Option<Status>| {
            if found.as_ref().is_none_or(|found| found.revision <= status.revision) {
                *found = Some(status.clone());
            }
        };
        if let Ok(mut note) = self.jobs.status_note(&self.entry, self.number)
            && note.update(replace).await.is_ok()
        {
            self.told = Some((Instant::now(), status.error));
        }
    }

    /// After each step, and whenever it finds nothing to do.
    pub async fn note_progress(&mut self) {
        self.retry = FIRST_RETRY;
        self.tell(None).await;
    }

    /// `Ok` asks to be started again at once.
    async fn run(&mut self) -> Result<()> {
        let (broker, entry) = (self.jobs.gate.acting_as(self.entry.owner.as_ref())?, self.entry.clone());
        match &entry.job.work {
            Work::Connector(work) if work.kind.is_source() => Box::pin(self.run_source(broker, work)).await,
            Work::Connector(work) => Box::pin(self.run_sink(broker, work)).await,
            Work::Sql(_) | Work::Wasm(_) => Box::pin(self.run_function(broker)).await,
        }
    }

    /// `room` has a permit for each MiB of the worker's memory.
    pub async fn supervise(mut self, room: Arc<Semaphore>) {
        let needed = 2 * self.entry.job.memory;
        let permits = needed.div_ceil(limits::MIB as u64) as u32;
        let _room = loop {
            match tokio::time::timeout(10 * FIRST_RETRY, room.acquire_many(permits)).await {
                Ok(permit) => break permit,
                Err(_) => {
                    self.tell(Some(format!("it waits for {} of its worker's --job-memory", format_size(needed)))).await
                }
            }
        };
        loop {
            let Err(Error { code, message, .. }) = self.run().await else { continue };
            // It has been changed, or is on its way to another worker.
            if !matches!(code, ErrorCode::TransactionConflict | ErrorCode::TransactionEnded) {
                if self.told.as_ref().is_none_or(|(_, told)| told.as_ref() != Some(&message)) {
                    tracing::warn!(job = %self.entry.name, instance = self.number, error = message, "a job has failed, and will start again");
                }
                self.tell(Some(message)).await;
            }
            sleep(self.retry.mul_f64(rand::random_range(0.5..1.0))).await;
            self.retry = (2 * self.retry).min(SLOWEST_RETRY);
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.count_as_failing(false);
    }
}
