//! `esker bench --queue-failover`: ack gaps and delayed records through a broker's `kill -9`, and their cost in memory.
//!
//! Each case runs in a fresh cluster, after a control that has the same records and acknowledges them all.

mod cases;
mod trial;

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use self::trial::{Measured, Trial};
use super::BenchArgs;
use super::report::{Figure, build_note, number, render, verdict};

const EXTRA_MIB: f64 = 256.0;

#[derive(Serialize)]
pub(super) struct Report {
    optimized_build: bool,
    cores: usize,
    gaps: Option<Comparison>,
    delayed: Option<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    control: Measured,
    case: Measured,
    /// The larger of the brokers' two differences, before and after the failover.
    extra_mib: Figure,
}

impl Comparison {
    fn new(control: Measured, case: Measured) -> Self {
        let extra = |peak: fn(&Measured) -> Option<f64>| Some(peak(&case)? - peak(&control)?);
        let extras = extra(|run| run.owner_peak_mib).zip(extra(|run| run.successor_peak_mib));
        let extra_mib = Figure::under(EXTRA_MIB, extras.map(|(before, after)| before.max(after)));
        Self { control, case, extra_mib }
    }
}

pub(super) async fn measure(args: &BenchArgs, directory: &Path) -> Result<Report> {
    let start = async |name| Trial::start(args, &directory.join(name)).await;
    let (mut gaps, mut delayed) = (None, None);
    if args.gaps > 0 {
        let control = cases::control(start("gaps-control").await?, 2 * args.gaps).await.context("without gaps")?;
        let case = cases::gaps(start("gaps").await?, args.gaps).await.context("with gaps")?;
        gaps = Some(Comparison::new(control, case));
    }
    if args.delayed > 0 {
        let control = cases::control(start("delayed-control").await?, args.delayed).await.context("without delays")?;
        let case = cases::delayed(start("delayed").await?, args.delayed, &control).await.context("with delays")?;
        delayed = Some(Comparison::new(control, case));
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(Report { optimized_build: !cfg!(debug_assertions), cores, gaps, delayed })
}

impl Report {
    pub fn table(&self) -> String {
        let row = |name: &str, run: &Measured, extra: Option<&Figure>| {
            [
                name.to_owned(),
                run.open_at_failover.to_string(),
                run.delivered_after.to_string(),
                number(Some(run.first_delivery_ms), 0),
                number(run.owner_peak_mib, 0),
                number(run.successor_peak_mib, 0),
                number(run.bookie_peak_mib, 0),
                extra.map_or(String::new(), |extra| format!("{}: {}", number(extra.measured, 0), verdict(extra.met))),
            ]
        };
        let mut rows = Vec::new();
        for (name, comparison) in [("Ack gaps", &self.gaps), ("Delayed", &self.delayed)] {
            if let Some(Comparison { control, case, extra_mib }) = comparison {
                rows.extend([row(name, case, Some(extra_mib)), row("  control", control, None)]);
            }
        }
        let header =
            ["Case", "Open", "Came after", "First ms", "Owner MiB", "Successor MiB", "Bookie MiB", "Extra MiB"];
        format!(
            "kill -9 of a subscription's broker; {} cores shared by 2 brokers, 3 bookies, etcd, the S3 server and the \
             consumer\n\n{}\n\n\
             Open: unacknowledged at the kill. Came after: those delivered afterwards, which were exactly the gaps,\n\
             or the delayed records that fell due, none early. First: from the kill to the delivery of a new record.\n\
             Memory is peak resident. Extra is the larger excess of owner or successor over the control, which has\n\
             the same records and acknowledges them all; the goal is under {EXTRA_MIB}.{}",
            self.cores,
            render(header, rows),
            build_note(),
        )
    }
}
