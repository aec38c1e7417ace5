//! Sorted entries in, the compressed blocks of a postings file out. No I/O.

use bytes::{Bytes, BytesMut};
use esker_types::limits::KIB;
use esker_types::{Error, Offset, Record, Result, StoredRecord, Timestamp};

use super::directory::BlockEntry;
use super::{KeyPlace, entries};
use crate::format::BLOCK_BYTES;

/// Before compression. A lookup decodes at least this much.
const ENTRY_BLOCK_BYTES: usize = 64 * KIB;

#[derive(Default)]
pub(super) struct Postings {
    pub blocks: Vec<BlockEntry>,
    pub entries: u64,
    open: Vec<u8>,
    bounds: BlockEntry,
    key: Vec<u8>,
    previous: (Offset, Timestamp),
    unsent: BytesMut,
}

impl Postings {
    /// Entries come by place, then key, then offset.
    pub(super) fn push(&mut self, place: KeyPlace, entry: &StoredRecord<'_>) -> Result<()> {
        let key = entry.record.key.unwrap_or_default();
        let keyless = StoredRecord { record: Record { key: None, ..entry.record }, ..*entry };
        if self.open.is_empty() {
            self.bounds = BlockEntry { first: place, start: self.bounds.range().end, ..BlockEntry::default() };
        }
        if !self.open.is_empty() && self.key == key {
            entries::push_next(self.previous, &keyless, &mut self.open);
        } else {
            key.clone_into(&mut self.key);
            entries::push_first(key, &keyless, &mut self.open);
        }
        self.previous = (entry.offset, entry.publish_time);
        (self.bounds.last, self.bounds.end_offset) = (place, self.bounds.end_offset.max(entry.offset.next()));
        self.entries += 1;
        if self.open.len() >= ENTRY_BLOCK_BYTES { self.close_block() } else { Ok(()) }
    }

    fn close_block(&mut self) -> Result<()> {
        if !self.open.is_empty() {
            let compressed = compress(&self.open)?;
            (self.bounds.bytes, self.bounds.checksum) = (compressed.len() as u32, crc32fast::hash(&compressed));
            self.blocks.push(self.bounds.clone());
            self.unsent.extend_from_slice(&compressed);
            self.open.clear();
        }
        Ok(())
    }

    /// The file's next bytes, in the equal pieces that an upload takes.
    pub(super) fn take_pieces(&mut self) -> Vec<Bytes> {
        let whole = self.unsent.len() / BLOCK_BYTES;
        (0..whole).map(|_| self.unsent.split_to(BLOCK_BYTES).freeze()).collect()
    }

    pub(super) fn finish(&mut self) -> Result<Vec<Bytes>> {
        self.close_block()?;
        let mut pieces = self.take_pieces();
        pieces.extend(Some(self.unsent.split().freeze()).filter(|rest| !rest.is_empty()));
        Ok(pieces)
    }
}

pub(super) fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    zstd::bulk::compress(bytes, 1).map_err(|error| Error::internal(format!("compressing the key index: {error}")))
}
