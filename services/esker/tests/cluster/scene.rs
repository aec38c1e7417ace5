//! A cluster under load.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use esker_client::wire::ClusterDescription;
use esker_client::{Client, SubscriptionType};
use esker_loadtests::{ConsumerPlan, Dedup, LocalCluster, ProducerPlan, Race, Workload, create_topic_in, wait_until};
use esker_types::TopicName;
use esker_types::limits::{KIB, MIB, SLOTS};
use futures::future::try_join_all;

pub const JOURNAL_BYTES: u64 = 32 * MIB as u64;
/// Segments roll so often that faults land in offloads. Merging is put off, as it leaves replaced files for an hour.
const SERVE: &str = "--shards 4 --segment-size 1MiB --segment-age 2s --merge-after 1d --cache-size 64MiB";
/// One in each half of each shard, so that offloads write shared files and a split parts two of them.
const TOPICS: u16 = 8;
/// Short, as the records of a worker that has crashed wait this long.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);

pub fn binary() -> PathBuf {
    std::env::var_os("ESKER_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_esker").into()).into()
}

pub async fn keeping_logs_on_failure(test: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<()> {
    let mut directory = tempfile::Builder::new().prefix("esker-faults-").disable_cleanup(true).tempdir()?;
    test(directory.path())
        .await
        .with_context(|| format!("data and logs are kept in {}", directory.path().display()))?;
    directory.disable_cleanup(false);
    Ok(())
}

pub fn flags(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

/// Each topic has three producers, one of each kind, and a subscription with two workers, all spread over `urls`.
pub async fn start_clients(client: &Client, urls: &[String]) -> Result<Workload> {
    let mut workload = Workload::new(std::env::var("ESKER_SEED").map_or(Ok(1), |seed| seed.parse())?);
    let mut urls = urls.to_vec();
    for index in 0..TOPICS {
        let topic = create_topic_in(client, "faults", SLOTS / TOPICS * index..SLOTS / TOPICS * (index + 1)).await?;
        // The first and last are busy, so that any moment finds requests in flight on both brokers.
        let pause = Duration::from_millis(if index % (TOPICS - 1) == 0 { 60 } else { 400 });
        for dedup in [Dedup::Sequence, Dedup::Key, Dedup::None] {
            urls.rotate_left(1);
            workload.produce(ProducerPlan {
                topic: topic.clone(),
                urls: urls.clone(),
                dedup,
                most_records: 5,
                padding_bytes: 40,
                pause,
                // One that never retries waits long enough to hear a refusal.
                restless_after: Some(Duration::from_secs(if dedup == Dedup::None { 12 } else { 5 })),
            })?;
        }
        let kind = if index % 2 == 0 { SubscriptionType::Shared } else { SubscriptionType::KeyShared };
        let subscription = workload.subscribe(client, &topic, kind, ACK_TIMEOUT).await?;
        for _ in 0..2 {
            urls.rotate_left(1);
            let (subscription, urls) = (subscription.clone(), urls.clone());
            workload.consume(ConsumerPlan { subscription, urls, most_records: 200, pause, most_batches: 60 })?;
        }
    }
    Ok(workload)
}

pub struct Scene {
    pub workload: Workload,
    pub cluster: LocalCluster,
    pub client: Client,
    /// Those of [`Self::flood`].
    pub floods: Vec<Workload>,
    pub races: Vec<Race>,
}

impl Scene {
    pub async fn start(directory: &Path) -> Result<Self> {
        let flags = flags(&format!("{SERVE} --journal-size {JOURNAL_BYTES}"));
        let cluster = LocalCluster::start(&binary(), directory, &flags).await?;
        let (client, urls) = (cluster.client()?, cluster.broker_urls());
        let mut workload = start_clients(&client, &urls).await?;
        for topic in workload.acknowledged_ends().keys() {
            urls.chunks(1).try_for_each(|broker| workload.follow(topic, broker))?;
        }
        let mut races = Vec::new();
        // One in each shard, and in the half that a split moves.
        for index in (1..TOPICS).step_by(2) {
            let topic = create_topic_in(&client, "race", SLOTS / TOPICS * index..SLOTS / TOPICS * (index + 1)).await?;
            races.push(Race::start(&client, topic, &urls).await?);
        }
        let mut scene = Self { workload, cluster, client, floods: Vec::new(), races };
        scene.recovered().await?;
        Ok(scene)
    }

    /// Large records, each sent once, to a topic of their own. Hand it back with [`Self::end_flood`].
    pub async fn flood(&self, pause: Duration) -> Result<Workload> {
        let mut flood = Workload::new(0);
        flood.produce(ProducerPlan {
            topic: create_topic_in(&self.client, &format!("flood-{}", self.floods.len()), 0..SLOTS).await?,
            urls: self.cluster.broker_urls(),
            dedup: Dedup::None,
            most_records: 4,
            padding_bytes: 64 * KIB,
            pause,
            restless_after: None,
        })?;
        flood.producers_advance(1).await?;
        Ok(flood)
    }

    pub async fn end_flood(&mut self, flood: Workload) -> Result<()> {
        flood.producers_advance(2).await?;
        flood.hold().await?;
        self.floods.push(flood);
        Ok(())
    }

    pub fn topics(&self) -> Vec<TopicName> {
        self.floods.iter().chain([&self.workload]).flat_map(|load| load.acknowledged_ends().into_keys()).collect()
    }

    /// The first answer may be to a request from before the fault, so it takes more than one.
    pub async fn writes_go_on(&self) -> Result<()> {
        self.workload.producers_advance(3).await
    }

    pub async fn recovered(&mut self) -> Result<()> {
        self.cluster.settled().await?;
        tokio::try_join!(self.writes_go_on(), self.workload.consumers_advance())?;
        try_join_all(self.races.iter_mut().map(Race::advances)).await?;
        self.workload.readers_catch_up().await
    }

    pub async fn id_of(&self, name: &str) -> Result<String> {
        let entry =
            async || Ok(self.cluster[name].entry(&self.client.cluster().await?).context("it is not")?.id.clone());
        wait_until(&format!("{name} is up"), entry).await
    }

    /// Asks the one broker, since the other may be frozen.
    pub async fn until_status(
        &self,
        broker: &str,
        what: &str,
        holds: impl Fn(&ClusterDescription) -> bool,
    ) -> Result<ClusterDescription> {
        let client = self.cluster[broker].client()?;
        let attempt = async || {
            let status = client.cluster().await?;
            ensure!(holds(&status), "{status:#?}");
            Ok(status)
        };
        wait_until(what, attempt).await
    }

    pub async fn save_status(&self, directory: &Path) {
        let status = tokio::time::timeout(Duration::from_secs(10), self.client.cluster()).await;
        let _ = std::fs::write(directory.join("status.txt"), format!("{status:#?}"));
    }
}

pub fn is_up(status: &ClusterDescription, id: &str) -> bool {
    status.nodes.iter().any(|node| node.id == id && node.state == "up")
}

pub fn is_written_to(status: &ClusterDescription, id: &str) -> bool {
    status.shards.iter().any(|shard| shard.writing_to.iter().any(|bookie| bookie == id))
}

pub fn serves_all(status: &ClusterDescription, id: &str) -> bool {
    status.shards.iter().all(|shard| shard.serving && shard.owner.as_deref() == Some(id))
}
