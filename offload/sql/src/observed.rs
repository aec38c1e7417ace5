//! Learns the fields of records that have no typed columns yet, parsing each record once.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use esker_cold::query::TablePart;
use esker_cold::{Columns, FileKind};
use esker_types::{Offset, Result, TopicId};
use futures::TryStreamExt;
use lru::LruCache;

use crate::scan::{BATCH_BYTES, BATCH_ROWS};

/// A forgotten topic only costs its next query the parsing.
const REMEMBERED_TOPICS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(crate) struct ObservedTopics(parking_lot::Mutex<LruCache<TopicId, Arc<tokio::sync::Mutex<Observed>>>>);

#[derive(Default)]
struct Observed {
    /// Has room for every record below `end`.
    columns: Columns,
    end: Offset,
}

impl Default for ObservedTopics {
    fn default() -> Self {
        Self(LruCache::new(REMEMBERED_TOPICS).into())
    }
}

impl ObservedTopics {
    /// The columns that `part` would have if all its records were in typed files.
    pub async fn columns(&self, part: &TablePart) -> Result<Columns> {
        let ranges = untyped_ranges(part);
        if ranges.is_empty() {
            return Ok(part.columns.clone());
        }
        let observed = self.0.lock().get_or_insert(part.topic, Arc::default).clone();
        let mut observed = observed.lock().await;
        observed.rebase(&part.columns);
        for range in ranges {
            if range.end <= observed.end {
                continue;
            }
            let mut batches = part.records.read(range.start.max(observed.end)..range.end);
            while let Some(batch) = batches.try_next().await? {
                for chunk in batch.chunks(BATCH_ROWS, BATCH_BYTES) {
                    observed.columns.observe(&chunk);
                    observed.end = chunk.end_offset();
                    tokio::task::yield_now().await;
                }
            }
            observed.end = range.end;
        }
        Ok(observed.columns.clone())
    }
}

impl Observed {
    /// Stored columns come first, since their names are final.
    fn rebase(&mut self, stored: &Columns) {
        let earlier = std::mem::replace(&mut self.columns, stored.clone());
        // Under another schema the same records have other fields.
        if stored.schema_version() == earlier.schema_version() && stored.keys().all(|key| earlier.tracks(key)) {
            self.columns.absorb(&earlier);
        } else {
            self.end = Offset::default();
        }
    }
}

/// In order, with neighbours joined.
fn untyped_ranges(part: &TablePart) -> Vec<Range<Offset>> {
    let cold = part.cold.iter().filter(|run| run.kind != FileKind::Typed).map(|run| &run.offsets);
    let mut ranges = Vec::<Range<Offset>>::new();
    for range in cold.chain([&part.hot]).filter(|range| !range.is_empty()) {
        match ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => ranges.push(range.clone()),
        }
    }
    ranges
}
