//! Version 1 of the format, pinned by two files: a closed one, and the last one without its trailing zeros.

use std::io::IoSlice;

use esker_journal::{Disk, SimDisk};
use esker_replication::BookieError;
use esker_types::{Epoch, NodeId};

use crate::rig::*;

const CLOSED: &[u8] = include_bytes!("fixtures/v1-closed.journal");
const LAST: &[u8] = include_bytes!("fixtures/v1-last.journal");

fn fixture() -> [(&'static str, Vec<u8>); 2] {
    let mut last = LAST.to_vec();
    last.resize(FILE_SIZE as usize, 0);
    [("000000000001.journal", CLOSED.to_vec()), ("000000000002.journal", last)]
}

#[test]
fn version_1_is_written_byte_for_byte() {
    let disk = SimDisk::new(0);
    let mut journal = open(&disk);
    journal.commit(vec![add(0, 0, 3), add(1, 0, 5), trim(1)]).unwrap();
    // A stray byte in the free space closes the file at the next start.
    disk.corrupt(&files(&disk)[0], FILE_SIZE - 1).unwrap();
    let mut journal = open(&disk);
    journal.commit(vec![add(1, 1, 7), fence(1, 2)]).unwrap();
    journal.close().unwrap();
    for (name, bytes) in fixture() {
        assert_eq!(contents(&disk, name), bytes, "{name}");
    }
}

#[test]
fn version_1_still_opens() {
    let disk = SimDisk::new(0);
    for (name, bytes) in fixture() {
        disk.create(name, bytes.len() as u64).unwrap().write_at(0, &mut [IoSlice::new(&bytes)]).unwrap();
    }
    let mut journal = open(&disk);
    assert_eq!(journal.id(), NodeId(7));
    assert_eq!(read(&journal, 0, 0), Err(BookieError::Trimmed));
    assert_eq!([read(&journal, 1, 0), read(&journal, 1, 1)], [Ok(payload(0, 5)), Ok(payload(1, 7))]);
    assert_eq!(write(&mut journal, add(1, 2, 1)), Err(BookieError::Fenced(Epoch(2))));
}
