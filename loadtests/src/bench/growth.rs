//! The part of `esker bench scale` that does the same work at one size and at ten times that.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use esker_client::{AppendOptions, Client, Receive, SubscriptionRef, encode_arrow};
use esker_types::subscription::SubscriptionChange;
use futures::{StreamExt, TryStreamExt, stream};

use super::findings::{Findings, Goal};
use super::records::{Digest, Records, batch_of};
use super::scale::{ScaleArgs, append_own_record, check_own_record, for_each, pack, start_packed, topic};
use super::{disk, start_server};
use crate::LocalCluster;

/// Ten times, and a tenth more for the machine's noise.
const MOST_GROWTH: Goal = Goal::AtMost(11.0);

#[derive(Clone, Copy)]
enum Work {
    Bytes,
    Topics,
    Subscriptions,
}

pub(super) async fn measure(findings: &mut Findings<ScaleArgs>, directory: &Path) -> Result<()> {
    let ScaleArgs { size, active, .. } = findings.settings;
    disk::check_space(directory, 10 * size)?;
    let works = [
        ("Data", Work::Bytes, size),
        ("Topics", Work::Topics, active),
        ("Subscriptions", Work::Subscriptions, active.div_ceil(10)),
    ];
    for (name, work, usual) in works {
        let (steps, peak) = work.cost(directory, usual).await?;
        let (more_steps, more_peak) = work.cost(directory, 10 * usual).await?;
        let (seconds, more_seconds) = (steps.seconds(), more_steps.seconds());
        findings.note(format!("{name} x1: seconds"), seconds, None);
        findings.note(format!("{name} x1: peak MiB"), peak, None);
        findings.note(format!("{name} x10: times the seconds"), more_seconds / seconds, MOST_GROWTH);
        for ((step, usual), (_, more)) in steps.taken.iter().zip(&more_steps.taken) {
            findings.note(format!("{name} x1: seconds to {step}"), *usual, None);
            findings.note(format!("{name} x10: times the seconds to {step}"), more / usual, None);
        }
        let memory = more_peak.zip(peak).map(|(more, usual)| more / usual);
        findings.note(format!("{name} x10: times the memory"), memory, MOST_GROWTH);
    }
    Ok(())
}

/// The seconds that each step of a work took.
#[derive(Default)]
struct Steps {
    taken: Vec<(&'static str, f64)>,
}

impl Steps {
    async fn time<T>(&mut self, name: &'static str, step: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let outcome = step.await;
        self.taken.push((name, began.elapsed().as_secs_f64()));
        outcome
    }

    fn seconds(&self) -> f64 {
        self.taken.iter().map(|(_, seconds)| seconds).sum()
    }
}

impl Work {
    /// With the peak resident MiB.
    async fn cost(self, directory: &Path, count: u64) -> Result<(Steps, Option<f64>)> {
        let own = tempfile::tempdir_in(directory)?;
        let server = match self {
            Self::Topics => start_packed(own.path()).await?,
            _ => start_server(own.path(), &[], &[]).await?,
        };
        let bodies = Records::make("1KiB", 1000)?.encoded(|values| Ok(encode_arrow(&batch_of(values)?)?))?;
        rustix::fs::sync();
        let (client, mut steps) = (&server.client()?, Steps::default());
        match self {
            Self::Bytes => {
                let (topic, mut sent) = (&topic(0)?, Digest::default());
                let chosen = bodies.iter().cycle().take(count.div_ceil(bodies[0].1.bytes) as usize);
                let appends = stream::iter(chosen.inspect(|(_, digest)| sent.add(*digest)))
                    .map(async |(body, _)| client.append_encoded(topic, body.clone(), &AppendOptions::default()).await);
                steps.time("append", appends.buffer_unordered(8).try_for_each(async |_| Ok(()))).await?;
                steps.time("offload", client.offload(topic)).await?;
                let replayed = steps.time("replay", Digest::of_topic(client, topic)).await?;
                ensure!(replayed == sent, "the replay differs from what was sent");
            }
            Self::Topics => {
                let create = async |number| append_own_record(client, number).await;
                steps.time("create", for_each("creating topics", count, create)).await?;
                steps.time("offload", client.offload_cluster()).await?;
                let read = async |number| check_own_record(client, number).await;
                steps.time("read", for_each("reading topics", count, read)).await?;
            }
            Self::Subscriptions => subscriptions(client, count, &mut steps).await?,
        }
        Ok((steps, super::scale::mebibytes(server.peak_resident_bytes())))
    }
}

/// Each gets and acknowledges the ten records of its topic, which it shares with nine others.
async fn subscriptions(client: &Client, count: u64, steps: &mut Steps) -> Result<()> {
    let subscription = |number: u64| {
        anyhow::Ok(client.subscription(SubscriptionRef::on_topic(topic(number / 10)?, format!("s{number}").parse()?)))
    };
    let create = async |number| Ok(subscription(number)?.configure(SubscriptionChange::default()).await.map(drop)?);
    steps.time("subscribe", for_each("subscribing", count, create)).await?;
    let (batch, options) = (batch_of([[b'1'; 100]; 10])?, AppendOptions::default());
    let append = async |number| Ok(client.append(&topic(number)?, &batch, &options).await.map(drop)?);
    steps.time("append", for_each("appending", count.div_ceil(10), append)).await?;
    let consume = async |number| {
        let (consumer, mut left) = (subscription(number)?.consumer(), batch.len());
        while left > 0 {
            let records = consumer.receive(Receive { max: left, ..<_>::default() }).await?;
            consumer.ack(&records).await?;
            left -= records.len();
        }
        Ok(())
    };
    steps.time("consume", for_each("consuming", count, consume)).await.map(drop)
}

pub(super) async fn measure_etcd(findings: &mut Findings<ScaleArgs>, directory: &Path) -> Result<()> {
    let cluster = LocalCluster::start(&std::env::current_exe()?, directory, &[]).await?;
    let (client, usual, mut sizes) = (&cluster.client()?, findings.settings.active, Vec::new());
    pack(client).await?;
    for (first, count) in [(0, usual), (usual, 9 * usual)] {
        for_each("creating topics", count, async |number| append_own_record(client, first + number).await).await?;
        client.offload_cluster().await?;
        let bytes = cluster.etcd.stored_bytes().await as f64;
        findings.note(format!("etcd: KiB with {} topics", first + count), bytes / 1024.0, None);
        sizes.push(bytes);
    }
    findings.note("etcd: times the size with ten times the topics", sizes[1] / sizes[0], Goal::AtMost(1.5));
    Ok(())
}
