//! The file that takes new frames.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use esker_types::SegmentId;

use crate::error::Result;
use crate::file::{JournalFile, PREAMBLE};
use crate::frame::{HEADER, Header, Kind, Placed};
use crate::ledger::Listing;

pub(crate) struct Active {
    pub file: Arc<JournalFile>,
    pub size: u64,
    /// The footer to be.
    pub entries: Vec<Placed>,
    pub segments: BTreeSet<SegmentId>,
    /// Whether the last frame is one that matters, with none after it to say that it was synced.
    pub needs_mark: bool,
    end: u64,
    written: u64,
    synced: u64,
    staged: Vec<([u8; HEADER], Bytes)>,
}

impl Active {
    /// Goes on from `end`, up to which the file must be durable.
    pub fn resume(file: Arc<JournalFile>, size: u64, end: u64, entries: Vec<Placed>) -> Self {
        let segments = entries.iter().map(|placed| placed.segment).collect();
        Self { file, size, entries, segments, needs_mark: false, end, written: end, synced: end, staged: Vec::new() }
    }

    /// Makes the preamble and first frame of a new file durable.
    pub fn start(file: JournalFile, size: u64, start: Kind, summary: Vec<u8>) -> Result<Self> {
        file.write_preamble()?;
        let mut active = Self::resume(Arc::new(file), size, PREAMBLE as u64, Vec::new());
        active.synced = 0;
        active.stage(start, summary.into());
        active.sync()?;
        Ok(active)
    }

    /// The file's size if it were closed now.
    pub fn closed_size(&self) -> u64 {
        self.end + (HEADER + self.entries.len() * Placed::SIZE) as u64
    }

    pub fn room(&self) -> u64 {
        self.size.saturating_sub(self.closed_size())
    }

    pub fn listing(&self) -> Listing {
        Listing { number: self.file.number, salt: self.file.salt, end: self.end, segments: self.segments.clone() }
    }

    /// The caller has made sure of the room. Returns the place of an entry.
    pub fn stage(&mut self, kind: Kind, payload: Bytes) -> Option<Placed> {
        let (position, header) = (self.end, Header::new(kind, &payload, self.synced));
        self.staged.push((header.encode(self.file.salt, position), payload));
        self.end += header.frame_size();
        self.needs_mark = matches!(kind, Kind::Entry { .. } | Kind::Shard(..));
        let Kind::Entry { segment, entry } = kind else { return None };
        let placed = Placed { segment, entry, position: position as u32, length: header.length };
        self.entries.push(placed);
        self.segments.insert(segment);
        Some(placed)
    }

    pub fn write(&mut self) -> Result<()> {
        if !self.staged.is_empty() {
            let staged = std::mem::take(&mut self.staged);
            self.file.write(self.written, staged.iter().flat_map(|(header, payload)| [&header[..], &payload[..]]))?;
            self.written = self.end;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        self.write()?;
        if self.synced < self.end {
            self.file.sync()?;
            self.synced = self.end;
        }
        Ok(())
    }
}
