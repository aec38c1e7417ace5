//! Torn writes, damaged bytes, lost files and failed syncs.

use std::io::IoSlice;

use esker_journal::{Disk, JournalError, SimDisk};
use esker_replication::{BookieError, Write};
use esker_types::{EntryId, Epoch};

use crate::rig::*;

/// One acknowledged entry, then a group of three that was written and never synced, whose first frame is bad.
fn torn_disk() -> SimDisk {
    let disk = SimDisk::new(0);
    let mut journal = open(&disk);
    fill(&mut journal, 0, 0..1);
    disk.halt_after(1);
    journal.commit((1..4).map(|entry| add(0, entry, 1000)).collect()).unwrap_err();
    disk.kill_process();
    damage(&disk, 1);
    disk
}

#[test]
fn a_torn_group_is_dropped_and_its_later_frames_never_come_back() {
    for disk_is_full in [false, true] {
        let disk = torn_disk();
        if disk_is_full {
            disk.set_capacity(0);
        }
        let mut journal = open(&disk);
        assert_eq!(read(&journal, 0, 1), Err(BookieError::Short(EntryId(1))));
        // With the mark that start-up writes, this would end just where the next stale frame begins.
        assert_eq!(write(&mut journal, add(0, 1, 1000 - 44)), Ok(EntryId(2)));
        disk.power_cut();
        let journal = open(&disk);
        assert_eq!(read(&journal, 0, 0), Ok(payload(0, 1000)));
        assert_eq!(read(&journal, 0, 2), Err(BookieError::Short(EntryId(2))));
    }
}

#[test]
fn a_bad_frame_before_durable_ones_is_named_and_never_cut() {
    for entry in 0..3 {
        let disk = SimDisk::new(0);
        let mut journal = open(&disk);
        fill(&mut journal, 0, 0..3);
        journal.mark().unwrap();
        disk.kill_process();
        let (name, frame) = damage(&disk, entry);
        let before = contents(&disk, &name);
        let Err(JournalError::Corrupt { file, position, .. }) = try_open(&disk) else { panic!("entry {entry}") };
        assert_eq!((file, position), (disk.path(&name), frame));
        assert_eq!(contents(&disk, &name), before);
    }
}

#[test]
fn no_damaged_byte_gives_wrong_data_or_a_denial() {
    let build = || {
        let disk = SimDisk::new(0);
        let mut journal = open(&disk);
        journal.commit(vec![add(0, 0, 20), add(0, 1, FILE_SIZE as usize), add(0, 2, 20), fence(0, 4)]).unwrap();
        journal.close().unwrap();
        disk
    };
    let (original, payloads) = (build(), [payload(0, 20), payload(1, FILE_SIZE as usize), payload(2, 20)]);
    let (mut refused, mut unknown) = (0, 0);
    for name in files(&original) {
        let size = contents(&original, &name).len() as u64;
        for position in (0..size).filter(|position| *position < 400 || size - position < 100) {
            let disk = build();
            disk.corrupt(&name, position).unwrap();
            let Ok(mut journal) = try_open(&disk) else {
                refused += 1;
                continue;
            };
            for (entry, expected) in payloads.iter().enumerate() {
                match read(&journal, 0, entry as u64) {
                    Err(BookieError::Unknown(reason)) if reason.contains(&name) => unknown += 1,
                    answer => assert_eq!(answer.as_ref(), Ok(expected), "{name} at {position}"),
                }
            }
            assert_eq!(write(&mut journal, fence(0, 3)), Err(BookieError::Fenced(Epoch(4))), "{name} at {position}");
        }
    }
    assert!(refused > 0 && unknown > 0);
}

#[test]
fn a_payload_that_holds_frames_does_not_pass_for_them() {
    let donor = SimDisk::new(0);
    fill(&mut open(&donor), 0, 0..5);
    let frames = contents(&donor, &files(&donor)[0])[..6000].to_vec();

    let disk = SimDisk::new(0);
    let mut journal = open(&disk);
    disk.halt_after(1);
    let add = Write::Add { segment: segment(0), epoch: Epoch(0), entry: EntryId(0), payload: frames.into() };
    journal.commit(vec![add]).unwrap_err();
    disk.kill_process();
    damage(&disk, 0);
    assert_eq!(read(&open(&disk), 0, 0), Err(BookieError::Short(EntryId(0))));
}

#[test]
fn a_missing_file_is_named_whether_first_middle_or_last() {
    for lost in 0..3 {
        let disk = SimDisk::new(0);
        fill(&mut open(&disk), 0, 0..15);
        let names = files(&disk);
        assert_eq!(names.len(), 3);
        disk.remove(&names[lost]).unwrap();
        let Err(JournalError::Missing { file }) = try_open(&disk) else { panic!("file {lost}") };
        assert_eq!(file, disk.path(&names[lost]));
    }
}

#[test]
fn a_file_that_was_cut_short_is_refused_at_start_and_unknown_while_running() {
    for cut in 0..3 {
        let disk = SimDisk::new(0);
        let mut journal = open(&disk);
        fill(&mut journal, 0, 0..15);
        disk.open(&files(&disk)[cut]).unwrap().truncate(400).unwrap();
        assert!((0..15).any(|entry| matches!(read(&journal, 0, entry), Err(BookieError::Unknown(_)))));
        assert!((0..15).all(|entry| !matches!(read(&journal, 0, entry), Err(BookieError::Short(_)))));
        assert!(matches!(try_open(&disk), Err(JournalError::Corrupt { .. })));
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let disk = SimDisk::new(0);
    open(&disk).close().unwrap();
    disk.open(&files(&disk)[0]).unwrap().write_at(8, &mut [IoSlice::new(&[2])]).unwrap();
    assert!(matches!(try_open(&disk), Err(JournalError::Version { version: 2, .. })));
}

#[test]
fn after_a_failed_sync_everything_is_refused() {
    let disk = SimDisk::new(0);
    let mut journal = open(&disk);
    disk.fail_next_sync();
    assert!(matches!(journal.commit(vec![add(0, 0, 10)]), Err(JournalError::Io { .. })));
    assert!(matches!(journal.commit(vec![add(0, 0, 10)]), Err(JournalError::Stopped(_))));
    assert!(matches!(read(&journal, 0, 0), Err(BookieError::Unknown(_))));
    assert!(journal.close().is_err());
}

#[test]
fn what_a_restart_finds_after_a_failed_sync_is_made_durable_before_it_is_served() {
    let disk = SimDisk::new(0);
    let mut journal = open(&disk);
    disk.fail_next_sync();
    journal.commit(vec![add(0, 0, 3000)]).unwrap_err();
    disk.kill_process();
    assert_eq!(read(&open(&disk), 0, 0), Ok(payload(0, 3000)));
    disk.power_cut();
    assert_eq!(read(&open(&disk), 0, 0), Ok(payload(0, 3000)));
}
