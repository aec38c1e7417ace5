//! The frame: the unit that the journal writes and checks.

use bytes::{Buf, BufMut};
use esker_types::{EntryId, Epoch, NodeId, SegmentId, ShardId};

use crate::ledger::ShardState;

pub(crate) const HEADER: usize = 44;
pub(crate) const MAGIC: &[u8; 3] = b"\xe5KF";
const CHECKED: usize = HEADER - 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Begins a file; the payload is a [`crate::ledger::Summary`].
    Start {
        node: NodeId,
        number: u64,
        size: u64,
    },
    Entry {
        segment: SegmentId,
        entry: EntryId,
    },
    /// A shard's state after a fence or a trim.
    Shard(ShardId, ShardState),
    /// Is there only for its `synced`.
    Mark,
    /// Ends a file, once the next one exists; the payload lists the file's entries.
    Footer,
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub kind: Kind,
    pub length: u32,
    pub payload_checksum: u32,
    /// How much of the file was durable when the frame was written.
    pub synced: u32,
}

/// Clients never learn the salt, so no payload can pass for a frame; nor can a frame that has moved.
fn checksum(salt: u64, position: u64, header: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&salt.to_le_bytes());
    hasher.update(&position.to_le_bytes());
    hasher.update(header);
    hasher.finalize()
}

impl Header {
    pub fn new(kind: Kind, payload: &[u8], synced: u64) -> Self {
        Self { kind, length: payload.len() as u32, payload_checksum: crc32fast::hash(payload), synced: synced as u32 }
    }

    pub fn frame_size(&self) -> u64 {
        HEADER as u64 + u64::from(self.length)
    }

    pub fn encode(&self, salt: u64, position: u64) -> [u8; HEADER] {
        let (tag, fields) = match self.kind {
            Kind::Start { node, number, size } => (1, [node.0, number, size]),
            Kind::Entry { segment, entry } => (2, [segment.shard.0, segment.number, entry.0]),
            Kind::Shard(shard, state) => (3, [shard.0, state.fence.0, state.trimmed_below]),
            Kind::Mark => (4, [0; 3]),
            Kind::Footer => (5, [0; 3]),
        };
        let mut bytes = [0; HEADER];
        let mut out = &mut bytes[..];
        out.put_slice(MAGIC);
        out.put_u8(tag);
        out.put_u32_le(self.length);
        out.put_u32_le(self.payload_checksum);
        out.put_u32_le(self.synced);
        fields.into_iter().for_each(|field| out.put_u64_le(field));
        let checksum = checksum(salt, position, &bytes[..CHECKED]);
        bytes[CHECKED..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// `None` unless `bytes` begin with a header that was written at this position of this file.
    pub fn decode(bytes: &[u8], salt: u64, position: u64) -> Option<Self> {
        let (checked, mut stored) = bytes.get(..HEADER)?.split_at(CHECKED);
        let mut rest = checked.strip_prefix(MAGIC)?;
        if stored.get_u32_le() != checksum(salt, position, checked) {
            return None;
        }
        let tag = rest.get_u8();
        let [length, payload_checksum, synced] = [(); 3].map(|()| rest.get_u32_le());
        let [first, second, third] = [(); 3].map(|()| rest.get_u64_le());
        let kind = match tag {
            1 => Kind::Start { node: NodeId(first), number: second, size: third },
            2 => Kind::Entry { segment: SegmentId { shard: ShardId(first), number: second }, entry: EntryId(third) },
            3 => Kind::Shard(ShardId(first), ShardState { fence: Epoch(second), trimmed_below: third }),
            4 => Kind::Mark,
            5 => Kind::Footer,
            _ => return None,
        };
        Some(Self { kind, length, payload_checksum, synced })
    }
}

/// Where an entry's frame is in its file: one row of a footer.
#[derive(Clone, Copy)]
pub(crate) struct Placed {
    pub segment: SegmentId,
    pub entry: EntryId,
    pub position: u32,
    pub length: u32,
}

impl Placed {
    pub const SIZE: usize = 32;

    pub fn encode_all(rows: &[Self]) -> Vec<u8> {
        let mut out = Vec::with_capacity(rows.len() * Self::SIZE);
        for row in rows {
            out.put_u64_le(row.segment.shard.0);
            out.put_u64_le(row.segment.number);
            out.put_u64_le(row.entry.0);
            out.put_u32_le(row.position);
            out.put_u32_le(row.length);
        }
        out
    }

    pub fn decode_all(bytes: &[u8]) -> Vec<Self> {
        let decode = |mut row: &[u8]| Self {
            segment: SegmentId { shard: ShardId(row.get_u64_le()), number: row.get_u64_le() },
            entry: EntryId(row.get_u64_le()),
            position: row.get_u32_le(),
            length: row.get_u32_le(),
        };
        bytes.chunks_exact(Self::SIZE).map(decode).collect()
    }
}
