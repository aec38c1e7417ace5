//! `esker serve`: the flags, and a server's life from start to signal.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use esker_broker::{Joining, Node, NodeConfig, Settings};
use esker_http::Api;
use esker_jobs::{Engines, Jobs};
use esker_sql::{SqlConfig, SqlEngine};
use esker_types::limits::{self, KIB, MIB};
use esker_types::units::{format_exact_duration, format_size, parse_duration, parse_size};
use esker_types::{Error, Result};
use futures::future::{join, join_all};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cluster_args::{ClusterArgs, MemberArgs};
use crate::job_args::JobArgs;
use crate::logging::LogFormat;
use crate::protocol_args::{Adapter, ProtocolArgs};
use crate::security_args::{SecurityArgs, bind};
use crate::traces::TraceArgs;

#[derive(Args)]
#[command(after_help = "Set ESKER_LOG (for example to `debug`) to change what is logged.")]
pub struct ServeArgs {
    /// A TOML file whose keys are these flags, such as `segment-size = "8MiB"`
    #[arg(long, env = "ESKER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Holds the journal, the metadata and the cache
    #[arg(long, env = "ESKER_DATA_DIR", value_name = "DIR", default_value = "./esker-data")]
    data_dir: PathBuf,

    /// Address for HTTP and WebSocket
    #[arg(long, env = "ESKER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,

    /// file://, s3:// or gs://, with credentials from AWS_* or GOOGLE_* variables [default: DIR/bucket]
    #[arg(long, env = "ESKER_BUCKET", value_name = "URL")]
    bucket: Option<String>,

    /// A segment is sealed and offloaded at this size
    #[arg(long, env = "ESKER_SEGMENT_SIZE", value_name = "SIZE", default_value = "64MiB", value_parser = size_from::<KIB>)]
    segment_size: u64,

    /// A segment is sealed and offloaded at this age
    #[arg(long, env = "ESKER_SEGMENT_AGE", value_name = "DURATION", default_value = "60s", value_parser = span)]
    segment_age: Duration,

    /// How long after an offload a topic's shared and small files are merged
    #[arg(long, env = "ESKER_MERGE_AFTER", value_name = "DURATION", default_value = "10m", value_parser = span)]
    merge_after: Duration,

    /// How long a replaced Parquet file stays in the bucket, for queries and outside tools that still read it
    #[arg(long, env = "ESKER_REPLACED_FILE_GRACE", value_name = "DURATION", default_value = format_exact_duration(limits::REPLACED_FILE_GRACE), value_parser = span)]
    replaced_file_grace: Duration,

    /// What caches, buffers and queries may use together
    #[arg(long, env = "ESKER_MEMORY", value_name = "SIZE", default_value = "512MiB", value_parser = size_from::<{ 64 * MIB }>)]
    memory: u64,

    /// Disk cache for a bucket on S3 or GCS; 0 turns it off
    #[arg(long, env = "ESKER_CACHE_SIZE", value_name = "SIZE", default_value = "1GiB", value_parser = parse_size)]
    cache_size: u64,

    /// Appends are refused while the journal holds this much that is not yet offloaded
    #[arg(long, env = "ESKER_JOURNAL_SIZE", value_name = "SIZE", default_value = "4GiB", value_parser = size_from::<MIB>)]
    journal_size: u64,

    /// A query is stopped after this long; a request may ask for less
    #[arg(long, env = "ESKER_SQL_TIMEOUT", value_name = "DURATION", default_value = format_exact_duration(limits::SQL_TIMEOUT), value_parser = span)]
    sql_timeout: Duration,

    /// Clients' connections over all protocols; at most half of the files that the process may open
    #[arg(long, env = "ESKER_MAX_CONNECTIONS", value_name = "N", default_value = limits::CONNECTIONS.to_string())]
    max_connections: NonZeroUsize,

    /// Serve requests in Linux's real-time class, so that no append waits for SQL, Parquet or another program
    #[arg(long, env = "ESKER_REALTIME", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = ArgAction::Set, default_value = "false", default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub realtime: bool,

    /// How lines are written to standard error
    #[arg(long, env = "ESKER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub traces: TraceArgs,

    #[command(flatten)]
    protocols: ProtocolArgs,

    #[command(flatten)]
    jobs: JobArgs,

    #[command(flatten)]
    security: SecurityArgs,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    member: MemberArgs,
}

fn size_from<const LEAST: usize>(text: &str) -> Result<u64> {
    let too_small = || Error::invalid(format!("it must be at least {}", format_size(LEAST as u64)));
    Some(parse_size(text)?).filter(|size| *size >= LEAST as u64).ok_or_else(too_small)
}

fn span(text: &str) -> Result<Duration> {
    const SPANS: std::ops::RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(365 * 24 * 3600);
    Some(parse_duration(text)?)
        .filter(|span| SPANS.contains(span))
        .ok_or_else(|| Error::invalid("it must be from 10ms to 365d"))
}

pub async fn run(arguments: ServeArgs) -> anyhow::Result<()> {
    let ServeArgs {
        data_dir,
        listen,
        protocols,
        jobs,
        bucket,
        segment_size,
        segment_age,
        merge_after,
        replaced_file_grace,
        memory,
        cache_size,
        journal_size,
        sql_timeout,
        security,
        cluster,
        member,
        max_connections,
        realtime: _,
        log_format: _,
        traces: _,
        config: _,
    } = arguments;
    let protocols = protocols.bind(security.may_expose()).await?;
    let worker = jobs.worker.then(|| (esker_jobs::WORKER.to_owned(), String::new()));
    let settings = Settings {
        endpoints: protocols.endpoints.clone().into_iter().chain(worker).collect(),
        cluster: cluster.cluster.clone(),
        segment_size,
        segment_age,
        merge_after,
        replaced_file_grace,
        memory,
        cache_size,
        journal_size,
        max_connections: within_open_files(max_connections.get()),
        ..Settings::default()
    };
    let shutdown = shutdown_on_signal()?;
    let joining = member.joining(&cluster, security.insecure).await?;
    let config = NodeConfig { data_dir, bucket_url: bucket, settings };
    let Some(mut server) = shutdown
        .run_until_cancelled(Server::start(config, joining, &listen, security, jobs, sql_timeout))
        .await
        .transpose()?
    else {
        return Ok(());
    };
    server.adapters = protocols.start(&mut server.api, &shutdown)?;
    println!("listening on {}", server.url);
    server.adapters.iter().for_each(|(line, _)| println!("{line}"));
    server.run(shutdown).await
}

/// Raises the limit on open files as far as it goes. Clients get half, so that the journal can always open one.
fn within_open_files(connections: usize) -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let half = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize / 2);
    if half < connections {
        tracing::warn!("the limit on open files leaves room for only {half} connections");
    }
    connections.min(half)
}

fn shutdown_on_signal() -> anyhow::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        trigger.cancel();
    });
    Ok(shutdown)
}

pub struct Server {
    pub url: String,
    node: Node,
    listener: TcpListener,
    api: Api,
    adapters: Vec<Adapter>,
    /// For the instances of functions and connectors, if it runs any.
    job_memory: Option<u64>,
}

impl Server {
    pub async fn start(
        config: NodeConfig,
        joining: Option<Joining>,
        listen: &str,
        security: SecurityArgs,
        jobs: JobArgs,
        sql_timeout: Duration,
    ) -> anyhow::Result<Self> {
        let keys = security.token_keys()?;
        let (tls, listener) = (security.tls()?, bind(listen, "--listen", security.may_expose()).await?);
        let url = format!("{}://{}", if tls.is_on() { "https" } else { "http" }, listener.local_addr()?);
        let sql = SqlConfig {
            memory_bytes: config.settings.sql_memory(),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            spill_directory: Some(config.data_dir.join("spill")),
            timeout: sql_timeout,
        };
        let node = match joining {
            Some(joining) => Node::join(config, joining).await?,
            None => Node::standalone(config).await?,
        };
        let sql = Arc::new(SqlEngine::new(node.cold_reader(), sql));
        let mut registry = Registry::with_prefix("esker");
        node.register_metrics(&mut registry);
        sql.register_metrics(&mut registry);
        let broker = keys.map_or_else(|| node.broker(), |keys| node.broker().guarded(keys));
        let job_memory = jobs.worker.then_some(jobs.job_memory);
        let engines = Engines {
            sql: sql.clone(),
            wasm: Arc::new(esker_wasm::Wasm::default()),
            connectors: Arc::new(jobs.reach()),
        };
        let jobs = Jobs::new(node.broker(), broker.clone(), engines);
        jobs.register_metrics(&mut registry);
        let api = Api {
            broker,
            sql,
            jobs: Some(jobs),
            registry,
            other_routes: <_>::default(),
            tls,
            allowed_origins: security.allow_origin,
        };
        Ok(Self { url, node, listener, api, adapters: Vec::new(), job_memory })
    }

    pub async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        if let Some((jobs, memory)) = self.api.jobs.clone().zip(self.job_memory) {
            tokio::spawn(shutdown.clone().run_until_cancelled_owned(jobs.work(memory)));
        }
        let (http, others) =
            (esker_http::serve(self.listener, self.api, shutdown), self.adapters.into_iter().map(|it| it.1));
        let served = tokio::select! {
            (served, _) = join(http, join_all(others)) => served,
            error = self.node.failed() => return Err(error.into()),
        };
        self.node.close().await;
        Ok(served?)
    }
}
