//! Where on the bookies each topic's hot records lie.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use esker_bookie::HotRun;
use esker_types::{Offset, Timestamp, TopicId};

use super::key_filter::{KeyFilter, Probe};

const MAX_RUNS: usize = 4096;
/// Bounds how long one search holds the shard's lock.
const RUNS_PER_SEARCH: usize = 16_384;

#[derive(Default)]
struct HotTopic {
    runs: VecDeque<HotRun>,
    /// One for each run.
    keys: VecDeque<KeyFilter>,
    bytes: u64,
}

#[derive(Default)]
pub(crate) struct HotIndex {
    topics: HashMap<TopicId, HotTopic>,
}

impl HotIndex {
    /// What one run costs, beside its filter's bytes, allowing for a queue that is half empty.
    pub(crate) const RUN_MEMORY: usize = 2 * (size_of::<HotRun>() + size_of::<KeyFilter>());

    pub(crate) fn push(&mut self, topic: TopicId, run: HotRun, keys: KeyFilter) {
        let hot = self.topics.entry(topic).or_default();
        hot.bytes += run.byte_len();
        hot.runs.push_back(run);
        hot.keys.push_back(keys);
    }

    /// The first hot offset. Everything before it is in the bucket.
    pub(crate) fn start(&self, topic: TopicId) -> Option<Offset> {
        Some(self.topics.get(&topic)?.runs.front()?.offsets.start)
    }

    /// The size of the runs that end after `offset`.
    pub(crate) fn bytes_from(&self, topic: TopicId, offset: Offset) -> u64 {
        let Some(hot) = self.topics.get(&topic) else { return 0 };
        hot.bytes - hot.runs.iter().take_while(|run| run.offsets.end <= offset).map(HotRun::byte_len).sum::<u64>()
    }

    /// The runs that end after `offset`.
    pub(crate) fn runs_from(&self, topic: TopicId, offset: Offset) -> impl DoubleEndedIterator<Item = &HotRun> {
        let runs = self.topics.get(&topic).into_iter().map(|hot| &hot.runs);
        runs.flat_map(move |runs| runs.range(runs.partition_point(|run| run.offsets.end <= offset)..))
    }

    /// The runs that hold the first of `offsets`, up to the one that reaches `max_bytes`.
    pub(crate) fn runs_in(&self, topic: TopicId, offsets: Range<Offset>, max_bytes: u64) -> Vec<HotRun> {
        let Some(HotTopic { runs, .. }) = self.topics.get(&topic) else { return Vec::new() };
        let mut bytes = 0;
        let wanted = |run: &&HotRun| {
            let within = run.offsets.start < offsets.end && bytes < max_bytes;
            bytes += run.byte_len();
            within
        };
        let first = runs.partition_point(|run| run.offsets.end <= offsets.start);
        runs.range(first..).take_while(wanted).take(MAX_RUNS).cloned().collect()
    }

    /// Looks through the first of `offsets`, or `backwards` through the last. Gives those that it has covered, and the
    /// runs there that may hold the key: up to the one that reaches `max_bytes`, or backwards only one.
    pub(crate) fn search(
        &self,
        topic: TopicId,
        offsets: Range<Offset>,
        probe: Probe,
        backwards: bool,
        max_bytes: u64,
    ) -> (Range<Offset>, Vec<HotRun>) {
        let (mut covered, mut found, mut bytes) = (offsets.clone(), Vec::new(), 0);
        let Some(HotTopic { runs, keys, .. }) = self.topics.get(&topic) else { return (covered, found) };
        let first = runs.partition_point(|run| run.offsets.end <= offsets.start);
        let mut numbers = first..runs.partition_point(|run| run.offsets.start < offsets.end);
        let next = || if backwards { numbers.next_back() } else { numbers.next() };
        for number in std::iter::from_fn(next).take(RUNS_PER_SEARCH) {
            let run = &runs[number];
            match backwards {
                true => covered.start = run.offsets.start.max(offsets.start),
                false => covered.end = run.offsets.end.min(offsets.end),
            }
            if keys[number].may_hold(probe) {
                found.push(run.clone());
                bytes += run.byte_len();
                if backwards || bytes >= max_bytes || found.len() == MAX_RUNS {
                    break;
                }
            }
        }
        (covered, found)
    }

    pub(crate) fn runs_below_segment(&self, topic: TopicId, segment: u64) -> Vec<HotRun> {
        let runs = self.topics.get(&topic).into_iter().flat_map(|hot| &hot.runs);
        runs.take_while(|run| run.segment < segment).cloned().collect()
    }

    /// The first hot record published at or after `time`.
    pub(crate) fn offset_at(&self, topic: TopicId, time: Timestamp) -> Option<Offset> {
        let runs = &self.topics.get(&topic)?.runs;
        Some(runs.get(runs.partition_point(|run| run.publish_time < time))?.offsets.start)
    }

    /// Forgets the runs in segments below `segment`, and gives their bytes.
    pub(crate) fn release_below(&mut self, segment: u64) -> u64 {
        let mut released = 0;
        self.topics.retain(|_, hot| {
            let count = hot.runs.partition_point(|run| run.segment < segment);
            let bytes: u64 = hot.runs.drain(..count).map(|run| run.byte_len()).sum();
            hot.runs.shrink_to(2 * hot.runs.len());
            hot.keys.drain(..count);
            hot.keys.shrink_to(2 * hot.keys.len());
            hot.bytes -= bytes;
            released += bytes;
            !hot.runs.is_empty()
        });
        released
    }
}
