//! The rows that memory holds, in layers over the checkpoint: changes that are sequenced but not yet
//! acknowledged, then one layer per hot segment, then a cache of the checkpoint itself.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use lru::LruCache;

use super::row::{Change, row_memory};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    /// For deciding the next write, which is logged after all sequenced ones or not at all.
    Sequenced,
    /// For anything that a client is told.
    Acknowledged,
}

pub(crate) struct Layer {
    pub segment: u64,
    pub rows: BTreeMap<Bytes, Change>,
    pub memory: usize,
}

/// Proves that a row has not been checkpointed anew since its load began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LoadTicket(u64);

/// A row that stays in memory for the requests that need it. Checkpoints keep it up to date.
struct Pin {
    holders: usize,
    /// `None` until it is loaded.
    value: Option<Option<Bytes>>,
}

pub(crate) struct Layers {
    /// The newest sequenced value, and how many unacknowledged changes the row has.
    sequenced: HashMap<Bytes, (Option<Bytes>, usize)>,
    hot: VecDeque<Layer>,
    cache: LruCache<Bytes, Option<Bytes>>,
    cache_memory: usize,
    cache_budget: usize,
    loading: HashMap<Bytes, LoadTicket>,
    tickets_issued: u64,
    pinned: HashMap<Bytes, Pin>,
}

impl Layers {
    pub(crate) fn new(cache_budget: usize) -> Self {
        Self {
            sequenced: HashMap::new(),
            hot: VecDeque::new(),
            cache: LruCache::unbounded(),
            cache_memory: 0,
            cache_budget,
            loading: HashMap::new(),
            tickets_issued: 0,
            pinned: HashMap::new(),
        }
    }

    pub(crate) fn set_cache_budget(&mut self, bytes: usize) {
        self.cache_budget = bytes;
    }

    pub(crate) fn hot(&self) -> &VecDeque<Layer> {
        &self.hot
    }

    /// The row's value, `Ok(None)` if it is known to be absent, or a ticket to load it with.
    pub(crate) fn get(&mut self, key: &Bytes, view: View) -> Result<Option<Bytes>, LoadTicket> {
        if let Some(value) = self.find(key, view) {
            return Ok(value);
        }
        self.tickets_issued += 1;
        Err(*self.loading.entry(key.clone()).or_insert(LoadTicket(self.tickets_issued)))
    }

    /// The row's value or absence, if memory knows it.
    pub(crate) fn find(&mut self, key: &Bytes, view: View) -> Option<Option<Bytes>> {
        if view == View::Sequenced
            && let Some((value, _)) = self.sequenced.get(key)
        {
            return Some(value.clone());
        }
        if let Some(change) = self.hot.iter().rev().find_map(|layer| layer.rows.get(key)) {
            return Some(change.value.clone());
        }
        self.cache.get(key).cloned().or_else(|| self.pinned.get(key)?.value.clone())
    }

    /// Keeps the row in memory until `unpin`, and says whether it has yet to be loaded and given to `fill_pin`.
    pub(crate) fn pin(&mut self, key: &Bytes) -> bool {
        let known = self.find(key, View::Acknowledged);
        let pin = self.pinned.entry(key.clone()).or_insert(Pin { holders: 0, value: None });
        (pin.holders, pin.value) = (pin.holders + 1, known);
        pin.value.is_none()
    }

    /// A value that the row has got since it was pinned is at least as new, and stays.
    pub(crate) fn fill_pin(&mut self, key: &Bytes, found: Option<Bytes>) {
        if let Some(pin) = self.pinned.get_mut(key) {
            pin.value.get_or_insert(found);
        }
    }

    pub(crate) fn unpin(&mut self, key: &Bytes) {
        if let Some(pin) = self.pinned.get_mut(key) {
            pin.holders -= 1;
            if pin.holders == 0 {
                self.pinned.remove(key);
            }
        }
    }

    /// Ends a load, with what it found if it succeeded. A value that may be stale is dropped.
    pub(crate) fn finish_load(&mut self, key: &Bytes, ticket: LoadTicket, found: Option<Option<Bytes>>) {
        if self.loading.get(key) == Some(&ticket) {
            self.loading.remove(key);
            if let Some(value) = found {
                self.remember(key.clone(), value);
            }
        }
    }

    pub(crate) fn sequence(&mut self, change: &Change) {
        let (value, unacknowledged) = self.sequenced.entry(change.key.clone()).or_default();
        value.clone_from(&change.value);
        *unacknowledged += 1;
    }

    pub(crate) fn discard_sequenced(&mut self) {
        self.sequenced.clear();
    }

    /// Gives `segment` a layer, if it has none, and says whether it is new.
    pub(crate) fn enter(&mut self, segment: u64) -> bool {
        let new = self.hot.back().is_none_or(|layer| layer.segment != segment);
        if new {
            self.hot.push_back(Layer { segment, rows: BTreeMap::new(), memory: 0 });
        }
        new
    }

    /// Moves a change into the newest layer, along with `index_memory` bytes that its segment is charged.
    /// Gives how much the layer grew, or shrank.
    pub(crate) fn acknowledge(&mut self, changes: Vec<Change>, index_memory: usize) -> i64 {
        let Some(layer) = self.hot.back_mut() else { return 0 };
        let before = layer.memory;
        layer.memory += index_memory;
        for change in changes {
            if let Some((_, unacknowledged)) = self.sequenced.get_mut(&change.key) {
                *unacknowledged -= 1;
                if *unacknowledged == 0 {
                    self.sequenced.remove(&change.key);
                }
            }
            layer.memory += change.memory();
            layer.memory -= layer.rows.insert(change.key.clone(), change).map_or(0, |replaced| replaced.memory());
        }
        layer.memory as i64 - before as i64
    }

    /// For a row that is put once, and that the newest layer is about to delete: replaces its value in another, and
    /// gives the memory freed.
    pub(crate) fn shrink(&mut self, key: &Bytes, smaller: fn(&[u8]) -> Option<Bytes>) -> usize {
        let mut freed = 0;
        if self.hot.back().and_then(|newest| newest.rows.get(key)).is_some_and(|change| change.value.is_some()) {
            return freed;
        }
        for layer in self.hot.iter_mut().rev().skip(1) {
            if let Some(value) = layer.rows.get_mut(key).and_then(|change| change.value.as_mut())
                && let Some(new) = smaller(value)
            {
                let less = std::mem::replace(value, new).len() - value.len();
                (layer.memory, freed) = (layer.memory - less, freed + less);
            }
        }
        freed
    }

    /// `changes` are durable in the checkpoint.
    pub(crate) fn checkpointed(&mut self, changes: Vec<Change>) {
        for change in changes {
            self.loading.remove(&change.key);
            if let Some(pin) = self.pinned.get_mut(&change.key) {
                pin.value = Some(change.value.clone());
            }
            self.remember(change.key, change.value);
        }
    }

    /// Drops the layers below `segment`, whose rows have been `checkpointed`, and gives the memory freed.
    pub(crate) fn release_below(&mut self, segment: u64) -> usize {
        let released = self.hot.partition_point(|layer| layer.segment < segment);
        self.hot.drain(..released).map(|layer| layer.memory).sum()
    }

    /// The first `limit` acknowledged changes in `keys`, deletions included.
    pub(crate) fn changes_in(&self, keys: &Range<Bytes>, limit: usize) -> BTreeMap<Bytes, Option<Bytes>> {
        let mut changes = BTreeMap::new();
        for layer in &self.hot {
            let rows = layer.rows.range(keys.clone()).take(limit);
            changes.extend(rows.map(|(key, change)| (key.clone(), change.value.clone())));
        }
        changes.into_iter().take(limit).collect()
    }

    fn remember(&mut self, key: Bytes, value: Option<Bytes>) {
        // However small the budget, one request's rows must fit at once.
        const ALWAYS_KEPT: usize = 1024;
        self.cache_memory += row_memory(&key, &value);
        if let Some((key, value)) = self.cache.push(key, value) {
            self.cache_memory -= row_memory(&key, &value);
        }
        while self.cache_memory > self.cache_budget
            && self.cache.len() > ALWAYS_KEPT
            && let Some((key, value)) = self.cache.pop_lru()
        {
            self.cache_memory -= row_memory(&key, &value);
        }
    }
}
