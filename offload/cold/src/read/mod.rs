//! Reads records back from the bucket, through one cache and with every byte checked.

mod cache;
mod decode;
mod file;
mod index;
mod pages;
mod plan;
mod replay;
mod tally;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use esker_types::{Batch, Offset, Result, Timestamp};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(crate) use cache::Block;
use cache::BlockCache;
pub use cache::CacheConfig;
pub use file::ColdFile;
pub(crate) use index::{Fetched, FileIndex, blocks_in};
pub use pages::{PageValues, Piece, ValuePage};
use plan::{Column, Step, Wanted};
pub(crate) use plan::{group_offsets, value_pages};
pub use tally::{FileReads, ReadTally, Reads};

use crate::keys::Directory;
use crate::{Bucket, ColdObject, ColdRun, CpuPool};

/// A missing or damaged file is `data_damaged`, with its URL; a bucket that is away is `unavailable`.
#[derive(Clone)]
pub struct ColdReader {
    pub(crate) bucket: Bucket,
    pub(crate) pool: CpuPool,
    blocks: Arc<BlockCache>,
    indexes: foyer::Cache<u128, Arc<FileIndex>>,
    pub(crate) directories: foyer::Cache<u128, Arc<Directory>>,
    /// Bytes that readers hold ahead of their consumers.
    prefetched: Gauge,
    tally: Option<ReadTally>,
}

impl ColdReader {
    pub async fn open(bucket: Bucket, pool: CpuPool, config: CacheConfig) -> Result<Self> {
        let index_bytes = config.memory_bytes / 4;
        let indexes = foyer::CacheBuilder::new(index_bytes)
            .with_shards(1)
            .with_weighter(|_: &u128, index: &Arc<FileIndex>| index.memory_bytes())
            .build();
        let directories = foyer::CacheBuilder::new(index_bytes / 2)
            .with_shards(1)
            .with_weighter(|_: &u128, directory: &Arc<Directory>| directory.memory_bytes())
            .build();
        let config = CacheConfig { memory_bytes: config.memory_bytes - index_bytes - index_bytes / 2, ..config };
        let blocks = Arc::new(BlockCache::open(bucket.clone(), pool.clone(), config).await?);
        Ok(Self { bucket, pool, blocks, indexes, directories, prefetched: Gauge::default(), tally: None })
    }

    /// The same reader, with what it reads added to `tally`.
    pub fn counting(&self, tally: &ReadTally) -> Self {
        Self { tally: Some(tally.clone()), ..self.clone() }
    }

    /// Stops the disk cache's background work.
    pub async fn close(&self) {
        self.blocks.close().await;
    }

    /// Forgets all that is cached, and removes its files from the disk.
    pub async fn wipe(&self) -> Result<()> {
        self.indexes.clear();
        self.directories.clear();
        self.blocks.wipe().await
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.blocks.register_metrics(registry);
        registry.register("cold_prefetch_bytes", "Bytes loaded ahead of readers", self.prefetched.clone());
    }

    /// The run's records that lie in `offsets`, in batches of about 1 MiB, none of them empty. The stream ends
    /// after an error, and dropping it cancels its fetches. Prefetch starts small, unless `offsets` begins
    /// before the run, as when a replay crosses into it.
    pub fn read(&self, run: ColdRun, offsets: Range<Offset>) -> BoxStream<'static, Result<Batch>> {
        self.read_pieces(run, offsets, false).map_ok(|piece| piece.records).boxed()
    }

    /// As [`Self::read`]. With `keeps_pages`, values stay in their compressed page if all its records are wanted, and
    /// none in its row group has an origin or a protocol's bytes.
    pub fn read_pieces(
        &self,
        run: ColdRun,
        offsets: Range<Offset>,
        keeps_pages: bool,
    ) -> BoxStream<'static, Result<Piece>> {
        // In a run with gaps, only the records themselves tell where `offsets` begins and ends.
        let wanted = if keeps_pages && !run.has_gaps() { Wanted::Pages } else { Wanted::Records };
        replay::replay(self.clone(), run, offsets, wanted)
    }

    /// As [`Self::read`], but every record comes without its value.
    pub fn read_envelopes(&self, run: ColdRun, offsets: Range<Offset>) -> BoxStream<'static, Result<Batch>> {
        replay::replay(self.clone(), run, offsets, Wanted::Envelopes).map_ok(|piece| piece.records).boxed()
    }

    /// The run's first record published at or after `time`, or else the run's end.
    pub async fn offset_at(&self, run: &ColdRun, time: Timestamp) -> Result<Offset> {
        if time <= run.first_publish_time {
            return Ok(run.offsets.start);
        }
        if time > run.last_publish_time {
            return Ok(run.offsets.end);
        }
        let index = self.index_of_run(run).await?;
        for page in plan::pages(&index, Column::PublishTime, run.rows.clone()) {
            if page.max >= time.0 {
                let pieces = self.load(index.clone(), Step::of_times(&index, &page)).await?;
                if let Some(found) =
                    pieces.iter().flat_map(|piece| &piece.records).find(|stored| stored.publish_time >= time)
                {
                    return Ok(found.offset);
                }
            }
        }
        Err(self.bucket.damaged(&run.object.path, "it lacks a publish time that the index lists"))
    }

    /// The file as the parquet crate reads it. Its errors are `ParquetError::External` around an Esker error.
    pub fn file(&self, object: &ColdObject) -> ColdFile {
        ColdFile::new(self.clone(), object.clone())
    }

    pub(crate) async fn index(&self, object: &ColdObject) -> Result<Arc<FileIndex>> {
        let block = Block::metadata(object);
        self.count(object, std::slice::from_ref(&block));
        if let Some(cached) = self.indexes.get(&block.key) {
            return Ok(cached.value().clone());
        }
        let bytes =
            self.blocks.get(object, std::slice::from_ref(&block), self.tally.as_ref()).await?.pop().unwrap_or_default();
        let owned = object.clone();
        let parsed = self.pool.run(move || FileIndex::parse(owned, bytes)).await?;
        let index = Arc::new(parsed.map_err(|why| self.bucket.damaged(&object.path, why))?);
        self.indexes.insert(block.key, index.clone());
        Ok(index)
    }

    async fn index_of_run(&self, run: &ColdRun) -> Result<Arc<FileIndex>> {
        let index = self.index(&run.object).await?;
        if run.rows.end > index.rows() {
            return Err(self.bucket.damaged(&run.object.path, "it has fewer rows than the index lists"));
        }
        Ok(index)
    }

    pub(crate) async fn fetch(&self, index: &FileIndex, ranges: &[Range<u64>]) -> Result<Fetched> {
        let blocks = blocks_in(&index.object, &index.checksums, ranges);
        Ok(Fetched::new(&blocks, self.blocks(&index.object, &blocks).await?))
    }

    pub(crate) async fn blocks(&self, object: &ColdObject, blocks: &[Block]) -> Result<Vec<Bytes>> {
        self.count(object, blocks);
        self.blocks.get(object, blocks, self.tally.as_ref()).await
    }

    fn count(&self, object: &ColdObject, blocks: &[Block]) {
        if let Some(tally) = &self.tally {
            tally.count_blocks(object, blocks);
        }
    }

    async fn load(&self, index: Arc<FileIndex>, step: Step) -> Result<Vec<Piece>> {
        let ranges = step.byte_ranges(&index);
        // The kernel caches a local file, and a long replay of one would spend a third of its copying on the cache.
        let fetched = if self.bucket.is_local() && step.bytes >= replay::STEP_BYTES {
            let blocks = blocks_in(&index.object, &index.checksums, &ranges);
            self.count(&index.object, &blocks);
            Fetched(self.blocks.bypass(&index.object, &blocks, self.tally.as_ref()).await?)
        } else {
            self.fetch(&index, &ranges).await?
        };
        let bucket = self.bucket.clone();
        let decoding =
            move || decode::decode(&index, &step, fetched).map_err(|why| bucket.damaged(&index.object.path, why));
        self.pool.run(decoding).await?
    }
}
