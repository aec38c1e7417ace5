//! What is in flight, at whom and until when.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use esker_types::Timestamp;
use roaring::RoaringTreemap;

use crate::consumers::ConsumerId;
use crate::queue::Traits;

/// Records that went to a consumer together. It is stored once, however they are acknowledged.
pub(crate) struct Handout {
    pub consumer: ConsumerId,
    pub serial: u16,
    pub ticket: u64,
    pub given_at: Timestamp,
    /// `None` while it is being gathered.
    pub deadline: Option<Timestamp>,
    pub offsets: RoaringTreemap,
}

#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub slot: u32,
    /// [`Traits::UNKNOWN`] after a restore.
    pub traits: Traits,
}

#[derive(Default)]
pub(crate) struct Leases {
    by_offset: BTreeMap<u64, Lease>,
    handouts: BTreeMap<u32, Handout>,
    /// Slots are used again, which keeps the set of row keys small.
    free_slots: BTreeSet<u32>,
    slots_made: u32,
    deadlines: BTreeSet<(Timestamp, u32)>,
    by_ticket: HashMap<u64, u32>,
    changed: BTreeSet<u32>,
}

impl Leases {
    pub(crate) fn len(&self) -> usize {
        self.by_offset.len()
    }

    pub(crate) fn memory(&self) -> usize {
        48 * self.by_offset.len() + 512 * self.handouts.len()
    }

    pub(crate) fn get_mut(&mut self, offset: u64) -> Option<&mut Lease> {
        self.by_offset.get_mut(&offset)
    }

    pub(crate) fn handout(&self, slot: u32) -> Option<&Handout> {
        self.handouts.get(&slot)
    }

    pub(crate) fn handout_of(&self, offset: u64) -> Option<(u32, &Handout)> {
        let slot = self.by_offset.get(&offset)?.slot;
        Some((slot, self.handouts.get(&slot)?))
    }

    pub(crate) fn handouts(&self) -> impl Iterator<Item = (u32, &Handout)> {
        self.handouts.iter().map(|(slot, handout)| (*slot, handout))
    }

    pub(crate) fn in_range(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Lease)> {
        self.by_offset.range(range).map(|(offset, lease)| (*offset, *lease))
    }

    pub(crate) fn with_ticket(&self, ticket: u64) -> Option<u32> {
        self.by_ticket.get(&ticket).copied()
    }

    pub(crate) fn first_deadline(&self) -> Option<(Timestamp, u32)> {
        self.deadlines.first().copied()
    }

    pub(crate) fn open(&mut self, handout: Handout) -> u32 {
        let slot = self.free_slots.pop_first().unwrap_or(self.slots_made);
        self.open_in(slot, handout);
        slot
    }

    pub(crate) fn open_in(&mut self, slot: u32, handout: Handout) {
        self.free_slots.extend(self.slots_made..slot);
        self.free_slots.remove(&slot);
        self.slots_made = self.slots_made.max(slot + 1);
        self.by_ticket.entry(handout.ticket).or_insert(slot);
        self.handouts.insert(slot, handout);
    }

    pub(crate) fn grant(&mut self, slot: u32, offset: u64, traits: Traits) {
        if let Some(handout) = self.handouts.get_mut(&slot) {
            handout.offsets.insert(offset);
            self.by_offset.insert(offset, Lease { slot, traits });
        }
    }

    pub(crate) fn seal(&mut self, slot: u32, deadline: Timestamp) {
        if let Some(handout) = self.handouts.get_mut(&slot) {
            handout.deadline = Some(deadline);
            self.deadlines.insert((deadline, slot));
            self.changed.insert(slot);
            if handout.offsets.is_empty() {
                self.close(slot);
            }
        }
    }

    /// If the record stays pending, `rewrite` must be set, or a restore would find it in flight again.
    pub(crate) fn end(&mut self, offset: u64, rewrite: bool) -> Option<(Lease, ConsumerId)> {
        let lease = self.by_offset.remove(&offset)?;
        let handout = self.handouts.get_mut(&lease.slot)?;
        handout.offsets.remove(offset);
        let consumer = handout.consumer;
        if handout.deadline.is_some() {
            if handout.offsets.is_empty() {
                self.close(lease.slot);
            } else if rewrite {
                self.changed.insert(lease.slot);
            }
        }
        Some((lease, consumer))
    }

    /// For a handout without leases.
    pub(crate) fn close(&mut self, slot: u32) {
        let Some(handout) = self.handouts.remove(&slot) else { return };
        if let Some(deadline) = handout.deadline {
            self.deadlines.remove(&(deadline, slot));
            self.changed.insert(slot);
        }
        if self.with_ticket(handout.ticket) == Some(slot) {
            self.by_ticket.remove(&handout.ticket);
        }
        self.free_slots.insert(slot);
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(crate) fn take_changed(&mut self) -> BTreeSet<u32> {
        std::mem::take(&mut self.changed)
    }
}
