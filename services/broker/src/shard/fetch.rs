//! The owner's half of reading: where an offset or a time is, and the records themselves while they are hot.

use std::ops::Range;
use std::time::Duration;

use esker_bookie::{HotRun, read_runs};
use esker_cold::{ColdRun, Columns, FileKind};
use esker_types::{Batch, ColumnPolicy, Error, ErrorCode, Offset, Position, Result, Timestamp, TopicId, TopicName};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Resolved, Shard};
use crate::roster::Member;
use crate::state::erasure_rows::Erasures;
use crate::state::rows::{TopicHead, TopicRef};

/// Cold runs given to a cursor at once: enough to prefetch across files.
const RUNS_PER_FETCH: usize = 8;
const RUNS_PER_SEEK_STEP: usize = 256;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Fetched {
    pub end_offset: Offset,
    /// At most one of these is filled; neither, if there is nothing to read.
    pub hot: Vec<Batch>,
    pub cold: Vec<ColdRun>,
    /// What the reader must leave out of either.
    pub erasures: Erasures,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ColdSnapshot {
    pub topic: TopicRef,
    pub policy: ColumnPolicy,
    pub columns: Columns,
    pub runs: Vec<ColdRun>,
    pub hot: Range<Offset>,
}

/// Takes a topic off the watched list when its last waiting reader leaves.
struct Watch<'a> {
    shard: &'a Shard,
    topic: TopicId,
    signal: watch::Receiver<()>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut memory = self.shard.memory.lock();
        let is_last = |sender: &watch::Sender<()>| sender.receiver_count() == 1 && self.signal.has_changed().is_ok();
        if memory.watched.get(&self.topic).is_some_and(is_last) {
            memory.watched.remove(&self.topic);
        }
    }
}

impl Shard {
    /// An offset is given back as it is, whether or not the topic holds it.
    pub(crate) async fn resolve(
        &self,
        name: &TopicName,
        known: Option<TopicRef>,
        position: &Position,
    ) -> Result<Resolved> {
        let (mut resolved, hot_start) = self
            .inspect(|memory| {
                let head = if let Some(topic) = known { memory.head_of(name, topic) } else { memory.head(name) }?;
                let (topic, start_offset, end_offset) = (head.topic, head.start_offset, head.end_offset);
                let offset = match *position {
                    Position::Earliest => start_offset,
                    Position::Latest => end_offset,
                    Position::Offset(offset) => offset,
                    Position::Time(time) => {
                        memory.hot.offset_at(topic.id, time).unwrap_or(end_offset).max(start_offset)
                    }
                    Position::Partitions(_) => {
                        return Err(Error::invalid(format!(
                            "the position is in a partitioned topic, which {name} is not"
                        ))
                        .into());
                    }
                };
                let hot_start = memory.hot.start(topic.id).unwrap_or(end_offset);
                Ok((Resolved::new(head, offset, self.context.incarnation), hot_start))
            })
            .await?;
        if let Position::Time(time) = *position
            && resolved.offset == hot_start
            && hot_start > resolved.start_offset
            && let Some(offset) = self.cold_offset_at(resolved.topic, resolved.start_offset, time).await?
        {
            resolved.offset = offset.clamp(resolved.start_offset, hot_start);
        }
        Ok(resolved)
    }

    async fn cold_offset_at(&self, topic: TopicRef, mut from: Offset, time: Timestamp) -> Result<Option<Offset>> {
        loop {
            let runs = self.checkpoint.scan(topic.runs_from(from), RUNS_PER_SEEK_STEP).await?;
            match (runs.iter().find(|run| run.last_publish_time >= time), runs.last()) {
                (Some(run), _) if run.first_publish_time >= time => return Ok(Some(run.offsets.start)),
                (Some(run), _) => match self.context.cold_reader.offset_at(run, time).await {
                    Err(error) if error.code == ErrorCode::DataDamaged && self.is_replaced(topic, run).await? => {}
                    found => return found.map(Some),
                },
                (None, Some(last)) => from = last.offsets.end,
                (None, None) => return Ok(None),
            }
        }
    }

    async fn is_replaced(&self, topic: TopicRef, run: &ColdRun) -> Result<bool> {
        Ok(self.checkpoint.get(&topic.run(run.offsets.end)).await?.as_ref() != Some(run))
    }

    /// About `max_bytes` of hot records from `offsets.start` on, or the cold runs that hold them. A snapshot
    /// also gets records that have expired since it was taken, for as long as they are stored.
    pub(crate) async fn fetch(
        &self,
        name: &TopicName,
        topic: TopicRef,
        offsets: Range<Offset>,
        max_bytes: u64,
        of_snapshot: bool,
    ) -> Result<Fetched> {
        let check_start = |head: TopicHead| match offsets.start < head.start_offset {
            true => Resolved::new(head, offsets.start, self.context.incarnation).check(name, None),
            false => Ok(()),
        };
        loop {
            let (end_offset, erasures, located) = self
                .inspect(|memory| {
                    let head = memory.head_of(name, topic)?;
                    let end_offset = head.end_offset;
                    let erasures = memory.pending_erasures(&head, offsets.start)?;
                    if !of_snapshot {
                        check_start(head)?;
                    }
                    let is_hot = offsets.start >= memory.hot.start(topic.id).unwrap_or(end_offset);
                    let located = is_hot.then(|| {
                        let runs = memory.hot.runs_in(topic.id, offsets.clone(), max_bytes);
                        runs.into_iter().map(|run| (memory.tail.body_of(&run), run)).collect::<Vec<_>>()
                    });
                    Ok((end_offset, erasures, located))
                })
                .await?;
            let Some(located) = located else {
                let cold = self.checkpoint.scan(topic.runs_from(offsets.start), RUNS_PER_FETCH).await?;
                if cold.first().is_none_or(|run| run.offsets.start > offsets.start) {
                    check_start(self.inspect(|memory| memory.head_of(name, topic)).await?)?;
                    return Err(Error::damaged(format!(
                        "the index of {name} has no file for offset {}",
                        offsets.start
                    )));
                }
                return Ok(Fetched { end_offset, hot: Vec::new(), cold, erasures });
            };
            let first_segment = located.first().map(|(_, run)| run.segment);
            self.load.note(1, located.iter().map(|(_, run)| run.byte_len()).sum());
            match self.read_hot(located).await {
                Err(_) if self.has_offloaded(first_segment) => {}
                batches => {
                    let hot = batches?.into_iter().map(|batch| batch.within(offsets.clone())).collect();
                    return Ok(Fetched { end_offset, hot, cold: Vec::new(), erasures });
                }
            }
        }
    }

    /// If so, a read of it may have failed only because it was offloaded meanwhile.
    pub(super) fn has_offloaded(&self, segment: Option<u64>) -> bool {
        segment.is_some_and(|segment| segment < self.memory.lock().checkpointed_below)
    }

    /// Reads the leading runs that have one source: the tail buffer, or one segment.
    pub(super) async fn read_hot(&self, located: Vec<(Option<bytes::Bytes>, HotRun)>) -> Result<Vec<Batch>> {
        let metrics = &self.context.metrics;
        let Some((None, first)) = located.first() else {
            metrics.tail_read_bytes.inc_by(located.iter().map(|(_, run)| run.byte_len()).sum());
            return located.into_iter().map_while(|(body, run)| Some(run.decode_trusted(body?))).collect();
        };
        let segment = first.segment;
        let only_on_bookies = |(body, run): &(Option<_>, HotRun)| body.is_none() && run.segment == segment;
        let runs: Vec<HotRun> = located.into_iter().take_while(only_on_bookies).map(|(_, run)| run).collect();
        metrics.bookie_read_bytes.inc_by(runs.iter().map(HotRun::byte_len).sum());
        let bookies = self.memory.lock().chain.segment(segment).map(|s| s.bookies.clone()).unwrap_or_default();
        let (runs, id) = (&runs, self.id);
        let read = |member: Member| async move { read_runs(&*member.bookie, id, runs, true).await };
        self.context.roster().first_success(&bookies, read).await
    }

    /// Waits until the topic ends after `offset`, but no longer than `patience`, and gives its end.
    pub(crate) async fn wait_past(
        &self,
        name: &TopicName,
        topic: TopicRef,
        offset: Offset,
        patience: Duration,
    ) -> Result<Offset> {
        let (end_offset, signal) = self
            .inspect(|memory| {
                let end_offset = memory.head_of(name, topic)?.end_offset;
                let signal = (end_offset <= offset).then(|| memory.watched.entry(topic.id).or_default().subscribe());
                Ok((end_offset, signal))
            })
            .await?;
        let Some(signal) = signal else { return Ok(end_offset) };
        let mut watch = Watch { shard: self, topic: topic.id, signal };
        let _ = tokio::time::timeout(patience, watch.signal.changed()).await;
        self.inspect(|memory| Ok(memory.head_of(name, topic)?.end_offset)).await
    }

    /// Every record acknowledged before the call, each in one tier.
    pub(crate) async fn snapshot(&self, name: &TopicName) -> Result<ColdSnapshot> {
        let (head, hot_start, erasures, cold) = self
            .inspect(|memory| {
                let head = memory.head(name)?;
                let hot_start = memory.hot.start(head.topic.id).unwrap_or(head.end_offset);
                let erasures = memory.pending_erasures(&head, head.start_offset)?;
                let cold = if erasures.is_empty() { None } else { memory.get(&head.topic.cold_head())? };
                Ok((head, hot_start, erasures, cold))
            })
            .await?;
        let (topic, policy) = (head.topic, head.effective().columns.unwrap_or_default());
        let (mut runs, mut columns) = (Vec::new(), Columns::default());
        let start = head.start_offset;
        if hot_start > start {
            runs = self.checkpoint.scan(topic.runs_from(start), usize::MAX).await?;
            runs.first_mut().into_iter().for_each(|run| hide_below(run, start));
            self.bypass_erased(&mut runs, erasures, &cold.unwrap_or_default().keys).await;
            // Read second, the columns cover at least those runs.
            columns = self.checkpoint.get(&topic.cold_head()).await?.unwrap_or_default().columns;
            // Had the topic been deleted meanwhile, the runs could be incomplete.
            self.inspect(|memory| memory.head_of(name, topic)).await?;
        }
        let cold_end = runs.last().map_or(start, |run| run.offsets.end).max(hot_start);
        Ok(ColdSnapshot { topic, policy, columns, runs, hot: cold_end..head.end_offset.max(cold_end) })
    }
}

/// Narrows a run that is partly expired. If its offsets have gaps no row stands for `start`, and only a cursor can.
fn hide_below(run: &mut ColdRun, start: Offset) {
    if run.offsets.start < start {
        if run.has_gaps() {
            run.kind = FileKind::Untyped;
        } else {
            run.rows.start += start.0 - run.offsets.start.0;
        }
        run.offsets.start = start;
    }
}
