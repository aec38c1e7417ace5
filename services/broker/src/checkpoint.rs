//! A shard's rows in the bucket, in SlateDB. Reads see only what is durable there.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use esker_cold::Bucket;
use esker_types::{Error, Result, ShardId, Timestamp};
use slatedb::admin::Admin;
use slatedb::config::{
    CloseOptions, CompactionWorkerOptions, CompactorOptions, DurabilityLevel, GarbageCollectorDirectoryOptions,
    GarbageCollectorOptions, PutOptions, ReadOptions, ScanOptions, Ttl,
};
use slatedb::db_cache::DbCache;
use slatedb::db_cache::foyer::{FoyerCache, FoyerCacheOptions};
use slatedb::{BloomFilterPolicy, Db, ErrorKind, WriteBatch};

use crate::Settings;
use crate::state::row::{Change, Key, KeyRange, Row};

/// A write waits out a bucket outage, however long, while the shard goes on taking appends. It is reads
/// that get a deadline.
const WRITE_PATIENCE: Duration = Duration::from_secs(365 * 24 * 3600);
/// Each commit adds a level-0 table, and commits stall at this many, so it allows for several polls' worth.
const LEVEL_0_TABLES: usize = 256;
/// Every commit leaves a manifest behind, which at a high rate would soon outweigh the rows.
const COLLECT_EVERY: Duration = Duration::from_secs(60);
/// A new idempotency key that a filter mistakes for an old one needs the bucket, and so waits out an outage.
/// This makes that one key in 100,000 for each table, where the usual 10 bits make it one in 100.
const FILTER_BITS_PER_KEY: u32 = 24;

/// What a node's checkpoints share.
pub(crate) struct Checkpoints {
    bucket: Bucket,
    cache: Arc<dyn DbCache>,
    settings: Settings,
}

impl Checkpoints {
    pub(crate) fn new(bucket: Bucket, settings: &Settings) -> Self {
        let options = FoyerCacheOptions { max_capacity: settings.checkpoint_memory() as u64, shards: 2 };
        Self { bucket, cache: Arc::new(FoyerCache::new_with_opts(options)), settings: settings.clone() }
    }
}

fn directory(shard: ShardId) -> String {
    format!("shards/{shard}/checkpoint")
}

fn failed(error: slatedb::Error) -> Error {
    let message = format!("the shard's checkpoint in the bucket: {error}");
    if error.kind() == ErrorKind::Data { Error::damaged(message) } else { Error::unavailable(message) }
}

async fn within<T>(patience: Duration, work: impl Future<Output = Result<T, slatedb::Error>>) -> Result<T> {
    let outcome = tokio::time::timeout(patience, work).await;
    outcome.map_err(|_| Error::unavailable(format!("the bucket has not answered for {patience:?}")))?.map_err(failed)
}

/// Closes the database even when its owner is dropped half-way, or its compactor would run on.
impl Drop for Checkpoint {
    fn drop(&mut self) {
        if let (None, Ok(runtime)) = (self.db.status().close_reason, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.closing());
        }
    }
}

/// SlateDB's own fencing counter. Opening fails if anyone has opened the checkpoint since it was read.
pub(crate) struct WriterEpoch(u64);

pub(crate) struct Checkpoint {
    db: Db,
    patience: Duration,
}

impl Checkpoint {
    pub(crate) async fn writer_epoch(all: &Checkpoints, shard: ShardId) -> Result<WriterEpoch> {
        let admin = Admin::builder(directory(shard), all.bucket.store()).build();
        let manifest = within(all.settings.patience, admin.read_manifest(None)).await?;
        Ok(WriterEpoch(manifest.map_or(0, |manifest| manifest.writer_epoch())))
    }

    pub(crate) async fn open(all: &Checkpoints, shard: ShardId, expected: WriterEpoch) -> Result<Self> {
        let builder = Db::builder(directory(shard), all.bucket.store())
            .with_settings(settings(all))
            .with_filter_policies(vec![Arc::new(BloomFilterPolicy::new(FILTER_BITS_PER_KEY))])
            .with_db_cache(all.cache.clone(), shard.0)
            .with_expected_epoch(expected.0);
        let patience = all.settings.patience;
        Ok(Self { db: within(3 * patience, builder.build()).await?, patience })
    }

    pub(crate) async fn get_bytes(&self, key: &Bytes) -> Result<Option<Bytes>> {
        let options = ReadOptions { durability_filter: DurabilityLevel::Remote, ..ReadOptions::default() };
        let value = within(self.patience, self.db.get_with_options(key, &options)).await?;
        // A slice would keep its whole block alive in the row cache.
        Ok(value.map(|value| Bytes::copy_from_slice(&value)))
    }

    pub(crate) async fn get<R: Row>(&self, key: &Key<R>) -> Result<Option<R>> {
        self.get_bytes(&key.bytes).await?.as_deref().map(R::decode).transpose()
    }

    /// The first `limit` rows in the range, as of one moment.
    pub(crate) async fn scan_bytes(&self, keys: Range<Bytes>, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        Ok(self.scan_rows(keys, limit).await?.into_iter().filter_map(|row| Some((row.key, row.value?))).collect())
    }

    /// The same, as the changes that would write those rows again.
    pub(crate) async fn scan_rows(&self, keys: Range<Bytes>, limit: usize) -> Result<Vec<Change>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let options = ScanOptions {
            durability_filter: DurabilityLevel::Remote,
            cache_blocks: true,
            read_ahead_bytes: limit.saturating_mul(256).min(1 << 20),
            ..ScanOptions::default()
        };
        let mut scan = within(self.patience, self.db.scan_with_options(keys, &options)).await?;
        let mut rows = Vec::new();
        while rows.len() < limit
            && let Some(row) = within(self.patience, scan.next()).await?
        {
            let expires = row.expire_ts.map(|millis| Timestamp(millis.saturating_mul(1000)));
            rows.push(Change { key: row.key, value: Some(row.value), expires });
        }
        Ok(rows)
    }

    pub(crate) async fn scan<R: Row>(&self, keys: KeyRange<R>, limit: usize) -> Result<Vec<R>> {
        self.scan_bytes(keys.bytes, limit).await?.iter().map(|(_, value)| R::decode(value)).collect()
    }

    /// Applies all the changes or none, durably. After an error it is unknown which: open the checkpoint again.
    pub(crate) async fn commit(&self, changes: &[Change]) -> Result<()> {
        let mut batch = WriteBatch::new();
        for change in changes {
            let ttl = change.expires.map_or(Ttl::NoExpiry, |time| Ttl::ExpireAtMillis(time.0 / 1000));
            match &change.value {
                Some(value) => batch.put_bytes_with_options(change.key.clone(), value.clone(), &PutOptions { ttl }),
                None => batch.delete(&change.key),
            }
        }
        if !batch.is_empty() {
            let written = self.db.write(batch).await.map_err(failed)?;
            self.db.flush().await.map_err(failed)?;
            written.await_durable().await.map_err(failed)?;
        }
        Ok(())
    }

    /// Resolves when SlateDB has stopped: another writer has opened it, or the bucket refuses it for good.
    pub(crate) async fn stopped(&self) -> Error {
        let mut status = self.db.subscribe();
        let reason = status.wait_for(|status| status.close_reason.is_some()).await.ok().and_then(|s| s.close_reason);
        Error::unavailable(format!("the shard's checkpoint has closed ({reason:?})"))
    }

    pub(crate) async fn close(&self) {
        const WAIT: Duration = Duration::from_secs(2);
        // With the bucket away this may outlast the wait; it ends when the bucket is back.
        let _ = tokio::time::timeout(WAIT, tokio::spawn(self.closing())).await;
    }

    fn closing(&self) -> impl Future<Output = ()> + use<> {
        let db = self.db.clone();
        async move {
            if let Err(error) = db.close_with_options(CloseOptions { flush_type: None }).await {
                tracing::debug!(%error, "closing the checkpoint");
            }
        }
    }
}

/// Polls are requests that even an idle shard makes, so they are only as frequent as commits can be.
fn poll_interval(settings: &Settings) -> Duration {
    let by_size = Duration::from_secs(settings.segment_size >> 22);
    by_size.min(settings.segment_age / 4).clamp(Duration::from_secs(1), Duration::from_secs(30))
}

fn settings(all: &Checkpoints) -> slatedb::Settings {
    let poll_interval = poll_interval(&all.settings);
    let memory = all.settings.checkpoint_memory().max(1 << 20);
    let worker = CompactionWorkerOptions {
        max_concurrent_compactions: 1,
        max_subcompactions: 1,
        compactions_poll_interval: poll_interval,
        max_sst_size: memory,
        max_fetch_tasks: 1,
        bytes_to_fetch: 256 << 10,
        min_filter_keys: 0,
        ..CompactionWorkerOptions::default()
    };
    let compactor = CompactorOptions {
        poll_interval,
        commit_compacted_interval: poll_interval,
        manifest_update_timeout: WRITE_PATIENCE,
        max_concurrent_compactions: 1,
        scheduler_options: [("max_compaction_sources".to_owned(), LEVEL_0_TABLES.to_string())].into(),
        worker: Some(worker),
        ..CompactorOptions::default()
    };
    // A local directory has no conditional overwrite; its lock keeps stale writers out instead.
    let boundary_files_enabled = !all.bucket.is_local();
    let promptly =
        GarbageCollectorDirectoryOptions { interval: Some(COLLECT_EVERY), min_age: COLLECT_EVERY, dry_run: false };
    let collector = GarbageCollectorOptions {
        boundary_files_enabled,
        manifest_options: Some(promptly),
        compactions_options: Some(promptly),
        // Each takeover leaves a fence. SlateDB keeps them to stop late writes to its log, which is off here.
        wal_fence_options: Some(promptly),
        ..GarbageCollectorOptions::default()
    };
    slatedb::Settings {
        wal_enabled: false,
        flush_interval: None,
        manifest_poll_interval: poll_interval,
        manifest_update_timeout: WRITE_PATIENCE,
        // With a filter on every table, a new producer or idempotency key costs no request to the bucket.
        min_filter_keys: 0,
        l0_sst_size_bytes: memory,
        max_unflushed_bytes: 8 * memory,
        l0_max_ssts: LEVEL_0_TABLES,
        l0_max_ssts_per_key: LEVEL_0_TABLES,
        compactor_options: Some(compactor),
        garbage_collector_options: Some(collector),
        ..slatedb::Settings::default()
    }
}
