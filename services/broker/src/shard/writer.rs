//! The shard's append loop: packs sequenced operations into log entries, and applies them once acknowledged.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use esker_replication::{Appendix, Event, LogPosition};
use esker_types::{Error, Result, TopicId, limits};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::draft::Operation;
use super::entry::{self, Bodies, Contents, Header};
use super::log_driver::LogDriver;
use super::memory::ShardMemory;
use super::{Shard, moving};

/// While this many entries await the bookies, operations gather into the next one.
const ENTRIES_IN_FLIGHT: usize = 8;
/// An entry takes no further operation past this size. One operation is never split.
const ENTRY_BYTES: usize = limits::MIB;
const LOG_REFUSAL_EVERY: Duration = Duration::from_secs(5);
/// A slow shard has entries in every journal file, and no file goes until its segment does. So on a bookie that
/// busier shards are filling, its segments are sealed at this age.
const CROWDED_AGE: Duration = Duration::from_secs(1);
/// Staged rows mostly go with their commit, and one that comes after a seal journals them a second time. So they seal no
/// segment that is younger than this, while there is memory.
const STAGED_AGE: Duration = Duration::from_secs(1);

struct InFlight {
    payload: Bytes,
    appendix: Option<Appendix>,
    contents: Contents,
    deleted_topics: Vec<TopicId>,
    waiting: Vec<(Instant, oneshot::Sender<Result<()>>)>,
}

pub(super) struct Writer<'a> {
    shard: &'a Shard,
    driver: &'a mut LogDriver,
    in_flight: VecDeque<InFlight>,
    refusal_logged_at: Option<Instant>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(shard: &'a Shard, driver: &'a mut LogDriver) -> Self {
        Self { shard, driver, in_flight: VecDeque::new(), refusal_logged_at: None }
    }

    /// Returns when the shard is closing and its log is sealed, or fails when it has been taken away.
    pub(super) async fn run(mut self) -> Result<()> {
        loop {
            self.feed()?;
            let (closing, seal_at) = self.seal_and_trim();
            if closing && self.in_flight.is_empty() && self.driver.log.is_at_rest() {
                return Ok(());
            }
            tokio::select! {
                biased;
                event = self.driver.next_event() => self.handle(event)?,
                () = self.shard.writer_wakeup.notified() => {}
                () = sleep_until(seal_at.unwrap_or_else(Instant::now)), if seal_at.is_some() => {}
            }
        }
    }

    fn feed(&mut self) -> Result<()> {
        while self.in_flight.len() < ENTRIES_IN_FLIGHT {
            let operations = take_entry(&mut self.shard.memory.lock().queue);
            if operations.is_empty() {
                break;
            }
            let (mut header, mut bodies) = (Header::default(), Bodies::default());
            let (mut deleted_topics, mut waiting) = (Vec::new(), Vec::new());
            for operation in operations {
                header.changes.extend(operation.header.changes);
                header.runs.extend(operation.header.runs);
                bodies.runs.extend(operation.bodies.runs);
                bodies.staged.extend(operation.bodies.staged);
                deleted_topics.extend(operation.deleted_topic);
                waiting.push((operation.sequenced_at, operation.settled));
            }
            let (payload, appendix, contents) = entry::encode(header, bodies)?;
            self.driver.log.append_with(payload.clone(), appendix.clone());
            self.in_flight.push_back(InFlight { payload, appendix, contents, deleted_topics, waiting });
        }
        Ok(())
    }

    /// Says whether the shard is closing with nothing queued, and when the open segment is due to be sealed.
    fn seal_and_trim(&mut self) -> (bool, Option<Instant>) {
        let mut memory = self.shard.memory.lock();
        memory.oldest_in_flight = self.in_flight.front().and_then(|entry| entry.waiting.first()).map(|(at, _)| *at);
        self.driver.log.trim(memory.checkpointed_below);
        for copy in memory.copies.drain(..) {
            self.driver.log.begin_copy(copy.segment, copy.bookie);
            if copy.whole {
                self.driver.log.add_copy(copy.segment, copy.bookie);
            }
        }
        let closing = memory.closing && memory.queue.is_empty();
        if closing {
            self.driver.log.close();
        }
        let Some(open) = self.driver.log.writing_segment().map(|open| open.number) else { return (closing, None) };
        let due = self.seal_due(&memory, open);
        if due.is_some_and(|due| due <= Instant::now()) {
            self.driver.log.seal(open);
            return (closing, None);
        }
        (closing, due)
    }

    fn seal_due(&self, memory: &ShardMemory, open: u64) -> Option<Instant> {
        let layers = memory.layers.hot();
        let layer = layers.back().filter(|layer| layer.segment == open)?;
        let context = &self.shard.context;
        let share = context.settings.hot_state_memory();
        if layer.memory > context.per_shard(share) / 4 {
            let has_room = context.metrics.hot_state_bytes.get() < share as i64 * 3 / 4;
            let waits = has_room && !memory.staged_ends.is_empty();
            return Some(memory.newest_since + if waits { STAGED_AGE } else { Duration::ZERO });
        }
        let due = if self.driver.writes_to_crowded_bookie() {
            memory.seal_at.min(memory.newest_since + CROWDED_AGE)
        } else {
            memory.seal_at
        };
        // While older segments still wait for the bucket, sealing by age would only lengthen the chain.
        (layers.len() == 1).then_some(due)
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Acknowledged(position) => self.acknowledge(position),
            Event::Rejected(reason) => self.reject(&reason),
            Event::ChainChanged => {
                self.shard.memory.lock().chain.clone_from(self.driver.log.chain());
                self.shard.tiering.segment_sealed();
            }
            Event::Deposed => return Err(Error::unavailable("another broker has taken the shard")),
            Event::Recovered => {}
        }
        Ok(())
    }

    fn acknowledge(&mut self, position: LogPosition) {
        let Some(entry) = self.in_flight.pop_front() else { return };
        let context = &self.shard.context;
        let payload = Appendix::complete(entry.appendix.as_ref(), &entry.payload, position.segment);
        self.shard.load.note(entry.waiting.len(), payload.len() as u64);
        for run in &entry.contents.header.runs {
            context.metrics.appended_records.inc_by(run.offsets.end.0 - run.offsets.start.0);
            context.metrics.appended_bytes.inc_by(run.bytes.into());
        }
        {
            let mut memory = self.shard.memory.lock();
            memory.tail.push(position, payload, context.per_shard(context.settings.tail_memory()));
            memory.apply(position, entry.contents);
            entry.deleted_topics.into_iter().for_each(|topic| memory.wake_readers(topic));
        }
        for (sequenced_at, settled) in entry.waiting {
            context.metrics.append_seconds.observe(sequenced_at.elapsed().as_secs_f64());
            let _ = settled.send(Ok(()));
        }
    }

    /// Later operations were drafted on top of the rejected ones, so they fail with them.
    fn reject(&mut self, reason: &str) {
        let error = Error::unavailable(self.shard.tiering.with_cause(&format!("nothing was stored: {reason}")));
        if self.refusal_logged_at.is_none_or(|at| at.elapsed() > LOG_REFUSAL_EVERY) {
            self.refusal_logged_at = Some(Instant::now());
            tracing::warn!(shard = %self.shard.id, %error, "refusing writes");
        }
        refuse_queued(&mut self.shard.memory.lock(), &error);
        for (_, settled) in self.in_flight.drain(..).flat_map(|entry| entry.waiting) {
            let _ = settled.send(Err(error.clone()));
        }
    }
}

/// Entries in flight are dropped unanswered, which tells their callers that the outcome is unknown.
impl Drop for Writer<'_> {
    fn drop(&mut self) {
        let mut memory = self.shard.memory.lock();
        memory.closing = true;
        refuse_queued(&mut memory, &moving());
    }
}

fn refuse_queued(memory: &mut ShardMemory, error: &Error) {
    memory.layers.discard_sequenced();
    for operation in memory.queue.drain(..) {
        let _ = operation.settled.send(Err(error.clone()));
    }
}

fn take_entry(queue: &mut VecDeque<Operation>) -> Vec<Operation> {
    let size = |operation: &Operation| {
        let changes = operation.header.changes.iter().map(|change| change.memory());
        changes.sum::<usize>() + operation.bodies.byte_len()
    };
    let (mut taken, mut bytes) = (Vec::new(), 0);
    while let Some(operation) = queue.pop_front_if(|next| taken.is_empty() || bytes + size(next) <= ENTRY_BYTES) {
        bytes += size(&operation);
        taken.push(operation);
    }
    taken
}
