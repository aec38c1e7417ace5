//! What the engine reports to Prometheus.

use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::memory_pool::MemoryPool;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::time_limit::TimeLimit;

#[derive(Clone)]
pub(crate) struct Metrics {
    queries: Family<[(&'static str, &'static str); 1], Counter>,
    running: Gauge,
    seconds: Histogram,
    pub scanned: Scanned,
}

/// Rows read, before filtering.
#[derive(Clone, Default)]
pub(crate) struct Scanned {
    pub from_columns: Counter,
    pub from_records: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds = Histogram::new(exponential_buckets(0.001, 4.0, 10));
        Self { queries: Family::default(), running: Gauge::default(), seconds, scanned: Scanned::default() }
    }
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry, pool: Arc<dyn MemoryPool>) {
        let Scanned { from_columns, from_records } = self.scanned.clone();
        registry.register("sql_queries", "Queries that have ended, by outcome", self.queries.clone());
        registry.register("sql_running_queries", "Queries that are running", self.running.clone());
        registry.register("sql_query_seconds", "Time from a query's turn to its end", self.seconds.clone());
        registry.register("sql_memory_bytes", "Memory held by sorts, joins and groupings", Reserved(pool));
        registry.register("sql_parquet_rows", "Rows scanned from typed Parquet files", from_columns);
        registry.register("sql_record_rows", "Rows scanned from records without typed columns", from_records);
    }

    pub fn refused(&self) {
        self.count("refused");
    }

    pub fn start(&self, limit: TimeLimit) -> Running {
        self.running.inc();
        Running { metrics: self.clone(), since: Instant::now(), limit, succeeded: None }
    }

    fn count(&self, outcome: &'static str) {
        self.queries.get_or_create(&[("outcome", outcome)]).inc();
    }
}

/// Counts a query when it is dropped, so that a cancelled one counts too.
pub(crate) struct Running {
    metrics: Metrics,
    since: Instant,
    limit: TimeLimit,
    /// `None` if it was stopped.
    succeeded: Option<bool>,
}

impl Running {
    pub fn finish(mut self, succeeded: bool) {
        self.succeeded = Some(succeeded);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.metrics.count(match self.succeeded {
            Some(true) => "ok",
            Some(false) => "failed",
            None if std::thread::panicking() => "failed",
            None if self.limit.has_expired() => "timed_out",
            None => "cancelled",
        });
        self.metrics.seconds.observe(self.since.elapsed().as_secs_f64());
        self.metrics.running.dec();
    }
}

#[derive(Debug)]
struct Reserved(Arc<dyn MemoryPool>);

impl EncodeMetric for Reserved {
    fn encode(&self, encoder: MetricEncoder) -> std::fmt::Result {
        ConstGauge::new(self.0.reserved() as i64).encode(encoder)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}
