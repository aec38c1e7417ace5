//! Reads rows and sequences changes to them as one step.
//!
//! A request's logic runs under the shard's lock and never waits. If it needs a row that is not in memory, the
//! row is loaded with the lock released and the logic runs again, so one topic's load delays no other.

use std::time::Duration;

use bytes::Bytes;
use esker_types::{Error, Result, Slot, Timestamp, TopicId, limits};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::entry::{Bodies, Header, Place, RunHeader};
use super::memory::ShardMemory;
use super::{Shard, moving};
use crate::context::Context;
use crate::state::layers::{LoadTicket, View};
use crate::state::row::{Change, Key, Row};
use crate::state::transaction_rows::Staged;

/// While the log has settled nothing for this long, new writes are refused instead of piling up behind it.
const STALL: Duration = Duration::from_secs(5);

/// One request's changes, logged all or nothing.
pub(super) struct Operation {
    pub header: Header,
    pub bodies: Bodies,
    pub deleted_topic: Option<TopicId>,
    pub sequenced_at: Instant,
    pub settled: oneshot::Sender<Result<()>>,
}

pub(crate) enum Interruption {
    Load(Bytes, LoadTicket),
    /// Some of these are not in memory, and all are needed together.
    LoadAll(Vec<Bytes>),
    Failed(Error),
    /// A refusal that reveals sequenced rows. It changes nothing, and is given only once they are durable.
    Refused(Error),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) type Step<T> = Result<T, Interruption>;

impl ShardMemory {
    fn row<R: Row>(&mut self, key: &Key<R>, view: View) -> Step<Option<R>> {
        let value =
            self.layers.get(&key.bytes, view).map_err(|ticket| Interruption::Load(key.bytes.clone(), ticket))?;
        Ok(value.as_deref().map(R::decode).transpose()?)
    }

    /// The row as acknowledged.
    pub(crate) fn get<R: Row>(&mut self, key: &Key<R>) -> Step<Option<R>> {
        self.row(key, View::Acknowledged)
    }
}

pub(super) struct Draft<'a> {
    memory: &'a mut ShardMemory,
    header: Header,
    bodies: Bodies,
    pub deleted_topic: Option<TopicId>,
}

impl Draft<'_> {
    /// The row after every change sequenced so far.
    pub(super) fn get<R: Row>(&mut self, key: &Key<R>) -> Step<Option<R>> {
        self.memory.row(key, View::Sequenced)
    }

    /// As [`Self::get`], for more rows than the cache may hold. Those that are missing are loaded together.
    pub(super) fn get_all<R: Row>(&mut self, keys: &[Key<R>]) -> Step<Vec<Option<R>>> {
        let all = || Interruption::LoadAll(keys.iter().map(|key| key.bytes.clone()).collect());
        let row = |key: &Key<R>| {
            let value = self.memory.layers.find(&key.bytes, View::Sequenced).ok_or_else(all)?;
            Ok(value.as_deref().map(R::decode).transpose()?)
        };
        keys.iter().map(row).collect()
    }

    pub(super) fn context(&self) -> &Context {
        &self.memory.context
    }

    pub(super) fn has_slot(&self, slot: Slot) -> bool {
        self.memory.slots.contains(&slot)
    }

    pub(super) fn incarnation(&self) -> u64 {
        self.memory.context.incarnation
    }

    pub(super) fn now(&self) -> Timestamp {
        self.memory.context.now()
    }

    pub(super) fn change(&mut self, change: Change) {
        self.header.changes.push(change);
    }

    pub(super) fn add_run(&mut self, run: RunHeader, body: Bytes) {
        self.header.runs.push(run);
        self.bodies.runs.push(body);
    }

    /// The row can be read only once it is acknowledged.
    pub(super) fn put_staged(&mut self, key: &Key<Staged>, row: Staged) {
        self.change(Change { value: Some(Bytes::new()), ..key.delete() });
        self.bodies.staged.push(row);
    }

    /// For runs that together are the records of this staged row: the log need not have them a second time.
    pub(super) fn add_runs_staged_in(&mut self, row: &Bytes, add_runs: impl FnOnce(&mut Self)) {
        let before = self.header.runs.len();
        add_runs(self);
        let Some(mut place) = self.memory.staged_ends.get(row).copied() else { return };
        for run in self.header.runs[before..].iter_mut().rev() {
            place = Place { byte: place.byte - run.bytes, ..place };
            run.staged_at = Some(place);
        }
    }
}

/// A sequenced operation. Its place in the log is fixed whether or not anyone waits for it.
pub(crate) struct Sequenced<T> {
    answer: Result<T>,
    settled: oneshot::Receiver<Result<()>>,
}

impl<T> Sequenced<T> {
    pub(crate) async fn durable(self) -> Result<T> {
        let unknown = |why: &str| Error::outcome_unknown(format!("the write may or may not have been stored: {why}"));
        match tokio::time::timeout(limits::APPEND_DEADLINE, self.settled).await {
            Ok(Ok(outcome)) => outcome.and(self.answer),
            Ok(Err(_)) => Err(unknown("the shard closed before the bookies answered")),
            Err(_) => Err(unknown("the bookies did not answer in time")),
        }
    }
}

/// Withdraws an abandoned or failed load.
struct Load<'a> {
    shard: &'a Shard,
    key: Bytes,
    ticket: LoadTicket,
    found: Option<Option<Bytes>>,
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        self.shard.memory.lock().layers.finish_load(&self.key, self.ticket, self.found.take());
    }
}

impl Shard {
    /// Runs `logic` under the lock, as often as it takes to have its rows in memory.
    pub(crate) async fn inspect<T>(&self, mut logic: impl FnMut(&mut ShardMemory) -> Step<T>) -> Result<T> {
        let mut pins = Vec::new();
        loop {
            let step = {
                let mut memory = self.memory.lock();
                if memory.stopped { Err(moving().into()) } else { logic(&mut memory) }
            };
            match step {
                Ok(value) => return Ok(value),
                Err(Interruption::Failed(error) | Interruption::Refused(error)) => return Err(error),
                Err(Interruption::LoadAll(keys)) => pins.push(Box::pin(self.pin(keys)).await?),
                Err(Interruption::Load(key, ticket)) => {
                    let mut load = Load { shard: self, key, ticket, found: None };
                    load.found = Some(self.checkpoint.get_bytes(&load.key).await?);
                }
            }
        }
    }

    /// Sequences what `logic` drafts. Even an empty draft goes through the log, so that its answer follows
    /// every write that it has seen.
    pub(super) async fn sequence<T>(&self, mut logic: impl FnMut(&mut Draft<'_>) -> Step<T>) -> Result<Sequenced<T>> {
        let sequenced = self.inspect(|memory| {
            self.admit(memory)?;
            let mut draft = Draft { memory, header: Header::default(), bodies: Bodies::default(), deleted_topic: None };
            let (answer, header, bodies, deleted_topic) = match logic(&mut draft) {
                Err(Interruption::Refused(error)) => (Err(error), Header::default(), Bodies::default(), None),
                answer => (Ok(answer?), draft.header, draft.bodies, draft.deleted_topic),
            };
            header.changes.iter().for_each(|change| memory.layers.sequence(change));
            let (sender, settled) = oneshot::channel();
            let sequenced_at = Instant::now();
            memory.queue.push_back(Operation { header, bodies, deleted_topic, sequenced_at, settled: sender });
            Ok(Sequenced { answer, settled })
        });
        sequenced.await.inspect(|_| self.writer_wakeup.notify_one())
    }

    /// Sequences what `logic` drafts, and answers once that is durable.
    pub(super) async fn decide<T>(&self, logic: impl FnMut(&mut Draft<'_>) -> Step<T>) -> Result<T> {
        self.sequence(logic).await?.durable().await
    }

    /// Succeeds only if no other broker had taken the shard when it was called: the bookies would refuse.
    pub(crate) async fn confirm_ownership(&self) -> Result<()> {
        let confirmed = async { self.sequence(|_| Ok(())).await?.durable().await };
        let confirmed = tokio::time::timeout(STALL, confirmed).await.ok().and_then(Result::ok);
        confirmed.ok_or_else(|| Error {
            message: "neither etcd nor the bookies confirm the shard's owner".into(),
            ..moving()
        })
    }

    fn admit(&self, memory: &ShardMemory) -> Result<()> {
        if memory.closing {
            return Err(moving());
        }
        if memory.oldest_in_flight.is_some_and(|since| since.elapsed() > STALL) {
            return Err(Error::unavailable("nothing was stored: earlier writes still wait for the bookies"));
        }
        if self.context.metrics.hot_state_bytes.get() > self.context.settings.hot_state_memory() as i64 {
            let message = "nothing was stored: the memory for records that await offload is full";
            return Err(Error::unavailable(self.tiering.with_cause(message)));
        }
        Ok(())
    }
}
