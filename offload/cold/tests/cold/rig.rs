//! A writer and a reader on a bucket that can fail, and records to put there.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use esker_cold::{Bucket, CacheConfig, ColdReader, ColdRun, ColdWriter, CpuPool, FaultyStore, table_path};
use esker_types::limits::MIB;
use esker_types::{Batch, BatchBuilder, ObjectId, Offset, Record, Result, StoredRecord, Timestamp, TopicId};
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use prometheus_client::registry::Registry;
use twox_hash::XxHash3_128;

pub const TOPIC: TopicId = TopicId(7);
pub const ALL: Range<Offset> = Offset(0)..Offset::MAX;

pub struct Rig {
    pub store: Arc<FaultyStore>,
    pub bucket: Bucket,
    pub pool: CpuPool,
    pub writer: ColdWriter,
}

impl Rig {
    pub fn new() -> Self {
        Self::on(Arc::new(InMemory::new()))
    }

    pub fn on(store: Arc<dyn ObjectStore>) -> Self {
        let store = Arc::new(FaultyStore::new(store));
        let (bucket, pool) = (Bucket::from_store(store.clone(), "s3://test/cold"), CpuPool::new(2));
        Self { writer: ColdWriter::new(bucket.clone(), pool.clone()), store, bucket, pool }
    }

    /// Each has a cache of its own.
    pub async fn reader(&self) -> ColdReader {
        self.reader_with(CacheConfig { memory_bytes: 64 * MIB, disk: None }).await
    }

    pub async fn reader_with(&self, config: CacheConfig) -> ColdReader {
        ColdReader::open(self.bucket.clone(), self.pool.clone(), config).await.unwrap()
    }

    pub async fn try_write(&self, path: &str, batch: &Batch) -> Result<ColdRun> {
        Ok(self.writer.write_table(path, TOPIC, None, &vec![batch.clone()]).await?.0)
    }

    pub async fn write(&self, batch: &Batch) -> ColdRun {
        self.try_write(&table_path(TOPIC, Offset(0), ObjectId::random()), batch).await.unwrap()
    }

    pub async fn object_count(&self) -> usize {
        self.store.list(None).try_collect::<Vec<_>>().await.unwrap().len()
    }

    pub async fn file(&self, run: &ColdRun) -> Bytes {
        self.store.get(&run.object.path.as_str().into()).await.unwrap().bytes().await.unwrap()
    }

    pub async fn replace(&self, run: &ColdRun, bytes: impl Into<Bytes>) {
        self.store.put(&run.object.path.as_str().into(), bytes.into().into()).await.unwrap();
    }
}

/// Three offsets share each millisecond.
pub fn time_of(offset: u64) -> Timestamp {
    Timestamp(1_700_000_000_000_000 + offset as i64 / 3 * 1000)
}

pub fn batch_of(offsets: impl IntoIterator<Item = u64>, value: impl Fn(u64) -> Vec<u8>) -> Batch {
    let mut builder = BatchBuilder::default();
    for offset in offsets {
        let (key, value) = (format!("key-{}", offset % 50), value(offset));
        let record = Record { key: Some(key.as_bytes()), ..Record::of_value(&value) };
        builder.push_stored(&StoredRecord { offset: Offset(offset), publish_time: time_of(offset), record }).unwrap();
    }
    builder.finish()
}

pub fn small(offsets: impl IntoIterator<Item = u64>) -> Batch {
    batch_of(offsets, |offset| format!("value {offset}").into_bytes())
}

/// Values that do not compress.
pub fn noise(offsets: Range<u64>, bytes: usize) -> Batch {
    batch_of(offsets, |offset| {
        let mut value = Vec::with_capacity(bytes);
        while value.len() < bytes {
            let seed = (u128::from(offset) << 64) | value.len() as u128;
            value.extend_from_slice(&XxHash3_128::oneshot(&seed.to_le_bytes()).to_le_bytes());
        }
        value
    })
}

/// Large enough that its upload has begun before its last record is read.
pub fn large() -> Batch {
    static LARGE: std::sync::LazyLock<Batch> = std::sync::LazyLock::new(|| noise(0..320, 64 * 1024));
    LARGE.clone()
}

/// The variables, with some set to other values.
pub fn with(mut variables: Vec<(String, String)>, changes: &[(&str, &str)]) -> Vec<(String, String)> {
    variables.retain(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    variables.extend(changes.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
    variables
}

pub async fn read(reader: &ColdReader, run: &ColdRun, offsets: Range<Offset>) -> Result<Vec<Batch>> {
    reader.read(run.clone(), offsets).try_collect().await
}

#[track_caller]
pub fn assert_same(found: &[Batch], expected: &Batch) {
    assert_eq!(found.iter().map(Batch::len).sum::<usize>(), expected.len());
    for (found, expected) in found.iter().flatten().zip(expected) {
        assert!(found == expected, "the record at offset {} differs", expected.offset);
    }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

pub fn metrics(register: impl FnOnce(&mut Registry)) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    register(&mut registry);
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    text
}
