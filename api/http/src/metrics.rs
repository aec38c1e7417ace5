//! Counts requests and connections.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    /// The route's pattern, never the path: topic names are unbounded.
    route: String,
    method: &'static str,
    status: u16,
}

pub(crate) struct Metrics {
    requests: Family<RequestLabels, Counter>,
    durations: Family<RequestLabels, Histogram>,
    connections: Gauge,
    websockets: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.00025, 2.5, 13))),
            connections: Gauge::default(),
            websockets: Gauge::default(),
        };
        registry.register("http_requests", "HTTP requests answered", metrics.requests.clone());
        let help = "Time from a request's headers to its answer's";
        registry.register_with_unit("http_request_duration", help, Unit::Seconds, metrics.durations.clone());
        registry.register("http_connections", "Open HTTP connections", metrics.connections.clone());
        registry.register("http_websockets", "Open WebSockets", metrics.websockets.clone());
        metrics
    }

    pub fn answered(&self, route: &str, method: &Method, status: StatusCode, took: Duration) {
        let known = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"].into_iter().find(|name| method == name);
        let labels = RequestLabels { route: route.into(), method: known.unwrap_or("other"), status: status.as_u16() };
        self.requests.get_or_create(&labels).inc();
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn connection(&self) -> Open {
        Open::counted_in(&self.connections)
    }

    pub fn websocket(&self) -> Open {
        Open::counted_in(&self.websockets)
    }
}

/// Counts towards a gauge until dropped.
pub(crate) struct Open(Gauge);

impl Open {
    fn counted_in(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.dec();
    }
}
