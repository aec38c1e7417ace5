//! A topic's figures. Those of Pulsar that Esker does not measure, such as rates, are left out.

use std::collections::BTreeMap;

use axum::routing::get;
use axum::{Json, Router};
use esker_broker::Broker;
use esker_types::subscription::{ConsumerInfo, SubscriptionInfo, SubscriptionStats};
use esker_types::{Error, ProducerName, Result, TopicInfo};
use serde_json::{Map, Value, json};

use super::subscriptions::subscriptions_of;
use super::topics::check_unpartitioned;
use crate::consumer::{shown_name, type_name};
use crate::names;
use crate::web::request::{Answer, Given, Topic};
use crate::web::{Routes, Shared, TOPIC};

pub(super) fn routes() -> Routes {
    Router::new()
        .route(&format!("/{TOPIC}/stats"), get(stats))
        .route(&format!("/{TOPIC}/partitioned-stats"), get(partitioned_stats))
        .route(&format!("/{TOPIC}/internalStats"), get(internal_stats))
}

/// Who uses a topic, or all of its partitions.
#[derive(Clone, Default)]
struct Users {
    producers: Vec<ProducerName>,
    subscriptions: BTreeMap<String, SubscriptionInfo>,
}

impl Users {
    async fn of(broker: &Broker, topic: &TopicInfo) -> Result<Self> {
        let mut users = Self { producers: broker.writers(&topic.name).await?, ..Self::default() };
        for subscription in subscriptions_of(broker, &topic.name).await? {
            users.subscriptions.insert(subscription.name().name.to_string(), subscription.describe().await?);
        }
        Ok(users)
    }

    fn add(&mut self, other: Self) {
        self.producers.extend(other.producers);
        for (name, info) in other.subscriptions {
            let Some(sum) = self.subscriptions.get_mut(&name) else {
                self.subscriptions.insert(name, info);
                continue;
            };
            sum.stats += info.stats;
            sum.consumers.extend(info.consumers);
        }
    }

    fn stats(&self, topic: &TopicInfo) -> Value {
        let subscriptions: Map<_, _> =
            self.subscriptions.iter().map(|(name, info)| (name.clone(), subscription(info))).collect();
        json!({
            "msgInCounter": topic.end_offset,
            "msgOutCounter": self.subscriptions.values().map(|info| info.stats.counters.delivered).sum::<u64>(),
            "storageSize": topic.hot_bytes + topic.cold_bytes,
            "offloadedStorageSize": topic.cold_bytes,
            "publishers": Vec::from_iter(self.producers.iter().map(|name| json!({ "producerName": name }))),
            "subscriptions": subscriptions,
            "replication": {},
        })
    }
}

fn subscription(info: &SubscriptionInfo) -> Value {
    let SubscriptionStats { backlog, in_flight, delayed, counters, .. } = info.stats;
    let consumer = |it: &ConsumerInfo| json!({ "consumerName": shown_name(&it.name), "unackedMessages": it.in_flight });
    let active = info.consumers.iter().find(|it| it.active && info.config.kind.has_one_active_consumer());
    json!({
        "type": type_name(info.config.kind),
        "isDurable": true,
        "msgBacklog": backlog,
        "msgBacklogNoDelayed": backlog.saturating_sub(delayed),
        "msgDelayed": delayed,
        "unackedMessages": in_flight,
        "msgOutCounter": counters.delivered,
        "totalMsgExpired": counters.skipped,
        "activeConsumerName": active.map(|it| shown_name(&it.name)),
        "consumers": Vec::from_iter(info.consumers.iter().map(consumer)),
    })
}

async fn stats(Shared(adapter): Shared, Topic(topic): Topic) -> Answer<Json<Value>> {
    check_unpartitioned(&adapter.broker, &topic).await?;
    let info = adapter.broker.describe(&topic).await?;
    Ok(Json(Users::of(&adapter.broker, &info).await?.stats(&info)))
}

async fn partitioned_stats(Shared(adapter): Shared, Topic(topic): Topic, given: Given) -> Answer<Json<Value>> {
    let (info, mut all, mut each) = (adapter.broker.describe(&topic).await?, Users::default(), Map::new());
    if info.partitions.is_empty() {
        return Err(Error::not_found(format!("{} is not partitioned", names::url_of(&topic))).into());
    }
    for partition in &info.partitions {
        let users = Users::of(&adapter.broker, partition).await?;
        if given.text("perPartition") != "false" {
            each.insert(names::url_of(&partition.name), users.stats(partition));
        }
        all.add(users);
    }
    let mut stats = all.stats(&info);
    (stats["metadata"], stats["partitions"]) = (json!({ "partitions": info.partitions.len() }), each.into());
    Ok(Json(stats))
}

/// It counts records where Pulsar counts entries.
async fn internal_stats(Shared(adapter): Shared, Topic(topic): Topic) -> Answer<Json<Value>> {
    check_unpartitioned(&adapter.broker, &topic).await?;
    let info = adapter.broker.describe(&topic).await?;
    let before = |offset: u64| format!("0:{}", offset as i64 - 1);
    let cursor = |(name, info): (String, SubscriptionInfo)| {
        (name, json!({ "markDeletePosition": info.topics.first().map(|it| before(it.next_offset.0)) }))
    };
    let cursors: Map<_, _> = Users::of(&adapter.broker, &info).await?.subscriptions.into_iter().map(cursor).collect();
    let (entries, size) = (info.end_offset.0 - info.start_offset.0, info.hot_bytes + info.cold_bytes);
    Ok(Json(json!({
        "entriesAddedCounter": info.end_offset,
        "numberOfEntries": entries,
        "totalSize": size,
        "lastConfirmedEntry": before(info.end_offset.0),
        "ledgers": [{ "ledgerId": 0, "entries": entries, "size": size, "offloaded": info.hot_bytes == 0 }],
        "cursors": cursors,
    })))
}
