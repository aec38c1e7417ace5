use std::time::Duration;

use esker_types::Offset;
use esker_types::subscription::SubscriptionType::{Exclusive, KeyShared, Shared};
use esker_types::subscription::{SubscriptionConfig, SubscriptionType};

use crate::rig::{Entry, Rig, SECOND, http, of_type, offsets};

fn allowing(deliveries: u32, kind: SubscriptionType) -> Rig {
    let mut rig = Rig::new(SubscriptionConfig { max_deliveries: Some(deliveries), ..of_type(kind) });
    rig.append(3, |_| Entry::keyed(7));
    rig
}

fn dead(rig: &Rig) -> Vec<(u64, u32, String)> {
    rig.machine.dead_letters().map(|it| (it.offset.0, it.deliveries, it.reason.to_string())).collect()
}

#[test]
fn a_record_that_crashes_its_consumer_and_its_broker_becomes_a_dead_letter() {
    let mut rig = allowing(3, KeyShared);
    for attempt in 1..=3 {
        let stamps = rig.receive(&http(&format!("worker-{attempt}")), 1);
        assert_eq!((stamps[0].offset.0, stamps[0].delivery), (0, attempt));
        rig.restart();
        rig.wait(30 * SECOND);
    }
    assert_eq!(rig.drain(&http("worker")), [1, 2]);
    rig.restart();
    assert_eq!((dead(&rig), rig.backlog()), (vec![(0, 3, "ack timeout".into())], 1));
}

#[test]
fn a_cumulative_ack_leaves_a_dead_letter_to_be_moved() {
    let mut rig = allowing(1, Exclusive);
    let held = rig.receive(&http("worker"), 3);
    rig.nack(&held[..1], Duration::ZERO);
    rig.machine.ack_through(Offset(2)).unwrap();
    assert_eq!((dead(&rig), rig.backlog()), (vec![(0, 1, "nack".into())], 1));
}

#[test]
fn a_record_that_is_erased_after_it_was_delivered_counts_as_acknowledged() {
    for kind in [Shared, KeyShared] {
        let mut rig = allowing(5, kind);
        rig.append(1, |_| Entry::keyed(7));
        rig.receive(&http("first"), 2);
        rig.log.erase(0);
        rig.restart();
        rig.wait(30 * SECOND);
        assert_eq!((offsets(&rig.receive(&http("second"), 5)), rig.backlog()), (vec![3], 1));
    }
}
