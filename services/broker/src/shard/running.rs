//! A shard's life on its owner, from takeover until it is handed over, split or taken away.

use std::sync::Arc;
use std::time::Duration;

use esker_types::{Error, NodeId, Result, ShardId};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::expiry::expire_continually;
use super::inheritance::inherit_continually;
use super::log_driver::LogDriver;
use super::repair::repair_continually;
use super::subscriptions::{measure_continually, serve_subscriptions};
use super::transactions::finish_continually;
use super::writer::Writer;
use super::{Shard, moving};
use crate::{Broker, links, tiering};

/// How long a closing shard waits for its last writes and the seal.
const DRAIN: Duration = Duration::from_secs(5);
/// How long writes may be held for a split before it is given up.
const SPLIT: Duration = Duration::from_secs(60);

/// Why an owner closes a shard that is sound.
pub(super) enum Exit {
    HandOver(Option<NodeId>),
    Split(oneshot::Sender<Result<ShardId>>),
}

impl Shard {
    /// Finishes the writes in flight, seals the log, and releases the shard to `successor`, or to anyone.
    pub(crate) fn hand_over(&self, successor: Option<NodeId>) {
        self.request_exit(Exit::HandOver(successor));
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.memory.lock().closing
    }

    /// `false` if the shard is closing already.
    pub(super) fn request_exit(&self, exit: Exit) -> bool {
        let mut memory = self.memory.lock();
        let first = !std::mem::replace(&mut memory.closing, true);
        if first {
            memory.exit = Some(exit);
            self.exit_requested.notify_one();
            self.writer_wakeup.notify_one();
        }
        first
    }
}

pub(crate) struct RunningShard {
    pub shard: Arc<Shard>,
    driver: LogDriver,
}

impl RunningShard {
    pub(super) fn new(shard: Shard, driver: LogDriver) -> Self {
        shard.context.metrics.shards_owned.inc();
        Self { shard: Arc::new(shard), driver }
    }

    pub(crate) async fn run(mut self, broker: Broker) -> Result<()> {
        let (shard, router) = (self.shard.clone(), Arc::new(broker.router.clone()));
        shard.router.get_or_init(|| Arc::downgrade(&router));
        let background = [
            AbortOnDropHandle::new(tokio::spawn(tiering::offload_continually(shard.clone()))),
            AbortOnDropHandle::new(tokio::spawn(tiering::maintain_continually(shard.clone()))),
            AbortOnDropHandle::new(tokio::spawn(expire_continually(shard.clone(), broker.clone()))),
            AbortOnDropHandle::new(tokio::spawn(inherit_continually(shard.clone()))),
            AbortOnDropHandle::new(tokio::spawn(measure_continually(shard.clone()))),
            AbortOnDropHandle::new(tokio::spawn(repair_continually(shard.clone()))),
            AbortOnDropHandle::new(tokio::spawn(finish_continually(shard.clone(), broker.router.clone()))),
            AbortOnDropHandle::new(tokio::spawn(links::replicate_continually(shard.clone(), broker.clone()))),
            AbortOnDropHandle::new(tokio::spawn(serve_subscriptions(shard.clone(), broker))),
        ];
        let drained_too_slowly = async {
            shard.exit_requested.notified().await;
            sleep(DRAIN).await;
        };
        let mut outcome = tokio::select! {
            biased;
            error = shard.stopped() => Err(error),
            outcome = Writer::new(&shard, &mut self.driver).run() => outcome,
            error = shard.checkpoint.stopped() => Err(error),
            () = drained_too_slowly => Err(Error::unavailable("the log could not be sealed in time")),
        };
        let exit = shard.memory.lock().exit.take();
        let stop = async {
            shard.stop(moving());
            for task in background {
                task.abort();
                let _ = task.await;
            }
        };
        match exit.filter(|_| outcome.is_ok()) {
            None => stop.await,
            Some(Exit::HandOver(successor)) => {
                stop.await;
                outcome = self.driver.ownership().await.release(successor).await.map(drop);
            }
            Some(Exit::Split(done)) => {
                let split = self.split(stop).await;
                outcome = split.clone().map(drop);
                let _ = done.send(split);
            }
        }
        shard.checkpoint.close().await;
        outcome
    }

    async fn split(&mut self, stop: impl Future<Output = ()>) -> Result<ShardId> {
        let copied = timeout(SPLIT, self.shard.copy_upper_half()).await;
        stop.await;
        let (upper, _frozen) =
            copied.map_err(|_| Error::unavailable("the split took too long, and was given up"))??;
        match self.driver.ownership().await.split_off(&upper).await {
            Ok(true) => Ok(upper.id),
            Ok(false) | Err(_) => {
                Err(Error::outcome_unknown("the split may not have taken effect; see the cluster's status"))
            }
        }
    }
}

impl Drop for RunningShard {
    fn drop(&mut self) {
        self.shard.stop(moving());
        self.shard.context.metrics.shards_owned.dec();
    }
}
