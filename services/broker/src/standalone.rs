//! A cluster of one: embedded metadata, one bookie and one shard in one process.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use esker_bookie::{BookieConfig, Disk, FsDisk, LocalBookie, LocalOffloader};
use esker_cold::{Bucket, CacheConfig, ColdReader, ColdWriter, CpuPool};
use esker_metadata::{EmbeddedStore, Metadata};
use esker_replication::Quorum;
use esker_types::{Error, ErrorCode, Result};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::context::Context;
use crate::metrics::Metrics;
use crate::roster::{Member, Roster};
use crate::router::{Destination, Router};
use crate::{Broker, Settings, bootstrap, checkpoint, supervisor};

const BUCKET_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct StandaloneConfig {
    pub data_dir: PathBuf,
    /// By default, `bucket` in the data directory.
    pub bucket_url: Option<String>,
    pub settings: Settings,
}

impl StandaloneConfig {
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: data_dir.into(), bucket_url: None, settings: Settings::default() }
    }
}

pub struct Standalone {
    broker: Broker,
    context: Arc<Context>,
    bookie: LocalBookie,
    supervisor: JoinHandle<()>,
    shutdown: DropGuard,
}

impl Standalone {
    /// Returns once requests can be served. Waits, and says so in the log, while the bucket is away.
    pub async fn open(config: StandaloneConfig) -> Result<Self> {
        let unusable = |error: String| Error::invalid(format!("data directory {}: {error}", config.data_dir.display()));
        let data_dir = std::path::absolute(&config.data_dir).map_err(|error| unusable(error.to_string()))?;
        let disk = FsDisk::open(&data_dir.join("journal")).map_err(|error| unusable(error.to_string()))?;
        let bucket = match &config.bucket_url {
            Some(url) => Bucket::open(url).await?,
            None => Bucket::open_directory(&data_dir.join("bucket")).await?,
        };
        Self::open_on(config, Arc::new(disk), bucket).await
    }

    /// Like [`Self::open`], with the journal's disk and the bucket given.
    pub async fn open_on(config: StandaloneConfig, disk: Arc<dyn Disk>, bucket: Bucket) -> Result<Self> {
        let StandaloneConfig { data_dir, settings, .. } = config;
        let bookie = open_bookie(disk, &settings).await?;
        let metadata = Metadata::new(Arc::new(EmbeddedStore::open(&data_dir.join("metadata.redb")).await?));
        let cluster = loop {
            match bootstrap::join_or_create(&metadata, &bucket, Quorum::SINGLE).await {
                Err(error) if error.code == ErrorCode::Unavailable => tracing::warn!(%error, "waiting to start"),
                outcome => break outcome?,
            }
            tokio::time::sleep(BUCKET_RETRY).await;
        };
        let shard = metadata.shards().await?.pop().ok_or_else(|| Error::damaged("the metadata holds no shard"))?;
        if let Some(lost) = shard.chain.segments.iter().find(|segment| !segment.bookies.contains(&bookie.id())) {
            return Err(Error::damaged(format!(
                "the journal in {} is not the one that holds segment {}, whose records are not yet in the bucket",
                data_dir.display(),
                lost.number
            )));
        }

        let pool = CpuPool::new(std::thread::available_parallelism().map_or(1, usize::from));
        let cold_writer = ColdWriter::new(bucket.clone(), pool.clone());
        let disk_cache =
            (!bucket.is_local() && settings.cache_size > 0).then(|| (data_dir.join("cache"), settings.cache_size));
        let cache = CacheConfig { memory_bytes: settings.cold_cache_memory(), disk: disk_cache };
        let member = Member {
            zone: String::new(),
            takes_segments: true,
            bookie: Arc::new(bookie.clone()),
            offloader: Arc::new(LocalOffloader::new(Arc::new(bookie.clone()), cold_writer.clone())),
        };
        let context = Arc::new(Context {
            node: bookie.id(),
            quorum: cluster.quorum,
            metadata,
            roster: watch::channel(Arc::new(Roster { members: [(bookie.id(), member)].into(), stale: false })).1,
            cold_reader: ColdReader::open(bucket.clone(), pool, cache).await?,
            cold_writer,
            bucket,
            checkpoint_cache: checkpoint::shared_cache(settings.checkpoint_memory()),
            metrics: Metrics::new(),
            settings,
        });

        let (routes, mut routed) = watch::channel(Vec::new());
        let broker = Broker::new(&context, Router::new(routed.clone(), context.settings.patience));
        let shutdown = CancellationToken::new();
        let supervise = supervisor::supervise(context.clone(), (shard.id, shard.slots), routes, shutdown.clone());
        let node =
            Self { broker, context, bookie, supervisor: tokio::spawn(supervise), shutdown: shutdown.drop_guard() };
        while routed.changed().await.is_ok() {
            match routed.borrow().first() {
                Some((_, Destination::Nowhere(error))) if error.code != ErrorCode::Unavailable => {
                    return Err(error.clone());
                }
                Some((_, Destination::Local(_))) => break,
                _ => {}
            }
        }
        Ok(node)
    }

    pub fn broker(&self) -> Broker {
        self.broker.clone()
    }

    /// For the SQL engine, so that queries and cursors share one cache.
    pub fn cold_reader(&self) -> ColdReader {
        self.context.cold_reader.clone()
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.context.metrics.register(registry);
        self.context.bucket.register_metrics(registry);
        self.context.cold_reader.register_metrics(registry);
        self.bookie.register_metrics(registry);
    }

    /// Resolves if the journal's disk fails. The process should then exit: only a restart shows what is durable.
    pub async fn failed(&self) -> Error {
        Error::internal(format!("the journal has stopped: {}", self.bookie.failed().await))
    }

    /// Finishes the writes in flight. Hot records stay in the journal, and are offloaded after the next start.
    pub async fn close(self) {
        drop(self.shutdown);
        let _ = self.supervisor.await;
        self.context.cold_reader.close().await;
        self.bookie.close().await;
    }
}

async fn open_bookie(disk: Arc<dyn Disk>, settings: &Settings) -> Result<LocalBookie> {
    let config = BookieConfig {
        file_size: settings.journal_file_size(),
        capacity: settings.journal_size,
        cache_bytes: settings.bookie_cache_memory(),
    };
    let opened = tokio::task::spawn_blocking(move || LocalBookie::open(disk, config)).await;
    opened.map_err(|error| Error::internal(error.to_string()))?.map_err(|error| Error::damaged(error.to_string()))
}
