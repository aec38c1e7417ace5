//! Pulsar's HTTP routes: lookup, `admin`istration, `rest` produce and the `websocket` API.

mod admin;
mod publishing;
mod request;
mod rest;
mod websocket;

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::routing::get;
use axum::{Json, Router};
use esker_broker::Broker;
use esker_types::Error;
use serde_json::{Value, json};

use self::request::{Answer, Topic};
use crate::Adapter;

type Routes = Router<Arc<Adapter>>;

/// In a route, what [`Topic`] is read from.
const TOPIC: &str = "{domain}/{tenant}/{namespace}/{topic}";

/// The adapter, with a broker that acts as the request's caller.
struct Shared(Arc<Adapter>);

impl FromRequestParts<Arc<Adapter>> for Shared {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Adapter>) -> Result<Self, Infallible> {
        Ok(Self(match parts.extensions.get::<Broker>() {
            Some(caller) => Arc::new(Adapter { broker: caller.clone(), ..Adapter::clone(shared) }),
            None => shared.clone(),
        }))
    }
}

pub(crate) fn routes() -> Routes {
    Router::new()
        .route(&format!("/lookup/v2/topic/{TOPIC}"), get(look_up))
        .nest("/admin/v2", admin::routes())
        .merge(rest::routes())
        .merge(websocket::routes())
}

async fn look_up(Shared(adapter): Shared, _: Topic, headers: HeaderMap) -> Answer<Json<Value>> {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = host.ok_or_else(|| Error::invalid("the request has no Host header"))?;
    let options = &adapter.options;
    let own = || format!("{}://{}:{}", options.scheme(), host.host(), adapter.port);
    let url = options.service_url.clone().unwrap_or_else(own);
    // The C++ client insists on both being there.
    let (plain, tls) = if url.starts_with(crate::TLS_SCHEME) { ("", &*url) } else { (&*url, "") };
    let (http_key, http) = if options.tls.is_on() { ("httpUrlTls", "https") } else { ("httpUrl", "http") };
    let http_url = format!("{http}://{host}");
    Ok(Json(json!({ "brokerUrl": plain, "nativeUrl": plain, "brokerUrlTls": tls, http_key: http_url })))
}
