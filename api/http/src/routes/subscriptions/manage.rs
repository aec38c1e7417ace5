//! Creating, describing, listing, moving and deleting subscriptions.

use axum::Json;
use axum::http::StatusCode;
use esker_broker::Subscription;
use esker_client::wire::{
    RedriveAnswer, RedriveRequest, SeekRequest, SkipAnswer, SkipRequest, SubscriptionBody, SubscriptionDescription,
    SubscriptionList,
};
use esker_types::subscription::ChangeMode;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::failure::Answer;
use crate::request::body::Document;
use crate::request::{Names, NoParams, Params, ScopePath, Subscribed};
use crate::routes::Shared;
use crate::routes::topics::ListParams;

type Described = Answer<Json<SubscriptionDescription>>;

/// List subscriptions
#[utoipa::path(get, path = "/", tag = "subscriptions", params(ListParams), responses(
    (status = 200, description = "One page of names", body = SubscriptionList),
    (status = 404, description = "No such topic"),
))]
pub(super) async fn list_subscriptions(
    Shared(server): Shared,
    Names(path): Names<ScopePath>,
    Params(params): Params<ListParams>,
) -> Answer<Json<SubscriptionList>> {
    let scope = path.scope()?;
    let page = server.broker.subscriptions(&scope, params.after.as_deref(), params.limit()).await?;
    Ok(Json(SubscriptionList::from_page(page, &scope)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct PutParams {
    /// Leave a subscription that exists as it is. It must have the `type`, if that is given.
    if_missing: Option<bool>,
}

/// Create a subscription, or replace its settings
///
/// Creates the topics that it names, if they are missing.
#[utoipa::path(put, path = "/{name}", tag = "subscriptions", params(PutParams),
    request_body = Option<SubscriptionBody>,
    responses((status = 200, description = "The subscription", body = SubscriptionDescription)))]
pub(super) async fn put_subscription(
    Subscribed(subscription): Subscribed,
    Params(params): Params<PutParams>,
    Document(settings): Document<SubscriptionBody>,
) -> Described {
    let mode = if params.if_missing == Some(true) { ChangeMode::Ensure } else { ChangeMode::Replace };
    configure(&subscription, settings, mode).await
}

/// Change some of a subscription's settings
#[utoipa::path(patch, path = "/{name}", tag = "subscriptions", request_body = SubscriptionBody, responses(
    (status = 200, description = "The subscription", body = SubscriptionDescription),
    (status = 404, description = "No such subscription"),
))]
pub(super) async fn patch_subscription(
    Subscribed(subscription): Subscribed,
    _: NoParams,
    Document(settings): Document<SubscriptionBody>,
) -> Described {
    configure(&subscription, settings, ChangeMode::Merge).await
}

async fn configure(subscription: &Subscription, settings: SubscriptionBody, mode: ChangeMode) -> Described {
    let change = settings.into_change(mode, &subscription.name().scope.namespace())?;
    Ok(Json(subscription.configure(&change).await?.into()))
}

/// Describe a subscription
#[utoipa::path(get, path = "/{name}", tag = "subscriptions", responses(
    (status = 200, description = "The subscription", body = SubscriptionDescription),
    (status = 404, description = "No such subscription"),
))]
pub(super) async fn describe_subscription(Subscribed(subscription): Subscribed, _: NoParams) -> Described {
    Ok(Json(subscription.describe().await?.into()))
}

/// Delete a subscription
///
/// Its records stay in their topics, and its dead letters in theirs.
#[utoipa::path(delete, path = "/{name}", tag = "subscriptions", responses(
    (status = 204, description = "Deleted"),
    (status = 404, description = "No such subscription"),
))]
pub(super) async fn delete_subscription(Subscribed(subscription): Subscribed, _: NoParams) -> Answer<StatusCode> {
    subscription.delete().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Move a subscription to a position
///
/// Everything before it counts as acknowledged, and everything from there on as never delivered.
#[utoipa::path(post, path = "/{name}/seek", tag = "subscriptions", request_body = SeekRequest, responses(
    (status = 200, description = "The subscription", body = SubscriptionDescription),
    (status = 404, description = "No such subscription"),
    (status = 416, description = "The offset has expired, or is past the end"),
))]
pub(super) async fn seek(
    Subscribed(subscription): Subscribed,
    _: NoParams,
    Document(request): Document<SeekRequest>,
) -> Described {
    subscription.seek(&request.to.0).await?;
    Ok(Json(subscription.describe().await?.into()))
}

/// Pass over records of the backlog
#[utoipa::path(post, path = "/{name}/skip", tag = "subscriptions", request_body = SkipRequest, responses(
    (status = 200, description = "How many were unacknowledged", body = SkipAnswer),
    (status = 404, description = "No such subscription"),
    (status = 416, description = "The offset has expired, or is past the end"),
))]
pub(super) async fn skip(
    Subscribed(subscription): Subscribed,
    _: NoParams,
    Document(request): Document<SkipRequest>,
) -> Answer<Json<SkipAnswer>> {
    Ok(Json(SkipAnswer { skipped: subscription.skip(&request.try_into()?).await? }))
}

/// Send a subscription's dead letters back to it
#[utoipa::path(post, path = "/{name}/redrive", tag = "subscriptions", request_body = Option<RedriveRequest>, responses(
    (status = 200, description = "How many were sent back", body = RedriveAnswer),
    (status = 404, description = "No such subscription"),
))]
pub(super) async fn redrive(
    Subscribed(subscription): Subscribed,
    _: NoParams,
    Document(request): Document<RedriveRequest>,
) -> Answer<Json<RedriveAnswer>> {
    Ok(Json(RedriveAnswer { redriven: subscription.redrive(request.limit).await? }))
}
