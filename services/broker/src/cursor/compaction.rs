//! Finds each key's latest record, in bounded memory: what does not fit is sorted in runs on disk, and merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use esker_cold::CpuPool;
use esker_types::{Batch, Bundling, Error, Result};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use roaring::RoaringTreemap;
use tokio::sync::Semaphore;

const PASSES_AT_ONCE: usize = 4;
const ENTRY_BYTES: usize = 24;
const ENTRIES_PER_READ: u64 = 256;

/// The key's hash; then the offset and whether it is a tombstone, inverted so that a key's latest record sorts first.
type Entry = [u8; ENTRY_BYTES];

fn same_key(a: &Entry, b: &Entry) -> bool {
    a[..16] == b[..16]
}

#[derive(Clone, Copy)]
pub(super) struct Tombstones {
    pub are_kept: bool,
    /// Whether an empty value is one too.
    pub may_be_empty: bool,
}

pub(crate) struct Compactions {
    pool: CpuPool,
    directory: PathBuf,
    entries_in_memory: usize,
    places: Semaphore,
}

struct Pass {
    /// Random, so that no producer can choose keys that collide.
    seed: u64,
    tombstones: Tombstones,
    survivors: RoaringTreemap,
    /// Records that survive if the next one does.
    parts: RoaringTreemap,
    entries: Vec<Entry>,
    entries_in_memory: usize,
    directory: PathBuf,
    /// Unnamed, so it goes with the process.
    spill: Option<File>,
    runs: Vec<Range<u64>>,
}

fn spill_failed(error: io::Error) -> Error {
    Error::unavailable(format!("a compacted read could not use its temporary file: {error}"))
}

impl Compactions {
    pub(crate) fn new(pool: CpuPool, directory: PathBuf, memory: usize) -> Self {
        let entries_in_memory = (memory / PASSES_AT_ONCE / ENTRY_BYTES).max(2);
        Self { pool, directory, entries_in_memory, places: Semaphore::new(PASSES_AT_ONCE) }
    }

    /// The offsets of the records that have no key, or are their key's last.
    pub(super) async fn survivors(
        &self,
        mut batches: BoxStream<'static, Result<Batch>>,
        tombstones: Tombstones,
    ) -> Result<RoaringTreemap> {
        let _place = self.places.acquire().await;
        let mut pass = Pass {
            seed: rand::random(),
            tombstones,
            parts: RoaringTreemap::new(),
            survivors: RoaringTreemap::new(),
            entries: Vec::new(),
            entries_in_memory: self.entries_in_memory,
            directory: self.directory.clone(),
            spill: None,
            runs: Vec::new(),
        };
        while let Some(batch) = batches.try_next().await? {
            pass = self.pool.run(move || pass.add(&batch).map(|()| pass)).await?.map_err(spill_failed)?;
        }
        self.pool.run(move || pass.finish()).await?.map_err(spill_failed)
    }
}

impl Pass {
    fn add(&mut self, batch: &Batch) -> io::Result<()> {
        for stored in batch {
            let Some(key) = stored.record.key else {
                self.survivors.insert(stored.offset.0);
                continue;
            };
            if Bundling::of(&stored.record).is_part {
                self.parts.insert(stored.offset.0);
                continue;
            }
            let is_tombstone = stored.record.value.is_none_or(|value| self.tombstones.may_be_empty && value.is_empty());
            let mut entry = [0; ENTRY_BYTES];
            entry[..16].copy_from_slice(&twox_hash::XxHash3_128::oneshot_with_seed(self.seed, key).to_be_bytes());
            entry[16..].copy_from_slice(&(!(stored.offset.0 << 1 | u64::from(is_tombstone))).to_be_bytes());
            self.entries.push(entry);
            if self.entries.len() >= self.entries_in_memory {
                self.sort();
                if self.entries.len() > self.entries_in_memory / 2 {
                    self.spill()?;
                }
            }
        }
        Ok(())
    }

    fn sort(&mut self) {
        self.entries.sort_unstable();
        self.entries.dedup_by(|later, kept| same_key(later, kept));
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.directory)?),
        };
        file.write_all(self.entries.as_flattened())?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + self.entries.len() as u64);
        self.entries.clear();
        Ok(())
    }

    fn finish(mut self) -> io::Result<RoaringTreemap> {
        self.sort();
        let mut runs = vec![Run { loaded: self.entries.into_iter(), unread: 0..0 }];
        runs.extend(self.runs.into_iter().map(|unread| Run { loaded: Vec::new().into_iter(), unread }));
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(self.spill.as_ref())?.map(|entry| Reverse((entry, index))));
        }
        let mut previous: Option<Entry> = None;
        while let Some(Reverse((entry, index))) = heads.pop() {
            heads.extend(runs[index].next(self.spill.as_ref())?.map(|entry| Reverse((entry, index))));
            let record = !u64::from_be_bytes(std::array::from_fn(|byte| entry[16 + byte]));
            let is_latest = previous.replace(entry).is_none_or(|previous| !same_key(&previous, &entry));
            if is_latest && (self.tombstones.are_kept || record & 1 == 0) {
                self.survivors.insert(record >> 1);
            }
        }
        for part in self.parts.iter().rev() {
            if self.survivors.contains(part + 1) {
                self.survivors.insert(part);
            }
        }
        Ok(self.survivors)
    }
}

/// Sorted entries, some in memory and the rest in the file.
struct Run {
    loaded: std::vec::IntoIter<Entry>,
    unread: Range<u64>,
}

impl Run {
    fn next(&mut self, file: Option<&File>) -> io::Result<Option<Entry>> {
        if let Some(file) = file.filter(|_| self.loaded.len() == 0 && !self.unread.is_empty()) {
            let count = ENTRIES_PER_READ.min(self.unread.end - self.unread.start);
            let mut entries = vec![[0; ENTRY_BYTES]; count as usize];
            file.read_exact_at(entries.as_flattened_mut(), self.unread.start * ENTRY_BYTES as u64)?;
            (self.loaded, self.unread.start) = (entries.into_iter(), self.unread.start + count);
        }
        Ok(self.loaded.next())
    }
}
