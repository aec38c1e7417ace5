use axum::Json;
use axum::http::StatusCode;
use esker_client::wire::{ConnectorList, ConnectorSettings, JobDescription};
use esker_jobs::Deployment;
use esker_types::job::JobKind::Connector;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Described, JobPath};
use crate::failure::Answer;
use crate::request::body::Document;
use crate::request::{Names, NoParams, Params};
use crate::routes::Shared;
use crate::routes::topics::NamespacePath;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct DeleteParams {
    /// Delete it even if its replication slot cannot be dropped.
    force: Option<bool>,
}

/// A namespace's connectors
#[utoipa::path(get, path = "/v1/connectors/{tenant}/{namespace}", tag = "connectors", params(NamespacePath),
    responses((status = 200, description = "All of them", body = ConnectorList)))]
pub(super) async fn list_connectors(
    Shared(server): Shared,
    Names(path): Names<NamespacePath>,
    _: NoParams,
) -> Answer<Json<ConnectorList>> {
    Ok(Json(ConnectorList { connectors: server.list_jobs(Connector, path).await? }))
}

/// Create a connector, or replace its settings
///
/// The settings are tried against the other side first. It keeps its position, and has the caller's rights from now on.
#[utoipa::path(put, path = "/v1/connectors/{tenant}/{namespace}/{name}", tag = "connectors", params(JobPath),
    request_body = ConnectorSettings, responses(
    (status = 200, description = "The connector", body = JobDescription),
    (status = 403, description = "The server does not allow its host or bucket, or the caller lacks a right"),
))]
pub(super) async fn put_connector(
    Shared(server): Shared,
    Names(path): Names<JobPath>,
    _: NoParams,
    Document(settings): Document<ConnectorSettings>,
) -> Described {
    let (name, is_paused) = (path.of(Connector)?, settings.paused);
    server.deploy_job(&name, Deployment { job: settings.into_job(&name)?, module: None, is_paused }).await
}

/// A connector, and how it fares
#[utoipa::path(get, path = "/v1/connectors/{tenant}/{namespace}/{name}", tag = "connectors", params(JobPath),
    responses((status = 200, description = "The connector", body = JobDescription), (status = 404, description = "No such connector")))]
pub(super) async fn describe_connector(Shared(server): Shared, Names(path): Names<JobPath>, _: NoParams) -> Described {
    server.describe_job(&path.of(Connector)?).await
}

/// Delete a connector, with its position
#[utoipa::path(delete, path = "/v1/connectors/{tenant}/{namespace}/{name}", tag = "connectors", params(JobPath, DeleteParams),
    responses((status = 204, description = "It is gone; its topics stay"), (status = 404, description = "No such connector")))]
pub(super) async fn delete_connector(
    Shared(server): Shared,
    Names(path): Names<JobPath>,
    Params(DeleteParams { force }): Params<DeleteParams>,
) -> Answer<StatusCode> {
    server.delete_job(&path.of(Connector)?, force.unwrap_or(false)).await
}

/// Pause a connector
#[utoipa::path(post, path = "/v1/connectors/{tenant}/{namespace}/{name}/pause", tag = "connectors", params(JobPath),
    responses((status = 200, description = "The connector", body = JobDescription), (status = 404, description = "No such connector")))]
pub(super) async fn pause_connector(Shared(server): Shared, Names(path): Names<JobPath>, _: NoParams) -> Described {
    server.pause_job(&path.of(Connector)?, true).await
}

/// Resume a connector, or have a failing one try again now
#[utoipa::path(post, path = "/v1/connectors/{tenant}/{namespace}/{name}/resume", tag = "connectors", params(JobPath),
    responses((status = 200, description = "The connector", body = JobDescription), (status = 404, description = "No such connector")))]
pub(super) async fn resume_connector(Shared(server): Shared, Names(path): Names<JobPath>, _: NoParams) -> Described {
    server.pause_job(&path.of(Connector)?, false).await
}
