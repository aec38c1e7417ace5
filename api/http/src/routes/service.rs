//! The routes for monitoring.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use esker_types::Error;

use super::Shared;
use crate::failure::Answer;
use crate::request::NoParams;

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "service", responses((status = 200, description = "It is", body = str)))]
pub(super) async fn health(_: NoParams) -> &'static str {
    "ok\n"
}

/// Whether the node can take requests
#[utoipa::path(get, path = "/readyz", tag = "service", responses(
    (status = 200, description = "It can", body = str),
    (status = 503, description = "It cannot, and the message says why"),
))]
pub(super) async fn readiness(Shared(server): Shared, _: NoParams) -> Answer<&'static str> {
    let ready = server.unless_stopping(async { server.broker.readiness() }).await;
    ready.map_err(|cause| Error::unavailable(cause.message))?;
    Ok("ready\n")
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "service", responses(
    (status = 200, description = "OpenMetrics text", body = str, content_type = "application/openmetrics-text"),
))]
pub(super) async fn metrics(Shared(server): Shared, _: NoParams) -> Answer<impl IntoResponse> {
    server.broker.check_may_watch_cluster()?;
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &server.registry)
        .map_err(|_| Error::internal("the metrics cannot be encoded"))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
