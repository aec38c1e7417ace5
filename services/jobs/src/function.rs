//! The steps of a function. Its processor works on a thread of its own, below the priority of requests.

use std::time::Duration;

use bytes::Bytes;
use esker_broker::query::StreamQuery;
use esker_broker::{Broker, Budget};
use esker_cold::CpuPool;
use esker_types::function::{Lane, Processor, Progress, Results, STEP_TIME, State};
use esker_types::job::{Job, JobName, Work};
use esker_types::{Error, ErrorCode, Offset, Result, TopicId, limits, unless_missing};
use tokio::time::{Instant, sleep_until};

use crate::Jobs;
use crate::feed::{Feed, Pieces, Share};
use crate::instance::Instance;
use crate::ledger::{Ledger, Refusal};

/// SQL's expressions recurse. Only the pages that are touched take memory.
const STACK_BYTES: usize = 64 * limits::MIB;
const STEP_RECORDS: usize = 100_000;
/// From one step to the next while there is no backlog, since each leaves a transaction's rows behind for a day.
pub(crate) const STEP_PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn new_thread() -> CpuPool {
    CpuPool::with_stacks(1, STACK_BYTES)
}

/// Finds the record whose results a topic refuses, by starting again with ever smaller steps.
pub(crate) struct Caution {
    records: usize,
    ceiling: usize,
    culprit: Option<(TopicId, Offset, Error)>,
}

impl Default for Caution {
    fn default() -> Self {
        Self { records: STEP_RECORDS, ceiling: STEP_RECORDS, culprit: None }
    }
}

impl Caution {
    /// Fails unless the refusal is the fault of one of the step's records.
    fn narrow(&mut self, job: &Job, refusal: Refusal, count: usize, first: (TopicId, Offset)) -> Result<()> {
        let (code, is_routed) = (refusal.error.code, job.targets().all(|own| refusal.topic.as_ref() != Some(own)));
        let is_of_records = match code {
            _ if refusal.topic.is_none() || !(is_routed || refusal.topic == job.output) => false,
            ErrorCode::SchemaViolation | ErrorCode::TooLarge | ErrorCode::InvalidRequest => true,
            ErrorCode::Forbidden | ErrorCode::NotFound => is_routed,
            _ => false,
        };
        if !is_of_records {
            return Err(refusal.into());
        }
        self.records = (count / 4).max(1);
        if code == ErrorCode::TooLarge {
            self.ceiling = self.records.max(1000);
        }
        self.culprit = (count == 1).then(|| (first.0, first.1, refusal.into()));
        Ok(())
    }
}

/// What goes to the function's thread and back.
pub(crate) struct Core {
    pub processor: Box<dyn Processor>,
    pub state: State,
    pub lanes: Vec<Lane>,
    pub results: Results,
    /// Afterwards, those that are left for another step.
    pub pieces: Pieces,
    pub is_outgrown: bool,
}

impl Core {
    pub fn step(mut self, share: Option<Share>, is_over: bool) -> Result<Self> {
        let began = Instant::now();
        while let Some((lane, batch)) = self.pieces.pop_front_if(|_| began.elapsed() < STEP_TIME) {
            let own = share.map_or_else(|| Ok(batch.clone()), |share| share.of_batch(&batch))?;
            let new_from = self.processor.new_from(&self.lanes[lane]);
            let progress = self.processor.process(&self.lanes, lane, &own, &mut self.state, &mut self.results)?;
            let (Progress::Before(end) | Progress::Outgrown(end)) = progress else {
                self.results.tally.read += own.within(new_from..Offset::MAX).len() as u64;
                self.lanes[lane].next = batch.end_offset();
                continue;
            };
            self.results.tally.read += own.within(new_from..end).len() as u64;
            (self.lanes[lane].next, self.is_outgrown) = (end, progress == Progress::Outgrown(end));
            self.pieces.push_front((lane, batch.within(end..Offset::MAX)));
            break;
        }
        self.pieces.iter().for_each(|(lane, _)| self.lanes[*lane].is_caught_up = false);
        self.processor.settle(&self.lanes, is_over && self.pieces.is_empty(), &mut self.state, &mut self.results)?;
        Ok(self)
    }
}

impl Jobs {
    pub(crate) async fn open_function(
        &self,
        broker: &Broker,
        (name, job): (&JobName, &Job),
        module: Option<Bytes>,
        state: &State,
        thread: &CpuPool,
        is_strict: bool,
    ) -> Result<Box<dyn Processor>> {
        match (job.work.clone(), job.inputs.first(), module) {
            (Work::Sql(work), Some(input), _) => {
                let query = StreamQuery { work, namespace: name.namespace.clone(), memory: job.memory, is_strict };
                self.engines.sql.open(query, broker.tables().snapshot(input).await?, state).await
            }
            (Work::Wasm(work), _, Some(module)) => {
                let (wasm, &Job { memory, max_attempts, .. }) = (self.engines.wasm.clone(), job);
                thread.run(move || wasm.open(&module, &work, memory, max_attempts)).await?
            }
            _ => Err(Error::internal(format!("{name} is no function"))),
        }
    }
}

/// A query's columns follow its input's schemas as they were when it was opened.
async fn schema_version(broker: &Broker, job: &Job) -> Result<Option<u32>> {
    let (Work::Sql(_), Some(input)) = (&job.work, job.inputs.first()) else { return Ok(None) };
    Ok(unless_missing(broker.schema_versions(input).await)?.and_then(|all| Some(all.last()?.version)))
}

impl Instance {
    pub(crate) async fn run_function(&mut self, broker: Broker) -> Result<()> {
        let (entry, thread) = (self.entry.clone(), new_thread());
        let (job, (mut ledger, mut state)) = (&entry.job, Ledger::open(self, broker.clone()).await?);
        let (mut feed, module) = (Feed::open(self, broker.clone()).await?, self.jobs.module_of(&entry).await?);
        let opened_under = schema_version(&broker, job).await?;
        let mut processor =
            self.jobs.open_function(&broker, (&entry.name, job), module, &state, &thread, false).await?;
        let idle_timeout = if let Work::Sql(work) = &job.work { work.idle_timeout } else { None };
        let (mut last_record, mut is_settled) = (Some(Instant::now()), false);
        while !feed.is_outgrown().await? {
            let began = Instant::now();
            let mut pieces = feed.take(Budget { records: self.caution.records, bytes: limits::STEP_BYTES }).await?;
            let is_over =
                pieces.is_empty() && last_record.zip(idle_timeout).is_some_and(|(at, idle)| at.elapsed() >= idle);
            if pieces.is_empty() && is_settled && !is_over {
                self.note_progress().await;
                feed.wait().await?;
                continue;
            }
            if schema_version(&broker, job).await? != opened_under {
                break;
            }
            last_record = if pieces.is_empty() { last_record.filter(|_| !is_over) } else { Some(began) };
            let count = pieces.iter().map(|(_, batch)| batch.len()).sum();
            let first =
                pieces.front().and_then(|(lane, batch)| Some((feed.lanes[*lane].id, batch.iter().next()?.offset)));
            let mut results = ledger.new_results();
            if let Some((topic, offset, fault)) = &self.caution.culprit
                && let Some((lane, batch)) = pieces.pop_front_if(|_| count == 1 && first == Some((*topic, *offset)))
            {
                batch.iter().for_each(|stored| results.reject(&feed.lanes[lane].topic, &stored, fault));
                (feed.lanes[lane].next, results.tally.read) = (batch.end_offset(), 1);
            }
            let (lanes, share) = (std::mem::take(&mut feed.lanes), Some(feed.share));
            let core = Core { processor, state, lanes, results, pieces, is_outgrown: false };
            let core = thread.run(move || core.step(share, is_over)).await??;
            (processor, state, feed.lanes) = (core.processor, core.state, core.lanes);
            feed.give_back(core.pieces);
            let acks = feed.acks(|lane| processor.needs_from(lane));
            if let Err(refusal) = ledger.commit(&mut state, core.results, acks).await {
                // A window's rows are no one record's fault.
                return match first.filter(|_| !processor.needs_all_keys()) {
                    Some(first) => self.caution.narrow(job, refusal, count, first),
                    None => Err(refusal.into()),
                };
            }
            (self.caution.records, is_settled) =
                ((2 * self.caution.records).min(self.caution.ceiling), feed.is_caught_up());
            self.note_progress().await;
            if core.is_outgrown {
                break;
            } else if is_settled {
                sleep_until(began + STEP_PAUSE).await;
            }
        }
        Ok(())
    }
}
