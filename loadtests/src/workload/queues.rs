//! The subscriptions of a workload, and waiting for their consumers.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use esker_client::{Client, ReadOptions, SubscriptionRef, SubscriptionSettings, SubscriptionType};
use esker_types::TopicName;
use esker_types::subscription::SubscriptionChange;
use futures::TryStreamExt;
use serde::Serialize;

use super::Workload;
use super::consumer::{ConsumerPlan, Worker};
use crate::history::queue::{Content, Ending, QueueHistory};
use crate::wait_until;

pub(super) struct QueueNotes {
    topic: TopicName,
    pub history: QueueHistory,
    pub tally: QueueTally,
}

/// What the consumers of a subscription did. The first two count records.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct QueueTally {
    pub deliveries: u64,
    pub acked: u64,
    pub nacks: u64,
    pub joins: u64,
    pub leaves: u64,
    pub crashes: u64,
}

impl Workload {
    /// Creates a subscription from the topic's start. `timeout` is how long a crash holds up records and keys.
    pub async fn subscribe(
        &mut self,
        client: &Client,
        topic: &TopicName,
        kind: SubscriptionType,
        timeout: Duration,
    ) -> Result<SubscriptionRef> {
        let subscription = SubscriptionRef::on_topic(topic.clone(), kind.name().parse()?);
        let settings = SubscriptionSettings {
            kind: Some(kind),
            ack_timeout: Some(timeout),
            consumer_timeout: Some(timeout),
            ..SubscriptionSettings::default()
        };
        let change = SubscriptionChange { settings, ..SubscriptionChange::default() };
        client.subscription(subscription.clone()).configure(change).await?;
        let history =
            QueueHistory { keyed: kind == SubscriptionType::KeyShared, ack_timeout: timeout, deliveries: vec![] };
        let notes = QueueNotes { topic: topic.clone(), history, tally: QueueTally::default() };
        self.shared.notes.lock().queues.insert(subscription.clone(), notes);
        Ok(subscription)
    }

    /// The subscription must come from [`Self::subscribe`].
    pub fn consume(&mut self, plan: ConsumerPlan) -> Result<()> {
        ensure!(self.shared.notes.lock().queues.contains_key(&plan.subscription), "{} is unknown", plan.subscription);
        let id = self.tasks.len();
        let name = format!("worker {id} of {}", plan.subscription);
        self.spawn(name, Worker::new(id, plan, self.seed, self.shared.clone()).run());
        Ok(())
    }

    pub fn queue_tally(&self) -> QueueTally {
        self.shared.notes.lock().queues.values().fold(QueueTally::default(), |sum, QueueNotes { tally, .. }| {
            QueueTally {
                deliveries: sum.deliveries + tally.deliveries,
                acked: sum.acked + tally.acked,
                nacks: sum.nacks + tally.nacks,
                joins: sum.joins + tally.joins,
                leaves: sum.leaves + tally.leaves,
                crashes: sum.crashes + tally.crashes,
            }
        })
    }

    /// Waits until every subscription has had a further ack answered.
    pub async fn consumers_advance(&self) -> Result<()> {
        let before: Vec<_> = self.shared.notes.lock().queues.values().map(|queue| queue.tally.acked).collect();
        self.wait("every subscription gets on", |notes| {
            match notes.queues.iter().zip(&before).find(|((_, queue), before)| queue.tally.acked == **before) {
                Some(((subscription, queue), _)) => bail!("not {subscription}, after {:?}", queue.tally),
                None => Ok(()),
            }
        })
        .await
    }

    /// Waits until every backlog is empty and every ack is answered, for as long as a backlog shrinks.
    pub async fn consumers_finish(&self, client: &Client) -> Result<()> {
        let subscriptions: Vec<_> = self.shared.notes.lock().queues.keys().cloned().collect();
        for subscription in subscriptions {
            let (what, subscription) = (format!("{subscription} is worked off"), client.subscription(subscription));
            let mut backlog = u64::MAX;
            while backlog > 0 && self.shared.notes.lock().failure.is_none() {
                let shrunk = async || {
                    let info = subscription.describe().await?;
                    ensure!(info.stats.backlog < backlog || self.shared.notes.lock().failure.is_some(), "{info:?}");
                    Ok(info.stats.backlog)
                };
                backlog = wait_until(&what, shrunk).await?;
                tokio::time::sleep(Duration::from_millis(if backlog > 0 { 100 } else { 0 })).await;
            }
        }
        self.wait("every ack is answered", |notes| {
            let mut all = notes.queues.values().flat_map(|queue| &queue.history.deliveries);
            let unanswered = all.find(|delivery| matches!(delivery.ending, Ending::Acked { answered: None, .. }));
            unanswered.map_or(Ok(()), |delivery| bail!("not that of {delivery:?}"))
        })
        .await
    }

    /// Lets the consumers finish, and checks what they saw against a read of each topic, to which nobody may append.
    pub async fn check_queues(&self, client: &Client) -> Result<()> {
        self.consumers_finish(client).await?;
        let copy =
            |(name, queue): (&SubscriptionRef, &QueueNotes)| (name.clone(), queue.topic.clone(), queue.history.clone());
        let queues: Vec<_> = self.shared.notes.lock().queues.iter().map(copy).collect();
        for (subscription, topic, history) in queues {
            let (mut batches, mut log) = (client.read(&topic, ReadOptions::default()), Vec::new());
            while let Some(batch) = batches.try_next().await.with_context(|| format!("cannot read {topic}"))? {
                log.extend(batch.iter().map(|stored| Content::of(stored.record.key, stored.record.value)));
            }
            history.check(&log).with_context(|| format!("the history of {subscription} is wrong"))?;
        }
        Ok(())
    }
}
