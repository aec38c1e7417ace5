//! How busy a shard has been of late.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use esker_types::{ShardActivity, limits};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Shard;

/// Work from this long ago counts about a third as much as the latest.
const MEMORY: Duration = Duration::from_secs(10);
/// A request costs the broker about as much as this many bytes do.
const REQUEST_BYTES: u64 = limits::KIB as u64;

struct Average {
    at: Instant,
    bytes: f64,
    seconds: f64,
}

pub(crate) struct LoadMeter {
    since: Instant,
    unsampled_bytes: AtomicU64,
    average: Mutex<Average>,
}

impl LoadMeter {
    pub(super) fn start() -> Self {
        let since = Instant::now();
        Self {
            since,
            unsampled_bytes: AtomicU64::new(0),
            average: Mutex::new(Average { at: since, bytes: 0.0, seconds: 0.0 }),
        }
    }

    pub(super) fn note(&self, requests: usize, bytes: u64) {
        self.unsampled_bytes.fetch_add(requests as u64 * REQUEST_BYTES + bytes, Ordering::Relaxed);
    }

    pub(crate) fn measured_for(&self) -> Duration {
        self.since.elapsed()
    }

    fn bytes_per_second(&self) -> u64 {
        let mut average = self.average.lock();
        let elapsed = std::mem::replace(&mut average.at, Instant::now()).elapsed();
        let kept = (-elapsed.div_duration_f64(MEMORY)).exp();
        average.bytes = average.bytes * kept + self.unsampled_bytes.swap(0, Ordering::Relaxed) as f64;
        average.seconds = average.seconds * kept + elapsed.as_secs_f64();
        (average.bytes / average.seconds) as u64
    }
}

impl Shard {
    pub(crate) fn activity(&self) -> ShardActivity {
        let memory = self.memory.lock();
        ShardActivity {
            load: self.load.bytes_per_second(),
            hot_bytes: memory.hot_bytes,
            offload_lag: memory
                .first_publish_times
                .front()
                .map_or(Duration::ZERO, |(_, time)| self.context.now().since(*time)),
            offload_failure: self.tiering.failure(),
        }
    }
}
