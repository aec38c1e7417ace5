//! A job's subscriptions. Each instance has one on every input, or on every partition of it.

use esker_broker::{Broker, Subscription};
use esker_types::subscription::{
    ChangeMode, SubscriptionChange, SubscriptionRef, SubscriptionSettings, SubscriptionType,
};
use esker_types::{Position, Result, TopicName, unless_missing};

use crate::Entry;

/// The topics that hold the inputs' records, each with its number if it is a partition.
pub(crate) async fn lanes_of(broker: &Broker, inputs: &[TopicName]) -> Result<Vec<(TopicName, Option<u32>)>> {
    let mut lanes = Vec::new();
    for input in inputs {
        match broker.partitions(input).await? {
            None | Some(0) => lanes.push((input.clone(), None)),
            Some(count) => (0..count).try_for_each(|n| input.partition(n).map(|name| lanes.push((name, Some(n)))))?,
        }
    }
    Ok(lanes)
}

pub(crate) fn subscription(broker: &Broker, entry: &Entry, instance: u32, lane: &TopicName) -> Result<Subscription> {
    Ok(broker.subscription(SubscriptionRef::on_topic(lane.clone(), entry.subscription(instance)?)))
}

/// Those of all instances.
pub(crate) async fn subscriptions(broker: &Broker, entry: &Entry, inputs: &[TopicName]) -> Result<Vec<Subscription>> {
    let lanes = lanes_of(broker, inputs).await?;
    let of_instance = |instance| lanes.iter().map(move |(lane, _)| subscription(broker, entry, instance, lane));
    (0..entry.job.parallelism).flat_map(of_instance).collect()
}

/// One that exists stays where it is.
pub(crate) async fn ensure(subscription: &Subscription, from: Position) -> Result<()> {
    let settings = SubscriptionSettings { kind: Some(SubscriptionType::Exclusive), ..<_>::default() };
    subscription.configure(&SubscriptionChange { mode: ChangeMode::Ensure, settings, from: Some(from) }).await.map(drop)
}

pub(crate) async fn unsubscribe(broker: &Broker, entry: &Entry, inputs: &[TopicName]) -> Result<()> {
    for subscription in subscriptions(broker, entry, inputs).await? {
        unless_missing(subscription.delete().await)?;
    }
    Ok(())
}
