//! Geo-replication: links to other clusters, a topic's home, and what other clusters send.

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use esker_broker::LinkStatus;
use esker_client::wire::{HomeAnswer, HomeRequest, LinkDescription, LinkList, LinkSettings, media};
use esker_types::link::Link;
use esker_types::{Error, limits};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use crate::failure::Answer;
use crate::request::body::{self, Document};
use crate::request::{Names, NoParams, Params, Share, Topic, TopicPath};

type Described = Answer<Json<LinkDescription>>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct LinkPath {
    /// The other cluster's `--cluster`.
    #[param(example = "west")]
    cluster: String,
}

fn described((name, LinkStatus { link, lag, groups }): (String, LinkStatus)) -> LinkDescription {
    LinkDescription::new(name, link, lag, groups)
}

/// This cluster's links, with their lag
#[utoipa::path(get, path = "/v1/links", tag = "replication",
    responses((status = 200, description = "The links", body = LinkList)))]
pub(super) async fn list_links(Shared(server): Shared, _: NoParams) -> Answer<Json<LinkList>> {
    let links = server.broker.links().await?.into_iter().map(described).collect();
    Ok(Json(LinkList { cluster: server.broker.cluster_name().to_owned(), links }))
}

/// A link, with its lag
#[utoipa::path(get, path = "/v1/links/{cluster}", tag = "replication", params(LinkPath), responses(
    (status = 200, description = "The link", body = LinkDescription),
    (status = 404, description = "No such link"),
))]
pub(super) async fn describe_link(
    Shared(server): Shared,
    Names(LinkPath { cluster }): Names<LinkPath>,
    _: NoParams,
) -> Described {
    let status = server.broker.link(&cluster).await?;
    Ok(Json(described((cluster, status))))
}

/// Create a link to another cluster, or replace its settings
#[utoipa::path(put, path = "/v1/links/{cluster}", tag = "replication", params(LinkPath), request_body = LinkSettings,
    responses((status = 200, description = "The link; the other cluster may not have answered yet", body = LinkDescription)))]
pub(super) async fn put_link(
    server: Shared,
    path: Names<LinkPath>,
    none: NoParams,
    Document(settings): Document<LinkSettings>,
) -> Described {
    server.0.broker.set_link(&path.0.cluster, |_| Some(settings.clone().applied_to(Link::default()))).await?;
    describe_link(server, path, none).await
}

/// Change some of a link's settings, as to pause it
#[utoipa::path(patch, path = "/v1/links/{cluster}", tag = "replication", params(LinkPath), request_body = LinkSettings,
    responses((status = 200, description = "The link", body = LinkDescription), (status = 404, description = "No such link")))]
pub(super) async fn patch_link(
    server: Shared,
    path: Names<LinkPath>,
    none: NoParams,
    Document(settings): Document<LinkSettings>,
) -> Described {
    server.0.broker.set_link(&path.0.cluster, |link| Some(settings.clone().applied_to(link?.clone()))).await?;
    describe_link(server, path, none).await
}

/// Delete a link
#[utoipa::path(delete, path = "/v1/links/{cluster}", tag = "replication", params(LinkPath), responses(
    (status = 204, description = "Nothing more is sent"),
    (status = 404, description = "No such link"),
))]
pub(super) async fn delete_link(
    Shared(server): Shared,
    Names(path): Names<LinkPath>,
    _: NoParams,
) -> Answer<StatusCode> {
    server.broker.delete_link(&path.cluster).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The cluster that takes the writes of a topic with key versions
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}/{topic}/home", tag = "replication", params(TopicPath),
    responses((status = 200, description = "Its home", body = HomeAnswer), (status = 404, description = "No such topic")))]
pub(super) async fn home(Shared(server): Shared, Topic(topic): Topic, _: NoParams) -> Answer<Json<HomeAnswer>> {
    Ok(Json(HomeAnswer { cluster: server.broker.home(&topic).await? }))
}

/// Move the home of a topic with key versions
///
/// Ask its present home. Writes stop there at once, and start in the new home when that has every record.
#[utoipa::path(put, path = "/v1/topics/{tenant}/{namespace}/{topic}/home", tag = "replication", params(TopicPath),
    request_body = HomeRequest,
    responses((status = 200, description = "Its home", body = HomeAnswer), (status = 404, description = "No such topic")))]
pub(super) async fn move_home(
    Shared(server): Shared,
    Topic(topic): Topic,
    _: NoParams,
    Document(HomeRequest { cluster, force }): Document<HomeRequest>,
) -> Answer<Json<HomeAnswer>> {
    Ok(Json(HomeAnswer { cluster: server.broker.move_home(&topic, &cluster, force).await? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ShipmentParams {
    /// The bytes of memory that it takes once it is unpacked.
    weight: usize,
}

/// What another cluster's link sends; not for clients
#[utoipa::path(post, path = "/v1/replication", tag = "replication", params(ShipmentParams),
    request_body(description = "A shipment", content(("application/octet-stream"))),
    responses((status = 200, description = "The outcome of each item", content(("application/octet-stream")))))]
pub(super) async fn receive_shipment(
    Shared(server): Shared,
    Params(ShipmentParams { weight }): Params<ShipmentParams>,
    headers: HeaderMap,
    request: Body,
) -> Answer<impl IntoResponse> {
    if weight > limits::REQUEST_BYTES {
        return Err(Error::too_large("the shipment is too large once it is unpacked").into());
    }
    // All in one step. Were it to queue again for more, later shipments could take the memory and then wait for this one.
    let mut share = Share::with_allowance(&server.broker);
    share.grow_to(weight.max(request.size_hint().lower().min(limits::REQUEST_BYTES as u64) as usize)).await?;
    let packed = body::read(&headers, request, "the shipment", limits::REQUEST_BYTES, &mut share).await?;
    let receipt = server.broker.receive_shipment(packed, weight).await?;
    Ok(([(CONTENT_TYPE, media::BYTES)], receipt))
}
