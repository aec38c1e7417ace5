//! A journal at its capacity, and a disk with no space.

use std::sync::Arc;

use esker_journal::{Journal, JournalConfig, SimDisk};
use esker_replication::{BookieError, Write};
use esker_types::{EntryId, Epoch};

use crate::rig::*;

/// Returns how many entries the segment has once one is refused.
fn fill_up(journal: &mut Journal, number: u64) -> u64 {
    let refused = |entry: &u64| match write(journal, add(number, *entry, 1000)) {
        Ok(_) => false,
        Err(BookieError::Full(_)) => true,
        Err(other) => panic!("{other}"),
    };
    (0..1000).find(refused).expect("the journal never filled")
}

#[test]
fn at_capacity_adds_are_refused_until_a_trim() {
    let (disk, capacity) = (SimDisk::new(0), 5 * FILE_SIZE);
    let mut journal = Journal::open(Arc::new(disk.clone()), JournalConfig { capacity, ..CONFIG }).unwrap();
    for number in 0..3 {
        let held = fill_up(&mut journal, number);
        let usage = journal.reader().usage();
        assert!(usage.disk_bytes <= capacity && usage.live_bytes > capacity * 3 / 4, "{usage:?}");
        assert_eq!(write(&mut journal, fence(number, 1)), Ok(EntryId(held)));
        assert_eq!(read(&journal, number, held - 1), Ok(payload(held - 1, 1000)));
        write(&mut journal, trim(number + 1)).unwrap();
    }
}

#[test]
fn a_takeover_copies_entries_past_the_capacity_and_others_are_still_refused() {
    let (disk, capacity) = (SimDisk::new(0), 5 * FILE_SIZE);
    let mut journal = Journal::open(Arc::new(disk.clone()), JournalConfig { capacity, ..CONFIG }).unwrap();
    let held = fill_up(&mut journal, 0);
    for entry in held..2 * held {
        let copy = Write::Recover {
            segment: segment(0),
            epoch: Epoch(1),
            entry: EntryId(entry),
            payload: payload(entry, 1000),
        };
        assert_eq!(write(&mut journal, copy), Ok(EntryId(entry + 1)));
    }
    assert!(fill_up(&mut journal, 1) <= FILE_SIZE / 1000);
    assert!(journal.reader().usage().disk_bytes <= 2 * capacity + FILE_SIZE);
    drop(journal);
    disk.power_cut();
    assert_eq!(read(&open(&disk), 0, 2 * held - 1), Ok(payload(2 * held - 1, 1000)));
}

#[test]
fn on_a_full_disk_reads_fences_and_restarts_work_and_adds_resume_alone() {
    let disk = SimDisk::new(0);
    disk.set_capacity(5 * FILE_SIZE);
    let held = fill_up(&mut open(&disk), 0);
    disk.set_capacity(disk.used());
    disk.power_cut();

    let mut journal = open(&disk);
    assert_eq!(read(&journal, 0, held - 1), Ok(payload(held - 1, 1000)));
    assert_eq!(read(&journal, 0, held), Err(BookieError::Short(EntryId(held))));
    // Far more than the room that is reserved in one file.
    for epoch in 2..500 {
        assert_eq!(write(&mut journal, fence(0, epoch)), Ok(EntryId(held)));
    }
    let next = Write::Add { segment: segment(0), epoch: Epoch(500), entry: EntryId(held), payload: payload(0, 1000) };
    assert!(matches!(write(&mut journal, next.clone()), Err(BookieError::Full(_))));
    disk.set_capacity(u64::MAX);
    assert_eq!(write(&mut journal, next), Ok(EntryId(held + 1)));
}

#[test]
fn a_trim_frees_the_only_file_on_a_disk_without_one_free_byte() {
    let disk = SimDisk::new(0);
    let mut journal = open(&disk);
    disk.set_capacity(disk.used());
    for number in 0..5 {
        assert!(fill_up(&mut journal, number) > 0);
        write(&mut journal, trim(number + 1)).unwrap();
    }
}

#[test]
fn an_empty_journal_takes_an_entry_larger_than_its_files_and_its_capacity() {
    let disk = SimDisk::new(0);
    let config = JournalConfig { capacity: 1, ..CONFIG };
    let mut journal = Journal::open(Arc::new(disk.clone()), config).unwrap();
    assert_eq!(write(&mut journal, add(0, 0, 600_000)), Ok(EntryId(1)));
    assert!(matches!(write(&mut journal, add(0, 1, 1)), Err(BookieError::Full(_))));
    assert_eq!(journal.commit(vec![trim(1), add(1, 0, 600_000)]).unwrap(), [Ok(EntryId(0)), Ok(EntryId(1))]);
    disk.power_cut();
    assert_eq!(read(&open(&disk), 1, 0), Ok(payload(0, 600_000)));
}
