//! Runs this broker's share of all instances. Every broker works the shares out alike, from the list of jobs and the
//! workers that are up, so none is in charge. While two disagree, the last to seize an instance's state has it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use esker_types::{NodeId, Result, limits};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use twox_hash::XxHash3_64;

use crate::instance::Instance;
use crate::{Entry, Jobs, WORKER};

const LOOK_AT_WORKERS: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_millis(500);
/// For a change whose request broke off before it rang the bell.
const LIST_ANYWAY: Duration = Duration::from_secs(300);

impl Jobs {
    /// The worker of each instance. A job's instances go to different ones while there are enough.
    pub(crate) fn placement(&self, entry: &Entry) -> Vec<NodeId> {
        let mut workers: Vec<_> = self.root.endpoints(WORKER).into_iter().map(|(node, _)| node).collect();
        workers.sort_by_key(|node| XxHash3_64::oneshot_with_seed(entry.id, &node.0.to_le_bytes()));
        workers.into_iter().cycle().take(entry.job.parallelism as usize).collect()
    }

    async fn follow_catalog(&self, wanted: &watch::Sender<Vec<Arc<Entry>>>) -> Result<()> {
        let mut bell = self.bell()?;
        bell.read().await?;
        loop {
            let (rung, listed) = (bell.get().copied(), Instant::now());
            wanted.send_replace(self.entries("").await?.into_iter().filter(Entry::is_wanted).map(Arc::new).collect());
            while bell.watch(LIST_ANYWAY).await?.copied() == rung && listed.elapsed() < LIST_ANYWAY {}
        }
    }

    /// Never ends; dropping it stops the instances. Their `memory` settings may add up to half of `memory`.
    pub async fn work(self: Arc<Self>, memory: u64) {
        let (wanted, mut entries) = watch::channel(Vec::new());
        let following = async {
            loop {
                if let Err(error) = self.follow_catalog(&wanted).await {
                    tracing::debug!(%error, "the list of functions and connectors cannot be read");
                }
                sleep(RETRY).await;
            }
        };
        let running = async {
            let (room, mut running) = (Arc::new(Semaphore::new(memory as usize / limits::MIB)), HashMap::new());
            loop {
                let (mut earlier, all) = (std::mem::take(&mut running), entries.borrow_and_update().clone());
                for entry in &all {
                    for (number, _) in (0..).zip(self.placement(entry)).filter(|(_, node)| *node == self.root.node()) {
                        let key = (entry.id, entry.revision, number);
                        let start = || {
                            let instance = Instance::new(self.clone(), entry.clone(), number);
                            AbortOnDropHandle::new(tokio::spawn(instance.supervise(room.clone())))
                        };
                        let task = earlier.remove(&key).filter(|task: &AbortOnDropHandle<()>| !task.is_finished());
                        running.insert(key, task.unwrap_or_else(start));
                    }
                }
                drop(earlier);
                let _ = timeout(if all.is_empty() { LIST_ANYWAY } else { LOOK_AT_WORKERS }, entries.changed()).await;
            }
        };
        tokio::join!(following, running);
    }
}
