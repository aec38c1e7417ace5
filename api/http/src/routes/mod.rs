//! The table of routes. The OpenAPI file is generated from it, so neither can miss the other's.

mod access;
mod append;
mod cluster;
mod console;
mod iceberg;
mod jobs;
mod keys;
mod links;
mod openapi;
mod page;
mod read;
mod schemas;
mod service;
mod source;
mod sql;
mod subscriptions;
mod tenancy;
mod topics;
mod transactions;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use axum::body::HttpBody;
use axum::extract::{FromRequestParts, MatchedPath, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{Extension, Router};
use esker_broker::Broker;
use esker_types::Error;
use tracing::Instrument;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::authentication::authenticate;
use crate::failure::{Failure, quoted};
use crate::origins::{self, Origins};
use crate::server::Server;
use crate::{spans, websocket};

/// The server, with a broker that acts as the request's caller.
pub(crate) struct Shared(pub(crate) Arc<Server>);

impl FromRequestParts<Arc<Server>> for Shared {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Server>) -> Result<Self, Infallible> {
        Ok(Self(match parts.extensions.get::<Broker>() {
            Some(caller) => Arc::new(Server { broker: caller.clone(), ..Server::clone(shared) }),
            None => shared.clone(),
        }))
    }
}

pub(crate) fn router(server: Arc<Server>, others: Router, origins: Origins) -> io::Result<Router> {
    let (router, description) = OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(console::page))
        .routes(routes!(console::file))
        .routes(routes!(service::health))
        .routes(routes!(service::readiness))
        .routes(routes!(service::metrics))
        .routes(routes!(openapi::openapi))
        .routes(routes!(tenancy::list_tenants))
        .routes(routes!(tenancy::put_tenant, tenancy::patch_tenant, tenancy::describe_tenant, tenancy::delete_tenant))
        .routes(routes!(tenancy::usage))
        .routes(routes!(tenancy::put_namespace, tenancy::patch_namespace))
        .routes(routes!(tenancy::describe_namespace, tenancy::delete_namespace))
        .routes(routes!(access::list_roles))
        .routes(routes!(access::put_role, access::delete_role))
        .routes(routes!(access::revoke_tokens))
        .routes(routes!(access::ticket))
        .routes(routes!(topics::list_topics))
        .routes(routes!(topics::put_topic, topics::patch_topic, topics::describe_topic, topics::delete_topic))
        .routes(routes!(append::append, read::read))
        .routes(routes!(keys::latest, keys::erase))
        .routes(routes!(keys::latest_by_parameter, keys::erase_by_parameter))
        .routes(routes!(schemas::put_schema, schemas::get_schema, schemas::delete_schema))
        .routes(routes!(schemas::list_schemas))
        .routes(routes!(topics::offload))
        .routes(routes!(topics::list_files))
        .routes(routes!(topics::next_sequence))
        .routes(routes!(websocket::routes::websocket))
        .routes(routes!(websocket::routes::websocket_of_namespace))
        .merge(subscriptions::router())
        .routes(routes!(transactions::begin))
        .routes(routes!(transactions::describe_transaction))
        .routes(routes!(transactions::commit))
        .routes(routes!(transactions::abort))
        .routes(routes!(sql::query))
        .merge(jobs::router())
        .routes(routes!(links::list_links))
        .routes(routes!(links::put_link, links::patch_link, links::describe_link, links::delete_link))
        .routes(routes!(links::home, links::move_home))
        .routes(routes!(links::receive_shipment))
        .routes(routes!(cluster::describe_cluster))
        .routes(routes!(cluster::traffic))
        .routes(routes!(cluster::drain, cluster::undrain))
        .routes(routes!(cluster::set_pool))
        .routes(routes!(cluster::split))
        .routes(routes!(cluster::offload_cluster))
        .split_for_parts();
    Ok(router
        .nest("/iceberg", iceberg::router())
        .merge(others.with_state(()))
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(Extension(openapi::Document::of(&description)?))
        .layer(from_fn_with_state(server.broker.clone(), authenticate))
        .layer(from_fn_with_state(Arc::new(origins), origins::guard))
        .layer(from_fn_with_state(server.clone(), around_each))
        .with_state(server))
}

async fn unknown_route(uri: Uri) -> Failure {
    let path = quoted(uri.path());
    let advice = if uri.path().contains("/subscription") {
        "a subscription is at /v1/topics/TENANT/NAMESPACE/TOPIC/subscriptions/NAME, \
         its WebSocket at …/TOPIC/ws?subscription=NAME"
    } else {
        "a topic is at /v1/topics/TENANT/NAMESPACE/TOPIC"
    };
    Error::not_found(format!("there is no route {path}: {advice}, and /openapi.json lists every route")).into()
}

async fn wrong_method(method: Method) -> Failure {
    let message = format!("this route does not take {}: the Allow header lists what it takes", quoted(method.as_str()));
    Failure::with_status(StatusCode::METHOD_NOT_ALLOWED, Error::invalid(message))
}

async fn around_each(Shared(server): Shared, request: Request, next: Next) -> Response {
    let (started, method) = (Instant::now(), request.method().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let has_body = !request.body().is_end_stream();
    let route = route.as_ref().map_or("unknown", MatchedPath::as_str);
    let span = spans::of_request(route, &request);
    let mut response = next.run(request).instrument(span.clone()).await;
    let status = response.status();
    spans::answered(&span, status);
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if has_body && !status.is_success() {
        // The body may be unread, which ends the connection: the client must not count on using it again.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    server.metrics.answered(route, &method, status, started.elapsed());
    response
}
