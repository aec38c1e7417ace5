//! `esker bench functions`: a backfill through a SQL filter and through a module, for each second of the server's CPU.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use esker_client::wire::{FunctionSettings, PositionField};
use esker_types::job::{JobKind, JobName};
use esker_types::{Namespace, Position};
use serde::Serialize;

use super::findings::{Findings, Goal};
use super::load::{Load, LoadArgs, fresh_server};
use crate::ServerProcess;

#[derive(Args, Clone, Debug, Serialize)]
pub(super) struct FunctionArgs {
    #[command(flatten)]
    #[serde(flatten)]
    load: LoadArgs,
    /// The condition of the SQL filter, such as "dep_delay >= 60"; may be repeated
    #[arg(long = "where", value_name = "CONDITION", default_value = "_offset % 10 = 0")]
    conditions: Vec<String>,
    /// A module to measure too
    #[arg(long, value_name = "FILE")]
    wasm: Option<PathBuf>,
    /// Its config
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = |text: &str| serde_json::from_str::<serde_json::Value>(text))]
    config: serde_json::Value,
}

struct Backfill {
    per_second: f64,
    per_cpu_second: Option<f64>,
    written: u64,
}

/// The CPU is all of the server's: reading the input, the function, and storing and offloading its output.
async fn backfill(server: &ServerProcess, load: &Load, name: &str, settings: FunctionSettings) -> Result<Backfill> {
    let (client, job) = (server.client()?, JobName::parse(JobKind::Function, name)?);
    let (output, from) = (Some(name.to_owned()), Some(PositionField(Position::Earliest)));
    client.set_function(&job, &FunctionSettings { output, from, paused: Some(true), ..settings }).await?;
    let (began, cpu) = (Instant::now(), server.cpu_seconds());
    let mut report = client.set_job_paused(&job, false).await?;
    while report.figures.backlog > 0 {
        ensure!(report.error.is_none(), "the function fails: {}", report.error.unwrap_or_default());
        tokio::time::sleep(Duration::from_millis(20)).await;
        report = client.job(&job).await?;
    }
    let (figures, records) = (report.figures, client.describe(&load.topic).await?.end_offset.0);
    ensure!(figures.read == records && figures.dead_lettered == 0, "of {records} records, it reports {figures:?}");
    let per_second = records as f64 / began.elapsed().as_secs_f64();
    if figures.written > 0 {
        let stored = client.offload(&Namespace::default().topic(name)?).await?.end_offset.0;
        ensure!(stored == figures.written, "its output has {stored} records, and it reports {figures:?}");
    }
    let per_cpu_second = server.cpu_seconds().zip(cpu).map(|(after, before)| records as f64 / (after - before));
    Ok(Backfill { per_second, per_cpu_second, written: figures.written })
}

pub(super) async fn measure(args: &FunctionArgs, directory: &Path) -> Result<Findings<FunctionArgs>> {
    let filter = |condition| {
        let sql = Some(format!("select * from bench where {condition}"));
        (format!("SQL, {condition}"), FunctionSettings { sql, ..<_>::default() }, 500_000.0)
    };
    let mut cases: Vec<_> = args.conditions.iter().map(filter).collect();
    if let Some(path) = &args.wasm {
        let module = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (wasm_base64, inputs) = (Some(BASE64_STANDARD.encode(module)), Some(vec!["bench".to_owned()]));
        let settings = FunctionSettings { wasm_base64, inputs, config: Some(args.config.clone()), ..<_>::default() };
        cases.push(("WebAssembly".to_owned(), settings, 200_000.0));
    }
    let mut findings = Findings::new(args.clone());
    for records in &args.load.records {
        let load = Load::make(&args.load, records, directory)?;
        for _ in 0..args.load.rounds {
            let (server, _own) = fresh_server(directory, &[]).await?;
            load.append(&server.client()?).await?;
            let count = server.client()?.offload(&load.topic).await?.end_offset.0;
            for (number, (case, settings, goal)) in cases.iter().enumerate() {
                let done = backfill(&server, &load, &format!("case-{number}"), settings.clone()).await?;
                findings.note(
                    format!("{records}: {case}: results, % of records"),
                    100.0 * done.written as f64 / count as f64,
                    None,
                );
                findings.note(format!("{records}: {case}: records/s"), done.per_second, None);
                findings.note(
                    format!("{records}: {case}: records/s per core"),
                    done.per_cpu_second,
                    Goal::AtLeast(*goal),
                );
            }
        }
    }
    Ok(findings)
}
