//! What the writer knows of shards and segments, and the summary of it that begins each file.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use esker_types::{EntryId, Epoch, SegmentId, ShardId};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ShardState {
    pub fence: Epoch,
    pub trimmed_below: u64,
}

/// Includes writes that are staged and not yet durable.
#[derive(Default)]
pub(crate) struct Ledger {
    pub shards: BTreeMap<ShardId, ShardState>,
    /// Of the segments that have entries and are not trimmed.
    pub lengths: BTreeMap<SegmentId, EntryId>,
}

impl Ledger {
    pub fn shard(&self, shard: ShardId) -> ShardState {
        self.shards.get(&shard).copied().unwrap_or_default()
    }

    pub fn set_shard(&mut self, shard: ShardId, state: ShardState) {
        self.shards.insert(shard, state);
        self.lengths.retain(|segment, _| segment.shard != shard || segment.number >= state.trimmed_below);
    }

    pub fn length(&self, segment: SegmentId) -> EntryId {
        self.lengths.get(&segment).copied().unwrap_or_default()
    }

    pub fn is_trimmed(&self, segment: SegmentId) -> bool {
        segment.number < self.shard(segment.shard).trimmed_below
    }

    pub fn any_live(&self, segments: &BTreeSet<SegmentId>) -> bool {
        segments.iter().any(|segment| !self.is_trimmed(*segment))
    }
}

/// A file that takes no more frames, as later files describe it.
#[derive(Clone)]
pub(crate) struct Listing {
    pub number: u64,
    pub salt: u64,
    /// Where its frames end and its footer begins.
    pub end: u64,
    pub segments: BTreeSet<SegmentId>,
}

/// All that must outlive earlier files. It also tells a file that was deleted from one that was lost.
#[derive(Default)]
pub(crate) struct Summary {
    pub shards: BTreeMap<ShardId, ShardState>,
    pub files: Vec<Listing>,
}

impl Summary {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut put = |words: &[u64]| words.iter().for_each(|word| out.put_u64_le(*word));
        put(&[self.shards.len() as u64]);
        for (shard, state) in &self.shards {
            put(&[shard.0, state.fence.0, state.trimmed_below]);
        }
        put(&[self.files.len() as u64]);
        for file in &self.files {
            put(&[file.number, file.salt, file.end, file.segments.len() as u64]);
            file.segments.iter().for_each(|segment| put(&[segment.shard.0, segment.number]));
        }
        out
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut word = || bytes.try_get_u64_le().ok();
        let mut summary = Self::default();
        for _ in 0..word()? {
            summary.shards.insert(ShardId(word()?), ShardState { fence: Epoch(word()?), trimmed_below: word()? });
        }
        for _ in 0..word()? {
            let (number, salt, end) = (word()?, word()?, word()?);
            let segments = (0..word()?).map(|_| Some(SegmentId { shard: ShardId(word()?), number: word()? }));
            summary.files.push(Listing { number, salt, end, segments: segments.collect::<Option<_>>()? });
        }
        Some(summary)
    }
}
