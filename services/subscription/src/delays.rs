//! The time index of delayed records. Only the part that is needed soon is in memory.
//!
//! New entries are stored as they come, in pages that are loaded with the subscription. Now and then all that is
//! in memory is rewritten: what is far off goes into pages sorted by time, each loaded when its first entry is due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use esker_types::Timestamp;
use roaring::RoaringTreemap;

use crate::bounds::Bounds;
use crate::stored::{Page, PageKey};

/// A page is loaded this long before it is needed, along with those up to `NEAR`.
const LOAD_AHEAD: Duration = Duration::from_secs(1);
const NEAR: Duration = Duration::from_secs(2);

type Entry = (Timestamp, u64);

#[derive(Default)]
pub(crate) struct Delays {
    bounds: Bounds,
    /// It may list records that have been acknowledged since.
    coming: BinaryHeap<Reverse<Entry>>,
    /// Due and unacknowledged.
    due: BTreeMap<u64, Timestamp>,
    unstored: Vec<Entry>,
    /// The pages that hold all other entries in memory.
    loaded: BTreeSet<PageKey>,
    loaded_entries: usize,
    /// How many entries the last rewrite left in memory.
    kept: usize,
    /// No page up to this one is left to load.
    loaded_through: Option<PageKey>,
    /// No page that is left to load has an entry before this one. Later entries wait, to come due in order.
    unloaded_from: Option<Entry>,
    pub pages_made: u64,
    /// Rises when pages leave memory, which a scan that is under way may not have seen.
    pub version: u64,
}

impl Delays {
    pub(crate) fn restore(bounds: Bounds, pages_made: u64) -> Self {
        Self { bounds, pages_made, unloaded_from: (pages_made > 0).then_some((Timestamp(0), 0)), ..Self::default() }
    }

    /// Whether some of what was in memory before a restore is still to be loaded.
    pub(crate) fn is_restoring(&self) -> bool {
        self.unloaded_time() == Some(Timestamp(0))
    }

    fn unloaded_time(&self) -> Option<Timestamp> {
        self.unloaded_from.map(|(time, _)| time)
    }

    fn has_come(&self, entry: Entry, now: Timestamp) -> bool {
        entry.0 <= now && self.unloaded_from.is_none_or(|unloaded| entry <= unloaded)
    }

    pub(crate) fn memory(&self) -> usize {
        16 * (self.coming.capacity() + self.unstored.capacity()) + 32 * self.due.len()
    }

    pub(crate) fn due(&self) -> &BTreeMap<u64, Timestamp> {
        &self.due
    }

    /// Says whether it is due already.
    pub(crate) fn add(&mut self, offset: u64, time: Timestamp, now: Timestamp) -> bool {
        self.unstored.push((time, offset));
        let is_due = self.has_come((time, offset), now);
        if is_due {
            self.due.insert(offset, time);
        } else {
            self.coming.push(Reverse((time, offset)));
        }
        is_due
    }

    pub(crate) fn forget(&mut self, offset: u64) {
        self.due.remove(&offset);
    }

    /// The next of `delayed` whose time has come.
    pub(crate) fn pop_due(&mut self, now: Timestamp, delayed: &RoaringTreemap) -> Option<u64> {
        loop {
            let &Reverse((time, offset)) = self.coming.peek().filter(|first| self.has_come(first.0, now))?;
            self.coming.pop();
            if delayed.contains(offset) && self.due.insert(offset, time).is_none() {
                return Some(offset);
            }
        }
    }

    /// When the first record that is not yet due may be.
    pub(crate) fn earliest(&self) -> Option<Timestamp> {
        self.coming.peek().map(|Reverse((time, _))| *time).into_iter().chain(self.unloaded_time()).min()
    }

    pub(crate) fn times(&self) -> impl Iterator<Item = Timestamp> {
        let loads = self.unloaded_time().into_iter().flat_map(|time| [time.minus(LOAD_AHEAD), time]);
        loads.chain(self.coming.peek().map(|Reverse((time, _))| *time))
    }

    /// The page after which to scan, if some are needed by `time`.
    pub(crate) fn wanted(&self, time: Timestamp) -> Option<Option<PageKey>> {
        let ahead = if self.coming.len() < self.bounds.rewrite_at_entries { LOAD_AHEAD } else { Duration::ZERO };
        self.unloaded_time().filter(|from| *from <= time.plus(ahead)).map(|_| self.loaded_through)
    }

    /// `pages` are the first of those that were wanted; `more` says that others may follow.
    /// Once nothing is `delayed`, pages are loaded whenever they are due, only to be deleted.
    pub(crate) fn load(&mut self, pages: Vec<Page>, more: bool, now: Timestamp, delayed: &RoaringTreemap) {
        for page in pages {
            self.unloaded_from = Some((page.key.due, page.key.serial));
            if page.key.due > now.plus(NEAR) && !delayed.is_empty() {
                return;
            }
            self.loaded_through = self.loaded_through.max(Some(page.key));
            if self.loaded.insert(page.key) {
                self.loaded_entries += page.entries().len();
                self.coming.extend(page.entries().filter(|(_, offset)| delayed.contains(*offset)).map(Reverse));
            }
        }
        self.unloaded_from = self.unloaded_from.filter(|_| more);
    }

    pub(crate) fn has_changes(&self, delayed: &RoaringTreemap) -> bool {
        !self.unstored.is_empty() || self.needs_rewrite(delayed)
    }

    /// Only when the work since the last rewrite pays for one.
    fn needs_rewrite(&self, delayed: &RoaringTreemap) -> bool {
        let Bounds { page_entries, rewrite_at_entries, rewrite_at_pages, .. } = self.bounds;
        let live = (self.coming.len() + self.due.len()).min(delayed.len() as usize);
        let pages = self.loaded.len() + self.unstored.len().div_ceil(page_entries);
        let entries = self.loaded_entries + self.unstored.len();
        self.coming.len() >= rewrite_at_entries.max(2 * self.kept).max(self.due.len())
            || pages > rewrite_at_pages + 2 * entries / page_entries
            || entries > 2 * live + 4 * page_entries
            || (live == 0 && pages > 0)
    }

    pub(crate) fn take_changes(&mut self, now: Timestamp, delayed: &RoaringTreemap) -> Vec<(PageKey, Option<Page>)> {
        let mut changes = BTreeMap::new();
        if self.needs_rewrite(delayed) {
            changes.extend(std::mem::take(&mut self.loaded).into_iter().map(|key| (key, None)));
            self.loaded_entries = 0;
            let mut entries: Vec<Entry> = std::mem::take(&mut self.coming).into_iter().map(|entry| entry.0).collect();
            entries.retain(|(_, offset)| delayed.contains(*offset));
            entries.sort_unstable();
            entries.dedup();
            let (near, far) = entries.split_at(entries.partition_point(|(time, _)| *time <= now.plus(NEAR)));
            for entries in far.chunks(self.bounds.page_entries) {
                let key = PageKey { due: entries[0].0, serial: entries[0].1 };
                self.pages_made += 1;
                changes.insert(key, Some(Page::new(key, entries)));
            }
            if let Some(&first) = far.first() {
                self.unloaded_from = self.unloaded_from.into_iter().chain([first]).min();
                // The scan may be past them, if it has deleted pages early or the clock has stepped back.
                self.loaded_through = self.loaded_through.min(Some(PageKey::before(first.0, first.1)));
            }
            self.version += 1;
            self.kept = near.len();
            self.coming = near.iter().copied().map(Reverse).collect();
            self.unstored =
                self.due.iter().map(|(offset, time)| (*time, *offset)).chain(near.iter().copied()).collect();
        }
        for entries in std::mem::take(&mut self.unstored).chunks(self.bounds.page_entries) {
            self.pages_made += 1;
            let key = PageKey { due: Timestamp(0), serial: self.pages_made };
            self.loaded.insert(key);
            self.loaded_entries += entries.len();
            changes.insert(key, Some(Page::new(key, entries)));
        }
        changes.into_iter().collect()
    }
}
