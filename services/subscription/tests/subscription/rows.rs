use std::time::Duration;

use esker_subscription::{Machine, Page};
use esker_types::subscription::SubscriptionConfig;
use esker_types::subscription::SubscriptionType::KeyShared;
use esker_types::{ErrorCode, Offset};

use crate::rig::{DAY, Entry, Fetched, Rig, Rows, START, filter_of, http, of_type};

/// Its rows have something in every field.
fn busy() -> Rig {
    let mut rig = Rig::new(SubscriptionConfig { max_deliveries: Some(2), ..of_type(KeyShared) });
    rig.append(8, |at| Entry { deliver_at: (at == 7).then_some(START.plus(DAY)), ..Entry::keyed(at as u32) });
    let first = rig.receive(&http("w"), 5);
    rig.nack(&first[..2], Duration::ZERO);
    rig.nack(&first[2..3], DAY);
    let second = rig.receive(&http("w"), 3);
    rig.nack(&second[..1], Duration::ZERO);
    rig.ack(&[first[1], first[3]]);
    rig.append(3, |_| Entry::default());
    rig.machine.ack_offsets(&[Offset(9)]).unwrap();
    rig.store();
    rig
}

fn all(rows: &mut Rows) -> Vec<&mut Vec<u8>> {
    let details = rows.chunks.values_mut().chain(rows.handouts.values_mut()).chain(rows.pages.values_mut());
    [&mut rows.progress].into_iter().chain(details).collect()
}

#[test]
fn the_bytes_of_rows_never_change() {
    let hex = |row: &mut Vec<u8>| row.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let progress = "0800060103010108020300000201";
    let chunk = "000600010101010302090102070106000101010102020002000201018080ffe6e8cab20601046e61636b020001";
    let handouts = ["00030177000101808e92a6e5c5b20602030200", "01030177000202808e92a6e5c5b2060401010301020101"];
    let page = "0001018080ffe6e8cab2060e";
    let rows: Vec<String> = all(&mut busy().rows).into_iter().map(hex).collect();
    assert_eq!(rows, [progress, chunk, handouts[0], handouts[1], page]);
}

/// Says whether the rows were accepted, after working with them if so.
fn survives(mut rig: Rig) -> bool {
    let pages: Result<Vec<Page>, _> = rig.rows.pages.values().map(|row| postcard::from_bytes(row)).collect();
    let (Ok(stored), Ok(pages), config) = (rig.rows.load(), pages, rig.machine.config().clone()) else { return false };
    match Machine::restore(config.clone(), filter_of(&config), stored, rig.now) {
        Ok(machine) => rig.machine = machine,
        Err(error) => {
            assert_eq!(error.code, ErrorCode::DataDamaged);
            return false;
        }
    }
    rig.log.offsets.end = rig.log.offsets.end.max(rig.machine.progress().frontier.0);
    rig.tell(Fetched::Pages { version: 0, pages, more: false });
    rig.step();
    rig.drain(&http("other"));
    rig.wait(2 * DAY);
    rig.drain(&http("other"));
    true
}

#[test]
fn damaged_rows_are_refused_or_work_and_never_panic() {
    let largest = |bytes: usize, last: u8| [vec![0xff; bytes - 1], vec![last]].concat();
    let replacements =
        [vec![], vec![0], vec![1], vec![0x7f], vec![0x80], largest(5, 0x0f), largest(8, 0x7f), largest(10, 1)];
    let lengths: Vec<usize> = all(&mut busy().rows).iter().map(|row| row.len()).collect();
    let mut outcomes = [0; 2];
    for (row, length) in lengths.into_iter().enumerate() {
        for (place, replacement) in (0..length).flat_map(|place| replacements.iter().map(move |it| (place, it))) {
            let mut rig = busy();
            all(&mut rig.rows)[row].splice(place..=place, replacement.iter().copied());
            outcomes[usize::from(survives(rig))] += 1;
        }
    }
    assert!(outcomes.iter().all(|count| *count > 100), "refused and accepted: {outcomes:?}");
}

#[test]
fn a_missing_chunk_is_an_error_and_not_an_acknowledgement() {
    let mut rig = busy();
    rig.rows.chunks.clear();
    assert!(!survives(rig));
}
