//! Index entries as bytes: each is its key, unless it repeats the one before, and then the rest of its record.

use std::ops::Range;

use esker_types::{Batch, Error, Offset, Record, Result, StoredRecord, Timestamp, varint};

use super::KeyPlace;

/// Larger headers and protocol envelopes are not copied into the index.
const COPIED_BYTES: usize = 256;
/// In place of a value: the entry lacks more than the value, so the whole record must be read.
const INCOMPLETE: &[u8] = b"";

/// What the index keeps of a record.
fn entry_of<'a>(stored: &StoredRecord<'a>) -> StoredRecord<'a> {
    let whole = Record { value: None, key: None, ..stored.record };
    let record = if whole.size() + whole.protocol.map_or(0, <[u8]>::len) <= COPIED_BYTES {
        whole
    } else {
        Record { value: Some(INCOMPLETE), key_version: whole.key_version, ..Record::default() }
    };
    StoredRecord { record, ..*stored }
}

pub(super) fn is_complete(entry: &StoredRecord<'_>) -> bool {
    entry.record.value.is_none()
}

/// Appends an entry for each record that has a key, each standing alone, and notes its place and position.
pub(super) fn push_all(batch: &Batch, bytes: &mut Vec<u8>, found: &mut Vec<(KeyPlace, u32)>) {
    for stored in batch {
        if let Some(key) = stored.record.key {
            found.push((KeyPlace::of(key), bytes.len() as u32));
            push_first(key, &entry_of(&stored), bytes);
        }
    }
}

pub(super) fn push_first(key: &[u8], entry: &StoredRecord<'_>, out: &mut Vec<u8>) {
    varint::put(out, key.len() as u64 + 1);
    out.extend_from_slice(key);
    entry.encode_after(Default::default(), out);
}

pub(super) fn push_next(previous: (Offset, Timestamp), entry: &StoredRecord<'_>, out: &mut Vec<u8>) {
    varint::put(out, 0);
    entry.encode_after(previous, out);
}

/// The key that `input` starts with, of an entry that stands alone.
pub(super) fn take_key<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint::take(input)?.checked_sub(1)?;
    input.split_off(..usize::try_from(length).ok()?)
}

pub(super) fn malformed() -> Error {
    Error::damaged("a block of the key index cannot be decoded")
}

/// Walks through one block.
#[derive(Default)]
pub(super) struct Entries {
    bytes: Vec<u8>,
    /// Where the current entry's record begins; `None` after the last.
    at: Option<usize>,
    key: Range<usize>,
    place: KeyPlace,
    previous: (Offset, Timestamp),
}

impl Entries {
    pub(super) fn open(compressed: &[u8]) -> Result<Self> {
        let mut entries = Self { bytes: zstd::decode_all(compressed).map_err(|_| malformed())?, ..Self::default() };
        entries.enter(0).map(|()| entries)
    }

    fn enter(&mut self, at: usize) -> Result<()> {
        let mut rest = &self.bytes[at..];
        if rest.is_empty() {
            self.at = None;
            return Ok(());
        }
        if rest[0] == 0 {
            self.at = Some(at + 1);
            return Ok(());
        }
        let key = take_key(&mut rest).ok_or_else(malformed)?;
        let end = self.bytes.len() - rest.len();
        (self.key, self.place) = (end - key.len()..end, KeyPlace::of(key));
        (self.at, self.previous) = (Some(end), Default::default());
        Ok(())
    }

    /// Of the current entry.
    pub(super) fn key(&self) -> Option<(KeyPlace, &[u8])> {
        self.at.map(|_| (self.place, &self.bytes[self.key.clone()]))
    }

    /// Shows the current entry, with its key, and moves on.
    pub(super) fn take(&mut self, visit: impl FnOnce(KeyPlace, &StoredRecord<'_>) -> Result<()>) -> Result<()> {
        let mut rest = &self.bytes[self.at.ok_or_else(malformed)?..];
        let mut entry = StoredRecord::decode_after(self.previous, &mut rest).ok_or_else(malformed)?;
        entry.record.key = Some(&self.bytes[self.key.clone()]);
        visit(self.place, &entry)?;
        self.previous = (entry.offset, entry.publish_time);
        self.enter(self.bytes.len() - rest.len())
    }
}
