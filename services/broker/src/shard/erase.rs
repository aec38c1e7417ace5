//! Erasing a key, as far as it happens at once: a logged filter that every reader applies. `tiering::erasure` does
//! the rest.

use std::sync::Arc;

use esker_cold::{ColdRun, FileKind};
use esker_types::{Error, ErrorCode, Offset, Result, Timestamp, TopicName, limits};

use super::Shard;
use super::draft::Step;
use super::memory::ShardMemory;
use super::parents::partitioned;
use crate::state::erasure_rows::{ErasureMark, Erasures};
use crate::state::key_index::KeyIndex;
use crate::state::partition_rows::TopicKind;
use crate::state::rows::TopicHead;

impl ShardMemory {
    /// Those that files or hot records from `from` on may not reflect yet. Take them before the runs that they are for.
    pub(super) fn pending_erasures(&mut self, head: &TopicHead, from: Offset) -> Step<Erasures> {
        if from >= head.erasures.below {
            return Ok(Erasures::default());
        }
        let done = self.get(&head.topic.cold_head())?.unwrap_or_default().erasure.done;
        let row = if done < head.erasures.count { self.get(&head.topic.erasures())? } else { None };
        Ok(row.unwrap_or_default().after(done))
    }
}

impl Shard {
    /// Hides the records that the key has now. Gives the time by which they are gone from every file.
    pub(crate) async fn erase(&self, name: &TopicName, key: &[u8]) -> Result<Timestamp> {
        self.decide(|draft| {
            let mut head = draft.get(&TopicHead::key(name))?.ok_or_else(|| super::missing(name))?;
            if let TopicKind::Parent(_) = head.kind {
                return Err(partitioned(name).into());
            }
            let done = draft.get(&head.topic.cold_head())?.unwrap_or_default().erasure.done;
            let mut erasures = draft.get(&head.topic.erasures())?.unwrap_or_default().after(done);
            head.erasures = ErasureMark { count: head.erasures.count + 1, below: head.end_offset };
            erasures.add(key, head.erasures);
            if erasures.len() > limits::PENDING_ERASURES {
                return Err(too_many(name).into());
            }
            draft.change(head.topic.erasures().put(&erasures)?);
            draft.change(TopicHead::key(name).put(&head)?);
            Ok(draft.now().plus(self.context.settings.erasure_deadline()))
        })
        .await
    }

    /// Has SQL read through the cursor, which applies `erasures`, every run that may hold one of their records.
    pub(super) async fn bypass_erased(&self, runs: &mut [ColdRun], erasures: Erasures, index: &KeyIndex) {
        let (end, erasures) = (erasures.end(), Arc::new(erasures));
        let mut suspect: Vec<bool> = runs.iter().map(|run| run.offsets.end > index.end).collect();
        for part in index.parts_in(&(Offset(0)..end)) {
            match self.runs_with_erased(part, runs, &erasures).await {
                Ok(found) => found.into_iter().for_each(|run| suspect[run] = true),
                Err(_) => suspect.fill(true),
            }
        }
        for (run, is_suspect) in runs.iter_mut().zip(suspect) {
            if is_suspect && run.keyed_rows > 0 && run.offsets.start < end {
                run.kind = FileKind::Untyped;
            }
        }
    }
}

fn too_many(name: &TopicName) -> Error {
    let limit = limits::PENDING_ERASURES as u64;
    let message =
        format!("{limit} erasures of {name} wait for its files to be rewritten; offload it, or try again later");
    Error::new(ErrorCode::Throttled, message).with("limit_erasures", limit)
}
