//! Opens a shard under a new epoch.

use std::ops::Range;
use std::sync::Arc;

use esker_metadata::ShardRecord;
use esker_replication::{Chain, Event};
use esker_types::{Error, Result, ShardId, Slot};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::load::LoadMeter;
use super::log_driver::LogDriver;
use super::memory::ShardMemory;
use super::replay::replay;
use super::running::RunningShard;
use super::split::adopt_slots;
use super::{Shard, moving};
use crate::checkpoint::Checkpoint;
use crate::context::Context;
use crate::node::manifest;
use crate::state::rows::Progress;
use crate::tiering::Tiering;

/// Gives `None` if the shard has another owner that is alive.
pub(crate) async fn take_over(context: &Arc<Context>, id: ShardId) -> Result<Option<RunningShard>> {
    // Read first: a node that stalls anywhere after it cannot open the checkpoint over its successor, whether
    // that came by a claim or by a restore.
    let writer_epoch = Checkpoint::writer_epoch(&context.checkpoints, id).await?;
    manifest::check_owner(&context.bucket, context.roster().view.cluster.id).await?;
    let Some(ownership) = context.metadata.claim(id, context.node).await? else { return Ok(None) };
    // The last owner may have promised to go by policies that this node has not heard of.
    context.catch_up(context.metadata.tenancy().await?.serial).await?;
    let ShardRecord { epoch, slots, pool, .. } = ownership.record().clone();
    let mut driver = LogDriver::new(context, ownership)?;
    let (recovered, checkpoint) =
        tokio::join!(recover(context, &mut driver), Checkpoint::open(&context.checkpoints, id, writer_epoch));
    let ((), checkpoint) = (recovered?, checkpoint?);
    let chain = driver.log.chain().clone();
    let memory = rebuild(context, id, &slots, &chain, &checkpoint).await?;
    context.metrics.takeovers.inc();
    tracing::info!(shard = %id, %epoch, hot_segments = memory.layers.hot().len(), "serving shard");
    let shard = Shard {
        id,
        epoch,
        slots,
        pool,
        load: LoadMeter::start(),
        context: context.clone(),
        checkpoint,
        memory: Mutex::new(memory),
        tiering: Tiering::default(),
        router: <_>::default(),
        subscriptions: <_>::default(),
        writers: <_>::default(),
        unstaging: tokio::sync::Semaphore::new(2 * esker_types::limits::TRANSACTION_BYTES),
        arrivals: <_>::default(),
        note_signals: <_>::default(),
        links_serial: <_>::default(),
        writer_wakeup: Notify::new(),
        exit_requested: Notify::new(),
        stopped: watch::Sender::new(None),
    };
    Ok(Some(RunningShard::new(shard, driver)))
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

async fn rebuild(
    context: &Arc<Context>,
    id: ShardId,
    slots: &Range<Slot>,
    chain: &Chain,
    checkpoint: &Checkpoint,
) -> Result<ShardMemory> {
    let progress = checkpoint.get(&Progress::key()).await?.unwrap_or_default();
    let next_segment = progress.next_segment;
    if !(chain.trimmed_below..=chain.next_number).contains(&next_segment) {
        return Err(Error::damaged(format!(
            "the checkpoint of shard {id} ends at segment {next_segment}, but its log holds segments {} to {}: \
             the bucket and the metadata are not from the same moment",
            chain.trimmed_below, chain.next_number
        )));
    }
    adopt_slots(context, checkpoint, progress, slots).await?;
    let mut memory = ShardMemory::new(context.clone(), slots.clone(), chain.clone(), next_segment);
    for segment in chain.segments.iter().filter(|segment| segment.number >= next_segment) {
        replay(&context.roster(), id, segment, &mut memory).await?;
    }
    Ok(memory)
}
