//! Walks a file that has no usable footer, and tells a torn tail from damage.

use std::ops::Range;

use esker_types::ShardId;
use esker_types::limits::KIB;

use crate::error::Result;
use crate::file::{JournalFile, PREAMBLE};
use crate::frame::{HEADER, Header, Kind, MAGIC, Placed};
use crate::ledger::ShardState;

const CHUNK: usize = 256 * KIB;

/// The unbroken run of sound frames with which a file begins.
#[derive(Default)]
pub(crate) struct Scan {
    pub entries: Vec<Placed>,
    pub shards: Vec<(ShardId, ShardState)>,
    pub end: u64,
    /// How far those frames say that the file was synced.
    pub synced: u64,
    pub last: Option<Kind>,
}

/// Stops at `limit`, at a footer or at the first frame that is not sound.
pub(crate) fn scan(file: &JournalFile, limit: u64) -> Result<Scan> {
    let mut window = Window { file, limit: limit.min(file.size()?), start: 0, bytes: Vec::new() };
    let mut scan = Scan { end: PREAMBLE as u64, ..Scan::default() };
    while let Some(header) = window.sound_frame(scan.end)? {
        scan.last = Some(header.kind);
        match header.kind {
            Kind::Entry { segment, entry } => {
                scan.entries.push(Placed { segment, entry, position: scan.end as u32, length: header.length });
            }
            Kind::Shard(shard, state) => scan.shards.push((shard, state)),
            Kind::Start { .. } | Kind::Mark => {}
            Kind::Footer => break,
        }
        scan.synced = scan.synced.max(header.synced.into());
        scan.end += header.frame_size();
    }
    Ok(scan)
}

/// Looks at all that follows the sound frames, and returns where the remains of a torn write end, if there are any.
///
/// Later frames prove nothing by being sound, since a group's sectors reach the disk in any order. Only one that
/// was written after the bad frame had been synced shows that it is damage.
pub(crate) fn torn_tail(file: &JournalFile, tail: Range<u64>) -> Result<Option<u64>> {
    let zeros = vec![0; CHUNK + HEADER];
    let mut torn_until = None;
    for start in tail.clone().step_by(CHUNK) {
        let bytes = file.read(start, (tail.end - start).min(zeros.len() as u64) as usize)?;
        if bytes == zeros[..bytes.len()] {
            continue;
        }
        torn_until = Some(start + bytes.len() as u64);
        let mut headers = memchr::memmem::find_iter(&bytes, MAGIC)
            .filter_map(|at| Header::decode(&bytes[at..], file.salt, start + at as u64));
        if headers.any(|header| u64::from(header.synced) > tail.start) {
            return Err(file.corrupt(tail.start, "a frame that had been synced fails its checksum"));
        }
    }
    Ok(torn_until)
}

/// Splits a range into positions and lengths that are small enough to hold in memory.
pub(crate) fn chunks(range: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    let end = range.end;
    range.step_by(CHUNK).map(move |start| (start, (end - start).min(CHUNK as u64) as usize))
}

/// Buffered forward reading.
struct Window<'a> {
    file: &'a JournalFile,
    limit: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    fn get(&mut self, position: u64, length: usize) -> Result<&[u8]> {
        if position + length as u64 > self.start + self.bytes.len() as u64 {
            self.bytes = self.file.read(position, (self.limit - position).min(CHUNK as u64) as usize)?;
            self.start = position;
        }
        Ok(&self.bytes[(position - self.start) as usize..][..length])
    }

    fn sound_frame(&mut self, position: u64) -> Result<Option<Header>> {
        let (payload, salt) = (position + HEADER as u64, self.file.salt);
        if payload > self.limit {
            return Ok(None);
        }
        let header = Header::decode(self.get(position, HEADER)?, salt, position);
        let Some(header) = header.filter(|header| position + header.frame_size() <= self.limit) else {
            return Ok(None);
        };
        let mut hasher = crc32fast::Hasher::new();
        for (start, length) in chunks(payload..position + header.frame_size()) {
            hasher.update(self.get(start, length)?);
        }
        Ok((hasher.finalize() == header.payload_checksum).then_some(header))
    }
}
