//! A read as a stream: steps are loaded ahead of the consumer, further ahead the longer it goes on.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use esker_types::limits::MIB;
use esker_types::{Offset, Result};
use futures::stream::BoxStream;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::plan::{self, Step, Wanted};
use super::{ColdReader, FileIndex, Piece};
use crate::ColdRun;
use crate::format::PAGE_BYTES;

/// One page, so that a reader that wants a few records fetches little.
const FIRST_STEP_BYTES: u64 = PAGE_BYTES as u64 / 2;
pub const STEP_BYTES: u64 = 2 * MIB as u64;
/// Enough to keep the pool busy.
const LOCAL_STEPS_AHEAD: usize = 3;
/// Enough to hide the latency of a distant bucket.
const REMOTE_STEPS_AHEAD: usize = 12;
/// What all readers together may hold ahead of their consumers.
const PREFETCH_BYTES: i64 = 64 * MIB as i64;
/// A loaded step that waits this long for its consumer is dropped, which gives its budget to other readers.
const PATIENCE: Duration = Duration::from_secs(2);

struct Reservation {
    total: Gauge,
    bytes: i64,
}

impl Reservation {
    fn within_budget(total: &Gauge, bytes: u64) -> Option<Self> {
        let reservation = Self { total: total.clone(), bytes: bytes as i64 };
        (total.inc_by(reservation.bytes) + reservation.bytes <= PREFETCH_BYTES).then_some(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total.dec_by(self.bytes);
    }
}

/// A step that loads in the background, and holds its part of the shared budget until it is taken.
struct Prefetch {
    step: Step,
    wanted: oneshot::Sender<()>,
    task: AbortOnDropHandle<Option<Result<Vec<Piece>>>>,
}

impl Prefetch {
    fn start(reader: ColdReader, index: Arc<FileIndex>, step: Step, budget: Reservation) -> Self {
        let (wanted, is_wanted) = oneshot::channel();
        let loaded = step.clone();
        let task = tokio::spawn(async move {
            let _budget = budget;
            let pieces = reader.load(index, loaded).await;
            tokio::time::timeout(PATIENCE, is_wanted).await.is_ok().then_some(pieces)
        });
        Self { step, wanted, task: AbortOnDropHandle::new(task) }
    }
}

struct Replay {
    reader: ColdReader,
    index: Arc<FileIndex>,
    wanted: Wanted,
    /// The rows that no step has yet.
    unplanned: Range<u64>,
    ahead: VecDeque<Prefetch>,
    /// Steps taken since the start or the last stall. Sets their size and how many are loaded ahead.
    streak: u32,
}

impl Replay {
    fn next_step(&self) -> Option<Step> {
        let target = (FIRST_STEP_BYTES << (2 * self.streak.min(4))).min(STEP_BYTES);
        Step::first_of(&self.index, self.unplanned.clone(), target, self.wanted)
    }

    fn prefetch(&mut self) {
        let most = if self.reader.bucket.is_local() { LOCAL_STEPS_AHEAD } else { REMOTE_STEPS_AHEAD };
        let depth = most.min((1 << self.streak.min(4)) - 1);
        while self.ahead.len() < depth
            && let Some(step) = self.next_step()
            && let Some(budget) = Reservation::within_budget(&self.reader.prefetched, step.bytes)
        {
            self.unplanned.start = step.rows.end;
            self.ahead.push_back(Prefetch::start(self.reader.clone(), self.index.clone(), step, budget));
        }
    }

    /// The step that the consumer is waiting for needs no budget, so no reader ever waits for another.
    async fn next(&mut self) -> Result<Option<Vec<Piece>>> {
        if let Some(Prefetch { step, wanted, task }) = self.ahead.pop_front() {
            let _ = wanted.send(());
            self.prefetch();
            if let Ok(Some(pieces)) = task.await {
                self.streak = self.streak.saturating_add(1);
                return pieces.map(Some);
            }
            self.ahead.clear();
            (self.unplanned.start, self.streak) = (step.rows.start, 0);
        }
        let Some(step) = self.next_step() else { return Ok(None) };
        self.unplanned.start = step.rows.end;
        self.prefetch();
        self.streak = self.streak.saturating_add(1);
        self.reader.load(self.index.clone(), step).await.map(Some)
    }
}

pub fn replay(
    reader: ColdReader,
    run: ColdRun,
    offsets: Range<Offset>,
    wanted: Wanted,
) -> BoxStream<'static, Result<Piece>> {
    Box::pin(try_stream! {
        if offsets.start.max(run.offsets.start) >= offsets.end.min(run.offsets.end) {
            return;
        }
        let index = reader.index_of_run(&run).await?;
        let unplanned = plan::rows_of(&index, &run, &offsets);
        // A read that began in an earlier run is a replay under way, and need not start small again.
        let streak = u32::from(offsets.start < run.offsets.start) * 2;
        let mut replay = Replay { reader, index, wanted, unplanned, ahead: VecDeque::new(), streak };
        while let Some(pieces) = replay.next().await? {
            for Piece { records, page } in pieces {
                let records = records.within(offsets.clone());
                if !records.is_empty() {
                    yield Piece { records, page };
                }
            }
        }
    })
}
