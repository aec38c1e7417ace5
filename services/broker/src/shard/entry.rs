//! The bytes of a log entry: a header that says what changed, then the bodies of its batches.
//!
//! `version: u8, header length: u32, header CRC-32: u32, header (postcard), bodies`. Takeover reads headers
//! alone, and readers read single bodies, each against its own checksum.

use std::ops::Range;

use bytes::Bytes;
use esker_bookie::HotRun;
use esker_replication::LogPosition;
use esker_types::{Error, Offset, Producer, Result, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use crate::state::key_filter::KeyFilter;
use crate::state::row::Change;

const FORMAT_VERSION: u8 = 1;
const PREFIX_BYTES: usize = 9;

/// Describes one body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunHeader {
    pub topic: TopicId,
    pub offsets: Range<Offset>,
    pub publish_time: Timestamp,
    pub producer: Option<Producer>,
    pub bytes: u32,
    pub checksum: u32,
    pub keys: KeyFilter,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Header {
    pub changes: Vec<Change>,
    pub runs: Vec<RunHeader>,
}

/// A header, and where its entry's first body starts.
pub(crate) struct Contents {
    pub header: Header,
    bodies_start: u32,
}

pub(crate) enum Decoded {
    Whole(Contents),
    /// The header runs to this many bytes.
    Needs(u32),
}

pub(crate) fn encode(header: Header, bodies: &[Bytes]) -> Result<(Bytes, Contents)> {
    let failed = |error: postcard::Error| Error::internal(error.to_string());
    // A transaction's records are in the header, so it is written in place.
    let length = postcard::experimental::serialized_size(&header).map_err(failed)?;
    let bodies_start = PREFIX_BYTES + length;
    let mut entry = Vec::with_capacity(bodies_start + bodies.iter().map(Bytes::len).sum::<usize>());
    entry.push(FORMAT_VERSION);
    entry.extend((length as u32).to_le_bytes());
    entry.extend([0; 4]);
    let mut entry = postcard::to_io(&header, entry).map_err(failed)?;
    let checksum = crc32fast::hash(&entry[PREFIX_BYTES..]);
    entry[PREFIX_BYTES - 4..PREFIX_BYTES].copy_from_slice(&checksum.to_le_bytes());
    bodies.iter().for_each(|body| entry.extend_from_slice(body));
    Ok((entry.into(), Contents { header, bodies_start: bodies_start as u32 }))
}

/// Reads the header from the first bytes of an entry.
pub(crate) fn decode(start: &[u8]) -> Result<Decoded> {
    let Some((&[version, l0, l1, l2, l3, c0, c1, c2, c3], rest)) = start.split_first_chunk::<PREFIX_BYTES>() else {
        return Err(Error::damaged("it is too short"));
    };
    if version != FORMAT_VERSION {
        return Err(Error::damaged(format!("its format version is {version}: it is damaged, or needs a newer Esker")));
    }
    let length = u32::from_le_bytes([l0, l1, l2, l3]);
    let bodies_start = length.saturating_add(PREFIX_BYTES as u32);
    let Some(encoded) = rest.get(..length as usize) else { return Ok(Decoded::Needs(bodies_start)) };
    if crc32fast::hash(encoded) != u32::from_le_bytes([c0, c1, c2, c3]) {
        return Err(Error::damaged("its header fails the checksum"));
    }
    let header = postcard::from_bytes(encoded).map_err(|error| Error::damaged(error.to_string()))?;
    Ok(Decoded::Whole(Contents { header, bodies_start }))
}

impl Contents {
    pub(crate) fn into_parts(
        self,
        position: LogPosition,
    ) -> (Vec<Change>, impl Iterator<Item = (TopicId, HotRun, KeyFilter)>) {
        let mut start = self.bodies_start;
        let runs = self.header.runs.into_iter().map(move |run| {
            let bytes = start..start.saturating_add(run.bytes);
            start = bytes.end;
            let RunHeader { topic, offsets, publish_time, producer, checksum, keys, .. } = run;
            let LogPosition { segment, entry } = position;
            (topic, HotRun { segment, entry, bytes, checksum, offsets, publish_time, producer }, keys)
        });
        (self.header.changes, runs)
    }
}
