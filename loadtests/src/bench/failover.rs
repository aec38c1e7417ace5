//! `esker bench --failover`: how long writes pause when a node of a local cluster fails.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use esker_types::Role;
use serde::Serialize;
use tokio::time::sleep;

use super::report::{build_note, number, render};
use super::{BenchArgs, progress};
use crate::history::Request;
use crate::{Dedup, LocalCluster, ProducerPlan, Workload, create_topic_in};

const PAUSE: Duration = Duration::from_millis(20);
const QUIET: Duration = Duration::from_secs(2);
/// Outlasts a lease, so that whatever the cluster does about the fault falls within the measurement.
const WATCHED: Duration = Duration::from_secs(5);
/// A gap this long is some timeout's, and would only come out the same again.
const NOT_REPEATED: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
enum Signal {
    Kill,
    Terminate,
    Stop,
    /// Clients know only the other broker, so this is the cluster's own time, without their timeouts.
    StopUnseen,
}

struct Fault {
    name: &'static str,
    role: Role,
    signal: Signal,
    goal_ms: Option<f64>,
}

const FAULTS: [Fault; 6] = [
    Fault { name: "Broker, kill -9", role: Role::Broker, signal: Signal::Kill, goal_ms: Some(3000.0) },
    Fault { name: "Broker, SIGTERM", role: Role::Broker, signal: Signal::Terminate, goal_ms: Some(1000.0) },
    Fault { name: "Bookie, kill -9", role: Role::Bookie, signal: Signal::Kill, goal_ms: Some(500.0) },
    Fault { name: "Broker, SIGSTOP", role: Role::Broker, signal: Signal::Stop, goal_ms: None },
    Fault {
        name: "Broker, SIGSTOP, clients of the other",
        role: Role::Broker,
        signal: Signal::StopUnseen,
        goal_ms: None,
    },
    Fault { name: "Bookie, SIGSTOP", role: Role::Bookie, signal: Signal::Stop, goal_ms: None },
];

#[derive(Serialize)]
pub(super) struct Report {
    optimized_build: bool,
    cores: usize,
    shards: usize,
    producers: usize,
    producer_pause_ms: f64,
    quiet: Gaps,
    quiet_append_ms: Latency,
    faults: Vec<Gaps>,
    /// Each was read back once, at the offset that it was acknowledged with.
    verified_records: u64,
}

/// Of the longest that any producer went without an acknowledgement, in each repeat.
#[derive(Serialize)]
struct Gaps {
    name: &'static str,
    median_ms: Option<f64>,
    worst_ms: Option<f64>,
    goal_ms: Option<f64>,
    /// By the worst.
    met: Option<bool>,
    repeats_ms: Vec<f64>,
}

#[derive(Serialize)]
struct Latency {
    samples: usize,
    p50: Option<f64>,
    p99: Option<f64>,
}

#[derive(Default)]
struct Totals {
    quiet_gaps: Vec<f64>,
    quiet_latencies: Vec<f64>,
    records: u64,
}

fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

fn quantile(values: &[f64], quantile: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(((values.len() as f64 * quantile) as usize).min(values.len().checked_sub(1)?)).copied()
}

impl Gaps {
    fn new(name: &'static str, goal_ms: Option<f64>, repeats_ms: Vec<f64>) -> Self {
        let (median_ms, worst_ms) = (quantile(&repeats_ms, 0.5), quantile(&repeats_ms, 1.0));
        let met = worst_ms.zip(goal_ms).map(|(worst, goal)| worst <= goal);
        Self { name, median_ms, worst_ms, goal_ms, met, repeats_ms }
    }
}

/// Among the gaps between two acknowledgements to one producer that end `within` that time.
fn longest_gap(requests: &[Request], within: Range<Duration>) -> f64 {
    let mut previous = HashMap::new();
    let gaps = requests.iter().filter_map(|request| {
        let before = previous.insert(request.first.producer, request.ended)?;
        within.contains(&request.ended).then(|| request.ended - before)
    });
    millis(gaps.max().unwrap_or_default())
}

pub(super) async fn measure(args: &BenchArgs, directory: &Path) -> Result<Report> {
    let mut cluster = LocalCluster::start(&std::env::current_exe()?, directory, &args.serve_flags).await?;
    let (bar, mut totals, mut faults) =
        (progress("failovers", args.repeats * FAULTS.len() as u64), Totals::default(), vec![]);
    for fault in &FAULTS {
        let mut gaps = Vec::new();
        for repeat in 0..args.repeats as usize {
            let gap = suffer(&mut cluster, fault, repeat, &mut totals).await;
            gaps.push(gap.with_context(|| format!("{}, repeat {}", fault.name, repeat + 1))?);
            bar.inc(1);
            if gaps.last().is_some_and(|gap| *gap > millis(NOT_REPEATED)) {
                bar.inc(args.repeats - gaps.len() as u64);
                break;
            }
        }
        faults.push(Gaps::new(fault.name, fault.goal_ms, gaps));
    }
    let (shards, latencies) = (cluster.settled().await?.shards.len(), &totals.quiet_latencies);
    Ok(Report {
        optimized_build: !cfg!(debug_assertions),
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        shards,
        producers: 2 * shards,
        producer_pause_ms: millis(PAUSE),
        quiet_append_ms: Latency {
            samples: latencies.len(),
            p50: quantile(latencies, 0.5),
            p99: quantile(latencies, 0.99),
        },
        quiet: Gaps::new("No fault", None, totals.quiet_gaps),
        faults,
        verified_records: totals.records,
    })
}

/// Two producers for each shard, one through each broker.
async fn start_producers(
    cluster: &mut LocalCluster,
    fault: &Fault,
    victim_url: &str,
    prefix: &str,
) -> Result<Workload> {
    let (mut workload, client) = (Workload::new(1), cluster.client()?);
    for shard in cluster.settled().await?.shards {
        let topic = create_topic_in(&client, prefix, shard.first_slot..shard.end_slot).await?;
        for first in 0..2 {
            let mut urls = cluster.broker_urls();
            urls.rotate_left(first);
            urls.retain(|url| fault.signal != Signal::StopUnseen || url != victim_url);
            workload.produce(ProducerPlan {
                topic: topic.clone(),
                urls,
                dedup: Dedup::Sequence,
                most_records: 1,
                padding_bytes: 100,
                pause: PAUSE,
                restless_after: None,
            })?;
        }
    }
    workload.producers_advance(10).await?;
    Ok(workload)
}

/// Gives the longest gap after the fault.
async fn suffer(cluster: &mut LocalCluster, fault: &Fault, repeat: usize, totals: &mut Totals) -> Result<f64> {
    let victim = format!("{}-{}", fault.role, repeat % cluster.with_role(fault.role).count() + 1);
    let (victim_url, prefix) = (cluster[&victim].url.clone(), format!("failover-{}", totals.quiet_gaps.len()));
    let workload = start_producers(cluster, fault, &victim_url, &prefix).await?;
    let status = cluster.client()?.cluster().await?;
    let is_busy = cluster[&victim].entry(&status).is_some_and(|entry| entry.shards + entry.hot_segments > 0);
    ensure!(is_busy, "{victim} holds nothing, so its failure would show nothing");

    let quiet_from = workload.now();
    sleep(QUIET).await;
    let fault_at = workload.now();
    match fault.signal {
        Signal::Kill => cluster[&victim].kill()?,
        Signal::Terminate => cluster[&victim].terminate().await?,
        Signal::Stop | Signal::StopUnseen => cluster[&victim].pause()?,
    }
    sleep(WATCHED).await;
    workload.producers_advance(2).await?;
    workload.hold().await?;
    match fault.signal {
        Signal::Stop | Signal::StopUnseen => cluster[&victim].resume()?,
        _ => cluster.start_node(&victim).await?,
    }
    totals.records += workload.check(&cluster.client()?).await?.records;

    let (requests, quiet) = (workload.requests(), quiet_from..fault_at);
    let undisturbed = requests.iter().filter(|request| quiet.contains(&request.ended));
    totals.quiet_latencies.extend(undisturbed.map(|request| millis(request.ended - request.sent)));
    totals.quiet_gaps.push(longest_gap(&requests, quiet));
    Ok(longest_gap(&requests, fault_at..Duration::MAX))
}

impl Report {
    pub fn table(&self) -> String {
        let row = |gaps: &Gaps| {
            let verdict = gaps.met.map_or("", |met| if met { "met" } else { "missed" }).to_owned();
            let [median, worst, goal] = [gaps.median_ms, gaps.worst_ms, gaps.goal_ms].map(|ms| number(ms, 0));
            [gaps.name.to_owned(), gaps.repeats_ms.len().to_string(), median, worst, goal, verdict]
        };
        let header = ["Longest gap after", "Repeats", "Median ms", "Worst ms", "Goal ms", "Result"];
        let mut text = format!(
            "{} producers on {} shards, each with both brokers' URLs, appending one small record every {:.0} ms or so\n\
             {} cores shared by 2 brokers, 3 bookies, etcd, the S3 server and the producers\n\n{}\n\n\
             A gap is the time between two acknowledgements to one producer; the worst repeat is held to the goal.\n\
             \"Clients of the other\" lack the frozen broker's URL, which leaves their own timeouts out.\n\
             With no fault an append took {} ms at the median, and {} ms at p99.\n\
             All {} acknowledged records were read back, each once and at its offset.",
            self.producers,
            self.shards,
            self.producer_pause_ms,
            self.cores,
            render(header, [&self.quiet].into_iter().chain(&self.faults).map(row)),
            number(self.quiet_append_ms.p50, 2),
            number(self.quiet_append_ms.p99, 2),
            self.verified_records,
        );
        text.push_str(build_note());
        text
    }
}
