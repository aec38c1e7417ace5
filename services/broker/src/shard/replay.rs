//! Rebuilds a shard's memory from the headers of the entries that the checkpoint lacks.

use std::ops::Range;

use bytes::Bytes;
use esker_bookie::Bookie;
use esker_replication::{EntryPart, LogPosition, Read, Segment};
use esker_types::{EntryId, Error, Result, SegmentId, ShardId};
use futures::{StreamExt, stream};

use super::entry::{self, Contents, Decoded};
use super::memory::ShardMemory;
use crate::roster::{Member, Roster};

/// Most headers are shorter, so most entries take one read.
const FIRST_READ_BYTES: u32 = 1024;
const ENTRIES_PER_READ: u64 = 1024;
/// The records of transactions lie in headers.
const BYTES_PER_READ: u64 = 16 * esker_types::limits::MIB as u64;
const READS_IN_FLIGHT: usize = 4;

pub(super) async fn replay(roster: &Roster, shard: ShardId, segment: &Segment, memory: &mut ShardMemory) -> Result<()> {
    let id = SegmentId { shard, number: segment.number };
    let length = segment.length.ok_or_else(|| Error::internal(format!("segment {id} is replayed while open")))?.0;
    let read_from = |first: u64| async move {
        let entries = first..length.min(first + ENTRIES_PER_READ);
        let attempt = |member: Member| {
            let entries = entries.clone();
            async move { read_headers(&*member.bookie, id, entries).await }
        };
        roster.first_success(&segment.bookies, attempt).await
    };
    let mut reads =
        stream::iter((0..length).step_by(ENTRIES_PER_READ as usize)).map(read_from).buffered(READS_IN_FLIGHT);
    let mut entry = EntryId(0);
    while let Some(headers) = reads.next().await {
        for contents in headers.map_err(|error| error.at(format_args!("cannot replay segment {id}")))? {
            memory.apply(LogPosition { segment: segment.number, entry }, contents);
            entry = entry.next();
        }
    }
    Ok(())
}

async fn read_headers(bookie: &dyn Bookie, segment: SegmentId, entries: Range<u64>) -> Result<Vec<Contents>> {
    let decode =
        |entry: u64, start: &Bytes| entry::decode(start).map_err(|error| error.at(format_args!("entry {entry}")));
    let starts = read_starts(bookie, segment, entries.clone().map(|entry| (entry, FIRST_READ_BYTES))).await?;
    let decoded =
        entries.clone().zip(&starts).map(|(entry, start)| decode(entry, start)).collect::<Result<Vec<_>>>()?;
    let needs = |(entry, decoded): (u64, &Decoded)| {
        if let Decoded::Needs(bytes) = decoded { Some((entry, *bytes)) } else { None }
    };
    let longer: Vec<_> = entries.clone().zip(&decoded).filter_map(needs).collect();
    let (mut wholes, mut rest) = (Vec::new(), &longer[..]);
    while !rest.is_empty() {
        let mut sizes =
            rest.iter().scan(0, |before, (_, bytes)| Some(std::mem::replace(before, *before + u64::from(*bytes))));
        let some;
        (some, rest) = rest.split_at(sizes.position(|before| before >= BYTES_PER_READ).unwrap_or(rest.len()));
        wholes.extend(read_starts(bookie, segment, some.iter().copied()).await?);
    }
    let mut longer = wholes.into_iter();
    let complete = |(entry, decoded)| match decoded {
        Decoded::Whole(contents) => Ok(contents),
        Decoded::Needs(_) => match decode(entry, &longer.next().unwrap_or_default())? {
            Decoded::Whole(contents) => Ok(contents),
            Decoded::Needs(_) => Err(Error::damaged(format!("entry {entry} is shorter than its header says"))),
        },
    };
    entries.zip(decoded).map(complete).collect()
}

async fn read_starts(
    bookie: &dyn Bookie,
    segment: SegmentId,
    wanted: impl Iterator<Item = (u64, u32)>,
) -> Result<Vec<Bytes>> {
    let parts: Vec<_> =
        wanted.map(|(entry, bytes)| EntryPart { entry: EntryId(entry), bytes: Some(0..bytes) }).collect();
    if parts.is_empty() {
        Ok(Vec::new())
    } else {
        esker_bookie::read_parts(bookie, Read { segment, parts, cache: false }).await
    }
}
