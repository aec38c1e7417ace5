//! Runs a function on a few records, and stores nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use esker_broker::{Broker, Budget};
use esker_cold::CpuPool;
use esker_types::function::{Lane, Results, State, Tally};
use esker_types::job::{Job, JobName};
use esker_types::units::format_exact_duration;
use esker_types::{Batch, Error, ErrorCode, Offset, Position, Result, Timestamp, TopicId, TopicName, limits};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::catalog::missing;
use crate::feed::Pieces;
use crate::function::{Core, new_thread};
use crate::report::note_row;
use crate::{Deployment, Jobs, StateEntry};

pub enum Sample {
    Given(Batch),
    /// Of its first input.
    Read {
        from: Position,
        limit: usize,
    },
}

pub struct Trial {
    /// Its dead letters and its log are among them.
    pub outputs: Vec<(TopicName, Batch)>,
    pub tally: Tally,
    pub state: BTreeMap<Bytes, StateEntry>,
}

async fn pieces_of(caller: &Broker, input: &TopicName, sample: Sample) -> Result<Pieces> {
    let too_many = || Error::too_large(format!("a function may be tried on {} records", limits::TRIAL_RECORDS));
    let (from, mut budget) = match sample {
        Sample::Given(records) if records.len() > limits::TRIAL_RECORDS => return Err(too_many()),
        Sample::Read { limit, .. } if limit > limits::TRIAL_RECORDS => return Err(too_many()),
        Sample::Given(records) => return Ok([(0, records.stamped(Offset(0), Timestamp::now(), None))].into()),
        Sample::Read { from, limit } => (from, Budget { records: limit, bytes: limits::STEP_BYTES }),
    };
    let (mut cursor, mut pieces) = (caller.cursor(input, from, None).await?, Pieces::new());
    while budget.has_room()
        && let Some(batch) = cursor.next(budget).await?
    {
        budget.spend(&batch);
        pieces.push_back((0, batch));
    }
    Ok(pieces)
}

impl Jobs {
    /// The turn lasts until the thread has finished whatever it was given.
    pub(crate) async fn trial_thread(&self) -> Result<TrialThread> {
        let turn = timeout(limits::SQL_QUEUE_WAIT, self.trials.clone().acquire_owned()).await.ok().and_then(Result::ok);
        let busy = || Error::new(ErrorCode::Throttled, "other functions are being checked; try again later");
        Ok(TrialThread(new_thread(), Some(turn.ok_or_else(busy)?)))
    }

    /// Without a deployment it tries the one that runs, with an empty state. Every window is closed at the end.
    pub async fn try_out(
        &self,
        caller: &Broker,
        name: &JobName,
        given: Option<Deployment>,
        sample: Sample,
    ) -> Result<Trial> {
        caller.check_may_change_jobs(&name.namespace, &name.to_string())?;
        let note = self.note_of(name).await?;
        let (mut job, module) = match given {
            Some(Deployment { job, module, .. }) => (job, module),
            None => (note.get().ok_or_else(|| missing(name))?.job.clone(), None),
        };
        let module = self.complete(caller, name, (&mut job, module), note.get()).await?;
        let topic = job.inputs.first().ok_or_else(|| Error::invalid("a function needs an input"))?.clone();
        let pieces = pieces_of(caller, &topic, sample).await?;
        let lanes = vec![Lane { topic, id: TopicId(0), partition: None, next: Offset(0), is_caught_up: true }];
        self.run_trial(caller, (name, Arc::new(job)), module, lanes, pieces).await
    }

    async fn run_trial(
        &self,
        caller: &Broker,
        (name, job): (&JobName, Arc<Job>),
        module: Option<Bytes>,
        lanes: Vec<Lane>,
        pieces: Pieces,
    ) -> Result<Trial> {
        let (thread, mut learnt) = (self.trial_thread().await?, State::new(job.memory));
        loop {
            let processor = self.open_function(caller, (name, &job), module.clone(), &learnt, &thread.0, false).await?;
            let (state, results) = (State::new(job.memory), Results::new(name.clone(), job.clone()));
            let mut core =
                Core { processor, state, lanes: lanes.clone(), results, pieces: pieces.clone(), is_outgrown: false };
            let deadline = std::time::Instant::now() + limits::TRIAL_TIME;
            while !core.pieces.is_empty() && !core.is_outgrown {
                if core.results.is_full()
                    || core.state.changed_bytes() > limits::STEP_BYTES
                    || std::time::Instant::now() > deadline
                {
                    let (time, done) = (format_exact_duration(limits::TRIAL_TIME), core.results.tally.read);
                    return Err(Error::too_large(format!(
                        "after {done} records the trial is past {time}, or has too much output; try it on fewer"
                    )));
                }
                core = thread.0.run(move || core.step(None, true)).await??;
            }
            if !core.is_outgrown {
                let (mut state, (outputs, tally)) = (BTreeMap::new(), core.results.finish());
                core.state.rows().for_each(|(key, value)| note_row(&mut state, key, Bytes::copy_from_slice(value)));
                return Ok(Trial { outputs, tally, state });
            }
            // It begins again, with the columns that it has come to know.
            let key = State::meta_key(esker_broker::query::COLUMNS);
            learnt.set(&key, core.state.get(&key).map(Box::from));
        }
    }
}

pub(crate) struct TrialThread(pub CpuPool, Option<OwnedSemaphorePermit>);

impl Drop for TrialThread {
    fn drop(&mut self) {
        let (thread, turn) = (self.0.clone(), self.1.take());
        tokio::spawn(async move { thread.run(move || drop(turn)).await });
    }
}
