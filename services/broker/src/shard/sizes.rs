//! How much room a topic's records take as they are stored: in the journal's form if hot, else as Parquet.
//!
//! Within a batch or a file, records count as equal in size.

use std::ops::Range;

use esker_types::{Offset, Result};

use super::Shard;
use crate::state::rows::TopicRef;

const RUNS_PER_STEP: usize = 64;

/// The offset below which `part` of a run's `bytes` lie.
fn offset_within(offsets: &Range<Offset>, bytes: u64, part: u64) -> Offset {
    let records = u128::from(offsets.end.0 - offsets.start.0);
    offsets.start.plus((records * u128::from(part) / u128::from(bytes.max(1))) as u64)
}

/// How many of a run's `bytes` lie in `part`.
fn bytes_within(offsets: &Range<Offset>, bytes: u64, part: &Range<Offset>) -> u64 {
    let shared = offsets.end.min(part.end).0.saturating_sub(offsets.start.max(part.start).0);
    (u128::from(bytes) * u128::from(shared) / u128::from(offsets.end.0 - offsets.start.0).max(1)) as u64
}

impl Shard {
    /// It may stop counting once it is past `enough`.
    pub(super) async fn size_of(&self, topic: TopicRef, offsets: Range<Offset>, enough: u64) -> Result<u64> {
        let (mut size, mut cold) = (0, offsets.clone());
        {
            let hot = &self.memory.lock().hot;
            cold.end = cold.end.min(hot.start(topic.id).unwrap_or(Offset::MAX));
            for run in hot.runs_from(topic.id, offsets.start) {
                size += bytes_within(&run.offsets, run.byte_len(), &offsets);
            }
        }
        while !cold.is_empty() && size <= enough {
            let runs = self.checkpoint.scan(topic.runs_from(cold.start), RUNS_PER_STEP).await?;
            size += runs.iter().map(|run| bytes_within(&run.offsets, run.stored_bytes, &cold)).sum::<u64>();
            cold.start = runs.last().map_or(cold.end, |run| run.offsets.end);
        }
        Ok(size)
    }

    /// The newest `limit` bytes start here.
    pub(super) async fn start_for_size(&self, topic: TopicRef, limit: u64) -> Result<Offset> {
        let cold = self.checkpoint.get(&topic.cold_head()).await?.unwrap_or_default();
        let mut left = limit;
        for run in self.memory.lock().hot.runs_from(topic.id, cold.end).rev() {
            match left.checked_sub(run.byte_len()) {
                Some(0) | None => return Ok(offset_within(&run.offsets, run.byte_len(), run.byte_len() - left)),
                Some(rest) => left = rest,
            }
        }
        let (mut excess, mut start) = (cold.stored_bytes.saturating_sub(left), Offset(0));
        while excess > 0 {
            let runs = self.checkpoint.scan(topic.runs_from(start), RUNS_PER_STEP).await?;
            if runs.is_empty() {
                break;
            }
            for run in runs {
                let part = excess.min(run.stored_bytes);
                (start, excess) = (offset_within(&run.offsets, run.stored_bytes, part), excess - part);
                if excess == 0 {
                    break;
                }
            }
        }
        // Sizes from before and after a merge must not be mixed: too much could expire.
        let now = self.checkpoint.get(&topic.cold_head()).await?.unwrap_or_default();
        if start == Offset(0) || now == cold { Ok(start) } else { Box::pin(self.start_for_size(topic, limit)).await }
    }
}
