//! The time index of delayed records. Only the part that is needed soon is in memory.
//!
//! New entries are stored as they come, in pages that are loaded with the subscription. Now and then all that is
//! in memory is rewritten: what is far off goes into pages sorted by time, each loaded when its first entry is due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use esker_types::Timestamp;
use roaring::RoaringTreemap;

use crate::stored::{Page, PageKey};

/// Every rewrite leaves about one page in memory while its entries come due, so pages are small beside rewrites.
const PAGE_ENTRIES: usize = 256;
const REWRITE_AT_ENTRIES: usize = 65_536;
const REWRITE_AT_PAGES: usize = 512;
/// A page is loaded this long before it is needed, along with those up to `NEAR`.
const LOAD_AHEAD: Duration = Duration::from_secs(1);
const NEAR: Duration = Duration::from_secs(2);

type Entry = (Timestamp, u64);

#[derive(Default)]
pub(crate) struct Delays {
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
    /// No page that is left to load is needed before this.
    unloaded_from: Option<Timestamp>,
    pub pages_made: u64,
    /// Rises when pages leave memory, which a scan that is under way may not have seen.
    pub version: u64,
}

impl Delays {
    pub(crate) fn restore(pages_made: u64) -> Self {
        Self { pages_made, unloaded_from: (pages_made > 0).then_some(Timestamp(0)), ..Self::default() }
    }

    pub(crate) fn memory(&self) -> usize {
        16 * (self.coming.capacity() + self.unstored.capacity()) + 32 * self.due.len()
    }

    pub(crate) fn due(&self) -> &BTreeMap<u64, Timestamp> {
        &self.due
    }

    pub(crate) fn add(&mut self, offset: u64, time: Timestamp, now: Timestamp) {
        self.unstored.push((time, offset));
        if time <= now {
            self.due.insert(offset, time);
        } else {
            self.coming.push(Reverse((time, offset)));
        }
    }

    pub(crate) fn forget(&mut self, offset: u64) {
        self.due.remove(&offset);
    }

    /// The next of `delayed` whose time has come.
    pub(crate) fn pop_due(&mut self, now: Timestamp, delayed: &RoaringTreemap) -> Option<u64> {
        loop {
            let &Reverse((time, offset)) = self.coming.peek().filter(|Reverse((time, _))| *time <= now)?;
            self.coming.pop();
            if delayed.contains(offset) && self.due.insert(offset, time).is_none() {
                return Some(offset);
            }
        }
    }

    /// When the first record that is not yet due may be.
    pub(crate) fn earliest(&self) -> Option<Timestamp> {
        self.coming.peek().map(|Reverse((time, _))| *time).into_iter().chain(self.unloaded_from).min()
    }

    pub(crate) fn times(&self) -> impl Iterator<Item = Timestamp> {
        let loads = self.unloaded_from.into_iter().flat_map(|time| [time.minus(LOAD_AHEAD), time]);
        loads.chain(self.coming.peek().map(|Reverse((time, _))| *time))
    }

    /// The page after which to scan, if some are needed by `time`.
    pub(crate) fn wanted(&self, time: Timestamp) -> Option<Option<PageKey>> {
        let ahead = if self.coming.len() < REWRITE_AT_ENTRIES { LOAD_AHEAD } else { Duration::ZERO };
        self.unloaded_from.filter(|from| *from <= time.plus(ahead)).map(|_| self.loaded_through)
    }

    /// `pages` are the first of those that were wanted; `more` says that others may follow.
    pub(crate) fn load(&mut self, pages: Vec<Page>, more: bool, now: Timestamp) {
        for page in pages {
            self.unloaded_from = Some(page.key.due);
            if page.key.due > now.plus(NEAR) {
                return;
            }
            self.loaded_through = self.loaded_through.max(Some(page.key));
            if self.loaded.insert(page.key) {
                self.loaded_entries += page.entries().len();
                self.coming.extend(page.entries().map(Reverse));
            }
        }
        self.unloaded_from = self.unloaded_from.filter(|_| more);
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.unstored.is_empty() || self.needs_rewrite()
    }

    fn needs_rewrite(&self) -> bool {
        let live = self.coming.len() + self.due.len();
        self.coming.len() >= REWRITE_AT_ENTRIES.max(2 * self.kept)
            || self.loaded.len() > REWRITE_AT_PAGES + 2 * self.loaded_entries / PAGE_ENTRIES
            || self.loaded_entries > 2 * live + 4 * PAGE_ENTRIES
            || (live == 0 && !self.loaded.is_empty())
    }

    pub(crate) fn take_changes(&mut self, now: Timestamp, delayed: &RoaringTreemap) -> Vec<(PageKey, Option<Page>)> {
        let mut changes = Vec::new();
        if self.needs_rewrite() {
            changes.extend(std::mem::take(&mut self.loaded).into_iter().map(|key| (key, None)));
            self.loaded_entries = 0;
            let mut entries: Vec<Entry> = std::mem::take(&mut self.coming).into_iter().map(|entry| entry.0).collect();
            entries.retain(|(_, offset)| delayed.contains(*offset));
            entries.sort_unstable();
            entries.dedup();
            // Past the scan's place too, in case the clock has stepped back.
            let near = now.plus(NEAR).max(self.loaded_through.unwrap_or_default().due);
            let (near, far) = entries.split_at(entries.partition_point(|(time, _)| *time <= near));
            for entries in far.chunks(PAGE_ENTRIES) {
                let key = self.new_key(entries[0].0);
                changes.push((key, Some(Page::new(key, entries))));
            }
            self.unloaded_from = self.unloaded_from.into_iter().chain(far.first().map(|(time, _)| *time)).min();
            self.version += 1;
            self.kept = near.len();
            self.coming = near.iter().copied().map(Reverse).collect();
            self.unstored =
                self.due.iter().map(|(offset, time)| (*time, *offset)).chain(near.iter().copied()).collect();
        }
        for entries in std::mem::take(&mut self.unstored).chunks(PAGE_ENTRIES) {
            let key = self.new_key(Timestamp(0));
            self.loaded.insert(key);
            self.loaded_entries += entries.len();
            changes.push((key, Some(Page::new(key, entries))));
        }
        changes
    }

    fn new_key(&mut self, due: Timestamp) -> PageKey {
        self.pages_made += 1;
        PageKey { due, serial: self.pages_made }
    }
}
