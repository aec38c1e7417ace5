//! Reads of durable entries, which never wait for the writer's I/O.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use esker_replication::{BookieError, EntryPart, Read};
use esker_types::limits::{KIB, MIB};
use esker_types::{EntryId, SegmentId};
use parking_lot::RwLock;

use crate::file::JournalFile;
use crate::frame::{HEADER, Header, Kind};
use crate::index::Index;
use crate::journal::{JournalUsage, MAX_PAYLOAD};

/// Copying a gap of this size costs about as much as another system call.
const MAX_GAP: u64 = 4 * KIB as u64;
/// Parts share a buffer, so one that is kept must not keep much else alive.
const MAX_SPAN: u64 = MIB as u64;
/// An answer is held in memory whole.
const MAX_ANSWER: u64 = 2 * MAX_PAYLOAD as u64;

#[derive(Clone)]
pub struct JournalReader {
    pub(crate) index: Arc<RwLock<Index>>,
    pub(crate) capacity: u64,
}

struct Extent {
    file: Arc<JournalFile>,
    range: Range<u64>,
    /// The entry whose whole frame this is, if it is to be checked.
    frame_of: Option<EntryId>,
}

impl JournalReader {
    /// How many entries of the segment are durable. Does no I/O.
    pub fn length(&self, segment: SegmentId) -> Result<EntryId, BookieError> {
        Ok(self.index.read().segment(segment)?.length())
    }

    pub fn usage(&self) -> JournalUsage {
        let index = self.index.read();
        JournalUsage { live_bytes: index.live_bytes, disk_bytes: index.disk_bytes, capacity: self.capacity }
    }

    /// One buffer per part. Parts that follow one another closely on disk are fetched together.
    pub fn read(&self, read: &Read) -> Result<Vec<Bytes>, BookieError> {
        let extents = self.locate(read.segment, &read.parts)?;
        let asked = total(&extents);
        if asked > MAX_ANSWER {
            return Err(BookieError::Unknown(format!("a read of {asked} bytes is over the limit of {MAX_ANSWER}")));
        }
        let mut buffers = Vec::with_capacity(extents.len());
        let mut rest = &extents[..];
        while !rest.is_empty() {
            let (neighbours, later) = rest.split_at(count_neighbours(rest));
            fetch(read.segment, neighbours, &mut buffers)?;
            rest = later;
        }
        Ok(buffers)
    }

    fn locate(&self, segment: SegmentId, parts: &[EntryPart]) -> Result<Vec<Extent>, BookieError> {
        let index = self.index.read();
        let entries = index.segment(segment)?;
        let locate = |part: &EntryPart| {
            let (file, position, length) = entries.find(part.entry)?;
            let at = |offset: u32| u64::from(position) + HEADER as u64 + u64::from(offset.min(length));
            let (range, frame_of) = match &part.bytes {
                None => (u64::from(position)..at(length), Some(part.entry)),
                Some(bytes) => (at(bytes.start)..at(bytes.end.max(bytes.start)), None),
            };
            Ok(Extent { file: file.clone(), range, frame_of })
        };
        parts.iter().map(locate).collect()
    }
}

fn total(extents: &[Extent]) -> u64 {
    extents.iter().map(|extent| extent.range.end - extent.range.start).sum()
}

fn count_neighbours(extents: &[Extent]) -> usize {
    let follows = |pair: &&[Extent]| {
        pair[0].file.number == pair[1].file.number
            && pair[1].range.start.checked_sub(pair[0].range.end).is_some_and(|gap| gap <= MAX_GAP)
            && pair[1].range.end - extents[0].range.start <= MAX_SPAN
    };
    1 + extents.windows(2).take_while(follows).count()
}

fn fetch(segment: SegmentId, extents: &[Extent], buffers: &mut Vec<Bytes>) -> Result<(), BookieError> {
    let (file, start, end) = (&extents[0].file, extents[0].range.start, extents[extents.len() - 1].range.end);
    let span = file.read(start, (end - start) as usize).map_err(|error| BookieError::Unknown(error.to_string()))?;
    let span = Bytes::from(span);
    let mostly_gaps = 2 * total(extents) < end - start;
    for Extent { range, frame_of, .. } in extents {
        let mut bytes = span.slice((range.start - start) as usize..(range.end - start) as usize);
        if let Some(entry) = *frame_of {
            let header = Header::decode(&bytes.split_to(HEADER), file.salt, range.start);
            let expected = (Kind::Entry { segment, entry }, crc32fast::hash(&bytes));
            if header.is_none_or(|header| (header.kind, header.payload_checksum) != expected) {
                return Err(BookieError::Unknown(format!(
                    "entry {entry} of segment {segment} fails its checksum, at byte {} of {}",
                    range.start, file.path
                )));
            }
        }
        buffers.push(if mostly_gaps { Bytes::copy_from_slice(&bytes) } else { bytes });
    }
    Ok(())
}
