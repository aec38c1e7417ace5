//! A subscription's stored rows, encoded and loaded as a shard does it.

use std::collections::BTreeMap;
use std::ops::Bound;

use esker_subscription::{CHUNK, Changes, Page, PageKey, Progress, Stored};
use serde::Serialize;

/// About what a shard adds to each row that it writes or deletes.
const KEY_BYTES: usize = 48;

#[derive(Clone, Default)]
pub struct Rows {
    pub progress: Vec<u8>,
    pub chunks: BTreeMap<u64, Vec<u8>>,
    pub handouts: BTreeMap<u32, Vec<u8>>,
    pub pages: BTreeMap<PageKey, Vec<u8>>,
}

fn write<K: Ord>(table: &mut BTreeMap<K, Vec<u8>>, changes: Vec<(K, Option<impl Serialize>)>) -> usize {
    let write_one = |(key, row): (K, Option<_>)| {
        let row = row.map(|row| postcard::to_stdvec(&row).unwrap().as_slice().to_vec());
        let bytes = KEY_BYTES + row.as_ref().map_or(0, Vec::len);
        match row {
            Some(row) => table.insert(key, row),
            None => table.remove(&key),
        };
        bytes
    };
    changes.into_iter().map(write_one).sum()
}

impl Rows {
    /// Gives how many bytes it wrote.
    pub fn apply(&mut self, Changes { progress, chunks, handouts, pages }: Changes) -> usize {
        self.progress = postcard::to_stdvec(&progress).unwrap();
        let details = write(&mut self.chunks, chunks) + write(&mut self.handouts, handouts);
        KEY_BYTES + self.progress.len() + details + write(&mut self.pages, pages)
    }

    pub fn progress(&self) -> Progress {
        postcard::from_bytes(&self.progress).unwrap()
    }

    pub fn load(&self) -> postcard::Result<Stored> {
        let progress: Progress = postcard::from_bytes(&self.progress)?;
        let chunks = self
            .chunks
            .range(progress.floor.0 / CHUNK..)
            .filter(|_| (progress.pending, progress.acked_ahead) != (0, 0));
        let handouts = self.handouts.values().filter(|_| progress.in_flight > 0);
        Ok(Stored {
            chunks: chunks.map(|(_, row)| postcard::from_bytes(row)).collect::<Result<_, _>>()?,
            handouts: handouts.map(|row| postcard::from_bytes(row)).collect::<Result<_, _>>()?,
            progress,
        })
    }

    pub fn pages_after(&self, after: Option<PageKey>, most: usize) -> Vec<Page> {
        let pages = self.pages.range((Bound::Excluded(after.unwrap_or_default()), Bound::Unbounded));
        pages.take(most).map(|(_, row)| postcard::from_bytes(row).unwrap()).collect()
    }

    /// How many chunks, handouts and pages there are.
    pub fn counts(&self) -> [usize; 3] {
        [self.chunks.len(), self.handouts.len(), self.pages.len()]
    }

    pub fn bytes(&self) -> usize {
        self.chunks
            .values()
            .chain(self.handouts.values())
            .chain(self.pages.values())
            .map(|row| KEY_BYTES + row.len())
            .sum()
    }
}
