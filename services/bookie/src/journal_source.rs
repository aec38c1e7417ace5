//! The journal's records, as the sources that a file in the bucket is written from.

use std::sync::Arc;

use esker_cold::BatchSource;
use esker_types::{Batch, Result, ShardId, TopicId, limits};
use futures::stream::BoxStream;

use crate::{Bookie, HotRun, TopicRuns, read_runs};

const READ_BYTES: u64 = 2 * limits::MIB as u64;

pub(crate) struct JournalSource {
    pub bookie: Arc<dyn Bookie>,
    pub shard: ShardId,
    pub runs: Arc<[HotRun]>,
}

impl BatchSource for JournalSource {
    fn open(&self) -> BoxStream<'static, Result<Batch>> {
        let (bookie, shard, runs) = (self.bookie.clone(), self.shard, self.runs.clone());
        Box::pin(async_stream::try_stream! {
            let mut rest = &runs[..];
            while let Some(group) = rest.split_off(..one_read(rest)).filter(|group| !group.is_empty()) {
                for batch in read_runs(&*bookie, shard, group, false).await? {
                    yield batch;
                }
            }
        })
    }
}

/// How many of the leading runs to read together.
fn one_read(runs: &[HotRun]) -> usize {
    let mut bytes = 0;
    let fits = |run: &&HotRun| {
        let fits = bytes < READ_BYTES && run.segment == runs[0].segment;
        bytes += run.byte_len();
        fits
    };
    runs.iter().take_while(fits).count()
}

/// A source for each topic, in their order. Small ones are read together, since each read waits for a thread.
pub(crate) fn sources_of(
    bookie: Arc<dyn Bookie>,
    shard: ShardId,
    topics: Vec<TopicRuns>,
) -> BoxStream<'static, Result<(TopicId, Arc<dyn BatchSource>)>> {
    Box::pin(async_stream::try_stream! {
        let mut rest = &topics[..];
        while let Some(group) = rest.split_off(..small_topics(rest).max(1)) {
            if let [alone] = group {
                let source = JournalSource { bookie: bookie.clone(), shard, runs: alone.runs.as_slice().into() };
                yield (alone.topic, Arc::new(source) as Arc<dyn BatchSource>);
                continue;
            }
            let read = read_together(&*bookie, shard, group).await?;
            for (runs, batches) in group.iter().zip(read) {
                yield (runs.topic, Arc::new(batches) as Arc<dyn BatchSource>);
            }
        }
    })
}

/// How many of the leading topics fit into one read.
fn small_topics(topics: &[TopicRuns]) -> usize {
    let mut bytes = 0;
    let fits = |topic: &&TopicRuns| {
        bytes += topic.runs.iter().map(HotRun::byte_len).sum::<u64>();
        bytes <= READ_BYTES
    };
    topics.iter().take_while(fits).count()
}

/// Each topic's batches, from one read of each segment.
async fn read_together(bookie: &dyn Bookie, shard: ShardId, topics: &[TopicRuns]) -> Result<Vec<Vec<Batch>>> {
    let mut wanted = Vec::new();
    for (owner, topic) in topics.iter().enumerate() {
        wanted.extend(topic.runs.iter().map(|run| (owner, run)));
    }
    wanted.sort_by_key(|(_, run)| (run.segment, run.entry));
    let segments: Vec<_> = wanted.chunk_by(|(_, a), (_, b)| a.segment == b.segment).collect();
    let mut batches = vec![Vec::new(); topics.len()];
    for of_segment in segments {
        let runs: Vec<HotRun> = of_segment.iter().map(|&(_, run)| run.clone()).collect();
        let read = read_runs(bookie, shard, &runs, false).await?;
        of_segment.iter().zip(read).for_each(|((owner, _), batch)| batches[*owner].push(batch));
    }
    // Transactions commit in another order than their records have in the journal.
    batches.iter_mut().for_each(|of_topic| of_topic.sort_by_key(Batch::end_offset));
    Ok(batches)
}
