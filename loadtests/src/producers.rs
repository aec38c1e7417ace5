//! Producers that remember every acknowledgement, so that a topic can be checked against them after faults.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use esker_client::{AppendOptions, Client, ReadOptions};
use esker_types::{BatchBuilder, Namespace, Offset, Producer, Record, TopicName};
use futures::TryStreamExt;
use futures::future::try_join_all;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

/// Each topic's name and the most records in one of its requests.
const TOPICS: [(&str, u64); 3] = [("busy", 60), ("steady", 10), ("slow", 1)];
/// A server that makes no progress for this long is stuck.
const PATIENCE: Duration = Duration::from_secs(60);

/// Two producers on each of several topics: one with sequences, one with idempotency keys.
pub struct AuditedProducers {
    producers: Vec<Audited>,
    random: Random,
}

#[derive(Clone, Copy, Debug)]
enum Dedup {
    Sequence,
    Key,
}

#[derive(Clone, Copy, Debug)]
struct Request {
    /// The producer's own number for the first record.
    first: u64,
    count: u64,
}

struct Audited {
    topic: TopicName,
    dedup: Dedup,
    most_records: u64,
    random: Random,
    acknowledged: Vec<(Request, Offset)>,
    unanswered: Option<Request>,
}

impl AuditedProducers {
    pub fn new(seed: u64) -> Result<Self> {
        let (mut random, mut producers) = (Random::seed_from_u64(seed), Vec::new());
        for (name, most_records) in TOPICS {
            for dedup in [Dedup::Sequence, Dedup::Key] {
                let (topic, random) = (Namespace::default().topic(name)?, Random::seed_from_u64(random.random()));
                producers.push(Audited { topic, dedup, most_records, random, acknowledged: vec![], unanswered: None });
            }
        }
        Ok(Self { producers, random })
    }

    pub fn topics(&self) -> Vec<TopicName> {
        let mut topics: Vec<_> = self.producers.iter().map(|producer| producer.topic.clone()).collect();
        topics.dedup();
        topics
    }

    /// A seeded duration below `limit`.
    pub fn random_delay(&mut self, limit: Duration) -> Duration {
        limit.mul_f64(self.random.random())
    }

    /// Produces until a random moment after `milestone`, and calls `fault` with requests in flight. The next call
    /// retries them.
    pub async fn run_until(
        &mut self,
        client: &Client,
        milestone: impl Future<Output = Result<()>>,
        fault: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // Counted in answers, so that a slow machine gets as far as a fast one. Half the time there is no such wait.
        let (answers, wanted) = (Cell::new(0), self.random.random_range(0..160u64).saturating_sub(80));
        let delay = self.random_delay(Duration::from_millis(30));
        let moment = async {
            milestone.await?;
            answers.set(0);
            while answers.get() < wanted {
                sleep(Duration::from_millis(1)).await;
            }
            sleep(delay).await;
            fault()
        };
        let producing = try_join_all(self.producers.iter_mut().map(|producer| producer.run(client, &answers)));
        tokio::select! {
            result = producing => result.map(drop),
            result = timeout(PATIENCE, moment) => result.context("the server stopped making progress")?,
        }
    }

    /// Retries what is unanswered until it is acknowledged.
    pub async fn settle(&mut self, client: &Client) -> Result<()> {
        try_join_all(self.producers.iter_mut().map(|producer| producer.settle(client))).await.map(drop)
    }

    /// After [`Self::settle`]: checks that each topic holds the acknowledged records at the acknowledged offsets,
    /// and nothing else. Returns how many there are.
    pub async fn verify(&self, client: &Client) -> Result<u64> {
        let mut total = 0;
        for topic in self.topics() {
            total += self.verify_topic(client, &topic).await.with_context(|| format!("in topic {topic}"))?;
        }
        Ok(total)
    }

    async fn verify_topic(&self, client: &Client, topic: &TopicName) -> Result<u64> {
        let mut promised = BTreeMap::new();
        for producer in self.producers.iter().filter(|producer| producer.topic == *topic) {
            for (request, first_offset) in &producer.acknowledged {
                for step in 0..request.count {
                    let (offset, value) = (first_offset.plus(step), producer.value(request.first + step));
                    if let Some(other) = promised.insert(offset, value) {
                        bail!("offset {offset} was acknowledged twice, once for {other}");
                    }
                }
            }
        }
        let (count, mut promised) = (promised.len() as u64, promised.into_iter());
        let mut batches = client.read(topic, ReadOptions::default());
        while let Some(batch) = batches.try_next().await? {
            for stored in &batch {
                let found = (stored.offset, String::from_utf8_lossy(stored.record.value.unwrap_or_default()).into());
                let expected = promised.next();
                ensure!(expected.as_ref() == Some(&found), "read {found:?} where {expected:?} was acknowledged");
            }
        }
        promised.next().map_or(Ok(count), |lost| Err(anyhow!("{lost:?} was acknowledged and is not there")))
    }
}

impl Audited {
    fn value(&self, number: u64) -> String {
        let (topic, padding) = (self.topic.local_name(), "x".repeat((number * 37 % 200) as usize));
        format!(r#"{{"topic":"{topic}","producer":"{:?}","number":{number},"padding":"{padding}"}}"#, self.dedup)
    }

    async fn run(&mut self, client: &Client, answers: &Cell<u64>) -> Result<()> {
        // The restarted server must still know the last request that it answered.
        if let (None, Some(&(request, offset))) = (self.unanswered, self.acknowledged.last()) {
            let again = self.send(client, request).await?;
            ensure!(again == offset, "{request:?} to {} was stored at {offset} and again at {again}", self.topic);
        }
        loop {
            self.settle(client).await?;
            answers.set(answers.get() + 1);
            if self.random.random_ratio(1, 3) {
                sleep(Duration::from_millis(self.random.random_range(0..40))).await;
            }
            let first = self.acknowledged.last().map_or(0, |(last, _)| last.first + last.count);
            self.unanswered = Some(Request { first, count: self.random.random_range(1..=self.most_records) });
        }
    }

    async fn settle(&mut self, client: &Client) -> Result<()> {
        let Some(request) = self.unanswered else { return Ok(()) };
        let offset = self.send(client, request).await?;
        let floor = self.acknowledged.last().map_or(Offset(0), |(last, offset)| offset.plus(last.count));
        ensure!(offset >= floor, "{request:?} to {} was stored at {offset}, before its forerunner ends", self.topic);
        self.acknowledged.push((request, offset));
        self.unanswered = None;
        Ok(())
    }

    async fn send(&self, client: &Client, request: Request) -> Result<Offset> {
        let mut batch = BatchBuilder::with_capacity(0);
        for number in request.first..request.first + request.count {
            batch.push(&Record::of_value(self.value(number).as_bytes()))?;
        }
        let mut options = AppendOptions::default();
        match self.dedup {
            Dedup::Sequence => options.producer = Some(Producer { name: "audited".parse()?, sequence: request.first }),
            Dedup::Key => options.idempotency_key = Some(format!("request-{}", request.first).parse()?),
        }
        let describe = || format!("{request:?} by {:?} to {}", self.dedup, self.topic);
        let answer = client.append(&self.topic, &batch.finish(), &options).await.with_context(describe)?;
        let is_whole = answer.count == request.count && [0, request.count].contains(&answer.duplicates);
        answer.first_offset.filter(|_| is_whole).with_context(|| format!("{} got {answer:?}", describe()))
    }
}
