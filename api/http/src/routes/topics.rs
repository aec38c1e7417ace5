//! Creating, describing, listing and deleting topics.

use std::num::NonZeroUsize;

use axum::Json;
use axum::http::StatusCode;
use esker_client::wire::{FileList, NextSequence, TopicDescription, TopicList, TopicSettings};
use esker_types::{ConfigChange, Namespace, limits};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use crate::failure::Answer;
use crate::request::body::Document;
use crate::request::{Names, NoParams, Params, Topic, TopicPath};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct NamespacePath {
    #[param(example = "public")]
    tenant: String,
    #[param(example = "default")]
    namespace: String,
}

impl NamespacePath {
    pub fn parsed(&self) -> esker_types::Result<Namespace> {
        Namespace::new(&self.tenant, &self.namespace)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListParams {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// The most names to give. Default and cap: 1000.
    #[param(value_type = Option<usize>, minimum = 1)]
    limit: Option<NonZeroUsize>,
}

impl ListParams {
    pub fn limit(&self) -> usize {
        self.limit.map_or(usize::MAX, NonZeroUsize::get).min(limits::LIST_PAGE)
    }
}

/// List a namespace's topics
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}", tag = "topics", params(NamespacePath, ListParams),
    responses((status = 200, description = "One page of names", body = TopicList)))]
pub(super) async fn list_topics(
    Shared(server): Shared,
    Names(path): Names<NamespacePath>,
    Params(params): Params<ListParams>,
) -> Answer<Json<TopicList>> {
    let namespace = path.parsed()?;
    let after =
        params.after.as_ref().map(|name| namespace.topic(name)).transpose().map_err(|error| error.at("after"))?;
    Ok(Json(server.broker.list(&namespace, after.as_ref(), params.limit()).await?.into()))
}

/// Create a topic, or replace its settings
#[utoipa::path(put, path = "/v1/topics/{tenant}/{namespace}/{topic}", tag = "topics", params(TopicPath),
    request_body = Option<TopicSettings>,
    responses((status = 200, description = "The topic", body = TopicDescription)))]
pub(super) async fn put_topic(
    Shared(server): Shared,
    Topic(topic): Topic,
    _: NoParams,
    Document(settings): Document<TopicSettings>,
) -> Answer<Json<TopicDescription>> {
    Ok(Json(server.broker.configure(&topic, ConfigChange::Replace(settings.into())).await?.into()))
}

/// Change some of a topic's settings
#[utoipa::path(patch, path = "/v1/topics/{tenant}/{namespace}/{topic}", tag = "topics", params(TopicPath),
    request_body = TopicSettings,
    responses(
        (status = 200, description = "The topic", body = TopicDescription),
        (status = 404, description = "No such topic"),
    ))]
pub(super) async fn patch_topic(
    Shared(server): Shared,
    Topic(topic): Topic,
    _: NoParams,
    Document(settings): Document<TopicSettings>,
) -> Answer<Json<TopicDescription>> {
    Ok(Json(server.broker.configure(&topic, ConfigChange::Merge(settings.into())).await?.into()))
}

/// Describe a topic
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}/{topic}", tag = "topics", params(TopicPath), responses(
    (status = 200, description = "The topic", body = TopicDescription),
    (status = 404, description = "No such topic"),
))]
pub(super) async fn describe_topic(
    Shared(server): Shared,
    Topic(topic): Topic,
    _: NoParams,
) -> Answer<Json<TopicDescription>> {
    Ok(Json(server.broker.describe(&topic).await?.into()))
}

/// Delete a topic with its records and files
#[utoipa::path(delete, path = "/v1/topics/{tenant}/{namespace}/{topic}", tag = "topics", params(TopicPath), responses(
    (status = 204, description = "Deleted"),
    (status = 404, description = "No such topic"),
))]
pub(super) async fn delete_topic(Shared(server): Shared, Topic(topic): Topic, _: NoParams) -> Answer<StatusCode> {
    server.broker.delete(&topic).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Move a topic's records to the bucket now
#[utoipa::path(post, path = "/v1/topics/{tenant}/{namespace}/{topic}/offload", tag = "topics", params(TopicPath),
    responses(
        (status = 200, description = "All earlier records are in the bucket", body = TopicDescription),
        (status = 404, description = "No such topic"),
        (status = 503, description = "The bucket cannot be reached"),
    ))]
pub(super) async fn offload(
    Shared(server): Shared,
    Topic(topic): Topic,
    _: NoParams,
) -> Answer<Json<TopicDescription>> {
    Ok(Json(server.unless_stopping(server.broker.offload(&topic)).await?.into()))
}

/// List a topic's Parquet files
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}/{topic}/files", tag = "topics", params(TopicPath),
    responses(
        (status = 200, description = "The exact files", body = FileList),
        (status = 404, description = "No such topic"),
    ))]
pub(super) async fn list_files(Shared(server): Shared, Topic(topic): Topic, _: NoParams) -> Answer<Json<FileList>> {
    Ok(Json(server.unless_stopping(server.broker.files(&topic)).await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct ProducerPath {
    /// The producer's name.
    name: String,
}

/// The sequence that a producer must send next
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}/{topic}/producers/{name}", tag = "records",
    params(TopicPath, ProducerPath),
    responses(
        (status = 200, description = "The next sequence", body = NextSequence),
        (status = 404, description = "No such topic"),
    ))]
pub(super) async fn next_sequence(
    Shared(server): Shared,
    Topic(topic): Topic,
    Names(producer): Names<ProducerPath>,
    _: NoParams,
) -> Answer<Json<NextSequence>> {
    Ok(Json(NextSequence { next_sequence: server.broker.next_sequence(&topic, &producer.name.parse()?).await? }))
}
