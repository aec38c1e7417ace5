//! What a topic's settings do about its subscriptions' backlogs, and what the metrics say of them.

mod acknowledged;
pub mod gauges;
pub mod quota;
pub mod ttl;

use std::time::Duration;

use esker_broker::Broker;
use esker_types::subscription::SubscriptionSettings;
use esker_types::{ConfigChange, Offset, Record, Timestamp, TopicConfig};

use crate::subscriptions::rig::{Queue, batch_of, shared};
use crate::world::{World, name};

const HOUR: i64 = 3600;

pub async fn set(broker: &Broker, topic: &str, config: TopicConfig) {
    broker.configure(&name(topic), ConfigChange::Replace(config)).await.unwrap();
}

async fn subscribe(world: &World, topic: &str, subscription: &str) -> Queue {
    Queue::on(&world.broker(), topic, subscription).with(shared()).await
}

/// A record's first failure sends it to the topic `dead`.
fn one_try() -> SubscriptionSettings {
    SubscriptionSettings { max_deliveries: Some(Some(1)), dead_letter_topic: Some(Some(name("dead"))), ..shared() }
}

async fn send_delayed(world: &World, value: &str, hours: u64) {
    let now: Timestamp = (world.settings.clock)();
    let deliver_at = Some(now.plus(Duration::from_secs(hours * 3600)));
    world.send(batch_of([Record { deliver_at, ..Record::of_value(value.as_bytes()) }])).await;
}

async fn ack(queue: &Queue, offsets: impl IntoIterator<Item = u64>) {
    queue.0.ack(esker_types::subscription::Ack::Offsets(offsets.into_iter().map(Offset).collect())).await.unwrap();
}
