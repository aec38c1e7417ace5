//! Kafka's topics and partitions as Esker's. A topic without partitions is Kafka's partition 0.

use std::collections::HashMap;
use std::time::Duration;

use esker_types::{Error, Namespace, Result, TopicName, limits};
use tokio::time::Instant;

use crate::connection::Connection;
use crate::refusal::{Code, Outcome, Refusal};

/// How long a count of partitions is believed.
const TRUST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Topics {
    partitions: HashMap<TopicName, (u32, Instant)>,
    /// The connection counts against the quota of each namespace that it uses.
    places: HashMap<Namespace, esker_broker::Connection>,
}

impl Connection<'_> {
    pub fn topic(&self, name: &str) -> Outcome<TopicName> {
        self.namespace.resolve(name).map_err(|error| Refusal::new(Code::InvalidTopicException, error.message))
    }

    /// 0 if it is not partitioned.
    pub async fn count_partitions(&self, topic: &TopicName) -> Result<u32> {
        self.broker.partitions(topic).await?.ok_or_else(|| Error::not_found(format!("there is no topic {topic}")))
    }

    /// The topic that holds the partition's records.
    pub async fn holder(&mut self, name: &str, partition: i32) -> Outcome<TopicName> {
        let (topic, index) = (self.topic(name)?, u32::try_from(partition).unwrap_or(u32::MAX));
        let known =
            self.topics.partitions.get(&topic).filter(|(count, at)| index < (*count).max(1) && at.elapsed() < TRUST);
        let count = match known {
            Some((count, _)) => *count,
            None => self.look_up(&topic).await?,
        };
        match count {
            0 if index == 0 => Ok(topic),
            _ if index < count => Ok(topic.partition(index)?),
            _ => Err(Refusal::new(Code::UnknownTopicOrPartition, format!("{topic} has no partition {partition}"))),
        }
    }

    async fn look_up(&mut self, topic: &TopicName) -> Result<u32> {
        let (count, namespace) = (self.count_partitions(topic).await?, topic.namespace());
        let Topics { partitions, places } = &mut self.topics;
        if !places.contains_key(&namespace) {
            places.insert(namespace.clone(), self.broker.connect(&namespace)?);
        }
        if partitions.len() >= limits::KAFKA_ITEMS {
            partitions.clear();
        }
        partitions.insert(topic.clone(), (count, Instant::now()));
        Ok(count)
    }
}
