//! All that was promised to writers and shown to readers, checked as it grows.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use esker_replication::{Chain, LogPosition, Segment};
use esker_types::{EntryId, Epoch};

/// Begins every payload, so that one can be found on a disk.
pub(crate) const MARKER: &[u8] = b"payload:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// A promise was broken.
    Safety(String),
    /// The faults ended, and the cluster did not get well.
    Liveness(String),
}

#[derive(Default)]
pub(crate) struct History {
    /// The first; a run stops there.
    pub violation: Option<Violation>,
    /// An entry's id is its index, so ids rise in the order appended.
    payloads: Vec<Bytes>,
    rejected: BTreeSet<u64>,
    pub last_acknowledged: Option<u64>,
    /// Every entry that a writer was told of or a reader was shown.
    log: BTreeMap<LogPosition, u64>,
    positions: BTreeMap<u64, LogPosition>,
    /// Final lengths, 0 for a segment that was dropped as empty.
    lengths: BTreeMap<u64, u64>,
    chain: Chain,
    epoch: Epoch,
    claimed: BTreeSet<Epoch>,
    /// The bucket, whose checkpoint takes commits from the last owner to open it.
    checkpoint_epoch: Epoch,
    pub offloaded_below: u64,
    offloaded: BTreeSet<u64>,
}

fn start_of(segment: u64) -> LogPosition {
    LogPosition { segment, entry: EntryId(0) }
}

impl History {
    pub(crate) fn fail(&mut self, what: String) {
        self.violation.get_or_insert(Violation::Safety(what));
    }

    pub(crate) fn new_entry(&mut self, padding: usize) -> (u64, Bytes) {
        let id = self.payloads.len() as u64;
        let payload = Bytes::from([MARKER, &id.to_le_bytes(), &vec![id as u8; padding]].concat());
        self.payloads.push(payload.clone());
        (id, payload)
    }

    /// The next entry's id.
    pub(crate) fn appended(&self) -> u64 {
        self.payloads.len() as u64
    }

    pub(crate) fn has_acknowledged_in(&self, segment: u64) -> bool {
        self.last_in(segment).is_some()
    }

    fn last_in(&self, segment: u64) -> Option<LogPosition> {
        self.log.range(start_of(segment)..start_of(segment + 1)).next_back().map(|(position, _)| *position)
    }

    pub(crate) fn claimed(&mut self, epoch: Epoch) {
        if !self.claimed.insert(epoch) {
            self.fail(format!("epoch {epoch} was granted twice"));
        }
    }

    pub(crate) fn acknowledged(&mut self, id: u64, position: LogPosition) {
        if position.segment >= self.chain.next_number {
            self.fail(format!("entry {id} was acknowledged at {position:?}, in a segment that is not recorded"));
        }
        self.last_acknowledged = self.last_acknowledged.max(Some(id));
        self.place(id, position);
    }

    pub(crate) fn rejected(&mut self, id: u64) {
        self.rejected.insert(id);
        if let Some(position) = self.positions.get(&id) {
            self.fail(format!("entry {id} was rejected, but is at {position:?}"));
        }
    }

    pub(crate) fn segment_read(&mut self, segment: u64, payloads: &[Bytes]) {
        if self.lengths.get(&segment) != Some(&(payloads.len() as u64)) {
            self.fail(format!("segment {segment} was read as {} entries, which is not its length", payloads.len()));
        }
        for (entry, payload) in (0..).map(EntryId).zip(payloads) {
            let id = payload.strip_prefix(MARKER).and_then(<[u8]>::first_chunk).map(|id| u64::from_le_bytes(*id));
            match id.filter(|id| self.payloads.get(*id as usize) == Some(payload)) {
                Some(id) => self.place(id, LogPosition { segment, entry }),
                None => self.fail(format!("entry {entry} of segment {segment} is bytes that nobody wrote")),
            }
        }
    }

    fn place(&mut self, id: u64, position: LogPosition) {
        let before = self.log.range(..position).next_back().map(|(_, id)| *id);
        let from = self.log.range(position..).next().map(|(position, id)| (*position, *id));
        let broken = if from == Some((position, id)) {
            return;
        } else if self.rejected.contains(&id) {
            "was rejected"
        } else if self.lengths.get(&position.segment).is_some_and(|length| position.entry.0 >= *length) {
            "is beyond the segment's sealed end"
        } else if self.positions.insert(id, position).is_some() {
            "is also elsewhere in the log"
        } else if self.log.insert(position, id).is_some() {
            "replaces another entry"
        } else if before > Some(id) || from.is_some_and(|(_, after)| after < id) {
            "is out of order"
        } else {
            return;
        };
        self.fail(format!("entry {id} at {position:?} {broken}"));
    }

    pub(crate) fn chain_stored(&mut self, epoch: Epoch, chain: &Chain) {
        let before = std::mem::replace(&mut self.chain, chain.clone());
        if std::mem::replace(&mut self.epoch, epoch) > epoch || chain.next_number < before.next_number {
            self.fail(format!("the shard's record went back, at epoch {epoch}"));
        }
        let from_first_unsealed = chain.segments.iter().skip_while(|segment| segment.length.is_some());
        if chain.unsealed().count() > 2 || !from_first_unsealed.eq(chain.unsealed()) {
            self.fail(format!("a segment other than the last two is unsealed, or precedes a sealed one: {chain:?}"));
        }
        for segment in &chain.segments {
            let (number, distinct) = (segment.number, BTreeSet::from_iter(&segment.bookies).len());
            if distinct < segment.bookies.len() || (segment.length.is_none() && distinct < segment.ack_quorum) {
                self.fail(format!("segment {number} cannot have a quorum on {:?}", segment.bookies));
            }
            match segment.length {
                Some(length) => self.sealed(number, length.0),
                None if self.lengths.contains_key(&number) => self.fail(format!("segment {number} was opened again")),
                None => {}
            }
        }
        for gone in before.segments.iter().filter(|segment| chain.segment(segment.number).is_none()) {
            if !self.offloaded.contains(&gone.number) {
                self.sealed(gone.number, 0);
            }
        }
    }

    fn sealed(&mut self, segment: u64, length: u64) {
        if let Some(earlier) = self.lengths.insert(segment, length).filter(|earlier| *earlier != length) {
            self.fail(format!("segment {segment} was sealed with {earlier} entries, and now has {length}"));
        }
        if let Some(last) = self.last_in(segment).filter(|last| last.entry.0 >= length) {
            self.fail(format!("segment {segment} was sealed with {length} entries, which loses {last:?}"));
        }
    }

    /// Gives the first segment that is not offloaded, unless a newer owner came first.
    pub(crate) fn open_checkpoint(&mut self, epoch: Epoch) -> Option<u64> {
        self.checkpoint_epoch = self.checkpoint_epoch.max(epoch);
        (self.checkpoint_epoch == epoch).then_some(self.offloaded_below)
    }

    /// The newest owner to open the checkpoint is about to replay these.
    pub(crate) fn replaying(&mut self, segments: &[Segment]) {
        let covered = |position: &LogPosition| {
            self.offloaded.contains(&position.segment)
                || segments.iter().any(|s| s.number == position.segment && s.length > Some(position.entry))
        };
        if let Some(missing) = self.log.keys().find(|position| !covered(position)) {
            self.fail(format!("{missing:?} is neither offloaded nor in a new owner's replay"));
        }
    }

    pub(crate) fn offload(&mut self, epoch: Epoch, segment: u64) -> bool {
        let accepted = epoch == self.checkpoint_epoch;
        if accepted {
            self.offloaded.insert(segment);
            self.offloaded_below = segment + 1;
        }
        accepted
    }

    pub(crate) fn is_all_offloaded(&self) -> bool {
        self.log.keys().all(|position| self.offloaded.contains(&position.segment))
    }
}
