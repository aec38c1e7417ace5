//! What an instance of a job remembers. All of it is in memory, and each step stores what has changed.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::units::format_size;
use crate::{Batch, BatchBuilder, Error, Record, Result, limits};

/// The first byte of a key says what the row is: a user's bytes, a user's 64-bit number, or Esker's own JSON.
pub const VALUE: u8 = b'v';
pub const COUNTER: u8 = b'c';
pub const META: u8 = b'm';

/// What a row takes in memory beside its bytes.
const ROW_BYTES: usize = 64;

pub struct State {
    rows: HashMap<Box<[u8]>, Box<[u8]>>,
    bytes: usize,
    limit: usize,
    changed: HashSet<Box<[u8]>>,
    changed_bytes: usize,
}

impl State {
    pub fn new(limit: u64) -> Self {
        Self { rows: HashMap::new(), bytes: 0, limit: limit as usize, changed: HashSet::new(), changed_bytes: 0 }
    }

    /// For a row as it is stored.
    pub fn load(&mut self, key: &[u8], value: &[u8]) {
        self.bytes += ROW_BYTES + key.len() + value.len();
        self.rows.insert(key.into(), value.into());
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.rows.get(key).map(|value| &**value)
    }

    pub fn rows(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.rows.iter().map(|(key, value)| (&**key, &**value))
    }

    /// `None` deletes the row. Gives what it had.
    pub fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<Option<Box<[u8]>>> {
        let over = |what: &str, most: usize| Err(Error::too_large(format!("{what} {}", format_size(most as u64))));
        let size = value.map_or(0, <[u8]>::len);
        let grows_past = |room| value.is_some() && self.get(key).is_none_or(|old| old.len() + room < size);
        if key.len() > 1 + limits::STATE_KEY_BYTES {
            over("a key of the state may have", limits::STATE_KEY_BYTES)
        } else if size > limits::STATE_VALUE_BYTES {
            over("a value of the state may have", limits::STATE_VALUE_BYTES)
        } else if self.bytes + key.len() + size > self.limit && grows_past(self.limit.saturating_sub(self.bytes)) {
            over("the state is full: its memory is", self.limit)
        } else if self.changed_bytes > limits::STEP_BYTES + limits::CALL_BYTES {
            over("one record may change as much of the state as", limits::CALL_BYTES)
        } else {
            Ok(self.set(key, value.map(Box::from)))
        }
    }

    /// As [`Self::put`], whatever the limits.
    pub fn set(&mut self, key: &[u8], value: Option<Box<[u8]>>) -> Option<Box<[u8]>> {
        let size = |value: &Option<Box<[u8]>>| value.as_ref().map_or(0, |it| ROW_BYTES + key.len() + it.len());
        let new = size(&value);
        let old = match (value, self.rows.get_mut(key)) {
            (Some(value), Some(row)) => Some(std::mem::replace(row, value)),
            (Some(value), None) => self.rows.insert(key.into(), value),
            (None, _) => self.rows.remove(key),
        };
        self.bytes = self.bytes + new - size(&old);
        if self.changed.contains(key) {
            self.changed_bytes += new.saturating_sub(size(&old));
        } else {
            self.changed.insert(key.into());
            self.changed_bytes += new.max(ROW_BYTES + key.len());
        }
        old
    }

    pub fn meta_key(name: &str) -> Vec<u8> {
        [&[META], name.as_bytes()].concat()
    }

    pub fn meta<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.get(&Self::meta_key(name)).map(serde_json::from_slice).transpose();
        value.map_err(|error| Error::damaged(format!("the job's row {name:?} cannot be read: {error}")))
    }

    /// Changes nothing if it has that value already.
    pub fn set_meta(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        let (key, value) = (Self::meta_key(name), serde_json::to_vec(value));
        let value = value.map_err(|error| Error::internal(error.to_string()))?;
        if self.get(&key) != Some(&value) {
            self.set(&key, Some(value.into()));
        }
        Ok(())
    }

    pub fn changed_bytes(&self) -> usize {
        self.changed_bytes
    }

    /// A record for each row that has changed since the last call.
    pub fn take_changes(&mut self) -> Batch {
        let mut changes = BatchBuilder::with_capacity(std::mem::take(&mut self.changed_bytes));
        for key in std::mem::take(&mut self.changed) {
            changes.push_copy(&Record { key: Some(&key), value: self.get(&key), ..Record::default() });
        }
        changes.finish()
    }
}
