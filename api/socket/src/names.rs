//! Other protocols' names as Esker's, and the topics that they stand for.

use std::fmt::Write;

use esker_broker::Broker;
use esker_types::{Namespace, Result, TopicName, limits};

/// Each byte that Esker does not take in a name becomes `=` and two hexadecimal digits.
pub fn escaped(name: &str) -> String {
    let mut text = String::new();
    for byte in name.bytes().take(limits::NAME_BYTES + 1) {
        match byte.is_ascii_alphanumeric() || b"-_.=:".contains(&byte) {
            true => text.push(byte.into()),
            false => _ = write!(text, "={byte:02X}"),
        }
    }
    text
}

/// For protocols without namespaces. A user's name means nothing unless it has the form `TENANT/NAMESPACE`.
pub fn namespace_of_user(user: &str) -> Result<Namespace> {
    if user.contains('/') { user.parse() } else { Ok(Namespace::default()) }
}

/// Those that hold its records: itself, or its partitions.
pub fn holders(topic: &TopicName, partitions: u32) -> Result<Vec<TopicName>> {
    match partitions {
        0 => Ok(vec![topic.clone()]),
        _ => (0..partitions).map(|partition| topic.partition(partition)).collect(),
    }
}

/// Every topic of the namespace, with the partitioned ones apart. Their partitions are among the former.
pub async fn list(broker: &Broker, namespace: &Namespace) -> Result<(Vec<TopicName>, Vec<TopicName>)> {
    let mut all = Vec::new();
    loop {
        let page = broker.list(namespace, all.last(), limits::LIST_PAGE).await?;
        all.extend(page.topics);
        if !page.more {
            break;
        }
    }
    let mut parents = Vec::new();
    for topic in all.iter().filter(|topic| topic.partition(0).is_ok_and(|first| all.binary_search(&first).is_ok())) {
        if broker.partitions(topic).await?.is_some_and(|count| count > 0) {
            parents.push(topic.clone());
        }
    }
    all.retain(|topic| parents.binary_search(topic).is_err());
    Ok((all, parents))
}

/// Every topic of the namespace but the partitions. A parent comes with `true`.
pub async fn list_whole(broker: &Broker, namespace: &Namespace) -> Result<Vec<(TopicName, bool)>> {
    let (mut plain, parents) = list(broker, namespace).await?;
    plain.retain(|topic| topic.parent().is_none_or(|parent| parents.binary_search(&parent).is_err()));
    Ok(plain.into_iter().map(|topic| (topic, false)).chain(parents.into_iter().map(|topic| (topic, true))).collect())
}
