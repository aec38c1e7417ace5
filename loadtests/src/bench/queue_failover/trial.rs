//! One subscription in a cluster of its own, before and after its broker is killed.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use esker_client::{AppendOptions, Client, Consumer, Delivery, Receive, SubscriptionRef, SubscriptionSettings};
use esker_types::limits::MIB;
use esker_types::subscription::{SubscriptionChange, SubscriptionStats};
use esker_types::{BatchBuilder, Namespace, Offset, Producer, Record, Role, Timestamp, TopicName};
use serde::Serialize;

use crate::bench::{BenchArgs, progress};
use crate::{LocalCluster, wait_until};

const BATCH: usize = 10_000;
/// No record returns by a timeout, so any that comes twice is a fault.
const ACK_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Default, Serialize)]
pub(super) struct Measured {
    pub records: u64,
    pub seconds_before_failover: f64,
    pub open_at_failover: u64,
    pub first_delivery_ms: f64,
    /// Of those that were open.
    pub delivered_after: u64,
    pub owner_peak_mib: Option<f64>,
    pub successor_peak_mib: Option<f64>,
    /// The largest of the three.
    pub bookie_peak_mib: Option<f64>,
}

pub(super) struct Trial {
    pub consumer: Consumer,
    cluster: LocalCluster,
    client: Client,
    topic: TopicName,
    directory: PathBuf,
    started: Instant,
    measured: Measured,
}

fn value_at(offset: u64) -> String {
    format!(r#"{{"job":{offset}}}"#)
}

impl Trial {
    pub async fn start(args: &BenchArgs, directory: &Path) -> Result<Self> {
        LocalCluster::check_programs()?;
        std::fs::create_dir(directory)?;
        let cluster = LocalCluster::start(&std::env::current_exe()?, directory, &args.serve_flags).await?;
        let topic = Namespace::default().topic("bench")?;
        // Requests go to the owner, so that the other broker's peak is that of taking over.
        let (owner, mut urls) = (owner_of(&cluster, &topic).await?, cluster.broker_urls());
        urls.sort_by_key(|url| *url != cluster[&owner].url);
        let client = Client::new(urls)?;
        let subscription = client.subscription(SubscriptionRef::on_topic(topic.clone(), "bench".parse()?));
        let settings = SubscriptionSettings { ack_timeout: Some(ACK_TIMEOUT), ..SubscriptionSettings::default() };
        subscription.configure(SubscriptionChange { settings, ..SubscriptionChange::default() }).await?;
        let (consumer, directory, measured) = (subscription.consumer(), directory.into(), Measured::default());
        Ok(Self { consumer, cluster, client, topic, directory, started: Instant::now(), measured })
    }

    pub async fn produce(&mut self, count: u64, deliver_at: impl Fn(u64) -> Option<Timestamp>) -> Result<()> {
        let bar = progress("appends", count);
        for first in (0..count).step_by(BATCH) {
            self.append(first..count.min(first + BATCH as u64), &deliver_at).await?;
            bar.set_position(first);
        }
        self.measured.records = count;
        Ok(())
    }

    async fn append(&self, offsets: Range<u64>, deliver_at: &impl Fn(u64) -> Option<Timestamp>) -> Result<()> {
        let (mut batch, sequence) = (BatchBuilder::default(), offsets.start);
        for offset in offsets {
            batch.push(&Record { deliver_at: deliver_at(offset), ..Record::of_value(value_at(offset).as_bytes()) })?;
        }
        let options = AppendOptions { producer: Some(Producer { name: "bench".parse()?, sequence }), ..<_>::default() };
        self.client.append(&self.topic, &batch.finish(), &options).await.context("an append failed").map(drop)
    }

    /// Checks each value.
    pub async fn receive(&self) -> Result<Vec<Delivery>> {
        let request = Receive { max: BATCH, wait: Duration::from_millis(200), ..Receive::default() };
        let records = self.consumer.receive(request).await.context("a receive failed")?;
        for Delivery { offset, value, .. } in &records {
            ensure!(value.as_deref() == Some(value_at(offset.0).as_bytes()), "the record at offset {offset} differs");
        }
        Ok(records)
    }

    pub async fn stats(&self) -> Result<SubscriptionStats> {
        Ok(self.consumer.subscription().describe().await?.stats)
    }

    /// Appends one more record, kills the owner, and waits for a new consumer to get that record. Whatever else it
    /// gets on the way is returned by its leaving.
    pub async fn fail_over(&mut self) -> Result<()> {
        let marker = Offset(self.measured.records);
        self.measured.seconds_before_failover = self.started.elapsed().as_secs_f64();
        self.measured.open_at_failover = self.stats().await?.backlog;
        self.append(marker.0..marker.0 + 1, &|_| None).await?;
        let owner = owner_of(&self.cluster, &self.topic).await?;
        self.measured.owner_peak_mib = self.peak_mib(Role::Broker);
        let (newcomer, killed) = (self.consumer.subscription().consumer(), Instant::now());
        self.cluster[&owner].kill()?;
        let request = Receive { max: BATCH, wait: Duration::from_secs(1), ..Receive::default() };
        let arrival = async || loop {
            let records = newcomer.receive(request).await?;
            ensure!(!records.is_empty(), "nothing came");
            if let Some(record) = records.into_iter().find(|record| record.offset == marker) {
                return Ok(record);
            }
        };
        let record = wait_until("a new record is delivered", arrival).await?;
        self.measured.first_delivery_ms = killed.elapsed().as_secs_f64() * 1000.0;
        newcomer.ack([record]).await?;
        Ok(newcomer.leave().await?)
    }

    /// Fails unless `backlog` records are left, and none is in flight.
    pub async fn finish(mut self, backlog: u64) -> Result<Measured> {
        let (unexpected, stats) = (self.receive().await?, self.stats().await?);
        ensure!(unexpected.is_empty(), "offset {} came, after all that were expected", unexpected[0].offset);
        ensure!(stats.backlog == backlog && stats.in_flight == 0, "{backlog} records should be left, not {stats:?}");
        self.cluster.check_nodes()?;
        let measured = Measured {
            delivered_after: self.measured.open_at_failover - backlog,
            successor_peak_mib: self.peak_mib(Role::Broker),
            bookie_peak_mib: self.peak_mib(Role::Bookie),
            ..self.measured
        };
        drop(self.cluster);
        std::fs::remove_dir_all(&self.directory)?;
        Ok(measured)
    }

    /// The largest among the running nodes.
    fn peak_mib(&self, role: Role) -> Option<f64> {
        let peaks = self.cluster.with_role(role).filter_map(|node| node.peak_resident_bytes());
        peaks.max().map(|bytes| bytes as f64 / MIB as f64)
    }
}

async fn owner_of(cluster: &LocalCluster, topic: &TopicName) -> Result<String> {
    let client = cluster.client()?;
    let attempt = async || {
        let status = client.cluster().await?;
        let shard = status.shards.iter().find(|shard| (shard.first_slot..shard.end_slot).contains(&topic.slot().0));
        let id = shard.filter(|shard| shard.serving).and_then(|shard| shard.owner.as_ref());
        let mut brokers = cluster.with_role(Role::Broker);
        let owner = brokers.find(|node| node.entry(&status).is_some_and(|entry| Some(&entry.id) == id));
        Ok(owner.context("no broker does")?.name.clone())
    };
    wait_until("a broker serves the topic", attempt).await
}
