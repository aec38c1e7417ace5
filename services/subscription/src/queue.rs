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

    /// Whether the record must be read again before it waits for a consumer.
    pub(crate) fn need_reading(self) -> bool {
        self.size == Self::UNKNOWN.size
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    /// Those without a key that are not held, with their sizes.
    for_anyone: BTreeMap<u64, u32>,
    /// The others, each with the end of its hold, if it is held.
    restricted: BTreeMap<u64, (Traits, Option<Timestamp>)>,
    holds: BTreeSet<(Timestamp, u64)>,
    pub keys: Keys,
}

impl Queue {
    pub(crate) fn new(keys: Keys) -> Self {
        Self { keys, ..Self::default() }
    }

    pub(crate) fn memory(&self) -> usize {
        32 * self.for_anyone.len() + 112 * self.restricted.len() + 40 * self.holds.len() + self.keys.memory()
    }

    pub(crate) fn last(&self) -> Option<u64> {
        self.for_anyone.keys().next_back().max(self.restricted.keys().next_back()).copied()
    }

    pub(crate) fn has_any_in(&self, range: Range<u64>) -> bool {
        self.for_anyone.range(range.clone()).next().is_some() || self.restricted.range(range).next().is_some()
    }

    pub(crate) fn push(&mut self, offset: u64, traits: Traits, held_until: Option<Timestamp>) {
        if traits.key.is_none() && held_until.is_none() {
            self.for_anyone.insert(offset, traits.size);
            return;
        }
        let overflowed = traits.key.and_then(|key| self.keys.push(key, offset, held_until.is_some()));
        if overflowed != Some(offset) {
            self.holds.extend(held_until.map(|time| (time, offset)));
            self.restricted.insert(offset, (traits, held_until));
            overflowed.into_iter().for_each(|last| self.remove(last));
        }
    }

    pub(crate) fn remove(&mut self, offset: u64) {
        self.for_anyone.remove(&offset);
        let Some((traits, held_until)) = self.restricted.remove(&offset) else { return };
        if let Some(time) = held_until {
            self.holds.remove(&(time, offset));
        }
        if let Some(key) = traits.key {
            self.keys.remove(key, offset);
        }
    }

    /// The oldest record that `consumer` may take.
    pub(crate) fn first_for(&self, consumer: ConsumerId) -> Option<(u64, Traits)> {
        let keyless = self.for_anyone.first_key_value().map(|(&offset, &size)| (offset, Traits { size, key: None }));
        match self.keys.first_for(consumer).filter(|keyed| keyless.is_none_or(|(offset, _)| *keyed < offset)) {
            Some(offset) => Some((offset, self.restricted.get(&offset)?.0)),
            None => keyless,
        }
    }

    /// For what [`Self::first_for`] has just given.
    pub(crate) fn take(&mut self, offset: u64, traits: Traits, consumer: ConsumerId) {
        match traits.key {
            Some(key) => {
                self.restricted.remove(&offset);
                self.keys.start_flight(key, offset, consumer);
            }
            None => _ = self.for_anyone.pop_first(),
        }
    }

    pub(crate) fn first_hold_ends(&self) -> Option<Timestamp> {
        self.holds.first().map(|(time, _)| *time)
    }

    pub(crate) fn end_holds(&mut self, now: Timestamp) {
        while let Some(&(time, offset)) = self.holds.first().filter(|(time, _)| *time <= now) {
            self.holds.remove(&(time, offset));
            let Some((traits, _)) = self.restricted.remove(&offset) else { continue };
            if let Some(key) = traits.key {
                self.restricted.insert(offset, (traits, None));
                self.keys.end_hold(key, offset);
            } else {
                self.for_anyone.insert(offset, traits.size);
            }
        }
    }
}
