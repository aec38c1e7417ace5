//! The requests that concern no producer and no consumer.

use esker_broker::Broker;
use esker_types::Namespace;

use crate::refusal::{Outcome, Refusal};
use crate::wire::{
    GetOrCreateSchema, GetPartitions, GetSchema, GetTopics, LookedUp, Lookup, Partitions, SchemaFound,
    SchemaRegistered, ServerError, Topics,
};
use crate::{names, schemas};

const CONNECT: i32 = 1;
const FAILED: i32 = 2;

/// Any broker serves any topic, so the client is told to stay with the address that it was given. That holds behind
/// a load balancer, or a port mapping, without the broker knowing of either.
pub(super) fn look_up(Lookup { topic, request }: Lookup, own_url: &str) -> LookedUp {
    let answer = LookedUp { request, ..LookedUp::default() };
    match names::topic(&topic).map_err(Refusal::fields) {
        Ok(_) => LookedUp {
            url: Some(own_url.to_owned()),
            // Also without TLS here, for a client whose TLS ends at a load balancer.
            tls_url: Some(own_url.replace("pulsar://", "pulsar+ssl://")),
            outcome: Some(CONNECT),
            is_authoritative: Some(true),
            is_behind_service_url: Some(true),
            ..answer
        },
        Err((error, message)) => LookedUp { outcome: Some(FAILED), error, message, ..answer },
    }
}

pub(super) async fn partitions(
    broker: &Broker,
    GetPartitions { topic, request, may_create }: GetPartitions,
) -> Partitions {
    let count = async {
        if topic == super::transactions::ASSIGNMENT_TOPIC {
            return Ok(1);
        }
        let count = broker.partitions(&names::topic(&topic)?).await?.or((may_create != Some(false)).then_some(0));
        count.ok_or_else(|| Refusal::new(ServerError::TopicNotFound, "there is no such topic"))
    };
    let answer = Partitions { request, ..Partitions::default() };
    match count.await.map_err(Refusal::fields) {
        Ok(count) => Partitions { partitions: Some(count), has_failed: Some(false), ..answer },
        Err((error, message)) => Partitions { has_failed: Some(true), error, message, ..answer },
    }
}

/// Unfiltered, which every client takes: their patterns are Java's or C++'s.
pub(super) async fn topics(broker: &Broker, asked: &GetTopics) -> Outcome<Topics> {
    let (all, _) = names::list(broker, &asked.namespace.parse::<Namespace>()?).await?;
    let is_wanted = |topic: &&_| asked.mode() == 2 || names::is_persistent(topic) == (asked.mode() == 0);
    let topics: Vec<_> = all.iter().filter(is_wanted).map(names::url_of).collect();
    if topics.iter().map(|topic| topic.len() + 3).sum::<usize>() > crate::wire::MESSAGE_BYTES {
        return Err(Refusal::not_allowed(format!(
            "the {} topics of {} do not fit a frame",
            topics.len(),
            asked.namespace
        )));
    }
    Ok(Topics { request: asked.request, topics })
}

pub(super) async fn schema(broker: &Broker, GetSchema { request, topic, version }: GetSchema) -> SchemaFound {
    let found = async {
        Outcome::Ok(broker.schema(&names::topic(&topic)?, version.as_deref().and_then(schemas::version_in)).await?)
    };
    let answer = SchemaFound { request, ..SchemaFound::default() };
    match found.await.map_err(Refusal::fields) {
        Ok(found) => SchemaFound {
            schema: Some(schemas::as_pulsar(&found.definition)),
            version: Some(schemas::version_bytes(found.version.into())),
            ..answer
        },
        Err((error, message)) => SchemaFound { error, message, ..answer },
    }
}

pub(super) async fn register_schema(broker: &Broker, asked: GetOrCreateSchema) -> SchemaRegistered {
    let version = async {
        let topic = names::topic(&asked.topic)?;
        names::open(broker, &topic).await?;
        schemas::register(broker, &topic, Some(&asked.schema)).await
    };
    let answer = SchemaRegistered { request: asked.request, ..SchemaRegistered::default() };
    match version.await.map_err(Refusal::fields) {
        Ok(version) => SchemaRegistered { version: Some(version), ..answer },
        Err((error, message)) => SchemaRegistered { error, message, ..answer },
    }
}
