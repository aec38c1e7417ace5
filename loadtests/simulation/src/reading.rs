//! What an owner does with sealed segments: replay, offload and repair.

use std::collections::VecDeque;

use bytes::Bytes;
use esker_replication::{EntryPart, Read, Segment, Write};
use esker_types::{EntryId, NodeId, SegmentId};
use rand::seq::IndexedRandom;

use crate::World;
use crate::bookie::{Answer, Request};
use crate::broker::Purpose;
use crate::world::SHARD;

#[derive(Default)]
pub(crate) struct Chores {
    /// The segments still to replay, from the moment that the log is recovered.
    to_replay: Option<VecDeque<Segment>>,
    offloading: bool,
    repairing: bool,
}

impl Chores {
    pub(crate) fn has_replayed(&self) -> bool {
        self.to_replay.as_ref().is_some_and(VecDeque::is_empty)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Reason {
    Replay,
    Offload,
    Repair { target: NodeId, held: EntryId },
}

pub(crate) enum Chore {
    /// Reads a whole segment from its bookie at index `source`.
    Read {
        segment: Segment,
        source: usize,
        reason: Reason,
    },
    Measure {
        segment: Segment,
        target: NodeId,
    },
    Copy {
        number: u64,
        target: NodeId,
        last: bool,
    },
}

pub(crate) fn read_all(segment: &Segment) -> Read {
    let entries = 0..segment.length.unwrap_or_default().0;
    let parts = entries.map(|entry| EntryPart { entry: EntryId(entry), bytes: None }).collect();
    Read { segment: id_of(segment.number), parts, cache: false }
}

fn id_of(number: u64) -> SegmentId {
    SegmentId { shard: SHARD, number }
}

impl World {
    pub(crate) fn start_replay(&mut self, broker: usize) {
        let epoch = self.owner_mut(broker).epoch;
        let Some(offloaded_below) = self.history.open_checkpoint(epoch) else {
            return self.brokers[broker].leave_shard();
        };
        let owner = self.owner_mut(broker);
        let mut segments = owner.log.chain().segments.clone();
        segments.retain(|segment| segment.number >= offloaded_below);
        owner.chores.to_replay = Some(segments.iter().cloned().collect());
        self.history.replaying(&segments);
        self.replay_next(broker);
    }

    fn replay_next(&mut self, broker: usize) {
        match self.owner_mut(broker).chores.to_replay.iter().flatten().next().cloned() {
            Some(segment) => self.read_segment(broker, segment, 0, Reason::Replay),
            None => self.note("serving", broker),
        }
    }

    pub(crate) fn start_chores(&mut self, broker: usize) {
        self.start_offload(broker);
        if !self.setup.repairs || !self.chance(0.3) {
            return;
        }
        let owner = self.owner_mut(broker);
        let sealed: Vec<_> = owner.log.chain().segments.iter().filter(|s| s.length.is_some()).cloned().collect();
        if let Some(segment) = sealed.choose(&mut self.random)
            && let Some(target) = self.bookies.choose(&mut self.random).map(|bookie| bookie.node)
        {
            self.start_repair(broker, segment.number, target);
        }
    }

    pub(crate) fn start_offload(&mut self, broker: usize) {
        let (offloaded_below, bucket_away) = (self.history.offloaded_below, self.bucket_away);
        let owner = self.owner_mut(broker);
        if !owner.chores.has_replayed() || owner.chores.offloading || owner.closing || bucket_away {
            return;
        }
        owner.log.trim(offloaded_below);
        let next = owner.log.chain().segments.iter().find(|segment| segment.number >= offloaded_below);
        if let Some(segment) = next.filter(|segment| segment.length.is_some()).cloned() {
            owner.chores.offloading = true;
            self.read_segment(broker, segment, 0, Reason::Offload);
        }
    }

    /// Has the broker give `target` all of a sealed segment, unless it is busy with another repair.
    pub fn start_repair(&mut self, broker: usize, number: u64, target: NodeId) {
        let owner = self.owner_mut(broker);
        let Some(segment) = owner.log.chain().segment(number).cloned() else { return };
        if owner.chores.has_replayed() && !owner.closing && !std::mem::replace(&mut owner.chores.repairing, true) {
            owner.log.begin_copy(number, target);
            let fence = Request::Write(Write::Fence { segment: id_of(number), epoch: owner.epoch });
            self.call(broker, target, fence, Purpose::Chore(Chore::Measure { segment, target }));
        }
    }

    fn read_segment(&mut self, broker: usize, segment: Segment, source: usize, reason: Reason) {
        if let Some(&node) = segment.bookies.get(source) {
            let read = Request::Read(read_all(&segment));
            return self.call(broker, node, read, Purpose::Chore(Chore::Read { segment, source, reason }));
        }
        match reason {
            Reason::Replay => {
                self.note("replay failed", broker);
                self.brokers[broker].leave_shard();
            }
            Reason::Offload => self.owner_mut(broker).chores.offloading = false,
            Reason::Repair { .. } => self.end_repair(broker, segment.number),
        }
    }

    pub(crate) fn continue_chore(&mut self, broker: usize, chore: Chore, answer: Answer) {
        match (chore, answer) {
            (Chore::Read { segment, reason, .. }, Answer::Read(Ok(payloads))) => {
                self.history.segment_read(segment.number, &payloads);
                self.use_segment(broker, segment.number, payloads, reason);
            }
            (Chore::Read { segment, source, reason }, _) => self.read_segment(broker, segment, source + 1, reason),
            (Chore::Measure { segment, target }, Answer::Written(Ok(held))) => {
                self.read_segment(broker, segment, 0, Reason::Repair { target, held });
            }
            (Chore::Measure { segment, .. }, _) => self.end_repair(broker, segment.number),
            (Chore::Copy { last: false, .. }, _) => {}
            (Chore::Copy { number, target, .. }, answer) => {
                if matches!(answer, Answer::Written(Ok(_))) {
                    self.owner_mut(broker).log.add_copy(number, target);
                    self.note("segment repaired", (number, target));
                }
                self.end_repair(broker, number);
            }
        }
    }

    fn use_segment(&mut self, broker: usize, number: u64, payloads: Vec<Bytes>, reason: Reason) {
        let owner = self.owner_mut(broker);
        let epoch = owner.epoch;
        match reason {
            Reason::Replay => {
                owner.chores.to_replay.as_mut().and_then(VecDeque::pop_front);
                self.note("segment replayed", (broker, number));
                self.replay_next(broker);
            }
            Reason::Offload => {
                owner.chores.offloading = false;
                if !self.bucket_away && self.history.offload(epoch, number) {
                    self.note("segment offloaded", (broker, number));
                    self.start_offload(broker);
                }
            }
            Reason::Repair { held, .. } if held.0 >= payloads.len() as u64 => self.end_repair(broker, number),
            Reason::Repair { target, held } => {
                let end = payloads.len() as u64;
                for (entry, payload) in (0..).map(EntryId).zip(payloads).skip(held.0 as usize) {
                    let add = Request::Write(Write::Add { segment: id_of(number), epoch, entry, payload });
                    let copy = Chore::Copy { number, target, last: entry.next().0 == end };
                    self.call(broker, target, add, Purpose::Chore(copy));
                }
            }
        }
    }

    fn end_repair(&mut self, broker: usize, number: u64) {
        self.owner_mut(broker).chores.repairing = false;
        if number < self.chain().trimmed_below {
            self.note("repair overtaken by a trim", number);
        }
    }
}
