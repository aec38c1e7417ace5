//! What `loadtests/local-cluster` runs.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use esker_loadtests::LocalCluster;
use tokio::signal::unix::{SignalKind, signal};

/// Run etcd, an S3 server, three bookies and two brokers on loopback. Ctrl-C stops them and removes their data.
#[derive(Parser)]
#[command(name = "loadtests/local-cluster", bin_name = "loadtests/local-cluster")]
struct Arguments {
    /// The `esker` to run, such as target/release/esker [default: the unoptimized one]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Further flags for `esker serve`, such as `-- --segment-age 5s`
    #[arg(last = true, value_name = "SERVE FLAGS")]
    serve_flags: Vec<String>,
}

/// Cargo puts examples in a folder beside it.
fn esker_of_this_build() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.parent().context("this program is in no folder")?.with_file_name("esker"))
}

fn announce(cluster: &LocalCluster, binary: &Path, directory: &Path) {
    println!("{:10} {:5} {:>8}  {:23} INTERNAL", "NODE", "ZONE", "PID", "URL");
    for node in &cluster.nodes {
        let pid = node.pid().unwrap_or_default();
        println!("{:10} {:5} {pid:>8}  {:23} {}", node.name, node.zone, node.url, node.address);
    }
    println!(
        "\nmetadata  {}\nbucket    {}\nlogs      {}",
        cluster.etcd.url(),
        cluster.bucket_url(),
        directory.display()
    );
    println!("\nexport ESKER_URL={}", cluster.broker_urls().join(","));
    for (name, value) in cluster.s3.env().into_iter().filter(|(name, _)| name.starts_with("AWS_")) {
        println!("export {name}={value}");
    }
    println!("\nTry `{} cluster status`. Ctrl-C stops the cluster and removes its data.", binary.display());
}

async fn run(Arguments { binary, serve_flags }: Arguments) -> Result<()> {
    LocalCluster::check_programs()?;
    let binary = std::path::absolute(binary.map_or_else(esker_of_this_build, Ok)?)?;
    ensure!(binary.is_file(), "there is no program {}", binary.display());
    let directory = tempfile::Builder::new().prefix("esker-cluster-").tempdir()?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let serving = async {
        let cluster = LocalCluster::start(&binary, directory.path(), &serve_flags).await?;
        announce(&cluster, &binary, directory.path());
        std::future::pending().await
    };
    let outcome: Result<()> = tokio::select! {
        biased;
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
        failure = serving => failure,
    };
    outcome.with_context(|| format!("the cluster did not start; its logs are kept in {}", directory.keep().display()))
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).await;
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
