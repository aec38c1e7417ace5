//! The batches between a producer's callers and its sending task.

use std::collections::VecDeque;
use std::sync::Arc;

use esker_types::{BatchBuilder, Error, Record, Result};
use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::ProducerOptions;
use super::outcome::{Answers, Outcome, PendingRecord, not_sent};

/// What a record takes beside its key, value and headers, so that empty ones are bounded too.
const RECORD_OVERHEAD: usize = 32;

pub(super) struct Queue {
    options: ProducerOptions,
    /// A permit for each byte of the buffer.
    room: Semaphore,
    changed: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Only the last still takes records.
    batches: VecDeque<Waiting>,
    /// Of the newest batch, wherever that is by now.
    latest: Option<Outcome>,
    closed: bool,
    /// The first refusal since the last flush, and how many there were.
    refused: Option<(Error, u64)>,
    stopped_by: Option<Error>,
}

pub(super) struct Waiting {
    pub records: BatchBuilder,
    pub reply: Reply,
    outcome: Outcome,
    due: Instant,
}

pub(super) struct Reply {
    permits: usize,
    answers: oneshot::Sender<Arc<Answers>>,
}

impl Waiting {
    fn new(due: Instant) -> Self {
        let (answers, outcome) = oneshot::channel();
        Self { records: BatchBuilder::default(), reply: Reply { permits: 0, answers }, outcome: outcome.shared(), due }
    }

    fn push(&mut self, record: &Record<'_>, permits: usize) -> Result<PendingRecord> {
        let index = self.records.len();
        self.records.push(record)?;
        self.reply.permits += permits;
        Ok(PendingRecord { outcome: self.outcome.clone(), index })
    }

    fn takes(&self, bytes: usize, options: &ProducerOptions) -> bool {
        self.records.len() < options.batch_records && self.records.byte_len() + bytes <= options.batch_bytes
    }
}

impl Queue {
    pub fn new(options: ProducerOptions) -> Self {
        Self { room: Semaphore::new(options.buffer_bytes), options, changed: Notify::new(), state: Mutex::default() }
    }

    pub async fn push(&self, record: &Record<'_>) -> Result<PendingRecord> {
        let permits = (record.size() + RECORD_OVERHEAD).min(self.options.buffer_bytes);
        let room = match self.room.try_acquire_many(permits as u32) {
            Ok(room) => Some(room),
            Err(_) => {
                self.hurry();
                self.room.acquire_many(permits as u32).await.ok()
            }
        };
        let mut state = self.state.lock();
        if let Some(cause) = &state.stopped_by {
            return Err(not_sent(cause));
        }
        let pending = match state.batches.back_mut().filter(|last| last.takes(record.size(), &self.options)) {
            Some(last) => last.push(record, permits)?,
            None => {
                let mut batch = Waiting::new(Instant::now() + self.options.linger);
                let pending = batch.push(record, permits)?;
                state.latest = Some(batch.outcome.clone());
                state.batches.push_back(batch);
                pending
            }
        };
        if pending.index == 0 || state.batches.back().is_some_and(|last| !last.takes(1, &self.options)) {
            self.changed.notify_one();
        }
        room.into_iter().for_each(|room| room.forget());
        Ok(pending)
    }

    /// Ends the lingering, and gives the outcome that comes last.
    fn hurry(&self) -> Option<Outcome> {
        let mut state = self.state.lock();
        state.batches.back_mut().into_iter().for_each(|last| last.due = Instant::now());
        self.changed.notify_one();
        state.latest.clone()
    }

    pub async fn flush(&self) -> Result<()> {
        if let Some(latest) = self.hurry() {
            // Whatever went wrong is in the state by then.
            let _ = latest.await;
        }
        let mut state = self.state.lock();
        match (state.stopped_by.clone(), state.refused.take()) {
            (Some(cause), _) => Err(cause),
            (None, Some((first, 1))) => Err(first.at("a record was refused").with("refused", 1)),
            (None, Some((first, count))) => {
                Err(first.at(format_args!("{count} records were refused; the first")).with("refused", count))
            }
            (None, None) => Ok(()),
        }
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_one();
    }

    /// The next batch, once it is full or due. `None` when no more can come.
    pub async fn pop(&self) -> Option<Waiting> {
        loop {
            let due = {
                let mut state = self.state.lock();
                let is_urgent = state.closed || state.batches.len() > 1;
                match state.batches.front() {
                    None if state.closed || state.stopped_by.is_some() => return None,
                    None => None,
                    Some(first) if is_urgent || !first.takes(1, &self.options) || first.due <= Instant::now() => {
                        return state.batches.pop_front();
                    }
                    Some(first) => Some(first.due),
                }
            };
            match due {
                Some(due) => drop(timeout_at(due, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    pub fn finish(&self, reply: Reply, answers: Answers) {
        self.room.add_permits(reply.permits);
        reply.answers.send(Arc::new(answers)).ok();
    }

    pub fn note_refusal(&self, error: &Error) {
        self.state.lock().refused.get_or_insert_with(|| (error.clone(), 0)).1 += 1;
    }

    /// Fails every record that waits, and all that would follow.
    pub fn stop(&self, cause: Error) {
        let mut state = self.state.lock();
        let error = not_sent(state.stopped_by.get_or_insert(cause));
        state.batches.drain(..).for_each(|batch| self.finish(batch.reply, vec![(0, Err(error.clone()))]));
        self.room.close();
    }
}
