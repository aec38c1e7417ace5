//! Records that have been read and wait for a consumer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use esker_types::Timestamp;

use crate::consumers::ConsumerId;
use crate::keys::{KeyHash, Keys};

/// All that dispatch needs to know of a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Traits {
    pub size: u32,
    /// Only on a key-shared subscription. A record without a key goes to anyone.
    pub key: Option<KeyHash>,
}

impl Traits {
    pub(crate) const UNKNOWN: Self = Self { size: u32::MAX, key: None };
}

#[derive(Default)]
pub(crate) struct Queue {
    /// Each with the end of its hold, if it is held.
    waiting: BTreeMap<u64, (Traits, Option<Timestamp>)>,
    /// Those without a key that are not held.
    for_anyone: BTreeSet<u64>,
    holds: BTreeSet<(Timestamp, u64)>,
    pub keys: Keys,
}

impl Queue {
    pub(crate) fn new(max_per_key: Option<u32>) -> Self {
        Self { keys: Keys::new(max_per_key), ..Self::default() }
    }

    pub(crate) fn memory(&self) -> usize {
        96 * self.waiting.len() + 32 * self.holds.len() + self.keys.memory()
    }

    pub(crate) fn last(&self) -> Option<u64> {
        self.waiting.last_key_value().map(|(offset, _)| *offset)
    }

    pub(crate) fn has_any_in(&self, range: Range<u64>) -> bool {
        self.waiting.range(range).next().is_some()
    }

    pub(crate) fn push(&mut self, offset: u64, traits: Traits, held_until: Option<Timestamp>) {
        match traits.key {
            Some(key) if !self.keys.push(key, offset, held_until.is_some()) => return,
            None if held_until.is_none() => _ = self.for_anyone.insert(offset),
            _ => {}
        }
        self.holds.extend(held_until.map(|time| (time, offset)));
        self.waiting.insert(offset, (traits, held_until));
    }

    pub(crate) fn remove(&mut self, offset: u64) {
        let Some((traits, held_until)) = self.waiting.remove(&offset) else { return };
        if let Some(time) = held_until {
            self.holds.remove(&(time, offset));
        }
        match traits.key {
            Some(key) => self.keys.remove(key, offset),
            None => _ = self.for_anyone.remove(&offset),
        }
    }

    /// The oldest record that `consumer` may take.
    pub(crate) fn first_for(&self, consumer: ConsumerId) -> Option<(u64, Traits)> {
        let offset = self.for_anyone.first().copied().into_iter().chain(self.keys.first_for(consumer)).min()?;
        Some((offset, self.waiting.get(&offset)?.0))
    }

    pub(crate) fn take(&mut self, offset: u64, consumer: ConsumerId) {
        match self.waiting.remove(&offset).and_then(|(traits, _)| traits.key) {
            Some(key) => self.keys.start_flight(key, offset, consumer),
            None => _ = self.for_anyone.remove(&offset),
        }
    }

    pub(crate) fn first_hold_ends(&self) -> Option<Timestamp> {
        self.holds.first().map(|(time, _)| *time)
    }

    pub(crate) fn end_holds(&mut self, now: Timestamp) {
        while let Some(&(time, offset)) = self.holds.first().filter(|(time, _)| *time <= now) {
            self.holds.remove(&(time, offset));
            let Some((traits, held_until)) = self.waiting.get_mut(&offset) else { continue };
            *held_until = None;
            match traits.key {
                Some(key) => self.keys.end_hold(key, offset),
                None => _ = self.for_anyone.insert(offset),
            }
        }
    }
}
