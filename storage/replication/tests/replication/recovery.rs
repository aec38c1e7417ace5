use esker_replication::{Event, Quorum};
use esker_types::{EntryId, NodeId};

use crate::rig::Rig;

const USUAL: Quorum = Quorum { write: 3, ack: 2 };

fn recovered_length(rig: &mut Rig) -> Option<EntryId> {
    rig.run(10_000);
    rig.log.chain().segments[0].length.filter(|_| rig.events.contains(&Event::Recovered))
}

#[test]
fn entries_too_large_to_be_read_together_are_still_copied() {
    let mut rig = Rig::recovering(&[20, 0, 20], USUAL, &[0, 1]);
    rig.can_read = |_, read| read.parts.len() <= 8;
    assert_eq!(recovered_length(&mut rig), Some(EntryId(20)));
    assert_eq!(rig.lengths[&(1, 0)], 20);
}

#[test]
fn replicas_that_are_damaged_in_different_places_make_a_whole_copy() {
    let mut rig = Rig::recovering(&[9, 9, 0, 9, 9], Quorum { write: 5, ack: 3 }, &[0, 1, 2]);
    rig.can_read = |bookie, read| read.parts.iter().all(|part| part.entry.0 != 4 + bookie);
    assert_eq!(recovered_length(&mut rig), Some(EntryId(9)));
}

#[test]
fn lowering_the_quorum_frees_a_takeover_that_has_too_few_bookies_for_its_copies() {
    let mut rig = Rig::recovering(&[5, 5, 5], Quorum { write: 3, ack: 3 }, &[0, 1]);
    assert_eq!(recovered_length(&mut rig), None);
    rig.log.set_quorum(Quorum { write: 2, ack: 2 });
    assert_eq!(recovered_length(&mut rig), Some(EntryId(5)));
}

#[test]
fn lowering_the_quorum_does_not_lower_the_denials_that_end_a_segment() {
    let mut rig = Rig::recovering(&[0, 5, 5], USUAL, &[0]);
    rig.log.set_quorum(Quorum::SINGLE);
    assert_eq!(recovered_length(&mut rig), None);
}

#[test]
fn a_spare_copy_goes_to_another_zone() {
    let mut rig = Rig::recovering(&[5, 5], Quorum { write: 2, ack: 2 }, &[0, 10, 20, 11, 30]);
    assert_eq!(recovered_length(&mut rig), Some(EntryId(5)));
    assert_eq!(rig.log.chain().segments[0].bookies[..2], [NodeId(0), NodeId(11)]);
}
