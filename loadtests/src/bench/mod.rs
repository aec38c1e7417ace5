//! `esker bench`: a throwaway server measured beside the disk that it runs on.

mod disk;
mod failover;
mod findings;
mod functions;
mod growth;
mod isolation;
mod kafka;
mod link;
mod load;
mod neighbours;
mod peers;
mod phases;
mod pulsar;
mod queue;
mod queue_failover;
mod records;
mod report;
mod scale;
mod tiers;
mod transactions;
mod values;
mod workers;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgGroup, Args, Subcommand, ValueEnum, value_parser};
use esker_types::units::{format_size, parse_size};
use esker_types::{Namespace, limits};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use self::report::Report;
use self::values::{Requests, Values};
use crate::{ServerCommand, ServerProcess};

/// What the load generator may hold in flight.
const IN_FLIGHT_BYTES: u64 = 256 * limits::MIB as u64;

/// The flags that shape the records of the default benchmark and of `--queue`.
const LOAD_FLAGS: [&str; 6] = ["size", "record_size", "batch", "in_flight", "values", "singles"];

fn own_flags(name: &'static str, flags: &[&'static str], other_modes: [&'static str; 5]) -> ArgGroup {
    ArgGroup::new(name).args(flags).multiple(true).conflicts_with_all(other_modes).conflicts_with_all(LOAD_FLAGS)
}

#[derive(Args, Clone, Debug, Serialize)]
#[command(group = ArgGroup::new("instead").args(["failover", "isolation", "pulsar", "queue", "queue_failover", "workers"]))]
// A flag that conflicts with a mode would otherwise lift the `requires` of that mode's own flags.
#[command(group = own_flags("of_failover", &["repeats"], ["isolation", "pulsar", "queue", "queue_failover", "workers"]))]
#[command(group = own_flags("of_queue_failover", &["gaps", "delayed"], ["isolation", "failover", "pulsar", "queue", "workers"]))]
#[command(group = own_flags("of_workers", &["key_field"], ["isolation", "failover", "pulsar", "queue", "queue_failover"]))]
#[command(group = ArgGroup::new("of_isolation").args(["seconds", "rounds"]).multiple(true).conflicts_with_all(["failover", "pulsar", "queue", "queue_failover", "workers"]))]
#[command(args_conflicts_with_subcommands = true)]
pub struct BenchArgs {
    #[command(subcommand)]
    #[serde(skip)]
    suite: Option<Suite>,
    /// A directory on the disk to measure; what is written there is removed [default: the temporary directory]
    #[arg(long, global = true, value_name = "DIR")]
    #[serde(skip)]
    dir: Option<PathBuf>,
    /// How much to append in batches, rounded up to whole requests
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = parse_size)]
    size: u64,
    /// The size of each record's value
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = parse_size)]
    record_size: u64,
    /// Records in each batched request
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(1..=1_000_000))]
    batch: u64,
    /// Batched requests in flight at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u64).range(1..=256))]
    in_flight: u64,
    /// What the values look like
    #[arg(long, value_enum, default_value_t = Values::Random)]
    values: Values,
    /// How many single records to append, one after another
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = value_parser!(u64).range(1..))]
    singles: u64,
    /// Instead, start a local cluster and measure how long writes pause when a node fails; needs etcd and minio
    #[arg(long, conflicts_with_all = LOAD_FLAGS)]
    #[serde(skip)]
    failover: bool,
    /// How often --failover causes each fault
    #[arg(long, value_name = "N", default_value_t = 5, requires = "failover", value_parser = value_parser!(u64).range(1..=1000))]
    #[serde(skip)]
    repeats: u64,
    /// Instead, consume the records through a shared subscription, hot and from the bucket, beside a plain read.
    /// There are --in-flight consumers, each receiving and acknowledging --batch records at a time
    #[arg(long, conflicts_with = "singles")]
    #[serde(skip)]
    queue: bool,
    /// Instead, produce and consume the records through Pulsar's protocol, beside HTTP in the Arrow encoding
    #[arg(long, conflicts_with = "singles")]
    #[serde(skip)]
    pulsar: bool,
    /// Instead, measure one tenant's single appends alone, and beside another that floods in batches, and replays
    /// and queries --size of JSON in the bucket
    #[arg(long, conflicts_with_all = ["singles", "values"])]
    #[serde(skip)]
    isolation: bool,
    /// How long each case of --isolation runs in a round
    #[arg(long, value_name = "N", default_value_t = 10, requires = "isolation", value_parser = value_parser!(u64).range(1..=600))]
    #[serde(skip)]
    seconds: u64,
    /// How often the cases of --isolation take turns
    #[arg(long, value_name = "N", default_value_t = 3, requires = "isolation", value_parser = value_parser!(u64).range(1..=100))]
    #[serde(skip)]
    rounds: u64,
    /// Instead, start local clusters and kill the broker of a subscription with many ack gaps, or many delayed records;
    /// needs etcd and minio
    #[arg(long, conflicts_with_all = LOAD_FLAGS)]
    #[serde(skip)]
    queue_failover: bool,
    /// How many ack gaps --queue-failover leaves; 0 leaves that part out
    #[arg(long, value_name = "N", default_value_t = 1_000_000, requires = "queue_failover", value_parser = value_parser!(u64).range(..=100_000_000))]
    #[serde(skip)]
    gaps: u64,
    /// How many records --queue-failover delays; 0 leaves that part out
    #[arg(long, value_name = "N", default_value_t = 10_000_000, requires = "queue_failover", value_parser = value_parser!(u64).range(..=1_000_000_000))]
    #[serde(skip)]
    delayed: u64,
    /// Instead, offload these JSON lines, have eight key-shared workers that join, leave and crash process them, and
    /// check each key's order
    #[arg(long, value_name = "FILE", requires = "key_field", conflicts_with_all = LOAD_FLAGS)]
    #[serde(skip)]
    workers: Option<PathBuf>,
    /// The field that holds the key in the file of --workers
    #[arg(long, value_name = "FIELD", requires = "workers")]
    #[serde(skip)]
    key_field: Option<String>,
    /// Run servers as with `serve --realtime`, and the client that is timed too, so that it waits for none of their threads
    #[arg(long, global = true)]
    pub realtime: bool,
    /// How to print the results
    #[arg(long, global = true, value_enum, default_value_t = Output::Table)]
    #[serde(skip)]
    output: Output,
    /// Further flags for `esker serve`, such as `-- --segment-size 8MiB`
    #[arg(last = true, value_name = "SERVE FLAGS")]
    serve_flags: Vec<String>,
}

#[derive(Clone, Debug, Subcommand)]
enum Suite {
    /// Compare Esker with NATS JetStream, RabbitMQ and Valkey, on the same cores and with the same durability
    Peers(peers::PeersArgs),
    /// Measure a server that is idle, one with very many topics, and one with very many readers
    Scale(scale::ScaleArgs),
    /// Measure offload, replay from the bucket, and seeks into it
    Tiers(tiers::TiersArgs),
    /// Compare transactions of 1,000 records with plain appends
    Transactions(load::LoadArgs),
    /// Compare replication over a round trip of 100 ms with local appends
    Link(link::LinkArgs),
    /// Compare producing and fetching over Kafka's protocol with appends and reads over HTTP with Arrow
    Kafka(load::LoadArgs),
    /// Measure a SQL filter and a WebAssembly function that backfill from the bucket
    Functions(functions::FunctionArgs),
}

impl Suite {
    async fn measure(&self, directory: &Path, output: Output) -> Result<String> {
        macro_rules! shown {
            ($suite:ident, $args:expr) => {
                $suite::measure($args, directory).await.and_then(|report| output.show(&report, report.table()))
            };
        }
        match self {
            Self::Peers(args) => shown!(peers, args),
            Self::Scale(args) => shown!(scale, args),
            Self::Tiers(args) => shown!(tiers, args),
            Self::Transactions(args) => shown!(transactions, args),
            Self::Link(args) => shown!(link, args),
            Self::Kafka(args) => shown!(kafka, args),
            Self::Functions(args) => shown!(functions, args),
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Output {
    Table,
    Json,
}

impl Output {
    fn show(self, report: &impl Serialize, table: String) -> Result<String> {
        match self {
            Self::Table => Ok(table),
            Self::Json => Ok(serde_json::to_string_pretty(report)?),
        }
    }
}

impl BenchArgs {
    fn request_bytes(&self) -> u64 {
        self.record_size * self.batch
    }

    fn requests(&self) -> u64 {
        self.size.div_ceil(self.request_bytes())
    }

    fn check(&self) -> Result<()> {
        let (least, most) = (self.values.smallest() as u64, limits::RECORD_BYTES as u64);
        ensure!(self.gaps + self.delayed > 0, "with --gaps 0 and --delayed 0 there is nothing to measure");
        let most_received = limits::PAGE_RECORDS as u64;
        ensure!(
            !(self.queue || self.pulsar) || self.batch <= most_received,
            "a receive takes {most_received} records at most; lower --batch"
        );
        ensure!(self.size > 0, "--size must be more than 0");
        ensure!(
            (least..=most).contains(&self.record_size),
            "--record-size must be between {} and {}",
            format_size(least),
            format_size(most)
        );
        let (request, most) = (self.request_bytes(), limits::REQUEST_BYTES as u64 / 2);
        ensure!(request <= most, "a request of {} is over {}; lower --batch", format_size(request), format_size(most));
        ensure!(
            request * self.in_flight <= IN_FLIGHT_BYTES,
            "more than {} would be in flight; lower --batch or --in-flight",
            format_size(IN_FLIGHT_BYTES)
        );
        Ok(())
    }
}

/// Runs the benchmark and prints its report. A missed goal is a result, not an error.
pub async fn bench(args: BenchArgs) -> Result<()> {
    args.check()?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let parent = args.dir.clone().unwrap_or_else(std::env::temp_dir);
    let directory = tempfile::Builder::new().prefix("esker-bench-").tempdir_in(&parent);
    let directory = directory.with_context(|| format!("cannot make a directory in {}", parent.display()))?;
    let measuring = async {
        if let Some(suite) = &args.suite {
            suite.measure(directory.path(), args.output).await
        } else if args.failover {
            let report = failover::measure(&args, directory.path()).await?;
            args.output.show(&report, report.table())
        } else if args.queue_failover {
            let report = queue_failover::measure(&args, directory.path()).await?;
            args.output.show(&report, report.table())
        } else if let Some((file, key_field)) = args.workers.as_ref().zip(args.key_field.as_ref()) {
            let report = workers::measure(&args, directory.path(), file, key_field).await?;
            args.output.show(&report, report.table())
        } else if args.isolation {
            disk::check_space(&parent, args.size)?;
            let report = isolation::measure(&args, directory.path()).await?;
            args.output.show(&report, report.table())
        } else if args.pulsar {
            disk::check_space(&parent, args.size)?;
            let report = pulsar::measure(&args, directory.path()).await?;
            args.output.show(&report, report.table())
        } else if args.queue {
            disk::check_space(&parent, args.size)?;
            let report = queue::measure(&args, directory.path()).await?;
            args.output.show(&report, report.table())
        } else {
            disk::check_space(&parent, args.size)?;
            let report = measure(&args, directory.path()).await?;
            args.output.show(&report, report.table(&parent))
        }
    };
    let text = tokio::select! {
        biased;
        _ = interrupt.recv() => return Err(anyhow!("interrupted")),
        _ = terminate.recv() => return Err(anyhow!("terminated")),
        text = measuring => text,
    };
    let text = match text {
        Err(error) if (args.failover || args.queue_failover) && directory.path().read_dir()?.next().is_some() => {
            return Err(error.context(format!("the nodes' logs are kept in {}", directory.keep().display())));
        }
        text => text?,
    };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

async fn measure(args: &BenchArgs, directory: &Path) -> Result<Report> {
    let requests = Requests::generate(args)?;
    let disk = disk::measure(directory, args).await.context("cannot measure the disk")?;

    let mut server = start_server(directory, &[], &args.serve_flags).await?;

    let (topic, singles_topic) = (Namespace::default().topic("bench")?, Namespace::default().topic("bench-singles")?);
    let (appends, placed) = phases::append_batches(&server, &topic, &requests, args).await?;
    let (drain, bucket_bytes) = phases::drain(&server, &topic).await?;
    let singles = phases::append_singles(&server, &singles_topic, &requests, args.singles).await?;
    let peak_while_writing = server.peak_resident_bytes();

    restart_cold(&mut server, directory).await?;
    let replay = phases::replay(&server, &topic, &requests, &placed).await?;
    let peak = peak_while_writing.max(server.peak_resident_bytes());
    server.terminate().await?;
    Ok(Report::new(args.clone(), disk, [appends, drain, singles, replay], bucket_bytes, peak))
}

fn serve_command(directory: &Path, flags: &[&str], users_flags: &[String]) -> Result<ServerCommand> {
    let mut serve: Vec<OsString> = ["serve", "--listen", "127.0.0.1:0", "--data-dir"].map(Into::into).into();
    serve.push(directory.join("data").into());
    serve.extend(flags.iter().map(Into::into).chain(users_flags.iter().map(Into::into)));
    Ok(ServerCommand { binary: std::env::current_exe()?, args: serve, log: directory.join("server.log") })
}

async fn start_server(directory: &Path, flags: &[&str], users_flags: &[String]) -> Result<ServerProcess> {
    ServerProcess::start(serve_command(directory, flags, users_flags)?).await
}

async fn restart_cold(server: &mut ServerProcess, directory: &Path) -> Result<()> {
    server.terminate().await?;
    disk::empty_caches(&directory.join("data")).context("cannot empty the caches")?;
    server.restart().await
}

/// Hidden unless stderr is a terminal.
fn progress(what: &'static str, steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:18} {wide_bar} {percent:>3}% {elapsed:>4}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(steps).with_style(style).with_message(what).with_finish(ProgressFinish::AndClear)
}
