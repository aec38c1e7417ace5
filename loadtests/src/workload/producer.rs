use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use esker_client::{AppendOptions, Client};
use esker_types::{Appended, BatchBuilder, Error, ErrorCode, Record, TopicName};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::{Shared, value_of};
use crate::history::{Outcome, RecordId, Request};

const POLL: Duration = Duration::from_millis(20);
/// So few that a key-shared subscription nearly always has a record waiting behind another.
const KEYS: [Option<&str>; 7] = [Some("a"), Some("b"), Some("a"), Some("c"), Some("d"), Some("e"), None];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dedup {
    Sequence,
    Key,
    /// Sends each request once, so its refusals and unknown outcomes stay in the history.
    None,
}

/// A producer with one request in flight at a time.
#[derive(Clone, Debug)]
pub struct ProducerPlan {
    pub topic: TopicName,
    /// The one that it prefers comes first.
    pub urls: Vec<String>,
    pub dedup: Dedup,
    pub most_records: u64,
    pub padding_bytes: usize,
    /// Between an answer and the next request, give or take a half.
    pub pause: Duration,
    /// If set, it makes trouble: it leaves a server that is silent for this long, and now and then goes back to the
    /// one that it prefers and repeats a request that was acknowledged.
    pub restless_after: Option<Duration>,
}

pub(super) struct Producer {
    id: usize,
    plan: ProducerPlan,
    client: Client,
    random: Random,
    shared: Arc<Shared>,
}

fn connect(urls: &[String], dedup: Dedup) -> Result<Client> {
    let client = Client::new(urls)?;
    Ok(if dedup == Dedup::None { client.with_retry_deadline(Duration::ZERO) } else { client })
}

impl Producer {
    pub(super) fn new(id: usize, plan: ProducerPlan, seed: u64, shared: Arc<Shared>) -> Result<Self> {
        let random = Random::seed_from_u64(seed.rotate_left(32) ^ id as u64);
        Ok(Self { id, client: connect(&plan.urls, plan.dedup)?, plan, random, shared })
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let mut number = 0;
        loop {
            let (first, count) =
                (RecordId { producer: self.id, number }, self.random.random_range(1..=self.plan.most_records));
            let sent = self.shared.started.elapsed();
            let outcome = self.settle(first, count).await?;
            let request = Request { first, count, sent, ended: self.shared.started.elapsed(), outcome };
            self.shared.history(&self.plan.topic, |history| history.requests.push(request));
            if let Outcome::Acknowledged(_) = outcome {
                self.shared.notes.lock().producers[self.id].acknowledged += 1;
            }
            number += count;
            sleep(self.plan.pause.mul_f64(self.random.random_range(0.5..1.5))).await;
            let was_held = self.wait_while_held().await;
            if was_held || (self.plan.restless_after.is_some() && self.random.random_ratio(1, 20)) {
                self.client = connect(&self.plan.urls, self.plan.dedup)?;
                if self.plan.dedup != Dedup::None {
                    let again = self.settle(first, count).await?;
                    ensure!(again == outcome, "{request:?} was repeated, and then {again:?}");
                }
            }
        }
    }

    async fn wait_while_held(&self) -> bool {
        let is_held = || {
            let mut notes = self.shared.notes.lock();
            notes.producers[self.id].held = notes.holding;
            notes.holding
        };
        let was_held = is_held();
        while is_held() {
            sleep(POLL).await;
        }
        was_held
    }

    async fn settle(&mut self, first: RecordId, count: u64) -> Result<Outcome> {
        loop {
            let error = match self.send(first, count).await? {
                Ok(answer) => {
                    let is_whole = answer.count == count && [0, count].contains(&answer.duplicates);
                    let offset = answer.first_offset.filter(|_| is_whole);
                    return offset.map(Outcome::Acknowledged).with_context(|| format!("{first:?} got {answer:?}"));
                }
                Err(error) if error.code.retryable() => error,
                Err(error) => bail!("{first:?} got {}: {error}", error.code.name()),
            };
            self.shared.notes.lock().producers[self.id].last_error = Some(error.message);
            match (self.plan.dedup, error.code) {
                (Dedup::None, ErrorCode::OutcomeUnknown) => return Ok(Outcome::Unknown),
                (Dedup::None, _) => return Ok(Outcome::Refused),
                _ => sleep(POLL).await,
            }
        }
    }

    async fn send(&mut self, first: RecordId, count: u64) -> Result<Result<Appended, Error>> {
        let mut batch = BatchBuilder::with_capacity(0);
        for number in first.number..first.number + count {
            let value = value_of(RecordId { number, ..first }, self.plan.padding_bytes);
            let key = KEYS[number as usize % KEYS.len()].map(str::as_bytes);
            batch.push(&Record { key, ..Record::of_value(value.as_bytes()) })?;
        }
        let (batch, mut options) = (batch.finish(), AppendOptions::default());
        match self.plan.dedup {
            Dedup::Sequence => {
                let name = format!("producer-{}", self.id).parse()?;
                options.producer = Some(esker_types::Producer { name, sequence: first.number });
            }
            Dedup::Key => options.idempotency_key = Some(format!("{}-{}", self.id, first.number).parse()?),
            Dedup::None => {}
        }
        let patience = self.plan.restless_after.unwrap_or(Duration::MAX);
        if let Ok(answer) = timeout(patience, self.client.append(&self.plan.topic, &batch, &options)).await {
            return Ok(answer);
        }
        let (silent, mut urls) = (self.client.url().to_owned(), self.plan.urls.clone());
        urls.sort_by_key(|url| *url == silent);
        self.client = connect(&urls, self.plan.dedup)?;
        Ok(Err(Error::outcome_unknown(format!("no acknowledgement from {silent} in {patience:?}"))))
    }
}
