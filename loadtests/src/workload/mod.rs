//! Producers, following readers and consumers that run in the background, and write down all that they see.

mod consumer;
mod producer;
mod queues;
mod reader;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use esker_client::{Client, ReadOptions, SubscriptionRef};
use esker_types::{ConfigChange, Namespace, Offset, TopicConfig, TopicName};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;

pub use self::consumer::ConsumerPlan;
use self::producer::Producer;
pub use self::producer::{Dedup, ProducerPlan};
use self::queues::QueueNotes;
pub use self::queues::QueueTally;
use crate::history::{History, Outcome, RecordId, Request};
use crate::wait_until;

/// Stops when dropped.
pub struct Workload {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
    seed: u64,
}

struct Shared {
    started: Instant,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    histories: BTreeMap<TopicName, History>,
    producers: Vec<ProducerNotes>,
    queues: BTreeMap<SubscriptionRef, QueueNotes>,
    holding: bool,
    /// The first answer that no fault excuses.
    failure: Option<String>,
}

struct ProducerNotes {
    name: String,
    acknowledged: u64,
    held: bool,
    last_error: Option<String>,
}

/// Requests by outcome, and the records in those that were acknowledged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub acknowledged: u64,
    pub refused: u64,
    pub unknown: u64,
    pub records: u64,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self {
            shared: Arc::new(Shared { started: Instant::now(), notes: Mutex::default() }),
            tasks: JoinSet::new(),
            seed,
        }
    }

    /// The clock that requests are timed by.
    pub fn now(&self) -> Duration {
        self.shared.started.elapsed()
    }

    pub fn produce(&mut self, plan: ProducerPlan) -> Result<()> {
        let mut notes = self.shared.notes.lock();
        let id = notes.producers.len();
        let name = format!("producer {id} ({:?}) of {}", plan.dedup, plan.topic);
        notes.histories.entry(plan.topic.clone()).or_default();
        notes.producers.push(ProducerNotes { name: name.clone(), acknowledged: 0, held: false, last_error: None });
        drop(notes);
        self.spawn(name, Producer::new(id, plan, self.seed, self.shared.clone())?.run());
        Ok(())
    }

    /// Follows the topic from its start, through these servers alone.
    pub fn follow(&mut self, topic: &TopicName, urls: &[String]) -> Result<()> {
        let reader = self.shared.history(topic, |history| {
            history.readers.push(Vec::new());
            history.readers.len() - 1
        });
        let following = reader::follow(Client::new(urls)?, topic.clone(), reader, self.shared.clone());
        self.spawn(format!("reader {reader} of {topic}"), following);
        Ok(())
    }

    fn spawn(&mut self, name: String, work: impl Future<Output = Result<()>> + Send + 'static) {
        let shared = self.shared.clone();
        self.tasks.spawn(async move {
            if let Err(error) = work.await {
                shared.notes.lock().failure.get_or_insert(format!("{name}: {error:#}"));
            }
        });
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.notes.lock().histories.values().flat_map(|history| history.requests.clone()).collect()
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for request in self.requests() {
            match request.outcome {
                Outcome::Acknowledged(_) => {
                    tally.acknowledged += 1;
                    tally.records += request.count;
                }
                Outcome::Refused => tally.refused += 1,
                Outcome::Unknown => tally.unknown += 1,
            }
        }
        tally
    }

    /// For each topic, one past the last record that has been acknowledged.
    pub fn acknowledged_ends(&self) -> BTreeMap<TopicName, Offset> {
        let end = |request: &Request| match request.outcome {
            Outcome::Acknowledged(first) => first.plus(request.count),
            _ => Offset(0),
        };
        let last = |history: &History| history.requests.iter().map(end).max().unwrap_or_default();
        self.shared.notes.lock().histories.iter().map(|(topic, history)| (topic.clone(), last(history))).collect()
    }

    /// Waits until every producer has had `count` more requests acknowledged.
    pub async fn producers_advance(&self, count: u64) -> Result<()> {
        let before: Vec<_> = self.shared.notes.lock().producers.iter().map(|notes| notes.acknowledged).collect();
        self.wait_for_producers("every producer gets on", |id, notes| notes.acknowledged >= before[id] + count).await
    }

    /// Waits until every reader has all that is acknowledged now.
    pub async fn readers_catch_up(&self) -> Result<()> {
        let ends = self.acknowledged_ends();
        self.wait("every reader catches up", |notes| {
            for (topic, end) in &ends {
                for (reader, seen) in notes.histories[topic].readers.iter().enumerate() {
                    ensure!(seen.len() as u64 >= end.0, "reader {reader} of {topic} is at {} of {end}", seen.len());
                }
            }
            Ok(())
        })
        .await
    }

    /// Waits until every producer has finished its request, and lets none begin another.
    pub async fn hold(&self) -> Result<()> {
        self.shared.notes.lock().holding = true;
        self.wait_for_producers("every producer comes to rest", |_, notes| notes.held).await
    }

    /// Each producer first repeats its last request, which the server must still recognise.
    pub fn release(&self) {
        self.shared.notes.lock().holding = false;
    }

    /// Holds the producers, reads each topic through `client`, and checks its history and its subscriptions' against that.
    pub async fn check(&self, client: &Client) -> Result<Tally> {
        self.hold().await?;
        self.readers_catch_up().await?;
        let histories = self.shared.notes.lock().histories.clone();
        for (topic, history) in histories {
            let (mut batches, mut log) = (client.read(&topic, ReadOptions::default()), Vec::new());
            while let Some(batch) = batches.try_next().await.with_context(|| format!("cannot read {topic}"))? {
                log.extend(reader::identify(&batch));
            }
            history.check(&log).with_context(|| format!("the history of {topic} is wrong"))?;
        }
        self.check_queues(client).await?;
        Ok(self.tally())
    }

    async fn wait_for_producers(&self, what: &str, done: impl Fn(usize, &ProducerNotes) -> bool) -> Result<()> {
        self.wait(what, |notes| match notes.producers.iter().enumerate().find(|(id, notes)| !done(*id, notes)) {
            Some((_, late)) => bail!("not {}, whose last error was {:?}", late.name, late.last_error),
            None => Ok(()),
        })
        .await
    }

    async fn wait(&self, what: &str, holds: impl Fn(&Notes) -> Result<()>) -> Result<()> {
        let settled = async || {
            let notes = self.shared.notes.lock();
            if notes.failure.is_some() { Ok(notes.failure.clone()) } else { holds(&notes).map(|()| None) }
        };
        wait_until(what, settled).await?.map_or(Ok(()), |failure| bail!(failure))
    }
}

impl Shared {
    fn history<T>(&self, topic: &TopicName, change: impl FnOnce(&mut History) -> T) -> T {
        change(self.notes.lock().histories.entry(topic.clone()).or_default())
    }
}

/// Creates a topic whose name starts with `prefix` and hashes to one of `slots`.
pub async fn create_topic_in(client: &Client, prefix: &str, slots: std::ops::Range<u16>) -> Result<TopicName> {
    let mut names = (0..100_000).filter_map(|number| Namespace::default().topic(&format!("{prefix}-{number}")).ok());
    let topic = names.find(|name| slots.contains(&name.slot().0)).context("no name falls in those slots")?;
    client.configure(&topic, ConfigChange::Replace(TopicConfig::default())).await?;
    Ok(topic)
}

/// A value says which record it is, so a reader can check every byte with no other knowledge.
fn value_of(id: RecordId, padding: usize) -> String {
    let RecordId { producer, number } = id;
    let text = char::from(b'a' + (number % 26) as u8).to_string().repeat(padding);
    format!(r#"{{"producer":{producer},"number":{number},"padding":{padding},"text":"{text}"}}"#)
}

fn id_of(value: &[u8]) -> Option<RecordId> {
    let value = std::str::from_utf8(value).ok()?;
    let mut numbers = value.split([':', ',']).skip(1).step_by(2).map(|number| number.parse::<usize>().ok());
    let id = RecordId { producer: numbers.next()??, number: numbers.next()?? as u64 };
    let padding = numbers.next()?.filter(|padding| *padding < value.len())?;
    (value == value_of(id, padding)).then_some(id)
}
