//! Counts what one reader takes from cold files, and what that asks of the bucket.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::Block;
use crate::ColdObject;

/// Clones count together. It grows by a few bytes for each block, so it is for one query at a time.
#[derive(Clone, Default)]
pub struct ReadTally(Arc<Mutex<(Reads, HashSet<u128>)>>);

#[derive(Clone, Default)]
pub struct Reads {
    /// By path.
    pub files: HashMap<String, FileReads>,
    pub bucket_requests: u64,
    /// With the gaps that are fetched to save a request.
    pub bucket_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct FileReads {
    pub bytes: u64,
    /// From the cache or the bucket, each counted once.
    pub bytes_read: u64,
}

impl ReadTally {
    pub fn reads(&self) -> Reads {
        self.0.lock().0.clone()
    }

    pub(super) fn count_blocks(&self, object: &ColdObject, blocks: &[Block]) {
        let (reads, seen) = &mut *self.0.lock();
        let file = reads.files.entry(object.path.clone()).or_insert(FileReads { bytes: object.bytes, bytes_read: 0 });
        let new = blocks.iter().filter(|block| seen.insert(block.key));
        file.bytes_read += new.map(|block| block.range.end - block.range.start).sum::<u64>();
    }

    pub(super) fn count_request(&self, bytes: u64) {
        let reads = &mut self.0.lock().0;
        reads.bucket_requests += 1;
        reads.bucket_bytes += bytes;
    }
}
