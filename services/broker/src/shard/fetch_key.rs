//! The owner's half of reading one key: its hot records themselves, or what can find its cold ones.

use std::ops::Range;

use esker_cold::keys::{KeyQuery, KeySource};
use esker_types::{Batch, Offset, Result, TopicName, limits};
use serde::{Deserialize, Serialize};

use super::{Resolved, Shard};
use crate::state::key_filter::Probe;
use crate::state::key_index::KeyIndex;
use crate::state::rows::TopicRef;

const HOT_BYTES_PER_FETCH: u64 = 4 * limits::MIB as u64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct KeyFetched {
    /// What this answers: the first of the offsets asked for, or the last if the latest record is.
    pub covered: Range<Offset>,
    /// The key's earlier records are erased or have expired.
    pub start: Offset,
    /// At most one of these is filled, in offset order. A file may begin within the part before it.
    pub hot: Vec<Batch>,
    pub cold: Vec<KeySource>,
}

impl Shard {
    /// `query.offsets` must end within the topic. Only a search for the latest record may begin before its start.
    pub(crate) async fn fetch_key(&self, name: &TopicName, topic: TopicRef, query: &KeyQuery) -> Result<KeyFetched> {
        let probe = Probe::of(&query.key);
        loop {
            let (mut fetched, located, index) = self
                .inspect(|memory| {
                    let head = memory.head_of(name, topic)?;
                    let erased_below = memory.pending_erasures(&head, query.offsets.start)?.start_of(&query.key);
                    let start = erased_below.max(head.start_offset);
                    let hot_start = memory.hot.start(topic.id).unwrap_or(head.end_offset);
                    if !query.latest {
                        Resolved::new(head, query.offsets.start, self.context.incarnation).check(name, None)?;
                    }
                    let wanted = query.offsets.start.max(start)..query.offsets.end;
                    let mut fetched = KeyFetched { covered: query.offsets.clone(), start, ..KeyFetched::default() };
                    if wanted.is_empty() {
                        return Ok((fetched, Vec::new(), None));
                    }
                    if wanted.start < hot_start && !(query.latest && wanted.end > hot_start) {
                        fetched.covered.end = wanted.end.min(hot_start);
                        return Ok((
                            fetched,
                            Vec::new(),
                            Some(memory.get(&topic.cold_head())?.unwrap_or_default().keys),
                        ));
                    }
                    let hot = wanted.start.max(hot_start)..wanted.end;
                    let runs;
                    (fetched.covered, runs) =
                        memory.hot.search(topic.id, hot, probe, query.latest, HOT_BYTES_PER_FETCH);
                    Ok((fetched, runs.into_iter().map(|run| (memory.tail.body_of(&run), run)).collect(), None))
                })
                .await?;
            let offsets = fetched.covered.start.max(fetched.start)..fetched.covered.end;
            if let Some(index) = index {
                fetched.cold = self.key_sources(topic, &index, offsets).await?;
                return Ok(fetched);
            }
            let (count, first_segment) = (located.len(), located.first().map(|(_, run)| run.segment));
            let batches = match self.read_hot(located).await {
                Err(_) if self.has_offloaded(first_segment) => continue,
                batches => batches?,
            };
            if let Some(last) = batches.last().filter(|_| batches.len() < count) {
                fetched.covered.end = last.end_offset();
            }
            for batch in batches {
                let found = batch.filtered(|stored| offsets.contains(&stored.offset) && query.matches(stored))?;
                fetched.hot.extend(Some(found).filter(|found| !found.is_empty()));
            }
            return Ok(fetched);
        }
    }

    async fn key_sources(&self, topic: TopicRef, index: &KeyIndex, offsets: Range<Offset>) -> Result<Vec<KeySource>> {
        let mut sources: Vec<_> = index.parts_in(&offsets).cloned().map(KeySource::Indexed).collect();
        let unindexed = offsets.start.max(index.end)..offsets.end;
        let runs = self.runs_in(topic, unindexed).await?;
        sources.extend(runs.into_iter().filter(|run| run.keyed_rows > 0).map(KeySource::Unindexed));
        Ok(sources)
    }
}
