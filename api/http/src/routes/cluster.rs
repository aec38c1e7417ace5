//! The cluster's status, and what an operator can ask of it.

use axum::Json;
use axum::http::StatusCode;
use esker_broker::Traffic;
use esker_client::wire::{ClusterDescription, NodeDescription, PoolDescription, PoolSettings, SplitAnswer};
use esker_types::Error;
use esker_types::usage::Resource;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Shared;
use crate::failure::{Answer, quoted};
use crate::request::body::Document;
use crate::request::{Names, NoParams};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct Named {
    /// As `GET /v1/cluster` gives it. A node can also be named by its address.
    id: String,
}

/// Nodes, shards and their owners
#[utoipa::path(get, path = "/v1/cluster", tag = "cluster",
    responses((status = 200, description = "The cluster", body = ClusterDescription)))]
pub(super) async fn describe_cluster(Shared(server): Shared, _: NoParams) -> Answer<Json<ClusterDescription>> {
    Ok(Json(server.broker.cluster()?.status().await.into()))
}

#[derive(Serialize, ToSchema)]
pub(super) struct TrafficDescription {
    step_seconds: u64,
    /// Nodes that did not answer, whose share is missing.
    silent_nodes: usize,
    /// Oldest first, up to the last that has ended.
    steps: Vec<StepDescription>,
}

/// Totals for one step.
#[derive(Serialize, ToSchema)]
struct StepDescription {
    #[schema(format = DateTime)]
    start: String,
    bytes_in: u64,
    records_in: u64,
    bytes_out: u64,
    records_out: u64,
    /// Rounded up by at most a tenth; null without an append.
    append_p50_seconds: Option<f64>,
    append_p99_seconds: Option<f64>,
}

/// Throughput and append latency of all nodes, over the last quarter of an hour
#[utoipa::path(get, path = "/v1/cluster/traffic", tag = "cluster",
    responses((status = 200, description = "The traffic", body = TrafficDescription)))]
pub(super) async fn traffic(Shared(server): Shared, _: NoParams) -> Answer<Json<TrafficDescription>> {
    let Traffic { step, silent_nodes, steps } = server.broker.cluster()?.traffic().await;
    let steps = steps.into_iter().map(|(start, step)| StepDescription {
        start: start.to_millis_string(),
        bytes_in: step.usage[Resource::BytesIn],
        records_in: step.usage[Resource::RecordsIn],
        bytes_out: step.usage[Resource::BytesOut],
        records_out: step.usage[Resource::RecordsOut],
        append_p50_seconds: step.append_seconds(0.5),
        append_p99_seconds: step.append_seconds(0.99),
    });
    Ok(Json(TrafficDescription { step_seconds: step.as_secs(), silent_nodes, steps: steps.collect() }))
}

/// Start moving all work off a node
#[utoipa::path(put, path = "/v1/cluster/nodes/{id}/drain", tag = "cluster", params(Named), responses(
    (status = 200, description = "The node; it is safe to stop once its state is `drained`", body = NodeDescription),
    (status = 404, description = "No such node"),
))]
pub(super) async fn drain(
    Shared(server): Shared,
    Names(node): Names<Named>,
    _: NoParams,
) -> Answer<Json<NodeDescription>> {
    Ok(Json(server.broker.cluster()?.set_draining(&node.id, true).await?.into()))
}

/// Let a drained node take work again
#[utoipa::path(delete, path = "/v1/cluster/nodes/{id}/drain", tag = "cluster", params(Named), responses(
    (status = 200, description = "The node", body = NodeDescription),
    (status = 404, description = "No such node"),
))]
pub(super) async fn undrain(
    Shared(server): Shared,
    Names(node): Names<Named>,
    _: NoParams,
) -> Answer<Json<NodeDescription>> {
    Ok(Json(server.broker.cluster()?.set_draining(&node.id, false).await?.into()))
}

/// Create a pool of bookies, or set its write and ack quorum
#[utoipa::path(put, path = "/v1/cluster/pools/{id}", tag = "cluster", params(Named), request_body = PoolSettings,
    responses(
        (status = 200, description = "The pool; new segments follow it", body = PoolDescription),
            ))]
pub(super) async fn set_pool(
    Shared(server): Shared,
    Names(pool): Names<Named>,
    _: NoParams,
    Document(PoolSettings { write_quorum, ack_quorum, shards }): Document<PoolSettings>,
) -> Answer<Json<PoolDescription>> {
    server.broker.cluster()?.set_pool(&pool.id, write_quorum, ack_quorum, shards).await?;
    Ok(Json(PoolDescription { name: pool.id, write_quorum, ack_quorum }))
}

/// Give half of a shard's slots to a new shard
#[utoipa::path(post, path = "/v1/cluster/shards/{id}/split", tag = "cluster", params(Named), responses(
    (status = 200, description = "The shard is split", body = SplitAnswer),
    (status = 404, description = "No such shard"),
))]
pub(super) async fn split(
    Shared(server): Shared,
    Names(shard): Names<Named>,
    _: NoParams,
) -> Answer<Json<SplitAnswer>> {
    let id = shard.id.parse().map_err(|_| Error::invalid(format!("{} is not a shard's id", quoted(&shard.id))))?;
    Ok(Json(SplitAnswer { new_shard: server.broker.cluster()?.split(id).await?.to_string() }))
}

/// Move every topic's records to the bucket now
#[utoipa::path(post, path = "/v1/cluster/offload", tag = "cluster", responses(
    (status = 204, description = "The bucket alone holds everything acknowledged before the request"),
    (status = 503, description = "The bucket cannot be reached"),
))]
pub(super) async fn offload_cluster(Shared(server): Shared, _: NoParams) -> Answer<StatusCode> {
    server.unless_stopping(server.broker.cluster()?.offload()).await?;
    Ok(StatusCode::NO_CONTENT)
}
