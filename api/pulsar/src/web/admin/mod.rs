//! The part of `/admin/v2` that everyday scripts use.

mod policies;
mod schemas;
mod stats;
mod subscriptions;
mod tenants;
mod topics;

use axum::http::{StatusCode, Uri};
use axum::routing::get;
use axum::{Json, Router};
use esker_broker::Broker;
use esker_types::{Error, Result, TopicName, quoted};

pub(super) use self::schemas::SchemaBody;
use super::request::{Answer, Failure};
use super::{Routes, Shared};
use crate::names;

/// Pulsar names its clusters, and scripts pass the name on.
const CLUSTER: &str = "esker";

pub(super) fn routes() -> Routes {
    Router::new()
        .route("/clusters", get(async || Json([CLUSTER])))
        .route("/brokers/health", get(health))
        .route("/brokers/ready", get(health))
        .route("/brokers/version", get(async || env!("CARGO_PKG_VERSION")))
        .merge(tenants::routes())
        .merge(policies::routes())
        .merge(topics::routes())
        .merge(stats::routes())
        .merge(subscriptions::routes())
        .merge(schemas::routes())
        .fallback(async |uri: Uri| unknown_route(&uri))
}

pub(super) fn unknown_route(uri: &Uri) -> Failure {
    Failure(StatusCode::NOT_FOUND, format!("Esker does not serve {} of Pulsar's API", quoted(uri.path())))
}

async fn health(Shared(adapter): Shared) -> Answer<&'static str> {
    Ok(adapter.broker.readiness().map(|()| "ok")?)
}

/// The topics that hold the records of one that has to exist: itself, or its partitions.
async fn holders(broker: &Broker, topic: &TopicName) -> Result<Vec<TopicName>> {
    names::holders(topic, partitions(broker, topic).await?)
}

async fn partitions(broker: &Broker, topic: &TopicName) -> Result<u32> {
    broker
        .partitions(topic)
        .await?
        .ok_or_else(|| Error::not_found(format!("there is no topic {}", names::url_of(topic))))
}
