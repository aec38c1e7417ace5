//! Splits a shard's slots in two. Records stay where they are; only index rows are copied.
//!
//! With its log sealed and offloaded, the owner copies the upper half's rows into a new checkpoint, and one
//! metadata transaction narrows the old shard and creates the new. Each half finishes the job when it next
//! opens, in [`adopt_slots`], so a crash at any point leaves either one shard or two.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use esker_metadata::ShardRecord;
use esker_types::{Error, Result, ShardId, Slot, Timestamp};
use tokio::sync::{MutexGuard, oneshot};

use super::{Exit, Shard, moving};
use crate::checkpoint::Checkpoint;
use crate::context::Context;
use crate::node::manifest;
use crate::state::backlog_rows::Listed;
use crate::state::note_rows::NoteRow;
use crate::state::row::{Change, Row, successor};
use crate::state::rows::{Doomed, Expiry, Progress, Review, TopicHead, TopicRef};
use crate::state::shared_rows::{PackContents, Repacking, SharedFile};
use crate::state::store_rows::STORES;
use crate::state::subscription_rows::Definition;
use crate::state::transaction_rows::{self, LASTING, STAGED, UNFINISHED};

const ROWS_PER_STEP: usize = 20_000;
const DELETION_POLL: Duration = Duration::from_millis(50);

impl Shard {
    fn upper_slots(&self) -> Range<Slot> {
        Slot(self.slots.start.0.midpoint(self.slots.end.0))..self.slots.end
    }

    /// Gives the new shard's id. Most of the work is done first, while writes go on.
    pub(crate) async fn split(&self) -> Result<ShardId> {
        if self.upper_slots() == self.slots {
            return Err(Error::invalid(format!(
                "shard {} has a single slot; partition its busy topic instead",
                self.id
            )));
        }
        self.prepare_split().await?;
        let (done, outcome) = oneshot::channel();
        if !self.request_exit(Exit::Split(done)) {
            return Err(moving());
        }
        outcome
            .await
            .map_err(|_| Error::outcome_unknown("the shard closed during the split; see the cluster's status"))?
    }

    /// Leaves the upper half nothing hot, and no run in a file that it shares with the lower.
    async fn prepare_split(&self) -> Result<()> {
        self.offload_all().await?;
        let mut reviews = self.checkpoint.scan(Review::by_due_time(), usize::MAX).await?;
        reviews.retain(|review| self.upper_slots().contains(&review.topic.slot));
        let promote = async |Review { name, topic, .. }: &Review| match self.cold_head(*topic).await?.shared_runs {
            0 => Ok(()),
            _ => self.promote(name, *topic).await,
        };
        futures::future::try_join_all(reviews.iter().map(promote)).await?;
        self.divide_packs(self.upper_slots().start).await.map(drop)
    }

    /// For a shard that takes no more writes. The guard keeps its checkpoint as it was copied.
    pub(super) async fn copy_upper_half(&self) -> Result<(ShardRecord, MutexGuard<'_, ()>)> {
        self.prepare_split().await?;
        while !self.checkpoint.scan(Doomed::all(), 1).await?.is_empty() {
            tokio::time::sleep(DELETION_POLL).await;
        }
        let frozen = self.divide_packs(self.upper_slots().start).await?;
        let upper = ShardRecord { pool: self.pool.clone(), ..ShardRecord::new(self.upper_slots()) };
        let checkpoints = &self.context.checkpoints;
        let copy =
            Checkpoint::open(checkpoints, upper.id, Checkpoint::writer_epoch(checkpoints, upper.id).await?).await?;
        let copied = async {
            // These concern both halves.
            copy.commit(&self.checkpoint.scan_rows(Repacking::by_due_time().bytes, usize::MAX).await?).await?;
            for_rows_in(&self.checkpoint, &upper.slots, &copy, |row| row).await
        };
        let copied = copied.await;
        copy.close().await;
        copied.map(|()| (upper, frozen))
    }
}

/// Brings a checkpoint in line with the slots that the metadata gives its shard, if it is new or was split.
pub(super) async fn adopt_slots(
    context: &Context,
    checkpoint: &Checkpoint,
    progress: Progress,
    slots: &Range<Slot>,
) -> Result<()> {
    if progress.slots.as_ref() == Some(slots) {
        return Ok(());
    }
    // First, or a restore could look for the moved rows here.
    manifest::record_shards(&context.metadata, &context.bucket).await?;
    if let Some(earlier) = &progress.slots {
        for_rows_in(checkpoint, &(slots.end..earlier.end), checkpoint, |row| Change::delete(row.key)).await?;
    }
    checkpoint.commit(&[Progress::key().put(&Progress { slots: Some(slots.clone()), ..progress })?]).await
}

/// Commits to `target` what `change` makes of each row in `source` that belongs to a topic in `slots`.
async fn for_rows_in(
    source: &Checkpoint,
    slots: &Range<Slot>,
    target: &Checkpoint,
    change: fn(Change) -> Change,
) -> Result<()> {
    type SlotOf = fn(&Change) -> Option<Slot>;
    let ranges: [(Range<Bytes>, SlotOf); 13] = [
        (SharedFile::all().bytes, |row| Some(*SharedFile::decode(row.value.as_ref()?).ok()?.pack?.slots.start())),
        (PackContents::all().bytes, |row| Some(PackContents::decode(row.value.as_ref()?).ok()?.0.first()?.0.slot)),
        (TopicHead::all().bytes, |row| Some(TopicHead::name_in(&row.key)?.slot())),
        (Review::by_due_time().bytes, |row| Some(Review::decode(row.value.as_ref()?).ok()?.topic.slot)),
        (Expiry::due_from(Timestamp(0)).bytes, |row| Some(Expiry::decode(row.value.as_ref()?).ok()?.topic.slot)),
        (Definition::of_all_namespaces().bytes, |row| {
            Some(Definition::slot_of(&Definition::decode(row.value.as_ref()?).ok()?.subscription))
        }),
        (NoteRow::key("").as_prefix().bytes, |row| NoteRow::slot_in(&row.key)),
        (Listed::in_slots(slots), |row| Listed::slot_in(&row.key)),
        (transaction_rows::rows_in(LASTING, slots), |row| transaction_rows::slot_in(&row.key)),
        (transaction_rows::rows_in(UNFINISHED, slots), |row| transaction_rows::slot_in(&row.key)),
        (transaction_rows::rows_in(STAGED, slots), |row| transaction_rows::slot_in(&row.key)),
        (transaction_rows::rows_in(STORES, slots), |row| transaction_rows::slot_in(&row.key)),
        (TopicRef::rows_in(slots), |row| TopicRef::slot_in(&row.key)),
    ];
    let mut changes = Vec::new();
    for (mut keys, slot_of) in ranges {
        loop {
            let rows = source.scan_rows(keys.clone(), ROWS_PER_STEP).await?;
            let Some(last) = rows.last() else { break };
            keys.start = successor(&last.key);
            let belongs = |row: &Change| slot_of(row).is_some_and(|slot| slots.contains(&slot.in_pool_of(slots.start)));
            changes.extend(rows.into_iter().filter(belongs).map(change));
            if changes.len() >= ROWS_PER_STEP {
                target.commit(&std::mem::take(&mut changes)).await?;
            }
        }
    }
    target.commit(&changes).await
}
