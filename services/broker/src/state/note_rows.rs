//! What adapters keep for their clients.

use bytes::Bytes;
use esker_types::{Slot, Timestamp};
use serde::{Deserialize, Serialize};

use super::row::{Key, Row};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NoteRow {
    /// Random for each write, and never 0, which stands for no note.
    pub revision: u64,
    pub expires: Option<Timestamp>,
    pub value: Bytes,
}

impl Row for NoteRow {}

impl NoteRow {
    pub(crate) fn key(path: &str) -> Key<Self> {
        Key::new(&[b"N", path.as_bytes()])
    }

    pub(crate) fn path_in(key: &[u8]) -> Option<&str> {
        str::from_utf8(key.get(1..)?).ok()
    }

    /// In the first pool.
    pub(crate) fn slot_in(key: &[u8]) -> Option<Slot> {
        Self::path_in(key).map(Slot::of)
    }

    pub(crate) fn lasts_at(&self, now: Timestamp) -> bool {
        self.expires.is_none_or(|expires| expires > now)
    }
}
