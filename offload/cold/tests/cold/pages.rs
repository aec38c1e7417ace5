use esker_cold::{PageValues, Piece};
use esker_types::{Batch, BatchBuilder, Offset, Origin, Record, StoredRecord, Timestamp};
use futures::TryStreamExt;

use crate::rig::*;

fn changed(batch: &Batch, change: impl Fn(u64, &mut Record<'_>)) -> Batch {
    let mut builder = BatchBuilder::default();
    for mut stored in batch {
        change(stored.offset.0, &mut stored.record);
        builder.push_stored(&stored).unwrap();
    }
    builder.finish()
}

fn with_values(Piece { records, page }: &Piece) -> Batch {
    let Some(page) = page else { return records.clone() };
    let plain = zstd::bulk::decompress(&page.frame, page.plain_bytes).unwrap();
    assert_eq!(plain.len(), page.plain_bytes);
    let (mut values, mut whole) = (PageValues::of(&plain).unwrap(), BatchBuilder::default());
    for stored in records {
        assert_eq!(stored.record.value, None);
        let record = Record { value: values.next().unwrap(), ..stored.record };
        whole.push_stored(&StoredRecord { record, ..stored }).unwrap();
    }
    assert!(values.is_spent());
    whole.finish()
}

/// Checks the records, and gives how many came with a page.
async fn paged_records(batch: &Batch, from: u64, to: u64) -> usize {
    let rig = Rig::new();
    let (run, offsets) = (rig.write(batch).await, Offset(from)..Offset(to));
    let pieces: Vec<_> = rig.reader().await.read_pieces(run, offsets.clone(), true).try_collect().await.unwrap();
    assert_same(&pieces.iter().map(with_values).collect::<Vec<_>>(), &batch.clone().within(offsets));
    pieces.iter().filter(|piece| piece.page.is_some()).map(|piece| piece.records.len()).sum()
}

#[tokio::test]
async fn whole_pages_stay_compressed_and_no_page_has_a_record_that_was_not_asked_for() {
    let batch = changed(&noise(100..20_100, 256), |offset, record| match offset {
        5000..8000 => record.value = None,
        8000..12_000 if offset % 3 == 0 => record.value = None,
        _ if offset % 1000 == 7 => record.value = Some(b""),
        _ => {}
    });
    assert!(paged_records(&batch, 0, u64::MAX).await > 15_000);
    assert!((5000..17_000).contains(&paged_records(&batch, 1234, 18_234).await));
    assert_eq!(paged_records(&batch, 15_000, 15_010).await, 0);
}

#[tokio::test]
async fn gaps_origins_and_a_protocols_bytes_are_read_record_by_record() {
    let (batch, origin) = (small(0..100), Origin { cluster: "east", offset: Offset(1), publish_time: Timestamp(1) });
    assert_eq!(paged_records(&batch, 0, 100).await, 100);
    for other in [
        small((0..100).filter(|offset| *offset != 50)),
        changed(&batch, |offset, record| record.origin = (offset == 50).then_some(origin)),
        changed(&batch, |offset, record| record.protocol = (offset == 50).then_some(b"p")),
    ] {
        assert_eq!(paged_records(&other, 0, 100).await, 0);
    }
}

#[test]
fn a_page_that_is_cut_short_gives_only_the_values_that_are_whole() {
    // Two rows with values, then eight by their bits.
    let page = b"\x04\0\0\0\x04\x01\x03\x02\x01\0\0\0a\0\0\0\0\x02\0\0\0bc";
    let expected = [Some(&b"a"[..]), Some(b""), None, Some(b"bc"), None];
    assert!(PageValues::of(page).unwrap().take(5).eq(expected));
    for length in 0..page.len() {
        let found: Vec<_> = PageValues::of(&page[..length]).into_iter().flatten().collect();
        assert!(found.len() < 4 && expected.starts_with(&found), "{length}");
    }
}
