use std::time::Duration;

use esker_loadtests::key_history::Verdict::{Conflict, Refused, Unknown, Won};
use esker_loadtests::key_history::{Attempt, Verdict, check};

fn attempt(id: u64, expected: u64, seconds: std::ops::Range<u64>, verdict: Verdict) -> Attempt {
    Attempt { id, expected, sent: Duration::from_secs(seconds.start), ended: Duration::from_secs(seconds.end), verdict }
}

/// Attempt 2 takes effect long after its writer gave up, and attempt 5 never does.
fn sound() -> (Vec<Attempt>, Vec<(u64, u64)>) {
    let attempts = vec![
        attempt(0, 0, 1..4, Won { version: 1 }),
        attempt(1, 0, 0..2, Conflict { current: 1 }),
        attempt(2, 1, 5..6, Unknown),
        attempt(3, 0, 8..9, Conflict { current: 1 }),
        attempt(4, 2, 10..11, Won { version: 3 }),
        attempt(5, 2, 10..11, Unknown),
        attempt(6, 3, 12..13, Refused),
    ];
    (attempts, vec![(1, 0), (2, 2), (3, 4)])
}

#[test]
fn a_linearizable_history_passes() {
    let (attempts, stored) = sound();
    check(&attempts, &stored).unwrap();
}

#[test]
fn each_wrong_answer_is_caught() {
    for (wrong, cause) in [
        (attempt(7, 0, 1..4, Won { version: 1 }), "is lost"),
        (attempt(7, 3, 14..15, Won { version: 4 }), "is lost"),
        (attempt(7, 1, 4..5, Conflict { current: 1 }), "for no reason"),
        (attempt(7, 0, 14..15, Conflict { current: 4 }), "not stored"),
        (attempt(7, 0, 12..13, Conflict { current: 2 }), "version 3 was seen by 11s"),
        (attempt(7, 0, 12..13, Conflict { current: 1 }), "version 3 was seen by 11s"),
        (attempt(7, 0, 6..7, Conflict { current: 2 }), "version 2 was seen by 7s"),
        (attempt(7, 0, 8..9, Conflict { current: 3 }), "version 3 was seen by 9s"),
    ] {
        let (mut attempts, stored) = sound();
        attempts.push(wrong);
        let error = check(&attempts, &stored).unwrap_err().to_string();
        assert!(error.contains(cause), "{wrong:?}: {error}");
    }
}

#[test]
fn each_wrong_record_is_caught() {
    for (wrong, cause) in
        [((5, 6), "has version 5"), ((4, 9), "nobody sent"), ((4, 6), "Refused"), ((4, 5), "stored as version 4")]
    {
        let (attempts, mut stored) = sound();
        stored.push(wrong);
        let error = check(&attempts, &stored).unwrap_err().to_string();
        assert!(error.contains(cause), "{wrong:?}: {error}");
    }
}
