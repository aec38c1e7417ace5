//! The checker of subscriptions must be able to fail: each test doctors one sound history in one way.

use std::time::Duration;

use esker_loadtests::history::queue::{Content, Delivery, Ending, QueueHistory, QueueViolation};
use esker_types::Offset;

const LOG: [Content; 4] = [content(Some(1), 0), content(Some(1), 1), content(None, 2), content(Some(1), 3)];

const fn content(key: Option<u64>, value: u64) -> Content {
    Content { key, value }
}

/// `millis` is when it was asked for and when it was received.
fn delivery(consumer: u64, offset: u64, count: u32, millis: [u64; 2], ending: Ending) -> Delivery {
    let [asked, received] = millis.map(Duration::from_millis);
    Delivery { consumer, offset: Offset(offset), content: LOG[offset as usize], count, asked, received, ending }
}

fn acked(sent: u64, answered: u64) -> Ending {
    Ending::Acked { sent: Duration::from_millis(sent), answered: Some(Duration::from_millis(answered)) }
}

/// One consumer does a record and nacks the next, a second crashes with that, and a third finishes.
fn sound() -> Vec<Delivery> {
    vec![
        delivery(1, 0, 1, [0, 10], acked(20, 30)),
        delivery(1, 1, 1, [0, 10], Ending::Returned { sent: Duration::from_millis(40) }),
        delivery(2, 2, 1, [0, 15], acked(16, 17)),
        delivery(2, 1, 2, [35, 50], Ending::Held),
        delivery(3, 1, 3, [60, 150], acked(160, 170)),
        delivery(3, 3, 1, [60, 150], acked(160, 170)),
    ]
}

fn check(keyed: bool, doctor: impl FnOnce(&mut Vec<Delivery>)) -> Result<(), QueueViolation> {
    let mut deliveries = sound();
    doctor(&mut deliveries);
    deliveries.sort_by_key(|delivery| delivery.received);
    QueueHistory { keyed, ack_timeout: Duration::from_millis(100), deliveries }.check(&LOG)
}

#[test]
fn nacks_crashes_and_an_ack_that_crosses_a_redelivery_are_sound() {
    check(true, |_| ()).unwrap();
    check(true, |all| all.push(delivery(4, 3, 2, [169, 300], Ending::Held))).unwrap();
}

#[test]
fn a_record_that_was_never_delivered_or_never_acknowledged_is_found() {
    assert!(matches!(check(false, |all| _ = all.remove(2)), Err(QueueViolation::Skipped(Offset(2)))));
    assert!(matches!(check(false, |all| _ = all.remove(4)), Err(QueueViolation::Skipped(Offset(1)))));
}

#[test]
fn a_record_that_is_not_in_the_log_is_found() {
    assert!(matches!(check(false, |all| all[0].content.value = 9), Err(QueueViolation::Invented(_))));
    assert!(matches!(check(false, |all| all[0].offset = Offset(4)), Err(QueueViolation::Invented(_))));
}

#[test]
fn a_record_that_returns_after_its_ack_was_answered_is_found() {
    let outcome = check(false, |all| all.push(delivery(4, 3, 2, [171, 300], Ending::Held)));
    assert!(matches!(outcome, Err(QueueViolation::ReturnedAfterAck(_))));
}

#[test]
fn a_delivery_count_that_repeats_or_goes_down_is_found() {
    assert!(matches!(check(false, |all| all[4].count = 2), Err(QueueViolation::CountRepeated(_))));
    assert!(matches!(check(false, |all| all[3].count = 4), Err(QueueViolation::CountRepeated(_))));
}

#[test]
fn a_record_that_overtakes_one_of_its_key_is_found() {
    let doctorings: [fn(&mut Vec<Delivery>); 2] =
        [|all| all.swap(4, 5), |all| all[5] = delivery(2, 3, 1, [51, 55], acked(56, 57))];
    for doctor in doctorings {
        assert!(matches!(check(true, doctor), Err(QueueViolation::Overtaken(_, Offset(1)))));
        check(false, doctor).unwrap();
    }
}

#[test]
fn a_key_that_moves_before_a_nack_or_the_ack_timeout_is_found() {
    let doctorings: [fn(&mut Vec<Delivery>); 2] = [
        |all| all[3].received = Duration::from_millis(39),
        |all| all[4..].iter_mut().for_each(|delivery| delivery.received = Duration::from_millis(134)),
    ];
    for doctor in doctorings {
        assert!(matches!(check(true, doctor), Err(QueueViolation::KeyAtTwoConsumers(_))));
        check(false, doctor).unwrap();
    }
}
