use esker_types::subscription::SubscriptionType::{Exclusive, Failover, Shared};
use esker_types::{ErrorCode, limits};

use crate::rig::{Entry, Rig, SECOND, connected, http, of_type, offsets};

fn with_ten_records(kind: esker_types::subscription::SubscriptionType) -> Rig {
    let mut rig = Rig::new(of_type(kind));
    rig.append(10, |_| Entry::default());
    rig
}

#[test]
fn an_exclusive_consumer_keeps_its_place_across_a_restart_until_its_records_time_out() {
    let mut rig = with_ten_records(Exclusive);
    rig.receive(&http("first"), 2);
    rig.restart();
    rig.wait(29 * SECOND);
    let error = rig.machine.begin_request(&http("second")).unwrap_err();
    assert!(error.code == ErrorCode::ConsumerConflict && error.message.contains("\"first\""), "{error}");
    rig.wait(SECOND);
    assert_eq!(offsets(&rig.receive(&http("second"), 3)), [0, 1, 2]);
}

#[test]
fn the_standby_that_has_waited_longest_takes_over_with_what_was_in_flight() {
    let mut rig = with_ten_records(Failover);
    let [active, second, third] = ["z", "y", "x"].map(|name| connected(name, 1));
    let held = rig.receive(&active, 3);
    rig.ack(&held[..1]);
    assert_eq!([&second, &third].map(|standby| rig.receive(standby, 3)), [[], []]);
    rig.wait(9 * SECOND);
    assert_eq!([&third, &second].map(|standby| rig.receive(standby, 3)), [[], []]);
    rig.wait(SECOND);
    assert_eq!(rig.receive(&third, 3), []);
    let taken: Vec<_> = rig.receive(&second, 3).iter().map(|stamp| (stamp.offset.0, stamp.delivery)).collect();
    assert_eq!(taken, [(1, 2), (2, 2), (3, 1)]);
}

#[test]
fn a_silent_consumer_keeps_its_records_and_is_forgotten_once_it_has_none() {
    let mut rig = with_ten_records(Shared);
    rig.receive(&http("busy"), 10);
    rig.receive(&http("idle"), 10);
    let listed = |rig: &Rig| -> Vec<_> { rig.machine.consumers().iter().map(|it| (it.in_flight, it.active)).collect() };
    rig.wait(14 * SECOND);
    assert_eq!(listed(&rig), [(10, true), (0, true)]);
    rig.wait(SECOND);
    assert_eq!(listed(&rig), [(10, false)]);
    rig.wait(15 * SECOND);
    assert!(rig.machine.is_idle() && rig.machine.next_deadline().is_none());
}

#[test]
fn an_earlier_connection_can_neither_receive_nor_leave_in_the_name_of_a_later_one() {
    let mut rig = with_ten_records(Shared);
    let (earlier, later) = (connected("worker", 1), connected("worker", 2));
    rig.receive(&earlier, 2);
    assert_eq!(offsets(&rig.receive(&later, 3)), [0, 1, 2]);
    for outdated in [&earlier, &http("worker")] {
        assert_eq!(rig.machine.begin_request(outdated).unwrap_err().code, ErrorCode::ConsumerConflict);
    }
    rig.machine.leave(&earlier.name, earlier.session);
    assert_eq!(rig.machine.progress().in_flight, 3);
}

#[test]
fn a_connection_that_never_acks_gets_its_window_until_the_records_time_out() {
    let mut rig = with_ten_records(Shared);
    let (worker, mut counts) = (connected("worker", 1), Vec::new());
    for _ in 0..7 {
        let mut visit = rig.begin(&worker, 100, usize::MAX, 4).unwrap();
        rig.gather(&mut visit);
        counts.push(rig.answer(&visit).len());
        rig.wait(5 * SECOND);
    }
    assert_eq!(counts, [4, 0, 0, 0, 0, 0, 4]);
}

#[test]
fn a_consumer_past_the_limit_is_refused_until_another_leaves() {
    let mut rig = Rig::new(of_type(Shared));
    for number in 0..limits::SUBSCRIPTION_CONSUMERS {
        rig.machine.begin_request(&http(&number.to_string())).unwrap();
    }
    assert_eq!(rig.machine.begin_request(&http("late")).unwrap_err().code, ErrorCode::Throttled);
    rig.machine.leave(&http("7").name, None);
    rig.machine.begin_request(&http("late")).unwrap();
}
