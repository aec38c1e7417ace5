//! Commits an instance's steps: its state, what it writes and what it acknowledges, all or nothing.

use std::sync::Arc;
use std::time::Duration;

use esker_broker::{Append, Broker, Hold, Subscription};
use esker_types::function::{Results, State, Tally};
use esker_types::job::Job;
use esker_types::subscription::Ack;
use esker_types::{Detail, Error, ErrorCode, Offset, Result, TopicName};
use futures::future::{join, join_all};
use tokio::time::{Instant, sleep};

use crate::instance::Instance;
use crate::{Entry, Jobs};

pub(crate) const TALLY: &str = "tally";
const QUOTA_POLL: Duration = Duration::from_millis(250);
const ROWS_PER_READ: usize = 10_000;
/// A quota may hold a step's appends back. An abandoned transaction is aborted sooner, by the next to start.
const TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct Ledger {
    jobs: Arc<Jobs>,
    entry: Arc<Entry>,
    job: Arc<Job>,
    /// Acts as the owner.
    broker: Broker,
    hold: Hold,
    tally: Tally,
}

/// Why a step has not been committed.
pub(crate) struct Refusal {
    pub error: Error,
    /// The topic that did not take its records.
    pub topic: Option<TopicName>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, topic: None }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { error, topic }: Refusal) -> Self {
        match topic {
            Some(topic) => error.at(topic),
            None => error,
        }
    }
}

/// Waits for a quota on rates, which is no failure.
async fn append_in_turn(broker: &Broker, topic: &TopicName, append: Append) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT / 2;
    loop {
        match broker.append(topic, append.clone()).await {
            Err(error) if is_over_rate(&error) && Instant::now() < deadline => sleep(QUOTA_POLL).await,
            outcome => return outcome.map(drop),
        }
    }
}

fn is_over_rate(error: &Error) -> bool {
    let quota = error.details.get("quota");
    matches!(quota, Some(Detail::Text(name)) if error.code == ErrorCode::Throttled && name.ends_with("_in"))
}

impl Ledger {
    /// Takes the instance over from whoever had it, and gives its state.
    pub async fn open(Instance { jobs, entry, number, .. }: &Instance, broker: Broker) -> Result<(Self, State)> {
        let store = jobs.state_store(entry, *number)?;
        let hold = store.seize().await?;
        if jobs.note_of(&entry.name).await?.get() != Some(entry) {
            return Err(Error::new(ErrorCode::TransactionConflict, "the job has been changed"));
        }
        let (mut state, mut after) = (State::new(entry.job.memory), None);
        loop {
            let rows = store.scan(b"", after.as_deref(), ROWS_PER_READ).await?;
            rows.iter().for_each(|(key, value)| state.load(key, value));
            after = rows.get(ROWS_PER_READ - 1).map(|(key, _)| key.clone());
            if after.is_none() {
                let tally = state.meta(TALLY)?.unwrap_or_default();
                return Ok((
                    Self {
                        jobs: jobs.clone(),
                        entry: entry.clone(),
                        job: entry.job.clone().into(),
                        broker,
                        hold,
                        tally,
                    },
                    state,
                ));
            }
        }
    }

    pub fn new_results(&self) -> Results {
        Results::new(self.entry.name.clone(), self.job.clone())
    }

    /// Each of `acks` is the last offset that is done with. After a refusal, the instance must start anew.
    pub async fn commit(
        &mut self,
        state: &mut State,
        results: Results,
        acks: Vec<(Subscription, Offset)>,
    ) -> Result<(), Refusal> {
        let ((outputs, tally), broker) = (results.finish(), &self.broker);
        if tally == Tally::default() && outputs.is_empty() && acks.is_empty() && state.changed_bytes() == 0 {
            return Ok(());
        }
        self.tally.add(&tally);
        state.set_meta(TALLY, &self.tally)?;
        let id = broker.begin(Some(TIMEOUT)).await?.id;
        let staging = async {
            // First, so that whoever seizes the state finds every transaction that holds anything.
            self.hold.stage(id, state.take_changes()).await?;
            let appends = outputs.into_iter().map(|(topic, batch)| async move {
                let append = Append { batch, transaction: Some(id), ..Append::default() };
                append_in_turn(broker, &topic, append).await.map_err(|error| Refusal { error, topic: Some(topic) })
            });
            let acks = acks.iter().map(|(subscription, last)| subscription.ack_in(id, Ack::Through(*last)));
            let (appended, acked) = join(join_all(appends), join_all(acks)).await;
            appended.into_iter().chain(acked.into_iter().map(|outcome| Ok(outcome?))).collect::<Result<(), Refusal>>()
        };
        if let Err(refusal) = staging.await {
            let _ = self.jobs.root.abort(id).await;
            return Err(refusal);
        }
        broker.commit(id).await?;
        let (metrics, labels) = (&self.jobs.metrics, self.entry.labels());
        metrics.read.get_or_create(&labels).inc_by(tally.read);
        metrics.written.get_or_create(&labels).inc_by(tally.written);
        metrics.dead_lettered.get_or_create(&labels).inc_by(tally.dead_lettered);
        Ok(())
    }
}
