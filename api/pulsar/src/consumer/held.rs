//! The entries that a consumer has been sent and has not acknowledged, each with the deliveries of its records.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use esker_types::Offset;
use esker_types::subscription::Stamp;

struct Entry {
    stamps: Vec<Stamp>,
    /// All of it is in its first record, which therefore stays until the last is acknowledged.
    is_sealed: bool,
}

#[derive(Default)]
pub(super) struct Held(BTreeMap<Offset, Entry>);

/// `unacked` is a batch's bit set, without its trailing zeros. An empty one acknowledges everything.
fn is_acked(unacked: &[i64], index: u64) -> bool {
    unacked.get((index / 64) as usize).is_none_or(|word| word >> (index % 64) & 1 == 0)
}

impl Held {
    /// Those past `most` have ended in some other way, as by a TTL. An ack of one still counts, by its offset.
    pub fn insert(&mut self, entry: Offset, stamps: &[Stamp], is_sealed: bool, most: usize) {
        self.0.insert(entry, Entry { stamps: stamps.to_vec(), is_sealed });
        if self.0.len() > most {
            self.0.pop_first();
        }
    }

    pub fn has(&self, entry: Offset) -> bool {
        self.0.contains_key(&entry)
    }

    /// Moves the acknowledged records to `taken`.
    pub fn take(&mut self, entry: Offset, unacked: &[i64], taken: &mut Vec<Stamp>) {
        let Some(held) = self.0.get_mut(&entry) else { return };
        if !held.is_sealed || unacked.iter().all(|word| *word == 0) {
            taken.extend(held.stamps.extract_if(.., |stamp| is_acked(unacked, stamp.offset.0 - entry.0)));
        }
        if held.stamps.is_empty() {
            self.0.remove(&entry);
        }
    }

    pub fn take_all(&mut self, entries: impl RangeBounds<Offset>, taken: &mut Vec<Stamp>) {
        taken.extend(self.0.extract_if(entries, |_, _| true).flat_map(|(_, entry)| entry.stamps));
    }

    pub fn records(&self) -> usize {
        self.0.values().map(|entry| entry.stamps.len()).sum()
    }
}
