//! Which records are unacknowledged, and how often each has been delivered.
//!
//! It lists what is missing below a frontier, not what is acknowledged above a mark. So its size follows the
//! records that are open, and one that stays open for months costs nothing for those that pass it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use esker_types::Timestamp;
use roaring::RoaringTreemap;

use crate::stored::{CHUNK, Chunk, Retry, Runs};

/// The members of `set` that lie in `range`.
pub(crate) fn within(set: &RoaringTreemap, range: Range<u64>) -> impl Iterator<Item = u64> {
    let mut members = set.iter();
    members.advance_to(range.start);
    members.take_while(move |offset| *offset < range.end)
}

#[derive(Default)]
pub(crate) struct Ledger {
    frontier: u64,
    pending: RoaringTreemap,
    acked_ahead: RoaringTreemap,
    // These four hold only pending records.
    delayed: RoaringTreemap,
    delivered: RoaringTreemap,
    retries: BTreeMap<u64, Retry>,
    dead: BTreeMap<u64, Arc<str>>,
    changed: BTreeSet<u64>,
    last_changed: Option<u64>,
}

impl Ledger {
    pub(crate) fn restore(frontier: u64, chunks: Vec<Chunk>) -> Self {
        let mut ledger = Self { frontier, ..Self::default() };
        for chunk in chunks {
            let base = chunk.number * CHUNK;
            chunk.pending.add_to(base, &mut ledger.pending);
            chunk.acked_ahead.add_to(base, &mut ledger.acked_ahead);
            chunk.delayed.add_to(base, &mut ledger.delayed);
            chunk.delivered.add_to(base, &mut ledger.delivered);
            ledger.retries.extend(chunk.retries.iter().map(|&(index, retry)| (base + u64::from(index), retry)));
            for (reason, offsets) in chunk.dead {
                let reason = Arc::<str>::from(reason);
                ledger.dead.extend(offsets.ranges(base).flatten().map(|offset| (offset, reason.clone())));
            }
        }
        ledger
    }

    pub(crate) fn frontier(&self) -> u64 {
        self.frontier
    }

    pub(crate) fn pending(&self) -> &RoaringTreemap {
        &self.pending
    }

    pub(crate) fn acked_ahead(&self) -> &RoaringTreemap {
        &self.acked_ahead
    }

    /// Records with a `deliver_at`, whether or not it has come.
    pub(crate) fn delayed(&self) -> &RoaringTreemap {
        &self.delayed
    }

    pub(crate) fn dead(&self) -> &BTreeMap<u64, Arc<str>> {
        &self.dead
    }

    pub(crate) fn memory(&self) -> usize {
        48 * (self.retries.len() + self.dead.len())
    }

    pub(crate) fn deliveries(&self, offset: u64) -> u32 {
        self.retries.get(&offset).map_or_else(|| self.delivered.contains(offset).into(), |retry| retry.deliveries)
    }

    pub(crate) fn not_before(&self, offset: u64) -> Option<Timestamp> {
        self.retries.get(&offset)?.not_before
    }

    pub(crate) fn set_deliveries(&mut self, offset: u64, deliveries: u32, not_before: Option<Timestamp>) {
        self.touch(offset);
        if deliveries == 0 {
            self.delivered.remove(offset);
        } else {
            self.delivered.insert(offset);
        }
        if deliveries > 1 || not_before.is_some() {
            self.retries.insert(offset, Retry { deliveries, not_before });
        } else {
            self.retries.remove(&offset);
        }
    }

    pub(crate) fn delay(&mut self, offset: u64) {
        self.touch(offset);
        self.delayed.insert(offset);
    }

    pub(crate) fn set_dead(&mut self, offset: u64, reason: Option<Arc<str>>) {
        self.touch(offset);
        match reason {
            Some(reason) => self.dead.insert(offset, reason),
            None => self.dead.remove(&offset),
        };
    }

    /// Makes a record pending. It is below the frontier, or about to be.
    pub(crate) fn open(&mut self, offset: u64) {
        self.touch(offset);
        self.pending.insert(offset);
    }

    pub(crate) fn unsettle_ahead(&mut self, offset: u64) {
        self.touch(offset);
        self.acked_ahead.remove(offset);
    }

    /// Moves the frontier up to `to` at least, and gives how many unacknowledged offsets it passed below `to`.
    pub(crate) fn pass(&mut self, to: u64) -> u64 {
        let mut passed = to.saturating_sub(self.frontier);
        self.frontier = self.frontier.max(to);
        if !self.acked_ahead.is_empty() {
            let behind: Vec<u64> = within(&self.acked_ahead, 0..self.frontier).collect();
            behind.iter().for_each(|offset| self.touch(*offset));
            passed -= self.acked_ahead.remove_range(..self.frontier);
            while self.acked_ahead.remove(self.frontier) {
                self.touch(self.frontier);
                self.frontier += 1;
            }
        }
        passed
    }

    /// Says whether the record was unacknowledged.
    pub(crate) fn settle(&mut self, offset: u64) -> bool {
        let was_open =
            if offset < self.frontier { self.pending.remove(offset) } else { self.acked_ahead.insert(offset) };
        if was_open {
            self.touch(offset);
            self.delayed.remove(offset);
            self.delivered.remove(offset);
            self.retries.remove(&offset);
            self.dead.remove(&offset);
            if offset == self.frontier {
                self.pass(offset);
            }
        }
        was_open
    }

    fn touch(&mut self, offset: u64) {
        if self.last_changed.replace(offset / CHUNK) != Some(offset / CHUNK) {
            self.changed.insert(offset / CHUNK);
        }
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(crate) fn take_changes(&mut self) -> Vec<(u64, Option<Chunk>)> {
        self.last_changed = None;
        std::mem::take(&mut self.changed).into_iter().map(|number| (number, self.chunk(number))).collect()
    }

    fn chunk(&self, number: u64) -> Option<Chunk> {
        let base = number * CHUNK;
        let range = base..base + CHUNK;
        let runs = |set: &RoaringTreemap| Runs::of(base, within(set, range.clone()));
        let mut by_reason = BTreeMap::<&str, Vec<u64>>::new();
        for (offset, reason) in self.dead.range(range.clone()) {
            by_reason.entry(reason).or_default().push(*offset);
        }
        let chunk = Chunk {
            number,
            pending: runs(&self.pending),
            acked_ahead: runs(&self.acked_ahead),
            delayed: runs(&self.delayed),
            delivered: runs(&self.delivered),
            retries: self
                .retries
                .range(range.clone())
                .map(|(offset, retry)| ((offset - base) as u16, *retry))
                .collect(),
            dead: by_reason.into_iter().map(|(reason, offsets)| (reason.into(), Runs::of(base, offsets))).collect(),
        };
        (chunk != Chunk { number, ..Chunk::default() }).then_some(chunk)
    }
}
