//! A worker that takes its share of a subscription, and now and then nacks, leaves or crashes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use esker_client::{Client, Consumer, Nack, Receive, SubscriptionRef};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::{QueueNotes, Shared};
use crate::history::queue::{Content, Delivery, Ending};

const POLL: Duration = Duration::from_millis(20);
const WAIT: Duration = Duration::from_secs(1);

/// A worker with one batch at a time. While the workload is held it acknowledges all that it gets.
#[derive(Clone, Debug)]
pub struct ConsumerPlan {
    pub subscription: SubscriptionRef,
    /// The one that it prefers comes first.
    pub urls: Vec<String>,
    pub most_records: usize,
    /// How long it works on a batch, give or take a half.
    pub pause: Duration,
    /// After at most this many batches it leaves or crashes, by turns, with records in hand. It then joins under a
    /// new name.
    pub most_batches: u64,
}

pub(super) struct Worker {
    plan: ConsumerPlan,
    crashes_next: bool,
    random: Random,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy)]
enum Fate {
    Ack,
    Nack,
    Leave,
    Crash,
}

/// The client tries again by itself; this only outlasts its deadline for that.
async fn insist<T, F: Future<Output = esker_types::Result<T>>>(what: &str, attempt: impl Fn() -> F) -> Result<T> {
    loop {
        match attempt().await {
            Ok(answer) => return Ok(answer),
            Err(error) if error.code.retryable() => sleep(POLL).await,
            Err(error) => bail!("{what} got {}: {error}", error.code.name()),
        }
    }
}

impl Worker {
    pub(super) fn new(id: usize, plan: ConsumerPlan, seed: u64, shared: Arc<Shared>) -> Self {
        let random = Random::seed_from_u64(!seed.rotate_left(32) ^ id as u64);
        Self { plan, crashes_next: id % 2 == 1, random, shared }
    }

    pub(super) async fn run(mut self) -> Result<()> {
        loop {
            let subscription = Client::new(&self.plan.urls)?.subscription(self.plan.subscription.clone());
            let id = self.note(|queue| {
                queue.tally.joins += 1;
                queue.tally.joins
            });
            self.live(id, &subscription.consumer()).await?;
            self.crashes_next = !self.crashes_next;
        }
    }

    /// Returns when the consumer has left or crashed.
    async fn live(&mut self, id: u64, consumer: &Consumer) -> Result<()> {
        let mut batches_left = self.random.random_range(1..=self.plan.most_batches);
        loop {
            let (records, noted) = self.receive(id, consumer).await?;
            if records.is_empty() {
                continue;
            }
            batches_left = batches_left.saturating_sub(1);
            sleep(self.plan.pause.mul_f64(self.random.random_range(0.5..1.5))).await;
            let fate = self.choose_fate(batches_left);
            let done = if let Fate::Ack = fate { records.len() } else { self.random.random_range(0..records.len()) };
            let (acked, rest) = (noted.start..noted.start + done, noted.start + done..noted.end);

            let sent = self.shared.started.elapsed();
            self.end(acked.clone(), Ending::Acked { sent, answered: None });
            let stale = insist("an ack", || consumer.ack(&records[..done])).await?;
            ensure!(stale.is_empty(), "an ack had no effect on {stale:?}");
            let answered = self.shared.started.elapsed();
            self.end(acked, Ending::Acked { sent, answered: Some(answered) });
            self.note(|queue| queue.tally.acked += done as u64);

            match fate {
                Fate::Ack => {}
                Fate::Nack => {
                    self.end(rest, Ending::Returned { sent: answered });
                    let nack = Nack { delay: self.random.random_bool(0.5).then_some(5 * POLL), reason: None };
                    insist("a nack", || consumer.nack(&records[done..], nack.clone())).await?;
                    self.note(|queue| queue.tally.nacks += 1);
                }
                Fate::Leave => {
                    self.end(rest, Ending::Returned { sent: answered });
                    self.note(|queue| queue.tally.leaves += 1);
                    return insist("a leave", || consumer.leave()).await;
                }
                Fate::Crash => {
                    self.note(|queue| queue.tally.crashes += 1);
                    return Ok(());
                }
            }
        }
    }

    fn choose_fate(&mut self, batches_left: u64) -> Fate {
        match batches_left {
            _ if self.shared.notes.lock().holding => Fate::Ack,
            0 if self.crashes_next => Fate::Crash,
            0 => Fate::Leave,
            _ if self.random.random_ratio(1, 10) => Fate::Nack,
            _ => Fate::Ack,
        }
    }

    /// Also gives where the records are among the history's deliveries.
    async fn receive(&mut self, id: u64, consumer: &Consumer) -> Result<(Vec<esker_client::Delivery>, Range<usize>)> {
        let max = self.random.random_range(1..=self.plan.most_records);
        let asked = self.shared.started.elapsed();
        let records =
            insist("a receive", || consumer.receive(Receive { max, wait: WAIT, ..Receive::default() })).await?;
        let noted = self.note(|queue| {
            // Read under the lock, so that the history is in the order of this time.
            let (received, deliveries) = (self.shared.started.elapsed(), &mut queue.history.deliveries);
            deliveries.extend(records.iter().map(|record| Delivery {
                consumer: id,
                offset: record.offset,
                content: Content::of(record.key.as_deref(), record.value.as_deref()),
                count: record.delivery,
                asked,
                received,
                ending: Ending::Held,
            }));
            queue.tally.deliveries += records.len() as u64;
            deliveries.len() - records.len()..deliveries.len()
        });
        Ok((records, noted))
    }

    fn end(&self, noted: Range<usize>, ending: Ending) {
        self.note(|queue| queue.history.deliveries[noted].iter_mut().for_each(|delivery| delivery.ending = ending));
    }

    fn note<T>(&self, change: impl FnOnce(&mut QueueNotes) -> T) -> T {
        let mut notes = self.shared.notes.lock();
        change(notes.queues.get_mut(&self.plan.subscription).expect("checked before the worker starts"))
    }
}
