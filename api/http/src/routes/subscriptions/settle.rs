//! Acknowledging, refusing and extending deliveries.

use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use esker_broker::{Broker, Subscription};
use esker_client::wire::{AckRequest, ExtendRequest, NackRequest, StaleAnswer};
use esker_types::{Result, limits};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::decode::settlement::Settlement;
use crate::decode::{by_size, json};
use crate::failure::Answer;
use crate::request::{NoParams, Params, Share, Subscribed, body};
use crate::routes::Shared;

async fn settle(
    broker: &Broker,
    subscription: &Subscription,
    headers: &HeaderMap,
    request: Body,
    parse: impl FnOnce(&[u8]) -> Result<Settlement> + Send + 'static,
) -> Answer<Json<StaleAnswer>> {
    let mut share = Share::for_acks(broker);
    // The most ids that one receive gives can be far more than a document.
    let text = body::json_text(headers, request, limits::REQUEST_BYTES, &mut share).await?;
    let settlement = by_size(text.len(), move || parse(&text)).await?;
    Ok(Json(settlement.apply(subscription).await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct AckParams {
    /// The ack takes effect with this transaction's commit. Until then the records go to no consumer.
    transaction: Option<String>,
}

/// Acknowledge records
///
/// A repeated ack is harmless, and one that comes after its timeout still counts.
#[utoipa::path(post, path = "/{name}/ack", tag = "subscriptions", params(AckParams), request_body = AckRequest, responses(
    (status = 200, description = "The acknowledgement is durable", body = StaleAnswer),
    (status = 404, description = "No such subscription"),
    (status = 409, description = "The transaction has ended, or a record is acknowledged already or in another"),
    (status = 413, description = "Too many records are named"),
    (status = 416, description = "An offset is past the end; nothing was acknowledged"),
))]
pub(super) async fn ack(
    Shared(server): Shared,
    Subscribed(subscription): Subscribed,
    Params(params): Params<AckParams>,
    headers: HeaderMap,
    request: Body,
) -> Answer<Json<StaleAnswer>> {
    let transaction = params.transaction.as_deref().map(str::parse).transpose()?;
    settle(&server.broker, &subscription, &headers, request, move |text| {
        Settlement::ack(json::document(text)?, transaction)
    })
    .await
}

/// Have records delivered again
#[utoipa::path(post, path = "/{name}/nack", tag = "subscriptions", request_body = NackRequest, responses(
    (status = 200, description = "They are no longer in flight", body = StaleAnswer),
    (status = 404, description = "No such subscription"),
    (status = 413, description = "Too many records are named"),
))]
pub(super) async fn nack(
    Shared(server): Shared,
    Subscribed(subscription): Subscribed,
    _: NoParams,
    headers: HeaderMap,
    request: Body,
) -> Answer<Json<StaleAnswer>> {
    settle(&server.broker, &subscription, &headers, request, |text| Settlement::nack(json::document(text)?)).await
}

/// Put off the ack timeout of records in flight
#[utoipa::path(post, path = "/{name}/extend", tag = "subscriptions", request_body = ExtendRequest, responses(
    (status = 200, description = "All but the stale ones are extended", body = StaleAnswer),
    (status = 404, description = "No such subscription"),
    (status = 413, description = "Too many records are named"),
))]
pub(super) async fn extend(
    Shared(server): Shared,
    Subscribed(subscription): Subscribed,
    _: NoParams,
    headers: HeaderMap,
    request: Body,
) -> Answer<Json<StaleAnswer>> {
    settle(&server.broker, &subscription, &headers, request, |text| Settlement::extend(json::document(text)?)).await
}
