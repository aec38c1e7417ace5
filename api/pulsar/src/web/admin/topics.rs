//! Listing, creating and deleting topics; their partitions, offload and compaction.

use axum::http::Uri;
use axum::routing::{get, put};
use axum::{Json, Router};
use esker_broker::Broker;
use esker_types::{ConfigChange, Error, Result, TopicConfig, TopicName};
use serde_json::{Value, json};

use super::subscriptions::subscriptions_of;
use super::{holders, partitions};
use crate::web::request::{Answer, DONE, Document, Given, Topic, conflict};
use crate::web::{Routes, Shared, TOPIC};
use crate::wire::MessageId;
use crate::{names, positions};

pub(super) fn routes() -> Routes {
    Router::new()
        .route("/namespaces/{tenant}/{namespace}/topics", get(list))
        .route("/{domain}/{tenant}/{namespace}", get(list))
        .route("/{domain}/{tenant}/{namespace}/partitioned", get(list))
        .route(&format!("/{TOPIC}"), put(create).delete(delete))
        .route(
            &format!("/{TOPIC}/partitions"),
            get(metadata).put(create_partitioned).post(add_partitions).delete(delete),
        )
        .route(&format!("/{TOPIC}/lastMessageId"), get(last_id))
        .route(&format!("/{TOPIC}/offload"), get(offload_status).put(offload))
        .route(&format!("/{TOPIC}/compaction"), get(compaction_status).put(compact))
}

async fn list(Shared(adapter): Shared, given: Given, uri: Uri) -> Answer<Json<Vec<String>>> {
    let wants_persistent = match (given.text("domain"), given.text("mode")) {
        ("persistent", _) | ("", "" | "PERSISTENT") => Some(true),
        ("non-persistent", _) | ("", "NON_PERSISTENT") => Some(false),
        ("", "ALL") => None,
        _ => return Err(super::unknown_route(&uri)),
    };
    let namespace = given.namespace()?;
    let (plain, partitioned) = names::list(&adapter.broker, &namespace).await?;
    if plain.is_empty() {
        adapter.broker.directory().await?.policies(&namespace)?;
    }
    let wants_partitioned = uri.path().split('/').nth(4) == Some("partitioned");
    let mut topics = if wants_partitioned { partitioned } else { plain };
    topics.retain(|topic| wants_persistent.is_none_or(|wanted| wanted == names::is_persistent(topic)));
    Ok(Json(topics.iter().map(names::url_of).collect()))
}

async fn create_with(broker: &Broker, topic: &TopicName, partitions: Option<u32>) -> Answer {
    match broker.create(topic, TopicConfig { partitions, ..names::settings_of_new(topic) }).await? {
        true => DONE,
        false => Err(conflict(format!("{} exists already", names::url_of(topic))).into()),
    }
}

async fn create(Shared(adapter): Shared, Topic(topic): Topic) -> Answer {
    create_with(&adapter.broker, &topic, None).await
}

async fn create_partitioned(Shared(adapter): Shared, Topic(topic): Topic, Document(body): Document<Value>) -> Answer {
    // Newer tools send the count inside the topic's metadata.
    let count = body.get("partitions").unwrap_or(&body).as_u64().and_then(|count| u32::try_from(count).ok());
    let count = count.ok_or_else(|| Error::invalid("the body must be the number of partitions"))?;
    create_with(&adapter.broker, &topic, Some(count)).await
}

/// Clients find the new partitions later, so these get the subscriptions of the first before any record.
async fn add_partitions(Shared(adapter): Shared, Topic(topic): Topic, Document(count): Document<u32>) -> Answer {
    let broker = &adapter.broker;
    if partitions(broker, &topic).await? == 0 {
        return Err(conflict(format!("{} is not partitioned", names::url_of(&topic))).into());
    }
    broker.configure(&topic, ConfigChange::Merge(TopicConfig { partitions: Some(count), ..<_>::default() })).await?;
    let all = holders(broker, &topic).await?;
    for subscription in subscriptions_of(broker, &all[0]).await? {
        super::subscriptions::ensure(broker, &all, subscription.name().name.as_str(), &MessageId::none()).await?;
    }
    DONE
}

async fn metadata(Shared(adapter): Shared, Topic(topic): Topic, given: Given) -> Answer<Json<Value>> {
    let count = match given.is("checkAllowAutoCreation") {
        true => adapter.broker.partitions(&topic).await?.unwrap_or(0),
        false => partitions(&adapter.broker, &topic).await?,
    };
    Ok(Json(json!({ "partitions": count, "deleted": false })))
}

async fn check_unused(broker: &Broker, topic: &TopicName) -> Result<()> {
    for holder in holders(broker, topic).await? {
        let mut is_used = !broker.writers(&holder).await?.is_empty();
        for subscription in subscriptions_of(broker, &holder).await? {
            is_used |= !subscription.describe().await?.consumers.is_empty();
        }
        if is_used {
            let name = names::url_of(&holder);
            return Err(Error::invalid(format!("{name} has producers or consumers; close them, or give force=true")));
        }
    }
    Ok(())
}

async fn delete(Shared(adapter): Shared, Topic(topic): Topic, given: Given, uri: Uri) -> Answer {
    let (broker, means_partitioned) = (&adapter.broker, uri.path().split('/').nth(5).is_some());
    if (partitions(broker, &topic).await? > 0) != means_partitioned {
        let (is, path) = if means_partitioned { ("is not", "without") } else { ("is", "with") };
        return Err(
            conflict(format!("{} {is} partitioned: delete it {path} /partitions", names::url_of(&topic))).into()
        );
    }
    if !given.is("force") {
        check_unused(broker, &topic).await?;
    }
    broker.delete(&topic).await?;
    DONE
}

pub(super) async fn check_unpartitioned(broker: &Broker, topic: &TopicName) -> Result<()> {
    match partitions(broker, topic).await? {
        0 => Ok(()),
        _ => Err(Error::invalid(format!("{} is partitioned: ask one of its partitions", names::url_of(topic)))),
    }
}

fn id_body(id: &MessageId) -> Value {
    let mut body = json!({ "ledgerId": id.ledger, "entryId": id.entry, "partitionIndex": id.partition.unwrap_or(-1) });
    id.batch_index.into_iter().for_each(|index| body["batchIndex"] = index.into());
    body
}

async fn last_id(Shared(adapter): Shared, Topic(topic): Topic) -> Answer<Json<Value>> {
    check_unpartitioned(&adapter.broker, &topic).await?;
    let last = positions::last_id(&adapter.broker, &topic, adapter.broker.offsets(&topic).await?).await?;
    Ok(Json(id_body(&last.unwrap_or_else(MessageId::none))))
}

/// Whatever id it is given, it answers once all records are in the bucket.
async fn offload(Shared(adapter): Shared, Topic(topic): Topic, Document(_): Document<Value>) -> Answer {
    adapter.broker.offload(&topic).await?;
    DONE
}

async fn offload_status(Shared(adapter): Shared, Topic(topic): Topic) -> Answer<Json<Value>> {
    let offloaded = adapter.broker.describe(&topic).await?.offloaded_offset;
    let first = id_body(&MessageId::of_entry(offloaded, names::partition_of(&topic)));
    let status = if offloaded.0 == 0 { "NOT_RUN" } else { "SUCCESS" };
    Ok(Json(json!({ "status": status, "lastError": "", "firstUnoffloadedMessage": first })))
}

/// A compacted read works out its own view when it starts, so a topic is always as compact as this could make it.
async fn compact(Shared(adapter): Shared, Topic(topic): Topic) -> Answer {
    partitions(&adapter.broker, &topic).await?;
    DONE
}

async fn compaction_status(Shared(adapter): Shared, Topic(topic): Topic) -> Answer<Json<Value>> {
    partitions(&adapter.broker, &topic).await?;
    Ok(Json(json!({ "status": "SUCCESS", "lastError": "" })))
}
