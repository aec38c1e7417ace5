//! Opens a shard under a new epoch, and runs it until it is given up or taken away.

use std::sync::Arc;
use std::time::Duration;

use esker_metadata::ShardRecord;
use esker_replication::{Chain, Event};
use esker_types::{Error, Result, ShardId};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::log_driver::LogDriver;
use super::memory::ShardMemory;
use super::replay::replay;
use super::writer::Writer;
use super::{Shard, moving};
use crate::checkpoint::Checkpoint;
use crate::context::Context;
use crate::state::rows::Progress;
use crate::tiering::{self, Tiering};

/// How long a closing shard waits for its last writes and the seal.
const DRAIN: Duration = Duration::from_secs(5);

pub(crate) struct RunningShard {
    pub shard: Arc<Shard>,
    driver: LogDriver,
}

/// Gives `None` if `claimable` no longer holds.
pub(crate) async fn take_over(
    context: &Arc<Context>,
    id: ShardId,
    claimable: impl Fn(&ShardRecord) -> bool,
) -> Result<Option<RunningShard>> {
    // Read before the claim: an owner that stalls anywhere after it cannot open the checkpoint over its successor.
    let writer_epoch = Checkpoint::writer_epoch(context, id).await?;
    let Some(ownership) = context.metadata.claim(id, context.node, claimable).await? else { return Ok(None) };
    let epoch = ownership.record().epoch;
    let mut driver = LogDriver::new(context, ownership);
    let (recovered, checkpoint) =
        tokio::join!(recover(context, &mut driver), Checkpoint::open(context, id, writer_epoch));
    let checkpoint = checkpoint?;
    let chain = driver.log.chain().clone();
    let rebuilt = async {
        recovered?;
        rebuild(context, id, &chain, &checkpoint).await
    };
    let memory = match rebuilt.await {
        Ok(memory) => memory,
        Err(error) => {
            checkpoint.close().await;
            return Err(error);
        }
    };
    context.metrics.takeovers.inc();
    tracing::info!(shard = %id, %epoch, hot_segments = memory.layers.hot().len(), "serving shard");
    let shard = Shard {
        id,
        epoch,
        context: context.clone(),
        checkpoint,
        memory: Mutex::new(memory),
        tiering: Tiering::default(),
        writer_wakeup: Notify::new(),
        stopped: watch::Sender::new(None),
    };
    Ok(Some(RunningShard { shard: Arc::new(shard), driver }))
}

async fn recover(context: &Context, driver: &mut LogDriver) -> Result<()> {
    let outcome = timeout(3 * context.settings.patience, async {
        loop {
            match driver.next_event().await {
                Event::Recovered => return Ok(()),
                Event::Deposed => return Err(moving()),
                _ => {}
            }
        }
    });
    outcome.await.unwrap_or_else(|_| {
        let awaited: Vec<_> = driver.log.awaited_bookies().iter().map(ToString::to_string).collect();
        Err(Error::unavailable(format!(
            "the last segment cannot be sealed yet; silent bookies: {}",
            awaited.join(", ")
        )))
    })
}

async fn rebuild(context: &Arc<Context>, id: ShardId, chain: &Chain, checkpoint: &Checkpoint) -> Result<ShardMemory> {
    let Progress { next_segment } = checkpoint.get(&Progress::key()).await?.unwrap_or_default();
    if !(chain.trimmed_below..=chain.next_number).contains(&next_segment) {
        return Err(Error::damaged(format!(
            "the checkpoint of shard {id} ends at segment {next_segment}, but its log holds segments {} to {}: \
             the bucket and the metadata are not from the same moment",
            chain.trimmed_below, chain.next_number
        )));
    }
    let mut memory = ShardMemory::new(context.clone(), chain.clone(), next_segment);
    for segment in chain.segments.iter().filter(|segment| segment.number >= next_segment) {
        replay(&context.roster(), id, segment, &mut memory).await?;
    }
    Ok(memory)
}

impl RunningShard {
    /// Serves until `give_up` fires, then finishes the writes in flight and seals the log; or until it fails.
    pub(crate) async fn run(mut self, give_up: &CancellationToken) -> Result<()> {
        let shard = &self.shard;
        shard.context.metrics.shards_owned.inc();
        let background = [
            AbortOnDropHandle::new(tokio::spawn(tiering::offload_continually(shard.clone()))),
            AbortOnDropHandle::new(tokio::spawn(tiering::maintain_continually(shard.clone()))),
        ];
        let drained_too_slowly = async {
            give_up.cancelled().await;
            shard.memory.lock().closing = true;
            shard.writer_wakeup.notify_one();
            tokio::time::sleep(DRAIN).await;
        };
        let outcome = tokio::select! {
            biased;
            error = shard.stopped() => Err(error),
            outcome = Writer::new(shard, &mut self.driver).run() => outcome,
            error = shard.checkpoint.stopped() => Err(error),
            () = drained_too_slowly => Err(Error::unavailable("the log could not be sealed in time")),
        };
        shard.stop(moving());
        for task in background {
            task.abort();
            let _ = task.await;
        }
        shard.context.metrics.shards_owned.dec();
        shard.checkpoint.close().await;
        outcome
    }
}
