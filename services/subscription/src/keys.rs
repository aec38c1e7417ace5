//! Keeps each key of a key-shared subscription at one consumer at a time, in order.
//!
//! Consumers own ranges of a hash ring. A key follows its range only once none of its records is in flight.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::num::NonZeroU64;
use std::ops::RangeInclusive;

use esker_types::subscription::ConsumerName;
use roaring::RoaringTreemap;
use twox_hash::XxHash3_64;

use crate::consumers::{ConsumerId, Visitor};

/// Ranges per consumer. With this many, their shares differ by about a tenth.
const POINTS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyHash(NonZeroU64);

impl KeyHash {
    pub(crate) fn of(key: &[u8]) -> Self {
        Self::new(XxHash3_64::oneshot(key))
    }

    pub(crate) fn new(hash: u64) -> Self {
        Self(NonZeroU64::new(hash).unwrap_or(NonZeroU64::MIN))
    }
}

#[derive(Default)]
struct Key {
    /// In offset order, each with whether a nack's delay holds it.
    line: VecDeque<(u64, bool)>,
    /// Behind the line. It may list records that have been acknowledged since.
    overflow: RoaringTreemap,
    in_flight: VecDeque<u64>,
    holder: ConsumerId,
    /// Whether more may follow what is in flight: the holder is sure to see it in order, and has returned none.
    flowing: bool,
    offered: Option<(ConsumerId, u64)>,
}

#[derive(Default)]
pub(crate) struct Keys {
    keys: HashMap<KeyHash, Key>,
    /// The same keys around the ring, so that a consumer's coming or going touches only those that move.
    in_order: BTreeSet<KeyHash>,
    ring: BTreeMap<u64, ConsumerId>,
    /// The ranges that consumers have asked for, by their first place, with their last. They come before the ring.
    pinned: BTreeMap<u16, (u16, ConsumerId)>,
    /// For each consumer, the first waiting record of every key that it may take.
    offers: BTreeMap<(ConsumerId, u64), KeyHash>,
    /// Keys whose line is empty and whose overflow is not.
    starved: BTreeSet<KeyHash>,
    overflowed: usize,
    max_per_key: Option<u32>,
    longest_line: usize,
}

fn points(name: &ConsumerName) -> impl Iterator<Item = u64> {
    (0..POINTS).map(|seed| XxHash3_64::oneshot_with_seed(seed, name.as_str().as_bytes()))
}

impl Keys {
    pub(crate) fn new(max_per_key: Option<u32>, longest_line: usize) -> Self {
        Self { max_per_key, longest_line, ..Self::default() }
    }

    pub(crate) fn memory(&self) -> usize {
        384 * self.keys.len() + 2 * self.overflowed
    }

    pub(crate) fn add_consumer(&mut self, id: ConsumerId, Visitor { name, ranges, .. }: &Visitor) {
        if !ranges.is_empty() {
            self.pinned.extend(ranges.iter().map(|range| (*range.start(), (*range.end(), id))));
            return self.offer_all();
        }
        self.ring.extend(points(name).map(|point| (point, id)));
        points(name).for_each(|point| self.offer_range(point));
    }

    pub(crate) fn remove_consumer(&mut self, Visitor { name, ranges, .. }: &Visitor) {
        if !ranges.is_empty() {
            ranges.iter().for_each(|range| _ = self.pinned.remove(range.start()));
            return self.offer_all();
        }
        for point in points(name) {
            if self.ring.remove(&point).is_some() {
                self.offer_range(point);
            }
        }
    }

    pub(crate) fn is_pinned(&self, range: &RangeInclusive<u16>) -> bool {
        self.pinned.range(..=range.end()).next_back().is_some_and(|(_, (last, _))| last >= range.start())
    }

    fn offer_all(&mut self) {
        self.in_order.clone().into_iter().for_each(|hash| self.change(hash, |_| ()));
    }

    /// Offers anew the keys from `end` back to the point before it.
    fn offer_range(&mut self, end: u64) {
        let Some(&lowest) = self.in_order.first() else { return };
        let before = self.ring.range(..end).next_back().or_else(|| self.ring.last_key_value());
        let reach = before.map_or(u64::MAX, |(start, _)| end.wrapping_sub(*start).wrapping_sub(1));
        let split = NonZeroU64::new(end.wrapping_add(1)).map_or(lowest, KeyHash);
        let backwards = self.in_order.range(split..).chain(self.in_order.range(..split)).rev();
        let moved: Vec<KeyHash> =
            backwards.take_while(|hash| end.wrapping_sub(hash.0.get()) <= reach).copied().collect();
        moved.into_iter().for_each(|hash| self.change(hash, |_| ()));
    }

    /// Gives the record that went to the overflow, if one did: this one, or the last of the line.
    pub(crate) fn push(&mut self, hash: KeyHash, offset: u64, held: bool) -> Option<u64> {
        let longest_line = self.longest_line;
        let (last, is_new) = self.change(hash, |key| {
            let mut last = offset;
            if key.overflow.min().is_none_or(|first| offset < first) {
                key.line.insert(key.line.partition_point(|(other, _)| *other < offset), (offset, held));
                if key.line.len() <= longest_line {
                    return None;
                }
                last = key.line.pop_back()?.0;
            }
            Some((last, key.overflow.insert(last)))
        })?;
        self.overflowed += usize::from(is_new);
        Some(last)
    }

    pub(crate) fn remove(&mut self, hash: KeyHash, offset: u64) {
        self.change(hash, |key| key.place_of(offset).map(|place| key.line.remove(place)));
    }

    pub(crate) fn end_hold(&mut self, hash: KeyHash, offset: u64) {
        self.change(hash, |key| key.place_of(offset).map(|place| key.line[place].1 = false));
    }

    pub(crate) fn first_for(&self, consumer: ConsumerId) -> Option<u64> {
        self.offers.range((consumer, 0)..=(consumer, u64::MAX)).next().map(|((_, offset), _)| *offset)
    }

    /// Moves a record from the line, if it is there, into flight.
    pub(crate) fn start_flight(&mut self, hash: KeyHash, offset: u64, consumer: ConsumerId) {
        self.change(hash, |key| {
            let from_line = key.line.pop_front_if(|(first, _)| *first == offset).is_some();
            key.flowing = from_line && (key.flowing || key.in_flight.is_empty());
            key.holder = consumer;
            key.in_flight.insert(key.in_flight.partition_point(|other| *other < offset), offset);
        });
    }

    pub(crate) fn end_flight(&mut self, hash: KeyHash, offset: u64) {
        self.change(hash, |key| key.in_flight.binary_search(&offset).map(|place| key.in_flight.remove(place)).ok());
    }

    /// No later record follows until all that are in flight have ended.
    pub(crate) fn stop_flow(&mut self, hash: KeyHash) {
        self.change(hash, |key| key.flowing = false);
    }

    /// Takes the next offsets from the overflow of a key whose line is empty.
    pub(crate) fn refill(&mut self) -> Option<Vec<u64>> {
        let longest_line = self.longest_line;
        let offsets = self.change(*self.starved.first()?, |key| {
            let offsets: Vec<u64> = key.overflow.iter().take(longest_line).collect();
            key.overflow.remove_range(..=offsets.last().copied().unwrap_or_default());
            offsets
        });
        self.overflowed = self.overflowed.saturating_sub(offsets.len());
        Some(offsets)
    }

    /// Applies `change`, and works out anew who may take the key's first record.
    fn change<T>(&mut self, hash: KeyHash, change: impl FnOnce(&mut Key) -> T) -> T {
        let key = self.keys.entry(hash).or_insert_with(|| {
            self.in_order.insert(hash);
            Key::default()
        });
        let outcome = change(key);
        let owner = || {
            let place = (hash.0.get() >> 48) as u16;
            let pinned = self.pinned.range(..=place).next_back().filter(|(_, (last, _))| place <= *last);
            let on_ring = || self.ring.range(hash.0.get()..).next().or_else(|| self.ring.first_key_value());
            pinned.map(|(_, (_, owner))| *owner).or_else(|| on_ring().map(|(_, owner)| *owner))
        };
        let offer = key.offer(owner, self.max_per_key);
        if offer != key.offered {
            if let Some(earlier) = std::mem::replace(&mut key.offered, offer) {
                self.offers.remove(&earlier);
            }
            self.offers.extend(offer.map(|offer| (offer, hash)));
        }
        if key.line.is_empty() && !key.overflow.is_empty() {
            self.starved.insert(hash);
        } else {
            self.starved.remove(&hash);
            if key.line.is_empty() && key.in_flight.is_empty() {
                self.keys.remove(&hash);
                self.in_order.remove(&hash);
            }
        }
        outcome
    }
}

impl Key {
    fn place_of(&self, offset: u64) -> Option<usize> {
        self.line.binary_search_by_key(&offset, |(other, _)| *other).ok()
    }

    fn offer(&self, owner: impl Fn() -> Option<ConsumerId>, max_per_key: Option<u32>) -> Option<(ConsumerId, u64)> {
        let &(first, false) = self.line.front()? else { return None };
        let Some(&oldest_in_flight) = self.in_flight.front() else { return Some((owner()?, first)) };
        let has_room = max_per_key.is_none_or(|most| self.in_flight.len() < most as usize);
        let in_order = first < oldest_in_flight || (self.flowing && owner() == Some(self.holder));
        (has_room && in_order).then_some((self.holder, first))
    }
}
