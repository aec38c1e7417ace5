//! A loaded subscription's task: its timers, its watch on the topic's end, and its way out of memory.

use std::time::Duration;

use esker_types::{ErrorCode, Result};
use tokio::time::sleep;

use super::live::Live;
use crate::shard::{Shard, is_moving};

/// It looks at the clock, which may jump, and at its settings at least this often.
const TICK: Duration = Duration::from_millis(500);
const DROP_RECORDS_AFTER: Duration = Duration::from_secs(5);
const UNLOAD_AFTER: Duration = Duration::from_secs(30);

impl Live {
    /// Returns when it is closed, or its topic is gone.
    pub(super) async fn tend(&self, shard: &Shard) {
        let timers = async {
            loop {
                match self.run_timers(shard).await {
                    Err(error) if is_moving(&error) || error.code == ErrorCode::NotFound => return,
                    Err(_) => sleep(TICK).await,
                    Ok(()) => {}
                }
            }
        };
        tokio::select! {
            () = timers => {}
            () = self.move_dead_letters(shard) => {}
            () = self.write_behind(shard) => {}
        }
    }

    async fn run_timers(&self, shard: &Shard) -> Result<()> {
        self.refresh(shard).await?;
        let offsets = self.offsets(shard).await?;
        let (pause, watches_end) = self.with(|state| {
            state.machine.follow(offsets.clone());
            let (now, unused) = (shard.context.now(), state.used_at.elapsed());
            if unused > DROP_RECORDS_AFTER {
                state.payloads = <_>::default();
                self.scan.try_lock().into_iter().for_each(|mut scan| *scan = None);
            }
            state.timer_at = state.machine.next_deadline().into_iter().fold(now.plus(TICK), Ord::min);
            Ok((state.timer_at.since(now), !state.waiters.is_empty()))
        })?;
        tokio::select! {
            () = sleep(pause) => Ok(()),
            () = self.timer_wakeup.notified() => Ok(()),
            end = shard.wait_past(&self.address.name, self.address.topic, offsets.end, pause), if watches_end => end.map(drop),
        }
    }

    /// Stores what no request waits for, such as timeouts, and sweeps up after seeks. Returns once it is idle.
    async fn write_behind(&self, shard: &Shard) {
        let mut swept_below = 0;
        loop {
            sleep(TICK).await;
            let (has_changes, details) = {
                let state = &mut *self.state.lock();
                let has_changes = state.machine.has_changes() || state.burial_changed;
                if !has_changes && state.machine.is_idle() && state.used_at.elapsed() > UNLOAD_AFTER {
                    return self.close_locked(state);
                }
                (has_changes, self.details(state))
            };
            let must_sweep = swept_below < details.generation;
            // Only a seek that is durable leaves rows to sweep. A failure here is met again by the next request.
            let is_stored = (has_changes || must_sweep) && self.store(shard).await.is_ok();
            if is_stored && must_sweep && shard.sweep(details.earlier_generations()).await.is_ok() {
                swept_below = details.generation;
            }
        }
    }
}
