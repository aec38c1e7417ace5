//! Known ways to lose a log, one script each. The checks of the random runs apply throughout.

use std::collections::BTreeSet;

use esker_replication::Quorum;
use esker_simulation::Fault::*;
use esker_simulation::Host::{Bookie, Broker, Metadata};
use esker_simulation::{Setup, World};
use esker_types::EntryId;

/// Gives the owner and the other broker too. The bucket is away, so that segments stay on the bookies.
fn started(setup: Setup) -> (World, usize, usize) {
    let mut world = World::new(setup);
    world.inject(BucketAway);
    assert!(world.run_until(1000, |world| world.owner().is_some()));
    world.run_for(50);
    let owner = world.owner().unwrap();
    (world, owner, 1 - owner)
}

fn write(world: &mut World, entries: usize) {
    for _ in 0..entries {
        assert!(world.write_within(200));
    }
    world.run_for(50);
}

fn await_owner(world: &mut World, broker: usize) {
    assert!(world.run_until(10_000, |world| world.owner() == Some(broker)));
}

fn length(world: &World, segment: u64) -> Option<EntryId> {
    world.chain().segment(segment)?.length
}

fn is_in_open_segment(world: &World, bookie: usize) -> bool {
    world.chain().open_segment().is_some_and(|open| open.bookies.contains(&world.node_of(bookie)))
}

fn finish(world: World) {
    assert_eq!(world.finish().violation, None);
}

/// Three entries are on bookies 0 and 1 alone, and their owner is dead.
fn bookie_2_lacks_three_entries() -> (World, usize) {
    let (mut world, old, new) = started(Setup::plain());
    world.inject(Cut(Broker(old), Bookie(2)));
    write(&mut world, 3);
    world.inject(Kill(Broker(old)));
    (world, new)
}

/// The old owner is cut off from the metadata store and from nothing else, so it still tries to write.
fn assert_old_owner_is_shut_out(mut world: World, old: usize) {
    let acknowledged = world.count("acknowledged");
    assert!(world.append(old));
    assert!(world.run_until(1000, |world| world.count("deposed") == 1));
    world.run_for(100);
    assert_eq!(world.count("acknowledged"), acknowledged);
    finish(world);
}

#[test]
fn a_lost_fence_request_leaves_the_old_owner_without_a_quorum() {
    let (mut world, old, new) = started(Setup::plain());
    write(&mut world, 3);
    world.inject(Cut(Broker(new), Bookie(0)));
    world.inject(Cut(Broker(old), Metadata));
    await_owner(&mut world, new);
    let held = world.live_bytes(0);
    world.inject(Pause(Bookie(1)));
    world.inject(Pause(Bookie(2)));
    assert!(world.append(old));
    world.run_for(100);
    assert!(world.live_bytes(0) > held, "the bookie that missed the fence takes the entry");
    world.undo(Pause(Bookie(1)));
    assert!(world.run_until(1000, |world| world.count("deposed") == 1));
    assert_eq!((world.count("acknowledged"), length(&world, 0)), (3, Some(EntryId(3))));
    finish(world);
}

#[test]
fn an_empty_last_segment_is_dropped_and_still_fenced() {
    let (mut world, old, new) = started(Setup::plain());
    world.inject(Cut(Broker(old), Metadata));
    await_owner(&mut world, new);
    assert_eq!(world.chain().segment(0), None);
    assert_old_owner_is_shut_out(world, old);
}

#[test]
fn an_old_owner_cannot_write_to_a_segment_that_was_trimmed() {
    let (mut world, old, new) = started(Setup::plain());
    write(&mut world, 3);
    world.inject(Cut(Broker(old), Metadata));
    await_owner(&mut world, new);
    world.undo(BucketAway);
    assert!(world.run_until(2000, |world| (0..3).all(|bookie| world.live_bytes(bookie) == Some(0))));
    assert_old_owner_is_shut_out(world, old);
}

#[test]
fn a_restarted_bookie_remembers_its_fence() {
    let (mut world, old, new) = started(Setup::plain());
    write(&mut world, 3);
    world.inject(Cut(Broker(old), Metadata));
    await_owner(&mut world, new);
    world.inject(Pause(Broker(new)));
    for bookie in 0..3 {
        world.inject(PowerCut(Bookie(bookie)));
        world.undo(PowerCut(Bookie(bookie)));
    }
    assert_old_owner_is_shut_out(world, old);
}

#[test]
fn a_hung_bookie_is_not_a_denial() {
    let (mut world, new) = bookie_2_lacks_three_entries();
    world.inject(Pause(Bookie(0)));
    world.inject(Pause(Bookie(1)));
    world.run_for(20_000);
    assert!(world.count("timed out") > 0 && world.owner().is_none());
    world.undo(Pause(Bookie(1)));
    await_owner(&mut world, new);
    assert_eq!((length(&world, 0), world.count("entry copied by recovery")), (Some(EntryId(3)), 3));
    finish(world);
}

#[test]
fn a_wiped_bookie_does_not_deny_what_it_acknowledged() {
    let (mut world, new) = bookie_2_lacks_three_entries();
    let identity = world.node_of(0);
    world.inject(Wipe(0));
    world.undo(Wipe(0));
    assert_ne!(world.node_of(0), identity);
    world.inject(Pause(Bookie(1)));
    assert!(!world.run_until(10_000, |world| world.owner().is_some()));
    world.undo(Pause(Bookie(1)));
    await_owner(&mut world, new);
    assert_eq!(length(&world, 0), Some(EntryId(3)));
    finish(world);
}

#[test]
fn a_corrupt_replica_never_becomes_the_authority() {
    let (mut world, new) = bookie_2_lacks_three_entries();
    world.inject(Corrupt(0));
    world.inject(Pause(Bookie(1)));
    assert!(!world.run_until(10_000, |world| world.owner().is_some()));
    assert!(world.count("damaged entry read") > 0);
    world.undo(Pause(Bookie(1)));
    await_owner(&mut world, new);
    assert_eq!(length(&world, 0), Some(EntryId(3)));
    finish(world);
}

#[test]
fn all_nodes_lose_power_together_in_the_middle_of_writes() {
    for millis in 0..20 {
        let (mut world, owner, _) = started(Setup { seed: millis, ..Setup::plain() });
        write(&mut world, 2);
        while world.append(owner) {}
        world.run_for(millis);
        world.inject(Blackout);
        world.undo(Blackout);
        assert!(world.run_until(1000, |world| world.owner().is_some()));
        assert!(length(&world, 0) >= Some(EntryId(world.count("acknowledged"))));
        finish(world);
    }
}

#[test]
fn an_owner_paused_past_its_lease_can_neither_acknowledge_nor_seal_nor_trim() {
    let (mut world, old, new) = started(Setup::plain());
    write(&mut world, 2);
    world.seal(old);
    write(&mut world, 2);
    world.inject(Pause(Broker(old)));
    await_owner(&mut world, new);
    write(&mut world, 1);
    world.inject(Pause(Broker(new)));
    let (chain, held) = (world.chain().clone(), world.live_bytes(0));
    world.undo(BucketAway);
    world.undo(Pause(Broker(old)));
    world.run_for(500);
    world.seal(old);
    assert!(world.append(old));
    assert!(world.run_until(1000, |world| world.count("deposed") == 1));
    assert_eq!((world.chain(), world.live_bytes(0), world.count("acknowledged")), (&chain, held, 5));
    finish(world);
}

#[test]
fn a_repair_that_races_a_trim_leaves_nothing_behind() {
    let mut overtaken = 0;
    for head_start in (0..5000).step_by(250) {
        let (mut world, owner, _) = started(Setup::plain());
        write(&mut world, 5);
        let spare = world.add_bookie();
        world.seal(owner);
        world.run_for(300);
        world.inject(SlowDisk(spare));
        world.start_repair(owner, 0, world.node_of(spare));
        world.run_for(head_start);
        world.undo(BucketAway);
        world.run_for(8000);
        assert_eq!((world.chain().segment(0), world.live_bytes(spare)), (None, Some(0)));
        overtaken += world.count("repair overtaken by a trim");
        finish(world);
    }
    assert!(overtaken > 0);
}

#[test]
fn writes_go_on_while_the_metadata_store_is_away_for_a_minute() {
    let (mut world, _, _) = started(Setup { segment_bytes: 1000, ..Setup::plain() });
    world.inject(Pause(Metadata));
    world.run_for(2000);
    for second in 0..60 {
        if second == 30 {
            world.inject(Kill(Bookie(0)));
        }
        write(&mut world, 1);
        world.run_for(1000);
    }
    finish(world);
}

/// The owner has just been given enough entries to fill segment 0.
fn about_to_roll(brokers: usize) -> (World, usize, usize) {
    let (mut world, owner, other) = started(Setup { brokers, segment_bytes: 100, ..Setup::plain() });
    while world.append(owner) {}
    (world, owner, other)
}

#[test]
fn writes_go_on_for_a_minute_at_whichever_step_of_a_roll_the_metadata_store_goes_silent() {
    for only_replies_are_lost in [false, true] {
        let mut unsealed_when_silenced = BTreeSet::new();
        for millis in 0..100 {
            let (mut world, owner, _) = about_to_roll(1);
            world.run_for(millis);
            let unsealed: Vec<_> = world.chain().unsealed().map(|segment| segment.number).collect();
            world.inject(if only_replies_are_lost { Cut(Metadata, Broker(owner)) } else { Pause(Metadata) });
            world.run_for(50);
            for second in 0..60 {
                assert!(world.write_within(50), "silent from {millis} ms into the roll, for {second} s");
                world.run_for(1000);
            }
            assert_eq!((world.count("acknowledged"), world.count("rejected")), (world.count("appended"), 0));
            finish(world);
            unsealed_when_silenced.insert(unsealed);
            if unsealed_when_silenced.contains(&vec![1]) {
                break;
            }
        }
        assert_eq!(unsealed_when_silenced, [vec![0], vec![0, 1], vec![1]].into());
    }
}

#[test]
fn a_takeover_at_any_step_of_a_roll_keeps_the_entries_of_both_segments() {
    let mut with_both = 0;
    for millis in 0..40 {
        let (mut world, old, new) = about_to_roll(2);
        world.run_for(millis);
        world.inject(Cut(Broker(old), Metadata));
        world.run_for(50);
        write(&mut world, 2);
        await_owner(&mut world, new);
        let kept: u64 = world.chain().segments.iter().filter_map(|segment| Some(segment.length?.0)).sum();
        assert_eq!(kept, world.count("appended"));
        with_both += world.count("recovered two segments with entries in both");
        finish(world);
    }
    assert!(with_both > 0);
}

#[test]
fn a_lagging_bookie_is_rolled_away_from_without_delaying_a_write() {
    let (mut world, _, _) = started(Setup { bookies: 4, ..Setup::plain() });
    let laggard = (0..4).find(|bookie| is_in_open_segment(&world, *bookie)).unwrap();
    world.inject(Pause(Bookie(laggard)));
    for _ in 0..40 {
        write(&mut world, 1);
    }
    assert_eq!(world.count("timed out"), 0);
    assert!((0..4).all(|bookie| is_in_open_segment(&world, bookie) == (bookie != laggard)));
    finish(world);
}

#[test]
fn a_new_bookie_takes_new_segments_at_once() {
    let (mut world, owner, _) = started(Setup { zones: 4, ..Setup::plain() });
    let new = world.add_bookie();
    world.run_for(300);
    for _ in 0..5 {
        write(&mut world, 1);
        world.seal(owner);
    }
    assert!(world.live_bytes(new) > Some(0));
    finish(world);
}

#[test]
fn writes_resume_within_half_a_second_of_losing_a_bookie() {
    for (write, ack, bookies) in [(3, 2, 3), (3, 2, 4), (3, 3, 4), (2, 2, 3), (1, 1, 2), (5, 3, 5)] {
        for fault in [Kill, PowerCut, Pause, Isolate] {
            let (mut world, _, _) = started(Setup { bookies, quorums: [Quorum { write, ack }; 2], ..Setup::plain() });
            let lost = (0..bookies).find(|bookie| is_in_open_segment(&world, *bookie)).unwrap();
            world.inject(fault(Bookie(lost)));
            for _ in 0..70 {
                assert!(world.write_within(500), "{write}/{ack} after {:?}", fault(Bookie(lost)));
                world.run_for(100);
            }
            assert_eq!(world.count("rejected"), 0);
        }
    }
}

#[test]
fn full_journals_refuse_writes_without_a_storm_of_metadata_writes() {
    let (mut world, owner, _) = started(Setup { journal_bytes: 16 << 10, ..Setup::plain() });
    while world.count("rejected") == 0 {
        world.write_within(100);
    }
    let before = world.count("metadata written");
    for _ in 0..1000 {
        world.append(owner);
        world.run_for(5);
    }
    let writes = world.count("metadata written") - before;
    assert!(writes <= 60, "{writes} in 5 seconds");
    finish(world);
}
