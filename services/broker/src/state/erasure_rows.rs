//! What a shard remembers of erased keys. The log says which they are, and the checkpoint how far the files follow.

use esker_cold::keys::KeyPlace;
use esker_types::{Batch, Offset, Result, StoredRecord};
use serde::{Deserialize, Serialize};

use super::row::{Key, Row};
use super::rows::TopicRef;
use super::version_rows::KeySecret;

/// In a topic's head, so that a read learns without another row whether erasures concern it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ErasureMark {
    /// Erasures are numbered from 1.
    pub count: u64,
    /// No record from here on is erased.
    pub below: Offset,
}

/// In a topic's cold head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ErasureProgress {
    /// The count in the head that the checkpoint has. All their records have been offloaded.
    pub requested: u64,
    /// No file of the topic holds a record of these.
    pub done: u64,
    /// A pass over the files: the last erasure that it covers, and the offset that it has reached.
    pub pass: Option<(u64, Offset)>,
}

impl ErasureProgress {
    pub(crate) fn is_behind(&self) -> bool {
        self.done < self.requested
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct ErasedKey {
    place: KeyPlace,
    hash: [u8; 16],
    number: u64,
    below: Offset,
}

/// The keys whose records readers must leave out, by place. It holds no key itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Erasures {
    secret: KeySecret,
    keys: Vec<ErasedKey>,
}

impl Row for Erasures {}

impl TopicRef {
    pub(crate) fn erasures(self) -> Key<Erasures> {
        self.key(b"E", b"")
    }
}

impl Erasures {
    /// Without those that are `done`.
    #[must_use]
    pub(crate) fn after(mut self, done: u64) -> Self {
        self.keys.retain(|erased| erased.number > done);
        self
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn add(&mut self, key: &[u8], ErasureMark { count: number, below }: ErasureMark) {
        if self.is_empty() {
            self.secret = KeySecret(rand::random());
        }
        let (place, hash) = (KeyPlace::of(key), self.secret.hash(key));
        self.keys.retain(|erased| erased.hash != hash);
        let at = self.keys.partition_point(|erased| erased.place < place);
        self.keys.insert(at, ErasedKey { place, hash, number, below });
    }

    /// The key's records below this offset are erased.
    pub(crate) fn start_of(&self, key: &[u8]) -> Offset {
        let place = KeyPlace::of(key);
        let from = &self.keys[self.keys.partition_point(|erased| erased.place < place)..];
        let mut near = from.iter().take_while(|erased| erased.place == place);
        near.find(|erased| erased.hash == self.secret.hash(key)).map_or(Offset(0), |erased| erased.below)
    }

    pub(crate) fn hides(&self, stored: &StoredRecord<'_>) -> bool {
        !self.is_empty() && stored.record.key.is_some_and(|key| stored.offset < self.start_of(key))
    }

    /// The batch itself if there is nothing to leave out.
    pub(crate) fn sift(&self, batch: Batch) -> Result<Batch> {
        if self.is_empty() { Ok(batch) } else { batch.filtered(|stored| !self.hides(stored)) }
    }

    pub(crate) fn places(&self) -> Vec<KeyPlace> {
        self.keys.iter().map(|erased| erased.place).collect()
    }

    /// It hides nothing from here on.
    pub(crate) fn end(&self) -> Offset {
        self.keys.iter().map(|erased| erased.below).max().unwrap_or_default()
    }
}
