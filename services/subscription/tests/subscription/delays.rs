use esker_subscription::Bounds;
use esker_types::Offset;
use esker_types::subscription::SubscriptionType::{Exclusive, Shared};

use crate::rig::{DAY, Entry, Fetched, Rig, SECOND, START, http, of_type};

/// With 200 records. Most of the delayed ones are in pages that are not in memory.
fn with_delays(entry_at: impl Fn(u64) -> Entry + Copy + 'static) -> Rig {
    let bounds = Bounds { page_entries: 4, rewrite_at_entries: 16, ..Bounds::default() };
    let mut rig = Rig::within(bounds, of_type(Exclusive), 0);
    (rig.records_per_read, rig.pages_per_read) = (7, 2);
    for _ in 0..20 {
        rig.append(10, entry_at);
        rig.catch_up();
        rig.store();
    }
    rig
}

#[test]
fn records_that_came_due_while_nobody_received_arrive_in_order() {
    for step in [0, 1] {
        let mut rig = with_delays(move |offset| Entry::due(START.plus(DAY + step * offset as u32 * SECOND)));
        rig.wait(2 * DAY);
        rig.restart();
        assert_eq!(rig.drain(&http("worker")), (0..200).collect::<Vec<_>>());
    }
}

#[test]
fn the_pages_of_skipped_records_are_deleted_long_before_their_time() {
    let mut rig = with_delays(|_| Entry::due(START.plus(300 * DAY)));
    assert_eq!(rig.machine.skip_oldest(1000), 200);
    assert_eq!((rig.drain(&http("worker")), rig.rows.counts()), (Vec::<u64>::new(), [0; 3]));
}

#[test]
fn a_ttl_counts_from_when_a_delayed_record_was_due() {
    let mut rig = with_delays(|offset| if offset < 50 { Entry::default() } else { Entry::due(START.plus(10 * DAY)) });
    rig.restart();
    for (wait, backlog) in [(DAY - SECOND, 200), (SECOND, 150), (10 * DAY - SECOND, 150), (SECOND, 0)] {
        rig.wait(wait);
        rig.expire(DAY);
        assert_eq!(rig.backlog(), backlog);
    }
}

#[test]
fn a_clock_that_steps_back_loses_no_delayed_record() {
    let mut rig = with_delays(|offset| Entry::due(START.plus((1 + offset as u32) * DAY)));
    rig.wait(100 * DAY);
    assert_eq!(rig.drain(&http("worker")).len(), 100);
    rig.now = START;
    rig.append(100, |_| Entry::due(START.plus(DAY)));
    assert!(rig.drain(&http("worker")).is_empty());
    rig.wait(DAY);
    assert_eq!(rig.drain(&http("worker")), (200..300).collect::<Vec<_>>());
}

#[test]
fn a_subscription_over_its_memory_budget_still_delivers_one_read_at_a_time() {
    let mut rig = Rig::new(of_type(Shared));
    (rig.read_ahead, rig.records_per_read) = (false, 10);
    rig.append(30, |offset| Entry { deliver_at: (offset < 10).then_some(START.plus(DAY)), ..Entry::default() });
    let first = rig.receive(&http("worker"), 100);
    assert_eq!((first.len(), rig.receive(&http("worker"), 100).len()), (10, 0));
    rig.ack(&first);
    rig.wait(DAY);
    assert_eq!(rig.drain(&http("worker")).len(), 20);
}

#[test]
fn pages_that_are_written_while_others_are_being_read_are_not_missed() {
    let mut rig = with_delays(|_| Entry::due(START.plus(DAY)));
    rig.pages_per_read = 1000;
    rig.wait(DAY);
    let wanted = rig.machine.wanted(true).unwrap();
    let pages = rig.fetch(wanted);
    rig.append(100, |_| Entry::due(START.plus(2 * DAY)));
    rig.tell(Fetched::Records(Offset(200)..Offset(300), rig.log.read(200..300)));
    rig.store();
    rig.tell(pages);
    rig.wait(DAY);
    assert_eq!(rig.drain(&http("worker")).len(), 300);
}
