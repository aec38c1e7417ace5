//! Measurements, the goals that they are held to, and how both are shown.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use esker_types::limits::MIB;
use esker_types::units::format_size;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::BenchArgs;
use super::disk::DiskFigures;
use super::values::Values;
use crate::ServerProcess;

const MB: f64 = 1e6;
const APPEND_PERCENT_OF_DISK: f64 = 50.0;
const APPEND_MB_PER_CORE_SECOND: f64 = 150.0;
const REPLAY_MB_PER_CORE_SECOND: f64 = 300.0;
const RESIDENT_MIB: f64 = 512.0;

/// Times one phase, the requests in it, and the server's CPU.
pub(super) struct Stopwatch<'a> {
    started: Instant,
    server: Option<(&'a ServerProcess, f64)>,
    micros: Histogram<u64>,
}

impl<'a> Stopwatch<'a> {
    pub fn start(server: Option<&'a ServerProcess>) -> Result<Self> {
        let micros = Histogram::new_with_max(3_600_000_000, 3)?;
        let server = server.and_then(|server| Some((server, server.cpu_seconds()?)));
        Ok(Self { started: Instant::now(), server, micros })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn record(&mut self, latency: Duration) {
        self.micros.saturating_record(latency.as_micros() as u64);
    }

    pub fn stop(self, bytes: u64) -> Phase {
        let seconds = self.elapsed().as_secs_f64();
        let at = |quantile| self.micros.value_at_quantile(quantile) as f64 / 1000.0;
        let latency = Latency { samples: self.micros.len(), p50: at(0.5), p99: at(0.99), p99_9: at(0.999) };
        Phase {
            bytes,
            seconds,
            mb_per_second: (bytes > 0).then(|| bytes as f64 / MB / seconds),
            server_cpu_seconds: self.server.and_then(|(server, before)| Some(server.cpu_seconds()? - before)),
            latency_ms: (latency.samples > 0).then_some(latency),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Phase {
    /// Of values alone, without any framing.
    pub bytes: u64,
    pub seconds: f64,
    pub mb_per_second: Option<f64>,
    pub server_cpu_seconds: Option<f64>,
    pub latency_ms: Option<Latency>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Latency {
    samples: u64,
    pub p50: f64,
    pub p99: f64,
    p99_9: f64,
}

#[derive(Serialize)]
pub(super) struct Report {
    settings: BenchArgs,
    optimized_build: bool,
    cores: usize,
    disk: DiskFigures,
    batched_appends: Phase,
    drain: Phase,
    single_appends: Phase,
    cold_replay: Phase,
    bucket_bytes: u64,
    goals: Goals,
}

/// A figure that could not be measured is `None`, and so is a verdict that depends on it.
#[derive(Serialize)]
struct Goals {
    /// Appends are judged together with the drain, so that putting offload off gains nothing.
    append_percent_of_disk: Figure,
    append_mb_per_core_second: Figure,
    /// Either of the two will do.
    appends_met: Option<bool>,
    replay_mb_per_core_second: Figure,
    peak_resident_mib: Figure,
}

#[derive(Serialize)]
pub(super) struct Figure {
    pub measured: Option<f64>,
    pub goal: f64,
    pub met: Option<bool>,
}

impl Figure {
    pub fn at_least(goal: f64, measured: Option<f64>) -> Self {
        Self { measured, goal, met: measured.map(|measured| measured >= goal) }
    }

    pub fn under(goal: f64, measured: Option<f64>) -> Self {
        Self { measured, goal, met: measured.map(|measured| measured < goal) }
    }
}

fn per_core(bytes: u64, phases: &[&Phase]) -> Option<f64> {
    let cpu_seconds: f64 = phases.iter().map(|phase| phase.server_cpu_seconds).sum::<Option<_>>()?;
    (cpu_seconds > 0.0).then(|| bytes as f64 / MB / cpu_seconds)
}

impl Report {
    pub fn new(
        settings: BenchArgs,
        disk: DiskFigures,
        [batched_appends, drain, single_appends, cold_replay]: [Phase; 4],
        bucket_bytes: u64,
        peak_resident_bytes: Option<u64>,
    ) -> Self {
        let written = (batched_appends.bytes + bucket_bytes) as f64 / MB / (batched_appends.seconds + drain.seconds);
        let percent = disk.large_writes.mb_per_second.map(|rate| 100.0 * written / rate);
        let of_disk = Figure::at_least(APPEND_PERCENT_OF_DISK, percent);
        let of_cpu =
            Figure::at_least(APPEND_MB_PER_CORE_SECOND, per_core(batched_appends.bytes, &[&batched_appends, &drain]));
        let replay = per_core(cold_replay.bytes, &[&cold_replay]);
        let goals = Goals {
            appends_met: if of_disk.met == Some(true) { of_disk.met } else { of_cpu.met },
            append_percent_of_disk: of_disk,
            append_mb_per_core_second: of_cpu,
            replay_mb_per_core_second: Figure::at_least(REPLAY_MB_PER_CORE_SECOND, replay),
            peak_resident_mib: Figure::under(RESIDENT_MIB, peak_resident_bytes.map(|bytes| bytes as f64 / MIB as f64)),
        };
        let (optimized_build, cores) =
            (!cfg!(debug_assertions), std::thread::available_parallelism().map_or(1, usize::from));
        Self {
            settings,
            optimized_build,
            cores,
            disk,
            batched_appends,
            drain,
            single_appends,
            cold_replay,
            bucket_bytes,
            goals,
        }
    }

    pub fn table(&self, directory: &Path) -> String {
        let BenchArgs { record_size, batch, in_flight, values, .. } = self.settings;
        let kind = match values {
            Values::Random => "random",
            Values::Json => "JSON",
        };
        let mut text = format!(
            "{:.0} MB of {} {kind} records, {batch} per request, {in_flight} in flight, fsync on\n\
             {} cores shared by server and client, in {}\n\n{}\n\n{}\n\n\
             The append goal counts the drain too, and the bytes of both journal and bucket ({:.0} MB).\n\
             Per core means per second of the server's CPU time.",
            self.batched_appends.bytes as f64 / MB,
            format_size(record_size),
            self.cores,
            directory.display(),
            self.phase_table(),
            self.goal_table(),
            self.bucket_bytes as f64 / MB,
        );
        text.push_str(build_note());
        if self.disk.is_memory {
            text.push_str("\nThat directory is in memory, where a sync costs nothing; choose a disk with --dir.");
        }
        text
    }

    fn phase_table(&self) -> String {
        let large_writes = format!("Disk: write {}, sync", format_size(self.disk.bytes_per_sync));
        let rows = [
            (large_writes.as_str(), &self.disk.large_writes),
            ("Disk: write 1 KiB, sync", &self.disk.small_writes),
            ("Batched appends", &self.batched_appends),
            ("Draining offload", &self.drain),
            ("Single appends", &self.single_appends),
            ("Cold replay, verified", &self.cold_replay),
        ];
        let row = |(name, phase): (&str, &Phase)| {
            let latency = |pick: fn(Latency) -> f64| number(phase.latency_ms.map(pick), 2);
            [
                name.to_owned(),
                number(Some(phase.seconds), 2),
                number(phase.mb_per_second, 1),
                latency(|latency| latency.p50),
                latency(|latency| latency.p99),
                latency(|latency| latency.p99_9),
                number(phase.server_cpu_seconds, 2),
            ]
        };
        render(["Phase", "Seconds", "MB/s", "p50 ms", "p99 ms", "p99.9 ms", "CPU s"], rows.map(row))
    }

    fn goal_table(&self) -> String {
        let goals = &self.goals;
        let row = |name: &str, figure: &Figure, bound: &str, verdict: &str| {
            [name.to_owned(), number(figure.measured, 1), format!("{bound} {}", figure.goal), verdict.to_owned()]
        };
        let (replay, resident) = (&goals.replay_mb_per_core_second, &goals.peak_resident_mib);
        let rows = [
            row("Appends, % of the disk's rate", &goals.append_percent_of_disk, "at least", verdict(goals.appends_met)),
            row("  or MB/s per core", &goals.append_mb_per_core_second, "at least", ""),
            row("Cold replay, MB/s per core", replay, "at least", verdict(replay.met)),
            row("Peak resident memory, MiB", resident, "under", verdict(resident.met)),
        ];
        render(["Goal", "Measured", "Target", "Result"], rows)
    }
}

pub(super) fn verdict(met: Option<bool>) -> &'static str {
    match met {
        Some(true) => "met",
        Some(false) => "missed",
        None => "not measured",
    }
}

/// The last line of a report, if it needs one.
pub(super) fn build_note() -> &'static str {
    if cfg!(debug_assertions) {
        "\nThis build is not optimized, so these figures say little; build with --release."
    } else if esker_priority::is_real_time() {
        "\nServers and the client that is timed ran in real time."
    } else {
        ""
    }
}

pub(super) fn number(value: Option<f64>, decimals: usize) -> String {
    value.map_or_else(|| "-".to_owned(), |value| format!("{value:.decimals$}"))
}

pub(super) fn render<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}
