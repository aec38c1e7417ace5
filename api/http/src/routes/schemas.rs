//! A topic's schema and its versions.

use axum::Json;
use axum::http::StatusCode;
use esker_client::wire::{SchemaDescription, SchemaList, SchemaRequest};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use crate::failure::Answer;
use crate::request::body::Document;
use crate::request::{NoParams, Params, Topic, TopicPath};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct VersionParams {
    /// Default: the latest.
    version: Option<u32>,
}

/// Add a version of a topic's schema
#[utoipa::path(put, path = "/v1/topics/{tenant}/{namespace}/{topic}/schema", tag = "schemas", params(TopicPath),
    request_body = SchemaRequest,
    responses(
        (status = 200, description = "The new version, or the one with this definition", body = SchemaDescription),
        (status = 409, description = "It is not compatible with an earlier version"),
    ))]
pub(super) async fn put_schema(
    Shared(server): Shared,
    Topic(topic): Topic,
    _: NoParams,
    Document(request): Document<SchemaRequest>,
) -> Answer<Json<SchemaDescription>> {
    let (definition, compatibility) = request.into_parts()?;
    Ok(Json(server.broker.set_schema(&topic, definition, compatibility).await?.try_into()?))
}

/// Get a version of a topic's schema
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}/{topic}/schema", tag = "schemas",
    params(TopicPath, VersionParams),
    responses(
        (status = 200, description = "The version", body = SchemaDescription),
        (status = 404, description = "No such topic, schema or version"),
    ))]
pub(super) async fn get_schema(
    Shared(server): Shared,
    Topic(topic): Topic,
    Params(params): Params<VersionParams>,
) -> Answer<Json<SchemaDescription>> {
    Ok(Json(server.broker.schema(&topic, params.version).await?.try_into()?))
}

/// Delete every version of a topic's schema
#[utoipa::path(delete, path = "/v1/topics/{tenant}/{namespace}/{topic}/schema", tag = "schemas", params(TopicPath),
    responses(
        (status = 204, description = "Deleted"),
        (status = 404, description = "No such topic or schema"),
    ))]
pub(super) async fn delete_schema(Shared(server): Shared, Topic(topic): Topic, _: NoParams) -> Answer<StatusCode> {
    server.broker.delete_schema(&topic).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the versions of a topic's schema
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}/{topic}/schema/versions", tag = "schemas",
    params(TopicPath),
    responses(
        (status = 200, description = "Every version, without its definition", body = SchemaList),
        (status = 404, description = "No such topic"),
    ))]
pub(super) async fn list_schemas(Shared(server): Shared, Topic(topic): Topic, _: NoParams) -> Answer<Json<SchemaList>> {
    Ok(Json(server.broker.schema_versions(&topic).await?.into()))
}
