//! Takes erased records out of the bucket, and then has every node wipe its disk.
//!
//! It goes by the erasures that the checkpoint holds, whose records have therefore all been offloaded. One pass over
//! the topic serves all that are waiting. A part of the key index loses a key only after the files that it points to.

use std::collections::BTreeSet;
use std::sync::Arc;

use esker_cold::ColdRun;
use esker_cold::keys::KeyPart;
use esker_types::{ErrorCode, Offset, Result, StoredRecord, TopicName};
use futures::{TryStreamExt, future};

use super::commit::Commit;
use super::key_index::Indexing;
use super::merge::Merges;
use super::rewrite::Rewrite;
use crate::shard::Shard;
use crate::state::erasure_rows::Erasures;
use crate::state::rows::TopicHead;

const UNINDEXED_RUNS_PER_STEP: usize = 16;

/// Does a bounded part of what is waiting. Says whether there was anything.
pub(super) async fn erase_some(shard: &Shard, name: &TopicName, head: &TopicHead) -> Result<bool> {
    let (topic, cold) = (head.topic, shard.cold_head(head.topic).await?);
    if !cold.erasure.is_behind() {
        return Ok(false);
    }
    let erasures = shard.checkpoint.get(&topic.erasures()).await?.unwrap_or_default().after(cold.erasure.done);
    let (through, next) = cold.erasure.pass.unwrap_or((cold.erasure.requested, Offset(0)));
    let pass = Pass { shard, name, head, erasures: Arc::new(erasures) };
    let end = pass.erasures.end();
    let reached = match cold.keys.parts.iter().position(|listed| listed.part.offsets.end > next) {
        _ if next >= end => end,
        Some(number) => pass.through_part(Indexing { shard, topic, cold: &cold }, number).await?.unwrap_or(next),
        None => pass.through_unindexed(next.max(cold.keys.end)).await?.unwrap_or(end),
    };
    let mut commit = Commit::begin(shard).await;
    let progress = &mut commit.head(topic).await?.erasure;
    progress.pass = Some((through, reached)).filter(|_| reached < end);
    if progress.pass.is_none() {
        progress.done = through;
        commit.schedule_wipe()?;
        // It gives the topic's Iceberg table a snapshot without the old files, should nothing else do so sooner.
        commit.schedule_review(name, topic).await?;
    }
    commit.finish().await.map(|()| true)
}

struct Pass<'a> {
    shard: &'a Shard,
    name: &'a TopicName,
    head: &'a TopicHead,
    erasures: Arc<Erasures>,
}

impl Pass<'_> {
    /// Gives the part's end, or `None` if it was damaged and has been dropped.
    async fn through_part(&self, index: Indexing<'_>, number: usize) -> Result<Option<Offset>> {
        let part = &index.cold.keys.parts[number].part;
        let runs = self.shard.runs_in(self.head.topic, part.offsets.clone()).await?;
        let found = match self.shard.runs_with_erased(part, &runs, &self.erasures).await {
            Err(error) if error.code == ErrorCode::DataDamaged => {
                return index.drop_from(number, &error).await.map(|()| None);
            }
            found => found?,
        };
        for &run in &found {
            self.rewrite(&runs[run]).await?;
        }
        // Entries whose files have expired were not found, and must go all the same.
        if !found.is_empty() || part.offsets.start < index.cold.purged {
            let erasures = self.erasures.clone();
            index.merge(number..number + 1, move |entry| !erasures.hides(entry)).await?;
        }
        Ok(Some(part.offsets.end))
    }

    /// Gives where it stopped, or `None` if there is no run from `from` on.
    async fn through_unindexed(&self, from: Offset) -> Result<Option<Offset>> {
        let runs = self.shard.checkpoint.scan(self.head.topic.runs_from(from), UNINDEXED_RUNS_PER_STEP).await?;
        for run in runs.iter().filter(|run| run.keyed_rows > 0) {
            let batches = self.shard.context.cold_reader.read_envelopes(run.clone(), Offset(0)..self.erasures.end());
            if batches.try_any(|batch| future::ready(batch.iter().any(|stored| self.erasures.hides(&stored)))).await? {
                self.rewrite(run).await?;
            }
        }
        Ok(runs.last().map(|run| run.offsets.end))
    }

    async fn rewrite(&self, run: &ColdRun) -> Result<()> {
        let rewrite = Rewrite::new(self.name, self.head, [run.clone()].into(), Offset(0));
        Merges::of(rewrite.without(self.erasures.clone())).carry_out_all(self.shard).await
    }
}

impl Shard {
    /// The indexes of those of `runs` in which the part lists a record that `erasures` hides.
    pub(crate) async fn runs_with_erased(
        &self,
        part: &KeyPart,
        runs: &[ColdRun],
        erasures: &Arc<Erasures>,
    ) -> Result<BTreeSet<usize>> {
        let (places, erasures) = (erasures.places(), erasures.clone());
        let is_erased = move |entry: &StoredRecord<'_>| erasures.hides(entry);
        self.context.cold_reader.runs_with(part, runs, places, is_erased).await
    }
}
