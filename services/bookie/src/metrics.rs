use std::fmt;

use esker_journal::JournalReader;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

#[derive(Clone)]
pub(crate) struct Metrics {
    pub commit_seconds: Histogram,
    pub writes: Counter,
    pub write_bytes: Counter,
    pub refused: Counter,
    pub files_deleted: Counter,
    pub read_bytes: Counter,
    pub cache_hits: Counter,
    pub cache_misses: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            commit_seconds: Histogram::new(exponential_buckets(0.000_125, 2.0, 16)),
            writes: Counter::default(),
            write_bytes: Counter::default(),
            refused: Counter::default(),
            files_deleted: Counter::default(),
            read_bytes: Counter::default(),
            cache_hits: Counter::default(),
            cache_misses: Counter::default(),
        }
    }

    pub fn register(&self, registry: &mut Registry, journal: JournalReader) {
        registry.register("journal_commit_seconds", "Time to write and sync one group", self.commit_seconds.clone());
        for (name, help, counter) in [
            ("journal_writes", "Adds, fences and trims given to the journal", &self.writes),
            ("journal_write_bytes", "Payload bytes given to the journal", &self.write_bytes),
            ("journal_refused_writes", "Writes refused for lack of room", &self.refused),
            ("journal_deleted_files", "Journal files deleted after offload", &self.files_deleted),
            ("journal_read_bytes", "Bytes read from journal files", &self.read_bytes),
            ("bookie_cache_hits", "Parts of entries found in the read cache", &self.cache_hits),
            ("bookie_cache_misses", "Parts of entries not found in the read cache", &self.cache_misses),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register_collector(Box::new(Usage(journal)));
    }
}

/// Read at each scrape.
struct Usage(JournalReader);

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.usage().fmt(f)
    }
}

impl Collector for Usage {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let usage = self.0.usage();
        for (name, help, bytes) in [
            ("journal_live_bytes", "Payload bytes that are not yet released.", usage.live_bytes),
            ("journal_disk_bytes", "Size of the journal's files.", usage.disk_bytes),
            ("journal_capacity_bytes", "Size at which the journal refuses appends.", usage.capacity),
        ] {
            let gauge = ConstGauge::new(i64::try_from(bytes).unwrap_or(i64::MAX));
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}
