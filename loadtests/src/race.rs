//! Conditional writers that race for the versions of one key, and write down every answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use esker_client::{AppendOptions, Client, ReadOptions};
use esker_types::{Batch, BatchBuilder, ConfigChange, Detail, Error, ErrorCode, Record, TopicConfig, TopicName};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};

use crate::key_history::{self, Attempt, Verdict};
use crate::wait_until;

/// Writers of one key. The last never retries, so that its refusals and unknown outcomes stay in the history.
const WRITERS: u64 = 3;
const KEY: &[u8] = b"account";
/// They all send at multiples of this, so that their requests overlap.
const ROUND: Duration = Duration::from_millis(250);
/// A writer leaves a server that is silent for this long.
const PATIENCE: Duration = Duration::from_secs(8);

/// Stops when dropped.
pub struct Race {
    shared: Arc<Shared>,
    writers: JoinSet<Result<()>>,
}

struct Shared {
    topic: TopicName,
    started: Instant,
    attempts: Mutex<Vec<Attempt>>,
    /// Shared by the attempts under way.
    gate: RwLock<()>,
}

impl Race {
    /// Gives the topic, which must have no records yet, key versions.
    pub async fn start(client: &Client, topic: TopicName, urls: &[String]) -> Result<Self> {
        let config = TopicConfig { key_versions: Some(true), ..TopicConfig::default() };
        client.configure(&topic, ConfigChange::Replace(config)).await?;
        let shared =
            Arc::new(Shared { topic, started: Instant::now(), attempts: Mutex::default(), gate: RwLock::default() });
        let (mut writers, mut urls) = (JoinSet::new(), urls.to_vec());
        for writer in 0..WRITERS {
            urls.rotate_left(1);
            writers.spawn(write(shared.clone(), writer, urls.clone()));
        }
        Ok(Self { shared, writers })
    }

    /// Waits until another version has been won.
    pub async fn advances(&mut self) -> Result<()> {
        let before = self.shared.attempts.lock().len();
        let is_won = |attempt: &Attempt| matches!(attempt.verdict, Verdict::Won { .. });
        let won = async || {
            ensure!(self.shared.attempts.lock()[before..].iter().any(is_won), "none has in {}", self.shared.topic);
            Ok(())
        };
        let waited = wait_until("a conditional writer wins", won).await;
        self.check_writers().and(waited)
    }

    /// Waits for the attempts under way. No other begins until the result is dropped.
    pub async fn hold(&self) -> Result<impl Sized> {
        timeout(crate::wait::PATIENCE, self.shared.gate.write()).await.context("a conditional writer gets no answer")
    }

    fn check_writers(&mut self) -> Result<()> {
        self.writers.try_join_next().map_or(Ok(()), |ended| ended?)
    }

    /// Stops the writers, checks the key's history, and gives the attempts.
    pub async fn finish(mut self, client: &Client) -> Result<Vec<Attempt>> {
        self.check_writers()?;
        self.writers.shutdown().await;
        let (topic, attempts) = (&self.shared.topic, self.shared.attempts.lock().clone());
        let (mut batches, mut stored) = (client.read(topic, ReadOptions::default()), Vec::new());
        while let Some(batch) = batches.try_next().await? {
            for Record { value, key_version, .. } in batch.iter().map(|stored| stored.record) {
                let id = str::from_utf8(value.unwrap_or_default())?.parse()?;
                stored.push((key_version.context("a record has no version")?, id));
            }
        }
        key_history::check(&attempts, &stored).with_context(|| format!("the key's history in {topic} is wrong"))?;
        Ok(attempts)
    }
}

async fn write(shared: Arc<Shared>, writer: u64, mut urls: Vec<String>) -> Result<()> {
    let connect = |urls: &[String]| Client::new(urls).map(|client| client.with_retry_deadline(Duration::ZERO));
    let (mut client, mut expected, retries) = (connect(&urls)?, 0, writer + 1 < WRITERS);
    loop {
        let round = shared.started.elapsed().div_duration_f64(ROUND).ceil();
        sleep_until((shared.started + ROUND.mul_f64(round)).into()).await;
        let _under_way = shared.gate.read().await;
        // Noted before it is sent, as the writer may be stopped at any moment.
        let id = {
            let (mut attempts, sent) = (shared.attempts.lock(), shared.started.elapsed());
            let id = attempts.len() as u64;
            attempts.push(Attempt { id, expected, sent, ended: sent, verdict: Verdict::Unknown });
            id
        };
        let idempotency_key = retries.then(|| id.to_string().parse()).transpose()?;
        let (batch, options) = (record(id, expected)?, AppendOptions { idempotency_key, producer: None });
        let verdict = loop {
            let answer = timeout(PATIENCE, client.append(&shared.topic, &batch, &options)).await;
            let answer = answer.unwrap_or_else(|_| Err(Error::outcome_unknown("no answer")));
            let verdict = verdict_of(answer.map(|answer| answer.key_versions))?;
            if let Verdict::Won { version: known } | Verdict::Conflict { current: known } = verdict {
                expected = known;
                break verdict;
            }
            urls.rotate_left(1);
            client = connect(&urls)?;
            if !retries {
                break verdict;
            }
            sleep(ROUND).await;
        };
        let attempt = &mut shared.attempts.lock()[id as usize];
        (attempt.verdict, attempt.ended) = (verdict, shared.started.elapsed());
    }
}

fn record(id: u64, expected: u64) -> Result<Batch> {
    let (mut batch, value) = (BatchBuilder::default(), id.to_string());
    batch.push(&Record { key: Some(KEY), expected_version: Some(expected), ..Record::of_value(value.as_bytes()) })?;
    Ok(batch.finish())
}

/// Fails on an answer that no fault excuses.
fn verdict_of(answer: Result<Vec<Option<u64>>, Error>) -> Result<Verdict> {
    let error = match answer.as_deref() {
        Ok(&[Some(version)]) => return Ok(Verdict::Won { version }),
        Ok(versions) => bail!("one record got the versions {versions:?}"),
        Err(error) => error,
    };
    match (error.code, error.details.get("current_version")) {
        (ErrorCode::VersionConflict, Some(&Detail::Number(current))) => Ok(Verdict::Conflict { current }),
        (ErrorCode::OutcomeUnknown, _) => Ok(Verdict::Unknown),
        (code, _) if code.retryable() => Ok(Verdict::Refused),
        (code, _) => bail!("a conditional append got {}: {error}", code.name()),
    }
}
