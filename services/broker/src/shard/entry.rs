//! The bytes of a log entry: a header that says what changed, then the bodies of its batches.
//!
//! `version: u8, header length: u32, header CRC-32: u32, header (postcard), bodies`. Takeover reads headers
//! alone, and readers read single bodies, each against its own checksum.
//!
//! A transaction's commit has no bodies of its own if it lands in the segment that has its staged rows: it points into
//! those. In any other segment they follow the other bodies.

use std::ops::Range;

use bytes::Bytes;
use esker_bookie::HotRun;
use esker_replication::{Appendix, LogPosition};
use esker_types::{EntryId, Error, Offset, Producer, Result, Timestamp, TopicId};
use postcard::experimental::serialized_size;
use serde::{Deserialize, Serialize};

use crate::state::key_filter::KeyFilter;
use crate::state::row::{Change, Row};
use crate::state::transaction_rows::Staged;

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
    /// Where an earlier entry has the same bytes.
    pub staged_at: Option<Place>,
}

/// A byte of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub segment: u64,
    pub entry: EntryId,
    pub byte: u32,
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

/// The records that go with a header. They are copied once, into the entry.
#[derive(Default)]
pub(crate) struct Bodies {
    /// One for each run.
    pub runs: Vec<Bytes>,
    /// One for each change whose value is empty, which no row's is.
    pub staged: Vec<Staged>,
}

impl Bodies {
    pub(crate) fn byte_len(&self) -> usize {
        let staged = self.staged.iter().map(|row| serialized_size(row).unwrap_or(0));
        self.runs.iter().map(Bytes::len).chain(staged).sum()
    }
}

pub(crate) fn encode(mut header: Header, mut bodies: Bodies) -> Result<(Bytes, Option<Appendix>, Contents)> {
    let appendix = header.runs.iter().filter_map(|run| Some(run.staged_at?.segment)).max().map(|newest| {
        header.runs.iter_mut().for_each(|run| _ = run.staged_at.take_if(|place| place.segment != newest));
        let mut runs = header.runs.iter();
        let is_staged = |_: &mut Bytes| runs.next().is_some_and(|run| run.staged_at.is_some());
        Appendix { unless_in: newest, parts: bodies.runs.extract_if(.., is_staged).collect() }
    });
    let (mut entry, filled) = write_header(&header, &bodies).map_err(|error| Error::internal(error.to_string()))?;
    let (bodies_start, checksum) = (entry.len() as u32, crc32fast::hash(&entry[PREFIX_BYTES..]));
    entry[1..5].copy_from_slice(&(bodies_start - PREFIX_BYTES as u32).to_le_bytes());
    entry[5..PREFIX_BYTES].copy_from_slice(&checksum.to_le_bytes());
    bodies.runs.iter().for_each(|body| entry.extend_from_slice(body));
    let entry = Bytes::from(entry);
    for (index, place) in filled {
        // A small slice would keep far more alive than its row is charged for.
        let is_large = place.len() >= entry.len() / 4;
        header.changes[index].value =
            Some(if is_large { entry.slice(place) } else { Bytes::copy_from_slice(&entry[place]) });
    }
    Ok((entry, appendix, Contents { header, bodies_start }))
}

/// The index of a change, and where the entry has its value.
type Filled = (usize, Range<usize>);

/// The bytes that postcard would make of the header if its staged rows had their values, after room for the prefix.
fn write_header(header: &Header, bodies: &Bodies) -> postcard::Result<(Vec<u8>, Vec<Filled>)> {
    const VALUE_FRAMING: usize = 6;
    let bytes = PREFIX_BYTES + serialized_size(header)? + bodies.byte_len() + VALUE_FRAMING * bodies.staged.len();
    let (mut entry, mut filled, mut staged) = (Vec::with_capacity(bytes), Vec::new(), bodies.staged.iter());
    entry.resize(PREFIX_BYTES, FORMAT_VERSION);
    postcard::to_io(&header.changes.len(), &mut entry)?;
    for (index, change) in header.changes.iter().enumerate() {
        if change.value.as_ref().is_some_and(Bytes::is_empty)
            && let Some(row) = staged.next()
        {
            let length = 1 + serialized_size(row)?;
            postcard::to_io(&(&change.key, Some((length, Staged::VERSION, row))), &mut entry)?;
            filled.push((index, entry.len() - length..entry.len()));
            postcard::to_io(&change.expires, &mut entry)?;
        } else {
            postcard::to_io(change, &mut entry)?;
        }
    }
    postcard::to_io(&header.runs, entry).map(|entry| (entry, filled))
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
    /// For each changed row of this kind, where its value ends; `None` if it is deleted.
    pub(crate) fn value_ends(&self, kind: &[u8], position: LogPosition) -> Vec<(Bytes, Option<Place>)> {
        let (changes, LogPosition { segment, entry }) = (&self.header.changes, position);
        let Some(last) = changes.iter().rposition(|change| change.key.starts_with(kind)) else { return Vec::new() };
        let (mut ends, mut end) = (Vec::new(), PREFIX_BYTES + serialized_size(&changes.len()).unwrap_or(0));
        for change in &changes[..=last] {
            end += serialized_size(change).unwrap_or(0);
            if change.key.starts_with(kind) {
                let byte = (end - serialized_size(&change.expires).unwrap_or(0)) as u32;
                ends.push((change.key.clone(), change.value.is_some().then_some(Place { segment, entry, byte })));
            }
        }
        ends
    }

    pub(crate) fn into_parts(
        self,
        position: LogPosition,
    ) -> (Vec<Change>, impl Iterator<Item = (TopicId, HotRun, KeyFilter)>) {
        let own = self.header.runs.iter().filter(|run| run.staged_at.is_none());
        let (mut next, mut next_in_appendix) =
            (self.bodies_start, own.fold(self.bodies_start, |end, run| end.saturating_add(run.bytes)));
        let runs = self.header.runs.into_iter().map(move |run| {
            let RunHeader { topic, offsets, publish_time, producer, bytes, checksum, keys, staged_at } = run;
            let take = |next: &mut u32| std::mem::replace(next, next.saturating_add(bytes));
            let (entry, start) = match staged_at {
                None => (position.entry, take(&mut next)),
                Some(place) if place.segment == position.segment => (place.entry, place.byte),
                Some(_) => (position.entry, take(&mut next_in_appendix)),
            };
            let (segment, bytes) = (position.segment, start..start.saturating_add(bytes));
            (topic, HotRun { segment, entry, bytes, checksum, offsets, publish_time, producer }, keys)
        });
        (self.header.changes, runs)
    }
}
