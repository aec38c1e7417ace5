//! Typed keys over the bytes that the log and the checkpoint store.

use std::marker::PhantomData;
use std::ops::Range;

use bytes::Bytes;
use esker_types::{Error, Result, Timestamp};
use postcard::experimental::serialized_size;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Stored as one version byte, then postcard. Postcard is positional: any change to a row's fields needs a new
/// version, and a decoder for the old one.
pub(crate) trait Row: Serialize + DeserializeOwned {
    const VERSION: u8 = 1;

    fn decode(bytes: &[u8]) -> Result<Self> {
        let unreadable = |cause: String| Error::damaged(format!("a row of {}: {cause}", std::any::type_name::<Self>()));
        match bytes.split_first() {
            Some((&version, rest)) if version == Self::VERSION => {
                postcard::from_bytes(rest).map_err(|error| unreadable(error.to_string()))
            }
            Some((version, _)) => Err(unreadable(format!("format version {version} needs a newer Esker"))),
            None => Err(unreadable("it is empty".into())),
        }
    }
}

/// The new value of a row; `None` deletes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub key: Bytes,
    pub value: Option<Bytes>,
    /// From then on the checkpoint may drop the row.
    pub expires: Option<Timestamp>,
}

impl Change {
    pub(crate) fn delete(key: Bytes) -> Self {
        Self { key, value: None, expires: None }
    }

    pub(crate) fn memory(&self) -> usize {
        row_memory(&self.key, &self.value)
    }
}

pub(crate) fn row_memory(key: &Bytes, value: &Option<Bytes>) -> usize {
    const BOOKKEEPING: usize = 192;
    BOOKKEEPING + key.len() + value.as_ref().map_or(0, Bytes::len)
}

pub(crate) struct Key<R> {
    pub bytes: Bytes,
    row: PhantomData<fn() -> R>,
}

impl<R: Row> Key<R> {
    pub(super) fn new(parts: &[&[u8]]) -> Self {
        Self { bytes: parts.concat().into(), row: PhantomData }
    }

    /// For the key of a row of this kind that has been found.
    pub(crate) fn of(bytes: Bytes) -> Self {
        Self { bytes, row: PhantomData }
    }

    pub(crate) fn put(&self, row: &R) -> Result<Change> {
        let failed = |error: postcard::Error| Error::internal(error.to_string());
        // Exactly, since a row may hold a request's records.
        let mut value = Vec::with_capacity(1 + serialized_size(row).map_err(failed)?);
        value.push(R::VERSION);
        let value = postcard::to_io(row, value).map_err(failed)?;
        Ok(Change { key: self.bytes.clone(), value: Some(value.into()), expires: None })
    }

    pub(crate) fn delete(&self) -> Change {
        Change::delete(self.bytes.clone())
    }

    /// The keys that start with this one.
    pub(crate) fn as_prefix(&self) -> KeyRange<R> {
        let mut end = self.bytes.to_vec();
        while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        KeyRange { bytes: self.bytes.clone()..end.into(), row: PhantomData }
    }
}

pub(crate) struct KeyRange<R> {
    pub bytes: Range<Bytes>,
    row: PhantomData<fn() -> R>,
}

impl<R> KeyRange<R> {
    pub(crate) fn after(mut self, key: &Key<R>) -> Self {
        self.bytes.start = successor(&key.bytes).clamp(self.bytes.start, self.bytes.end.clone());
        self
    }
}

/// The smallest key above `key`.
pub(crate) fn successor(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}
