//! Shorthand for driving a journal.

use std::sync::Arc;

use bytes::Bytes;
use esker_journal::{Disk, Journal, JournalConfig, JournalError, SimDisk};
use esker_replication::{BookieError, EntryPart, Read, Write, Written};
use esker_types::{EntryId, Epoch, NodeId, SegmentId, ShardId};

pub const FILE_SIZE: u64 = 8192;
pub const CONFIG: JournalConfig = JournalConfig { file_size: FILE_SIZE, capacity: 1 << 30, node: NodeId(7), seed: 1 };
pub const SHARD: ShardId = ShardId(0xa1);

pub fn try_open(disk: &SimDisk) -> Result<Journal, JournalError> {
    Journal::open(Arc::new(disk.clone()), CONFIG)
}

pub fn open(disk: &SimDisk) -> Journal {
    try_open(disk).unwrap()
}

pub fn segment(number: u64) -> SegmentId {
    SegmentId { shard: SHARD, number }
}

/// Never holds a zero, so losing any sector of it shows.
pub fn payload(entry: u64, length: usize) -> Bytes {
    (0..length as u64).map(|at| ((at + 31 * entry) % 251) as u8 + 1).collect()
}

pub fn add(number: u64, entry: u64, length: usize) -> Write {
    Write::Add { segment: segment(number), epoch: Epoch(1), entry: EntryId(entry), payload: payload(entry, length) }
}

pub fn fence(number: u64, epoch: u64) -> Write {
    Write::Fence { segment: segment(number), epoch: Epoch(epoch) }
}

pub fn trim(below: u64) -> Write {
    Write::Trim { shard: SHARD, epoch: Epoch(1), below }
}

pub fn write(journal: &mut Journal, write: Write) -> Written {
    let answer = journal.commit(vec![write]).unwrap().remove(0);
    journal.reclaim().unwrap();
    answer
}

/// Adds entries of 1000 bytes, one group each.
pub fn fill(journal: &mut Journal, number: u64, entries: std::ops::Range<u64>) {
    for entry in entries {
        assert_eq!(write(journal, add(number, entry, 1000)), Ok(EntryId(entry + 1)));
    }
}

pub fn read_from(journal: &Journal, segment: SegmentId, entry: u64) -> Result<Bytes, BookieError> {
    let parts = vec![EntryPart { entry: EntryId(entry), bytes: None }];
    Ok(journal.reader().read(&Read { segment, parts, cache: false })?.remove(0))
}

pub fn read(journal: &Journal, number: u64, entry: u64) -> Result<Bytes, BookieError> {
    read_from(journal, segment(number), entry)
}

pub fn files(disk: &dyn Disk) -> Vec<String> {
    let mut names = disk.list().unwrap();
    names.retain(|name| name.ends_with(".journal"));
    names.sort();
    names
}

pub fn contents(disk: &dyn Disk, name: &str) -> Vec<u8> {
    let file = disk.open(name).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(0, &mut bytes).unwrap();
    bytes
}

/// Inverts the first byte of an entry's payload, and returns its file and the position of its frame.
pub fn damage(disk: &SimDisk, entry: u64) -> (String, u64) {
    let wanted = payload(entry, 1000);
    let find = |name: String| Some((memchr::memmem::find(&contents(disk, &name), &wanted)? as u64, name));
    let (position, name) = files(disk).into_iter().find_map(find).unwrap();
    disk.corrupt(&name, position).unwrap();
    (name, position - 44)
}
