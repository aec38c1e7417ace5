//! Pulsar's names of topics and subscriptions as Esker's, and back.

use std::time::Duration;

use esker_broker::Broker;
use esker_socket::names::escaped;
pub(crate) use esker_socket::names::{holders, list};
use esker_types::subscription::{SubscriptionName, SubscriptionRef};
use esker_types::{Error, Keep, Namespace, Result, Retention, TopicConfig, TopicName, quoted};

use crate::refusal::{Outcome, Refusal};
use crate::wire::ServerError;

/// A non-persistent topic is a topic like any other, whose name starts with this.
const NON_PERSISTENT: &str = "non-persistent:";
/// Enough for a consumer that is there and slow.
const NON_PERSISTENT_RETENTION: Duration = Duration::from_secs(60);

pub(crate) fn topic_in(domain: &str, namespace: &Namespace, name: &str) -> Result<TopicName> {
    match domain {
        "persistent" => namespace.topic(&escaped(name)),
        "non-persistent" if !name.is_empty() => namespace.topic(&format!("{NON_PERSISTENT}{}", escaped(name))),
        _ => Err(Error::invalid(format!("{} is neither persistent nor non-persistent", quoted(domain)))),
    }
}

/// Takes `DOMAIN://TENANT/NAMESPACE/NAME`, the same without its domain, or a bare name.
pub(crate) fn topic(text: &str) -> Outcome<TopicName> {
    let (domain, path) = text.split_once("://").unwrap_or(("persistent", text));
    let name = match path.splitn(3, '/').collect::<Vec<_>>()[..] {
        [name] => topic_in(domain, &Namespace::default(), name),
        [tenant, namespace, name] => Namespace::new(tenant, namespace).and_then(|it| topic_in(domain, &it, name)),
        _ => Err(Error::invalid(format!("{} is not a topic: write TENANT/NAMESPACE/NAME", quoted(text)))),
    };
    name.map_err(|error| Refusal::new(ServerError::InvalidTopicName, error.message))
}

pub(crate) fn subscription(topic: &TopicName, name: &str) -> Result<SubscriptionRef> {
    escaped(name).parse::<SubscriptionName>().map(|name| SubscriptionRef::on_topic(topic.clone(), name))
}

pub(crate) fn is_persistent(topic: &TopicName) -> bool {
    !topic.local_name().starts_with(NON_PERSISTENT)
}

pub(crate) fn url_of(topic: &TopicName) -> String {
    match topic.local_name().strip_prefix(NON_PERSISTENT) {
        Some(name) => format!("non-persistent://{}/{name}", topic.namespace()),
        None => format!("persistent://{topic}"),
    }
}

/// Going by its name, as clients do.
pub(crate) fn partition_of(topic: &TopicName) -> Option<i32> {
    topic.parent()?;
    topic.local_name().rsplit('-').next()?.parse().ok()
}

pub(crate) fn settings_of_new(topic: &TopicName) -> TopicConfig {
    let time = (!is_persistent(topic)).then_some(Keep::UpTo(NON_PERSISTENT_RETENTION));
    TopicConfig { retention: Retention { time, ..Retention::default() }, ..TopicConfig::default() }
}

/// Creates the topic if it is missing, and gives those that hold its records: itself, or its partitions.
pub(crate) async fn open(broker: &Broker, topic: &TopicName) -> Result<Vec<TopicName>> {
    let partitions = broker.partitions(topic).await?;
    if partitions.is_none() {
        broker.create_for_use(topic, settings_of_new(topic)).await?;
    }
    holders(topic, partitions.unwrap_or(0))
}

/// As [`open`], for the binary protocol, where clients turn to each partition themselves.
pub(crate) async fn open_one(broker: &Broker, topic: &TopicName) -> Outcome {
    match open(broker, topic).await?.contains(topic) {
        true => Ok(()),
        false => Err(Refusal::not_allowed(format!("{topic} is partitioned: connect to its partitions"))),
    }
}
