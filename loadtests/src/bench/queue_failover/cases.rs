//! What a subscription is put through before the failover, and what must come of it afterwards.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use esker_client::Delivery;
use esker_types::Timestamp;

use super::trial::{Measured, Trial};
use crate::bench::progress;

/// With no progress in this time, the rest are taken to be lost.
const PATIENCE: Duration = Duration::from_secs(120);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// One in so many delayed records falls due during the run.
const SOON_EVERY: u64 = 100;

/// Repeats `step`, which says how much is left, until nothing is.
async fn work_off(what: &'static str, total: u64, mut step: impl AsyncFnMut() -> Result<u64>) -> Result<()> {
    let (bar, mut left, mut advanced) = (progress(what, total), total, Instant::now());
    while left > 0 {
        let now_left = step().await?;
        if now_left < left {
            (left, advanced) = (now_left, Instant::now());
        }
        ensure!(advanced.elapsed() < PATIENCE, "{what}: stuck with {left} of {total} records to go");
        bar.set_position(total - left);
    }
    Ok(())
}

/// Receives every record, and acknowledges those that `acks` picks.
async fn consume(trial: &mut Trial, records: u64, acks: fn(&&Delivery) -> bool) -> Result<()> {
    trial.produce(records, |_| None).await?;
    let (trial, mut next) = (&*trial, 0);
    work_off("consuming", records, async || {
        let batch = trial.receive().await?;
        for record in &batch {
            ensure!(record.offset.0 == next, "offset {} came in place of {next}", record.offset);
            next += 1;
        }
        trial.consumer.ack(batch.iter().filter(acks)).await?;
        Ok(records - next)
    })
    .await
}

pub(super) async fn control(mut trial: Trial, records: u64) -> Result<Measured> {
    consume(&mut trial, records, |_| true).await?;
    trial.fail_over().await?;
    trial.finish(0).await
}

/// Every other record stays in flight through the failover, and returns when its consumer leaves.
pub(super) async fn gaps(mut trial: Trial, gaps: u64) -> Result<Measured> {
    consume(&mut trial, 2 * gaps, |record| record.offset.0 % 2 == 1).await?;
    trial.fail_over().await?;
    let in_flight = trial.stats().await?.in_flight;
    ensure!(in_flight == gaps, "{in_flight} of {gaps} records are in flight after the failover");
    trial.consumer.leave().await?;
    let mut returned = 0;
    work_off("gaps returning", gaps, async || {
        let batch = trial.receive().await?;
        for Delivery { offset, delivery, .. } in &batch {
            let expected = 2 * returned;
            ensure!(offset.0 == expected, "offset {offset} came in place of the gap at {expected}");
            ensure!(*delivery == 2, "the second delivery of offset {offset} has the count {delivery}");
            returned += 1;
        }
        trial.consumer.ack(&batch).await?;
        Ok(gaps.saturating_sub(returned))
    })
    .await?;
    trial.finish(0).await
}

/// When each record is due. Neighbours in the log are far apart in time.
struct Schedule {
    soon: Timestamp,
    soon_spread: Duration,
}

impl Schedule {
    fn due(&self, offset: u64) -> Timestamp {
        let share = offset.wrapping_mul(0x9e37_79b9_7f4a_7c15) as f64 / u64::MAX as f64;
        match offset % SOON_EVERY {
            0 => self.soon.plus(self.soon_spread.mul_f64(share)),
            _ => self.soon.plus(DAY + (89 * DAY).mul_f64(share)),
        }
    }

    /// Takes one batch, in which each record must be due and still `awaited`.
    async fn receive(&self, trial: &Trial, awaited: &mut BTreeSet<u64>) -> Result<()> {
        let (batch, now) = (trial.receive().await?, Timestamp::now());
        for Delivery { offset, .. } in &batch {
            let due = self.due(offset.0);
            ensure!(due <= now, "offset {offset} came {:?} early", due.since(now));
            ensure!(awaited.remove(&offset.0), "offset {offset} came twice");
        }
        Ok(trial.consumer.ack(&batch).await.map(drop)?)
    }
}

/// Most records are due in 1 to 90 days. The rest, from all over the log, are meant to fall due after the failover,
/// going by how long the control took to get there. If some come before, the report has fewer open.
pub(super) async fn delayed(mut trial: Trial, records: u64, control: &Measured) -> Result<Measured> {
    let lead = Duration::from_secs_f64(2.0 * control.seconds_before_failover + 2.0);
    let schedule = Schedule { soon: Timestamp::now().plus(lead), soon_spread: lead / 4 };
    let mut awaited: BTreeSet<u64> = (0..records).step_by(SOON_EVERY as usize).collect();
    let (soon, far) = (awaited.len() as u64, records - awaited.len() as u64);
    trial.produce(records, |offset| Some(schedule.due(offset))).await?;
    work_off("setting aside", records, async || {
        schedule.receive(&trial, &mut awaited).await?;
        let stats = trial.stats().await?;
        Ok(stats.backlog - stats.delayed)
    })
    .await?;
    trial.fail_over().await?;
    while Timestamp::now() < schedule.soon {
        schedule.receive(&trial, &mut awaited).await?;
    }
    work_off("falling due", soon, async || schedule.receive(&trial, &mut awaited).await.map(|()| awaited.len() as u64))
        .await?;
    let delayed = trial.stats().await?.delayed;
    ensure!(delayed == far, "{delayed} records are still delayed, not {far}");
    trial.finish(far).await
}
