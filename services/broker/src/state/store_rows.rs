//! The rows of a [`crate::Store`]. Each key begins with a slot, so that a split can divide them.

use bytes::Bytes;
use esker_types::transaction::TransactionId;
use esker_types::{Slot, TopicName};
use serde::{Deserialize, Serialize};

use super::row::{Key, Row};

pub(crate) const STORES: &[u8] = b"Z";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StoreHead {
    /// Chosen at random by whoever has last seized it.
    pub holder: u64,
    /// The last that has staged a change. All earlier ones are over.
    pub latest: Option<TransactionId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoreValue(pub Bytes);

impl Row for StoreHead {}
impl Row for StoreValue {}

#[derive(Clone, Copy)]
pub(crate) struct StoreRef<'a>(pub Slot, pub &'a TopicName);

impl StoreRef<'_> {
    fn key<R: Row>(self, kind: &[u8], rest: &[u8]) -> Key<R> {
        // No name holds a space.
        Key::new(&[STORES, &self.0.0.to_be_bytes(), self.1.as_str().as_bytes(), b" ", kind, rest])
    }

    pub(crate) fn head(self) -> Key<StoreHead> {
        self.key(b"h", b"")
    }

    pub(crate) fn value(self, key: &[u8]) -> Key<StoreValue> {
        self.key(b"v", key)
    }
}
