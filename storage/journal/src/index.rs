//! Where each durable entry is: 8 bytes of memory apiece. Its lock is never held across I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use esker_replication::BookieError;
use esker_types::{EntryId, SegmentId, ShardId};

use crate::file::JournalFile;
use crate::frame::Placed;

#[derive(Default)]
pub(crate) struct Index {
    segments: BTreeMap<SegmentId, SegmentIndex>,
    trimmed_below: BTreeMap<ShardId, u64>,
    pub live_bytes: u64,
    pub disk_bytes: u64,
    /// Why nothing can be said any more about what the journal holds.
    pub stopped: Option<String>,
}

#[derive(Default)]
pub(crate) struct SegmentIndex {
    /// Each file with the first entry that it holds.
    files: Vec<(usize, Arc<JournalFile>)>,
    /// The frame's position and the payload's length.
    entries: Vec<(u32, u32)>,
    bytes: u64,
}

static NO_ENTRIES: SegmentIndex = SegmentIndex { files: Vec::new(), entries: Vec::new(), bytes: 0 };

impl Index {
    /// `placed` must be the next entry of its segment.
    pub fn add(&mut self, file: &Arc<JournalFile>, placed: Placed) {
        let segment = self.segments.entry(placed.segment).or_default();
        if segment.files.last().is_none_or(|(_, last)| last.number != file.number) {
            segment.files.push((segment.entries.len(), file.clone()));
        }
        segment.entries.push((placed.position, placed.length));
        segment.bytes += u64::from(placed.length);
        self.live_bytes += u64::from(placed.length);
    }

    pub fn trim(&mut self, shard: ShardId, below: u64) {
        self.trimmed_below.insert(shard, below);
        let trimmed = SegmentId { shard, number: 0 }..SegmentId { shard, number: below };
        self.live_bytes -= self.segments.extract_if(trimmed, |_, _| true).map(|(_, gone)| gone.bytes).sum::<u64>();
    }

    pub fn stop(&mut self, reason: String) {
        self.stopped.get_or_insert(reason);
        self.segments.clear();
    }

    pub fn segment(&self, segment: SegmentId) -> Result<&SegmentIndex, BookieError> {
        if let Some(reason) = &self.stopped {
            return Err(BookieError::Unknown(format!("the journal has stopped: {reason}")));
        }
        if self.trimmed_below.get(&segment.shard).is_some_and(|below| segment.number < *below) {
            return Err(BookieError::Trimmed);
        }
        Ok(self.segments.get(&segment).unwrap_or(&NO_ENTRIES))
    }
}

impl SegmentIndex {
    pub fn length(&self) -> EntryId {
        EntryId(self.entries.len() as u64)
    }

    /// The entry's file, the position of its frame and the length of its payload.
    pub fn find(&self, entry: EntryId) -> Result<(&Arc<JournalFile>, u32, u32), BookieError> {
        if entry >= self.length() {
            return Err(BookieError::Short(self.length()));
        }
        let entry = entry.0 as usize;
        let (_, file) = &self.files[self.files.partition_point(|(first, _)| *first <= entry) - 1];
        let (position, length) = self.entries[entry];
        Ok((file, position, length))
    }
}
