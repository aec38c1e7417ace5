//! Refuses stored rows that decode, but that no machine has written.

use std::collections::HashSet;
use std::ops::Range;

use esker_types::subscription::Counters;
use esker_types::{Error, Result, limits};

use crate::stored::{CHUNK, Chunk, HandoutRow, Runs, Stored};

/// No offset or count comes near it, and sums of numbers below it do not overflow.
const CEILING: u64 = 1 << 62;

fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::damaged(format!("a subscription's stored state is damaged: {otherwise}"))) }
}

impl Stored {
    pub(crate) fn check(&self) -> Result<()> {
        let (progress, frontier) = (&self.progress, self.progress.frontier.0);
        let Counters { delivered, redeliveries, acked, dead_lettered, skipped } = progress.counters;
        let numbers = [frontier, progress.pages_made, delivered, redeliveries, acked, dead_lettered, skipped];
        ensure(numbers.iter().all(|number| *number < CEILING), "a number is out of range")?;
        ensure(self.chunks.is_sorted_by(|one, next| one.number < next.number), "its chunks are out of order")?;
        ensure(self.chunks.iter().all(|chunk| chunk.is_sound(frontier)), "a chunk contradicts itself")?;
        let total = |runs: fn(&Chunk) -> &Runs| self.chunks.iter().map(|chunk| runs(chunk).count()).sum::<u64>();
        let totals = (total(|chunk| &chunk.plain) + total(|chunk| &chunk.delayed), total(|chunk| &chunk.acked_ahead));
        ensure(totals == (progress.pending, progress.acked_ahead), "its chunks do not add up to its totals")?;
        let mut slots = HashSet::new();
        let is_sound = |row: &HandoutRow| slots.insert(row.slot) && row.is_sound(frontier);
        ensure(self.handouts.iter().all(is_sound), "records in flight are out of range")
    }
}

impl Runs {
    fn count(&self) -> u64 {
        self.ranges(0).map(|range| range.end - range.start).sum()
    }

    fn lie_in(&self, base: u64, bounds: Range<u64>) -> bool {
        self.ranges(base).all(|range| bounds.start <= range.start && range.end <= bounds.end)
    }
}

impl Chunk {
    fn is_sound(&self, frontier: u64) -> bool {
        if self.number >= CEILING / CHUNK {
            return false;
        }
        let (base, end) = (self.number * CHUNK, (self.number + 1) * CHUNK);
        let mut pending = [false; CHUNK as usize];
        for run in self.plain.ranges(0).chain(self.delayed.ranges(0)) {
            match pending.get_mut(run.start as usize..run.end as usize) {
                Some(marks) if !marks.contains(&true) && base + run.end <= frontier => marks.fill(true),
                _ => return false,
            }
        }
        let is_pending = |index: u64| pending.get(index as usize) == Some(&true);
        let mut parts = self.dead.iter().map(|(_, runs)| runs).chain([&self.delivered]);
        self.acked_ahead.lie_in(base, frontier..end)
            && parts.all(|runs| runs.ranges(0).flatten().all(is_pending))
            && self.retries.iter().all(|(index, _)| is_pending(u64::from(*index)))
    }
}

impl HandoutRow {
    fn is_sound(&self, frontier: u64) -> bool {
        let is_sound = |runs: &Runs| runs.lie_in(0, 0..frontier) && runs.count() <= limits::PAGE_RECORDS as u64;
        is_sound(&self.offsets) && is_sound(&self.lingering)
    }
}
