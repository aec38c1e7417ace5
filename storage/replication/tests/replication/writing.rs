use esker_types::NodeId;

use crate::rig::Rig;

#[test]
fn a_hung_bookie_gets_no_more_entries_however_short_the_segments_are() {
    let mut rig = Rig::new(3, 2, &[0, 1, 2]);
    rig.hung.insert(2);
    for _ in 0..150 {
        rig.append(100);
        rig.run(100);
    }
    assert_eq!(rig.acknowledged(), 150);
    assert!(rig.unanswered.len() < 25, "{} entries are buffered for it", rig.unanswered.len());

    rig.wake();
    rig.run(6000);
    assert!(rig.open_bookies().contains(&2));
}

#[test]
fn a_hung_bookie_that_the_quorum_needs_is_replaced_within_half_a_second() {
    for copies in 1..=3 {
        let mut rig = Rig::new(copies, copies, &[0, 1, 2, 3]);
        rig.append(1);
        rig.hung.insert(rig.open_bookies()[0]);
        rig.append(1);
        rig.run(400);
        assert_eq!(rig.acknowledged(), 2, "with {copies} copies");
    }
}

#[test]
fn a_slow_bookie_that_the_quorum_needs_is_kept_while_the_metadata_store_is_away() {
    let mut rig = Rig::new(2, 2, &[0, 1, 2]);
    rig.append(1);
    let before = rig.log.chain().clone();
    rig.log.set_metadata_reachable(false);
    rig.hung.insert(rig.open_bookies()[0]);
    rig.append(1);
    rig.run(2500);
    rig.wake();
    assert_eq!((rig.acknowledged(), rig.log.chain()), (2, &before));
}

#[test]
fn a_bookie_that_was_away_is_told_of_a_segment_that_the_chain_never_listed_it_for() {
    let mut rig = Rig::new(3, 2, &[0, 1, 2]);
    rig.append(100);
    rig.set_bookies(&[0, 1, 3]);
    rig.append(100);
    let copied = rig.log.chain().segments[1].number;
    rig.log.begin_copy(copied, NodeId(2));
    rig.lengths.insert((2, copied), 1);
    rig.set_bookies(&[0, 1, 3]);
    rig.append(100);

    let candidates = [0, 1, 3].map(|node| esker_replication::Candidate { node: NodeId(node), zone: String::new() });
    rig.log.set_bookies(candidates.into(), &[NodeId(2)]);
    for below in [1, u64::MAX] {
        rig.log.trim(below);
        rig.run(0);
    }
    assert_eq!(rig.lengths, [].into());
}
