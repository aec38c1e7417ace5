use std::time::Duration;

use esker_subscription::{Bounds, Visitor};
use esker_types::Route;
use esker_types::subscription::SubscriptionConfig;
use esker_types::subscription::SubscriptionType::KeyShared;

use crate::rig::{DAY, Entry, Rig, SECOND, connected, http, of_type, offsets};

#[test]
fn a_stuck_key_with_more_records_than_its_line_stalls_only_itself_and_keeps_its_order() {
    let (mut rig, worker) = (Rig::new(of_type(KeyShared)), http("worker"));
    let line = Bounds::default().longest_line as u64;
    let is_stuck = |offset: &u64| offset % 100 != 99;
    rig.append(3 * line, move |offset| Entry::keyed(if is_stuck(&offset) { 0 } else { offset as u32 }));
    let (stuck, others): (Vec<u64>, Vec<u64>) = (0..3 * line).partition(is_stuck);
    let first = rig.receive(&worker, 1);
    rig.nack(&first, DAY);
    assert_eq!(rig.drain(&worker), others);
    assert!(rig.machine.memory() < 128 * line as usize, "{} bytes", rig.machine.memory());
    rig.restart();
    rig.append(1, |_| Entry::keyed(1));
    assert_eq!(rig.drain(&worker), [3 * line]);
    rig.wait(DAY);
    assert_eq!(rig.drain(&worker), stuck);
}

#[test]
fn a_consumer_that_joins_gets_about_its_share_of_the_keys_that_are_not_in_flight() {
    let mut rig = Rig::new(of_type(KeyShared));
    rig.append(2000, |offset| Entry::keyed(offset as u32 % 1000));
    let held = rig.receive(&connected("first", 1), 100);
    rig.catch_up();
    let taken = offsets(&rig.receive(&connected("second", 1), 2000));
    assert!((700..1100).contains(&taken.len()), "{} of 1800", taken.len());
    assert!(taken.iter().all(|offset| offset % 1000 >= 100));
    rig.ack(&held);
    let moved = offsets(&rig.receive(&connected("second", 1), 2000));
    assert!((30..70).contains(&moved.len()) && moved.iter().all(|offset| (1000..1100).contains(offset)), "{moved:?}");
}

#[test]
fn only_a_connection_gets_more_of_a_key_that_it_holds() {
    for (worker, more) in [(connected("worker", 1), vec![2, 3]), (http("worker"), vec![])] {
        let mut rig = Rig::new(of_type(KeyShared));
        rig.append(6, |_| Entry::keyed(7));
        assert_eq!(offsets(&rig.receive(&worker, 2)), [0, 1]);
        assert_eq!(offsets(&rig.receive(&worker, 2)), more);
    }
}

#[test]
fn nothing_more_of_a_key_follows_a_nack_until_the_rest_has_ended() {
    let (mut rig, worker) = (Rig::new(of_type(KeyShared)), connected("worker", 1));
    rig.append(6, |_| Entry::keyed(7));
    let held = rig.receive(&worker, 3);
    rig.nack(&held[..1], Duration::ZERO);
    let again = rig.receive(&worker, 6);
    assert_eq!(offsets(&again), [0]);
    rig.ack(&[again[0], held[1], held[2]]);
    assert_eq!(offsets(&rig.receive(&worker, 6)), [3, 4, 5]);
}

#[test]
fn a_late_ack_leaves_the_key_with_whoever_has_the_record_now_even_across_a_restart() {
    let mut rig = Rig::new(of_type(KeyShared));
    rig.append(2, |_| Entry::keyed(7));
    let late = rig.receive(&http("slow"), 1);
    rig.wait(30 * SECOND);
    let again = rig.receive(&http("second"), 1);
    rig.ack(&late);
    rig.restart();
    assert_eq!((rig.backlog(), rig.receive(&http("second"), 1)), (1, vec![]));
    rig.ack(&again);
    assert_eq!(rig.drain(&http("second")), [1]);
}

#[test]
fn after_a_restart_no_key_moves_before_all_records_in_flight_have_been_read() {
    let mut rig = Rig::new(of_type(KeyShared));
    rig.append(3, |offset| Entry::keyed(u32::from(offset > 0)));
    let held = rig.receive(&http("holder"), 3);
    rig.nack(&held[1..2], Duration::ZERO);
    rig.records_per_read = 2;
    for number in 0..10 {
        rig.restart();
        assert_eq!(rig.receive(&http(&format!("newcomer-{number}")), 1), []);
    }
    assert_eq!(offsets(&rig.receive(&http("holder"), 3)), [1]);
}

#[test]
fn a_late_ack_takes_its_record_out_of_a_receive_that_is_still_gathering() {
    let mut rig = Rig::new(of_type(KeyShared));
    rig.append(2, |_| Entry::keyed(7));
    let late = rig.receive(&http("slow"), 1);
    rig.wait(30 * SECOND);
    let mut visit = rig.begin(&http("second"), 10, usize::MAX, u64::MAX).unwrap();
    rig.gather(&mut visit);
    rig.ack(&late);
    assert_eq!(offsets(&rig.answer(&visit)), [1]);
}

#[test]
fn consumers_that_ask_for_ranges_get_just_those_keys_even_after_a_restart() {
    let pinned = |name, range| Visitor { ranges: vec![range], ..connected(name, 1) };
    let (low, high) = (pinned("low", 0..=0x3fff), pinned("high", 0x4000..=0xffff));
    let mut rig = Rig::new(SubscriptionConfig { keeps_bundles: true, ..of_type(KeyShared) });
    rig.append(400, |offset| Entry::keyed(offset as u32));
    let is_low =
        |offset: &u64| Entry::keyed(*offset as u32).with_record(|it| Route::hash_of(it.key.unwrap())) >> 62 == 0;
    let (lows, highs): (Vec<u64>, Vec<u64>) = (0..400).partition(is_low);
    let held = rig.receive(&low, 10);
    assert!(rig.begin(&pinned("overlapping", 0x3fff..=0x4000), 1, 1, 1).is_err());
    rig.restart();
    rig.ack(&held);
    assert_eq!([offsets(&held), rig.drain(&low)].concat(), lows);
    assert_eq!(rig.drain(&high), highs);
}
