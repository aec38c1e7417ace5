//! Pulsar's HTTP routes: lookup, `admin`istration, `rest` produce and the `websocket` API.

mod admin;
mod publishing;
mod request;
mod rest;
mod websocket;

use std::sync::Arc;

use axum::extract::State;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::routing::get;
use axum::{Json, Router};
use esker_types::Error;
use serde_json::{Value, json};

use self::request::{Answer, Topic};
use crate::Adapter;

type Shared = State<Arc<Adapter>>;
type Routes = Router<Arc<Adapter>>;

/// In a route, what [`Topic`] is read from.
const TOPIC: &str = "{domain}/{tenant}/{namespace}/{topic}";

pub(crate) fn routes() -> Routes {
    Router::new()
        .route(&format!("/lookup/v2/topic/{TOPIC}"), get(look_up))
        .nest("/admin/v2", admin::routes())
        .merge(rest::routes())
        .merge(websocket::routes())
}

async fn look_up(State(adapter): Shared, _: Topic, headers: HeaderMap) -> Answer<Json<Value>> {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = host.ok_or_else(|| Error::invalid("the request has no Host header"))?;
    let url =
        adapter.options.service_url.clone().unwrap_or_else(|| format!("pulsar://{}:{}", host.host(), adapter.port));
    // The C++ client insists on the one for TLS being there.
    Ok(Json(json!({ "brokerUrl": url, "nativeUrl": url, "brokerUrlTls": "", "httpUrl": format!("http://{host}") })))
}
