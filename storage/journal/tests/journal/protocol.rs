//! The answers that owners rely on.

use std::sync::Arc;

use esker_journal::{Journal, JournalConfig, SimDisk};
use esker_replication::{BookieError, EntryPart, Read};
use esker_types::{EntryId, Epoch, NodeId};

use crate::rig::*;

#[test]
fn a_group_is_applied_in_order_with_one_sync() {
    let disk = SimDisk::new(0);
    let mut journal = open(&disk);
    let syncs = disk.syncs();
    let group =
        vec![add(0, 0, 10), add(0, 2, 10), add(0, 1, 0), add(0, 0, 99), fence(0, 2), add(0, 2, 10), fence(5, 2)];
    let [one, two] = [1, 2].map(EntryId);
    let fenced = BookieError::Fenced(Epoch(2));
    let expected = [Ok(one), Err(BookieError::Short(one)), Ok(two), Ok(two), Ok(two), Err(fenced), Ok(EntryId(0))];
    assert_eq!(journal.commit(group).unwrap(), expected);
    assert_eq!(disk.syncs(), syncs + 1);
    assert_eq!(read(&journal, 0, 0), Ok(payload(0, 10)));
    assert_eq!(read(&journal, 0, 1), Ok(payload(1, 0)));
    assert_eq!(read(&journal, 0, 2), Err(BookieError::Short(two)));
}

#[test]
fn ranges_are_clipped_and_come_back_in_the_order_asked() {
    let mut journal = open(&SimDisk::new(0));
    fill(&mut journal, 0, 0..20);
    let mut asked = vec![(19, 990, 5000), (0, 2000, 3000), (3, 7, 2), (3, 0, 10), (3, 5, 15)];
    asked.extend((0..2000).map(|part| (part / 100, part as u32 % 100 * 10, part as u32 % 100 * 10 + 3)));
    let parts = asked.iter().map(|&(entry, start, end)| EntryPart { entry: EntryId(entry), bytes: Some(start..end) });
    let answer = journal.reader().read(&Read { segment: segment(0), parts: parts.collect(), cache: false }).unwrap();
    let payloads: Vec<_> = (0..20).map(|entry| payload(entry, 1000)).collect();
    let expected = asked.iter().map(|&(entry, start, end)| {
        payloads[entry as usize].get(start as usize..end.min(1000) as usize).unwrap_or_default()
    });
    assert_eq!(answer, expected.collect::<Vec<_>>());
}

#[test]
fn fences_and_trims_outlive_the_files_they_were_written_to() {
    let disk = SimDisk::new(0);
    let mut journal = open(&disk);
    fill(&mut journal, 0, 0..20);
    let before = files(&disk);
    journal.commit(vec![trim(3), fence(3, 9)]).unwrap();
    journal.reclaim().unwrap();
    assert!(files(&disk).iter().all(|name| !before.contains(name)));
    assert_eq!((journal.reader().usage().live_bytes, journal.reader().usage().disk_bytes), (0, FILE_SIZE));
    disk.power_cut();

    let mut journal = open(&disk);
    assert_eq!(files(&disk).len(), 1);
    assert_eq!(write(&mut journal, add(3, 0, 1)), Err(BookieError::Fenced(Epoch(9))));
    assert_eq!(write(&mut journal, fence(2, 9)), Err(BookieError::Trimmed));
    assert_eq!(read(&journal, 0, 0), Err(BookieError::Trimmed));
}

#[test]
fn a_file_stays_while_one_entry_in_it_is_live() {
    let disk = SimDisk::new(0);
    let mut journal = open(&disk);
    fill(&mut journal, 1, 0..1);
    fill(&mut journal, 0, 0..30);
    write(&mut journal, trim(1)).unwrap();
    assert_eq!(files(&disk).len(), 2);
    disk.power_cut();
    assert_eq!(read(&open(&disk), 1, 0), Ok(payload(0, 1000)));
}

#[test]
fn the_identity_lasts_as_long_as_the_disk() {
    let open_as = |disk: &SimDisk, node| Journal::open(Arc::new(disk.clone()), JournalConfig { node, ..CONFIG });
    let disk = SimDisk::new(0);
    assert_eq!(open_as(&disk, NodeId(1)).unwrap().id(), NodeId(1));
    disk.power_cut();
    assert_eq!(open_as(&disk, NodeId(2)).unwrap().id(), NodeId(1));
    assert_eq!(open_as(&SimDisk::new(0), NodeId(2)).unwrap().id(), NodeId(2));
}

#[test]
fn a_reader_that_outlives_its_journal_denies_nothing() {
    let journal = open(&SimDisk::new(0));
    let reader = journal.reader();
    journal.close().unwrap();
    assert!(matches!(reader.length(segment(0)), Err(BookieError::Unknown(_))));
}
