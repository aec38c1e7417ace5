//! The checker of histories must be able to fail: each test doctors one sound history in one way.

use std::time::Duration;

use esker_loadtests::history::{History, Outcome, RecordId, Request, Seen, Violation};
use esker_types::{Offset, Timestamp};

/// `millis` is when it was sent and when it ended.
fn request(producer: usize, number: u64, count: u64, millis: [u64; 2], outcome: Outcome) -> Request {
    let [sent, ended] = millis.map(Duration::from_millis);
    Request { first: RecordId { producer, number }, count, sent, ended, outcome }
}

fn log(records: &[(usize, u64)]) -> Vec<Seen> {
    let seen = |(offset, &(producer, number))| Seen {
        offset: Offset(offset),
        id: Some(RecordId { producer, number }),
        publish_time: Timestamp::default(),
    };
    (0..).zip(records).map(seen).collect()
}

const SOUND: [(usize, u64); 4] = [(0, 0), (0, 1), (1, 0), (0, 2)];

fn history() -> History {
    let requests = vec![
        request(0, 0, 2, [1, 4], Outcome::Acknowledged(Offset(0))),
        request(1, 0, 1, [0, 2], Outcome::Acknowledged(Offset(2))),
        request(0, 2, 1, [5, 6], Outcome::Acknowledged(Offset(3))),
        request(2, 0, 1, [0, 1], Outcome::Refused),
        request(2, 1, 2, [2, 3], Outcome::Unknown),
    ];
    History { requests, readers: vec![log(&SOUND), log(&SOUND[..2])] }
}

fn with_extra(records: &[(usize, u64)]) -> Result<(), Violation> {
    history().check(&log(&[&SOUND, records].concat()))
}

#[test]
fn a_request_of_unknown_outcome_may_be_absent_or_stored_late() {
    with_extra(&[]).unwrap();
    with_extra(&[(2, 1), (2, 2)]).unwrap();
}

#[test]
fn a_lost_record_is_found() {
    assert!(matches!(history().check(&log(&SOUND[..3])), Err(Violation::Lost(_))));
    assert!(matches!(history().check(&log(&SOUND[..1])), Err(Violation::Lost(lost)) if lost.count == 2));
}

#[test]
fn a_duplicate_is_found() {
    assert!(matches!(with_extra(&[(1, 0)]), Err(Violation::Duplicated { first: Offset(2), .. })));
}

#[test]
fn a_refused_record_that_was_stored_is_found() {
    assert!(matches!(with_extra(&[(2, 0)]), Err(Violation::RefusedButStored(_, Offset(4)))));
}

#[test]
fn a_request_stored_in_part_or_out_of_order_is_found() {
    assert!(matches!(with_extra(&[(2, 1)]), Err(Violation::Torn(_))));
    assert!(matches!(with_extra(&[(2, 2), (2, 1)]), Err(Violation::Torn(_))));
}

#[test]
fn a_record_that_nobody_sent_is_found() {
    assert!(matches!(with_extra(&[(0, 3)]), Err(Violation::Invented(_))));
    let mut mangled = log(&SOUND);
    mangled[1].id = None;
    assert!(matches!(history().check(&mangled), Err(Violation::Invented(_))));
}

#[test]
fn a_skipped_offset_is_found() {
    let mut skipping = log(&SOUND);
    skipping[3].offset = Offset(4);
    assert!(matches!(history().check(&skipping), Err(Violation::Gap { expected: Offset(3), .. })));
}

#[test]
fn a_record_away_from_its_acknowledged_offset_is_found() {
    assert!(matches!(history().check(&log(&[(0, 0), (0, 1), (0, 2), (1, 0)])), Err(Violation::Moved(_, Offset(3)))));
}

#[test]
fn acknowledgements_against_the_order_of_time_are_found() {
    let mut history = history();
    history.requests[1].outcome = Outcome::Acknowledged(Offset(3));
    history.requests[2].outcome = Outcome::Acknowledged(Offset(2));
    assert!(matches!(history.check(&log(&[(0, 0), (0, 1), (0, 2), (1, 0)])), Err(Violation::Reordered { .. })));
}

#[test]
fn a_reader_that_disagrees_is_found() {
    let doctorings: [fn(&mut Vec<Seen>); 5] = [
        |seen| seen[2].id = Some(RecordId { producer: 2, number: 1 }),
        |seen| seen[2].publish_time = Timestamp::now(),
        |seen| _ = seen.remove(1),
        |seen| seen.insert(1, seen[0]),
        |seen| seen.push(Seen { offset: Offset(4), ..seen[0] }),
    ];
    for doctor in doctorings {
        let mut history = history();
        doctor(&mut history.readers[0]);
        assert!(matches!(history.check(&log(&SOUND)), Err(Violation::Disagreement { reader: 0, .. })));
    }
}
