use std::path::Path;
use std::sync::Arc;

use esker_journal::{FsDisk, Journal, JournalConfig, JournalError};
use esker_types::EntryId;

use crate::rig::*;

fn open_at(path: &Path) -> Journal {
    Journal::open(Arc::new(FsDisk::open(path).unwrap()), JournalConfig { file_size: 1 << 18, ..CONFIG }).unwrap()
}

#[test]
fn a_group_of_more_frames_than_one_system_call_takes_survives_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("not/yet/there");
    let mut journal = open_at(&path);
    let length = |entry| entry as usize % 50;
    let answers = journal.commit((0..5000).map(|entry| add(0, entry, length(entry))).collect()).unwrap();
    assert_eq!(answers.last(), Some(&Ok(EntryId(5000))));
    drop(journal);
    let journal = open_at(&path);
    for entry in 0..5000 {
        assert_eq!(read(&journal, 0, entry), Ok(payload(entry, length(entry))));
    }
}

#[test]
fn a_directory_has_one_user_at_a_time() {
    let directory = tempfile::tempdir().unwrap();
    let first = open_at(directory.path());
    let Err(error @ JournalError::Locked { .. }) = FsDisk::open(directory.path()) else { panic!("opened twice") };
    assert!(error.to_string().contains(directory.path().to_str().unwrap()));
    first.close().unwrap();
    open_at(directory.path());
}
