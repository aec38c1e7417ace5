//! Which parts make up a topic's key index in the bucket. It lies in the cold head.

use std::ops::Range;

use esker_cold::ColdRun;
use esker_cold::keys::KeyPart;
use esker_types::{Offset, limits};
use serde::{Deserialize, Serialize};

/// A file of large records weighs as much as if they had this size, since each unindexed file costs a lookup requests.
const BYTES_PER_WEIGHT: u64 = 8 * limits::KIB as u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ListedPart {
    pub part: KeyPart,
    /// A file that its directory names has been replaced.
    pub is_stale: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyIndex {
    /// In offset order. Below `end`, a record that has a key is in one of them.
    pub parts: Vec<ListedPart>,
    pub end: Offset,
    /// About how many records with keys were offloaded beyond `end`.
    pub backlog: u64,
}

impl KeyIndex {
    pub(crate) fn note_offloaded(&mut self, run: &ColdRun) {
        if run.keyed_rows > 0 {
            self.backlog = self.backlog.saturating_add(run.keyed_rows.max(run.stored_bytes / BYTES_PER_WEIGHT));
        } else if self.backlog == 0 {
            self.end = run.offsets.end;
        }
    }

    pub(crate) fn note_replaced(&mut self, offsets: &Range<Offset>) {
        self.parts.iter_mut().for_each(|listed| listed.is_stale |= overlap(&listed.part.offsets, offsets));
    }

    pub(crate) fn parts_in(&self, offsets: &Range<Offset>) -> impl Iterator<Item = &KeyPart> {
        self.parts.iter().map(|listed| &listed.part).filter(|part| overlap(&part.offsets, offsets))
    }
}

fn overlap(a: &Range<Offset>, b: &Range<Offset>) -> bool {
    a.start < b.end && b.start < a.end
}
