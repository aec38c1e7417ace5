//! A node that can be stopped, crashed and started again on the same disk and bucket.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use esker_bookie::SimDisk;
use esker_broker::{Append, Broker, Budget, Cursor, Node, NodeConfig, Settings};
use esker_cold::{Bucket, FaultyStore};
use esker_types::{Appended, BatchBuilder, Offset, Position, Producer, Record, Result, Timestamp, TopicName};
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use tokio::runtime::Runtime;

pub const ANY: Budget = Budget { records: usize::MAX, bytes: usize::MAX };
pub const BUCKET_URL: &str = "memory://bucket/";

pub struct World {
    pub disk: SimDisk,
    pub objects: Arc<InMemory>,
    pub faults: Arc<FaultyStore>,
    pub settings: Settings,
    pub directory: tempfile::TempDir,
    clock_shift: Arc<AtomicI64>,
    running: Option<(Runtime, Node)>,
}

impl World {
    pub fn stopped(tune: impl FnOnce(&mut Settings)) -> Self {
        let clock_shift = Arc::new(AtomicI64::new(0));
        let shift = clock_shift.clone();
        let clock = Arc::new(move || Timestamp(Timestamp::now().0 + shift.load(Ordering::SeqCst)));
        let mut settings = Settings { clock, segment_size: 1 << 20, ..Settings::default() };
        tune(&mut settings);
        let objects = Arc::new(InMemory::new());
        let faults = Arc::new(FaultyStore::new(objects.clone()));
        let directory = tempfile::tempdir().unwrap();
        Self { disk: SimDisk::new(7), objects, faults, settings, directory, clock_shift, running: None }
    }

    pub async fn with(tune: impl FnOnce(&mut Settings)) -> Self {
        let mut world = Self::stopped(tune);
        world.start().await.unwrap();
        world
    }

    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn start(&mut self) -> Result<()> {
        // With two workers, one could start a fetch in foyer while the other shuts down, and that deadlocks.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let config = NodeConfig { settings: self.settings.clone(), ..NodeConfig::new(self.directory.path()) };
        let bucket = Bucket::from_store(self.faults.clone(), BUCKET_URL);
        let opened = runtime.spawn(Node::standalone_on(config, Arc::new(self.disk.clone()), bucket)).await.unwrap();
        match opened {
            Ok(node) => self.running = Some((runtime, node)),
            Err(error) => {
                tokio::task::spawn_blocking(|| drop(runtime)).await.unwrap();
                return Err(error);
            }
        }
        Ok(())
    }

    pub async fn stop(&mut self) {
        let (runtime, node) = self.running.take().unwrap();
        runtime.spawn(node.close()).await.unwrap();
        tokio::task::spawn_blocking(|| drop(runtime)).await.unwrap();
    }

    /// Stops every task where it is, and loses what the disk had not synced.
    pub async fn cut_power(&mut self) {
        let running = self.running.take().unwrap();
        self.disk.power_cut();
        tokio::task::spawn_blocking(|| drop(running)).await.unwrap();
    }

    pub async fn crash_and_restart(&mut self) {
        self.cut_power().await;
        // A request that the test has left running can hold the old node's metadata file a moment longer.
        until(async || {
            self.start().await.inspect_err(|error| assert!(error.message.contains("already open"), "{error}")).is_ok()
        })
        .await;
    }

    pub fn node(&self) -> &Node {
        &self.running.as_ref().unwrap().1
    }

    pub fn broker(&self) -> Broker {
        self.node().broker()
    }

    pub fn shift_clock(&self, seconds: i64) {
        self.clock_shift.fetch_add(seconds * 1_000_000, Ordering::SeqCst);
    }

    pub async fn append(&self, topic: &str, values: &[impl AsRef<[u8]>]) -> Appended {
        self.broker().append(&name(topic), records(values)).await.unwrap()
    }

    pub async fn offload(&self, topic: &str) {
        self.broker().offload(&name(topic)).await.unwrap();
    }

    pub async fn read(&self, topic: &str) -> Vec<String> {
        self.read_from(topic, Position::Earliest).await
    }

    pub async fn read_from(&self, topic: &str, from: Position) -> Vec<String> {
        drain(&mut self.broker().cursor(&name(topic), from, None).await.unwrap()).await.unwrap()
    }

    pub async fn until_offloaded(&self, topic: &str) {
        until(async || {
            self.broker().describe(&name(topic)).await.is_ok_and(|info| info.offloaded_offset == info.end_offset)
        })
        .await;
    }

    /// Paths of the Parquet files in the bucket.
    pub async fn parquet(&self) -> Vec<String> {
        let paths: Vec<String> =
            self.objects.list(None).map_ok(|object| object.location.to_string()).try_collect().await.unwrap();
        paths.into_iter().filter(|path| path.ends_with(".parquet")).collect()
    }

    pub async fn listed(&self, topic: &str) -> Vec<String> {
        let files = self.broker().files(&name(topic)).await.unwrap().files;
        files.iter().map(|file| file.url.strip_prefix(BUCKET_URL).unwrap().to_owned()).collect()
    }

    pub fn metric(&self, metric: &str) -> u64 {
        metric_of(self.node(), metric)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if let Some((runtime, _)) = self.running.take() {
            runtime.shutdown_background();
        }
    }
}

pub fn metrics_page(node: &Node) -> String {
    let mut registry = prometheus_client::registry::Registry::default();
    node.register_metrics(&mut registry);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    text
}

pub fn metric_of(node: &Node, metric: &str) -> u64 {
    metrics_page(node).lines().find_map(|line| line.strip_prefix(metric)?.strip_prefix(' ')?.parse().ok()).unwrap()
}

pub fn name(topic: &str) -> TopicName {
    topic.parse().unwrap()
}

pub fn at(offset: u64) -> Position {
    Position::Offset(Offset(offset))
}

pub fn records(values: &[impl AsRef<[u8]>]) -> Append {
    let mut batch = BatchBuilder::default();
    values.iter().for_each(|value| batch.push(&Record::of_value(value.as_ref())).unwrap());
    Append { batch: batch.finish(), ..Append::default() }
}

pub fn sequenced(producer: &str, sequence: u64, values: &[impl AsRef<[u8]>]) -> Append {
    Append { producer: Some(Producer { name: producer.parse().unwrap(), sequence }), ..records(values) }
}

/// Distinct values of about `bytes` each.
pub fn numbered(numbers: std::ops::Range<usize>, bytes: usize) -> Vec<String> {
    numbers
        .map(|number| number.to_string())
        .map(|digits| "0".repeat(bytes.saturating_sub(digits.len())) + &digits)
        .collect()
}

pub async fn drain(cursor: &mut Cursor) -> Result<Vec<String>> {
    let mut values = Vec::new();
    while let Some(batch) = cursor.next(ANY).await? {
        values.extend(batch.iter().map(|stored| String::from_utf8_lossy(stored.record.value.unwrap()).into_owned()));
    }
    Ok(values)
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
    while !condition().await {
        assert!(tokio::time::Instant::now() < deadline, "the condition did not come true");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
