//! Reads: from the cache, or through a queue of their own so that they never hold up a write.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use esker_journal::JournalReader;
use esker_replication::{BookieError, EntryPart, Read};
use esker_types::{EntryId, SegmentId};
use foyer::{Cache, CacheBuilder, S3FifoConfig};
use tokio::sync::Semaphore;

use crate::metrics::Metrics;

/// Reads that may be at the disk at once. The rest wait without a thread or a buffer.
const CONCURRENT_READS: usize = 4;
/// What the cache spends on a part besides its bytes.
const PART_OVERHEAD: usize = 192;
const CACHE_SHARDS: usize = 4;

/// A durable entry never changes and a segment's id is never reused, so a cached part is never stale.
type PartKey = (SegmentId, EntryId, Option<Range<u32>>);

fn key(segment: SegmentId, part: &EntryPart) -> PartKey {
    (segment, part.entry, part.bytes.clone())
}

pub(crate) struct Reads {
    journal: JournalReader,
    cache: Cache<PartKey, Bytes>,
    /// One larger part would push out much of a cache shard.
    largest_cached: usize,
    turns: Arc<Semaphore>,
    metrics: Metrics,
}

impl Reads {
    pub fn new(journal: JournalReader, cache_bytes: usize, metrics: Metrics) -> Self {
        let cache = CacheBuilder::new(cache_bytes.max(CACHE_SHARDS * PART_OVERHEAD))
            .with_shards(CACHE_SHARDS)
            .with_eviction_config(S3FifoConfig::default())
            .with_weighter(|_: &PartKey, bytes: &Bytes| bytes.len() + PART_OVERHEAD)
            .build();
        let turns = Arc::new(Semaphore::new(CONCURRENT_READS));
        Self { journal, cache, largest_cached: cache_bytes / CACHE_SHARDS / 4, turns, metrics }
    }

    pub fn clear_cache(&self) {
        self.cache.clear();
    }

    pub async fn serve(self: Arc<Self>, read: Read) -> Result<Vec<Bytes>, BookieError> {
        let unknown = |error: &dyn std::error::Error| BookieError::Unknown(format!("the read did not finish: {error}"));
        // The cache knows nothing of trims, or of a journal that has stopped.
        self.journal.length(read.segment)?;
        let turn = self.turns.clone().acquire_owned().await.map_err(|error| unknown(&error))?;
        let reading = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            if read.cache { self.through_cache(read) } else { self.read_journal(&read) }
        });
        reading.await.map_err(|error| unknown(&error))?
    }

    fn through_cache(&self, mut read: Read) -> Result<Vec<Bytes>, BookieError> {
        let segment = read.segment;
        let mut buffers = Vec::with_capacity(read.parts.len());
        let mut missed = Vec::new();
        read.parts.retain(|part| {
            let cached = self.cache.get(&key(segment, part)).map(|cached| cached.value().clone());
            let is_miss = cached.is_none();
            if is_miss {
                missed.push(buffers.len());
            }
            buffers.push(cached.unwrap_or_default());
            is_miss
        });
        self.metrics.cache_hits.inc_by((buffers.len() - missed.len()) as u64);
        self.metrics.cache_misses.inc_by(missed.len() as u64);
        for ((bytes, part), slot) in self.read_journal(&read)?.into_iter().zip(&read.parts).zip(missed) {
            if bytes.len() < self.largest_cached {
                // A copy, or the part would keep its neighbours' buffer alive uncounted.
                self.cache.insert(key(segment, part), Bytes::copy_from_slice(&bytes));
            }
            buffers[slot] = bytes;
        }
        Ok(buffers)
    }

    fn read_journal(&self, read: &Read) -> Result<Vec<Bytes>, BookieError> {
        let buffers = self.journal.read(read)?;
        self.metrics.read_bytes.inc_by(buffers.iter().map(|bytes| bytes.len() as u64).sum());
        Ok(buffers)
    }
}
