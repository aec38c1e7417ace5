//! What an operator can tune, and how `--memory` is shared out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use esker_types::Timestamp;
use esker_types::limits::{self, GIB, MIB};
use esker_types::tenancy::DEFAULT;

/// The source of publish times and deadlines. It may step back.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    /// What other clusters call this one.
    pub cluster: String,
    /// By protocol, the addresses at which clients are told to find this node.
    pub endpoints: BTreeMap<String, String>,
    pub segment_size: u64,
    pub segment_age: Duration,
    pub memory: u64,
    /// The disk cache of cold blocks; unused when the bucket is a local directory.
    pub cache_size: u64,
    pub journal_size: u64,
    /// How long after an offload a topic's shared and small files are rewritten.
    pub merge_after: Duration,
    pub replaced_file_grace: Duration,
    /// How long a request waits for the bucket or a takeover before it answers `unavailable`.
    pub patience: Duration,
    /// How many subscriptions have series of their own in the metrics.
    pub reported_subscriptions: usize,
    /// Of clients, over all protocols.
    pub max_connections: usize,
    pub clock: Clock,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster: DEFAULT.to_owned(),
            endpoints: BTreeMap::new(),
            segment_size: 64 * MIB as u64,
            segment_age: Duration::from_secs(60),
            memory: 512 * MIB as u64,
            cache_size: GIB as u64,
            journal_size: 4 * GIB as u64,
            merge_after: Duration::from_secs(600),
            replaced_file_grace: limits::REPLACED_FILE_GRACE,
            patience: Duration::from_secs(10),
            reported_subscriptions: limits::REPORTED_SUBSCRIPTIONS,
            max_connections: limits::CONNECTIONS,
            clock: Arc::new(Timestamp::now),
        }
    }
}

impl Settings {
    /// An erasure waits for its segment's offload and for a review, and may then take one grace period to rewrite files.
    /// Those that they replace stay for another, and shared ones until their other topics' review. Wipes are gathered
    /// over a third, after which journal files go with their segments.
    pub fn erasure_deadline(&self) -> Duration {
        2 * (self.segment_age + self.merge_after) + 3 * self.replaced_file_grace + self.patience
    }
}

/// The shares add up to the whole. They are never all full, which leaves room for buffers and the allocator.
impl Settings {
    fn share(&self, divisor: u64) -> usize {
        (self.memory / divisor) as usize
    }

    /// What running queries may hold between them.
    pub fn sql_memory(&self) -> usize {
        self.share(4)
    }

    pub(crate) fn request_memory(&self) -> usize {
        self.share(4)
    }

    /// Index entries and rows of segments that are not yet offloaded, over all shards.
    pub(crate) fn hot_state_memory(&self) -> usize {
        self.share(8)
    }

    /// What subscriptions know of records that wait or are in flight. Half as much again holds records themselves.
    pub(crate) fn subscription_memory(&self) -> usize {
        self.share(8)
    }

    /// Beside the shares, and only while compacted reads look for each key's latest record.
    pub(crate) fn compaction_memory(&self) -> usize {
        self.share(16)
    }

    /// Beside the shares, and only while a shard sorts keys for its index.
    pub(crate) fn indexing_memory(&self) -> usize {
        self.share(16)
    }

    pub(crate) fn cold_cache_memory(&self) -> usize {
        self.share(16)
    }

    pub(crate) fn tail_memory(&self) -> usize {
        self.share(32)
    }

    pub(crate) fn bookie_cache_memory(&self) -> usize {
        self.share(32)
    }

    pub(crate) fn row_cache_memory(&self) -> usize {
        self.share(32)
    }

    pub(crate) fn checkpoint_memory(&self) -> usize {
        self.share(32)
    }

    /// Space comes back a file at a time, so files are small beside both a segment and the whole journal.
    pub(crate) fn journal_file_size(&self) -> u64 {
        self.segment_size.min(self.journal_size / 8).clamp(MIB as u64 / 4, 64 * MIB as u64)
    }
}
