use esker_cold::Columns;
use esker_types::envelope::{full_schema, stored_from_arrow, to_arrow};
use esker_types::limits::RECORD_BYTES;
use esker_types::{Batch, BatchBuilder, HeaderList, Offset, Origin, Record, Sequence, StoredRecord, Timestamp};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::rig::*;

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![Just(vec![]), Just(br#"{"a":1}"#.to_vec()), vec(any::<u8>(), 0..40)]
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![0..5u64, any::<u64>(), Just(u64::MAX), Just(1 << 63)]
}

fn batches() -> impl Strategy<Value = Batch> {
    let steps = (prop_oneof![Just(0), 0..1u64 << 40], 0..2000i64);
    let headers = vec(("[aé]{0,2}", bytes()), 0..4);
    let labelled = option::of(("[pq✓]{0,3}", number()));
    let record = (steps, vec(option::of(bytes()), 4), headers, vec(option::of(number()), 4), vec(labelled, 2));
    vec(record, 1..40).prop_map(|records| {
        let (mut builder, mut offset, mut time) = (BatchBuilder::default(), 0, 0);
        for ((gap, delay), bytes, pairs, numbers, labelled) in records {
            let mut headers = HeaderList::default();
            pairs.iter().for_each(|(name, value)| headers.push(name, value));
            let record = Record {
                key: bytes[0].as_deref(),
                value: bytes[1].as_deref(),
                transaction: bytes[2].as_deref(),
                protocol: bytes[3].as_deref(),
                headers: headers.as_headers(),
                event_time: numbers[0].map(|micros| Timestamp(micros as i64)),
                deliver_at: numbers[1].map(|micros| Timestamp(micros as i64)),
                key_version: numbers[2],
                expected_version: None,
                schema_version: numbers[3],
                sequence: labelled[0].as_ref().map(|(producer, number)| Sequence { producer, number: *number }),
                origin: labelled[1].as_ref().map(|(cluster, offset)| Origin {
                    cluster,
                    offset: Offset(*offset),
                    publish_time: Timestamp(delay),
                }),
            };
            (offset, time) = (offset + gap, time + delay);
            builder
                .push_stored(&StoredRecord { offset: Offset(offset), publish_time: Timestamp(time), record })
                .unwrap();
            offset += 1;
        }
        builder.finish()
    })
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_field_survives_arrow(batch in batches()) {
        prop_assert_eq!(stored_from_arrow(&to_arrow(&batch, &full_schema()).unwrap()).unwrap(), batch);
    }

    #[test]
    fn every_field_survives_the_bucket(batch in batches(), piece in 1..50usize, typed: bool, skip in 0..40usize) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let (rig, source) = (Rig::new(), batch.clone().chunks(piece, usize::MAX).collect::<Vec<_>>());
            let (run, _) = rig.writer.write_table("file", TOPIC, typed.then(Columns::default), &source).await.unwrap();
            let reader = rig.reader().await;
            assert_same(&read(&reader, &run, ALL).await.unwrap(), &batch);
            let rest = batch.iter().nth(skip % batch.len()).unwrap().offset..Offset::MAX;
            assert_same(&read(&reader, &run, rest.clone()).await.unwrap(), &batch.clone().within(rest));
        });
    }
}

#[tokio::test]
async fn the_largest_records_survive_among_tiny_ones() {
    let (rig, huge, mut builder) = (Rig::new(), vec![7; RECORD_BYTES - 100], BatchBuilder::default());
    let (mut huge_header, mut header) = (HeaderList::default(), HeaderList::default());
    huge_header.push("huge", &huge);
    (0..3).for_each(|_| header.push("same", b"again"));
    for n in 0..9000 {
        let record = match n {
            10 | 8500 => Record::of_value(&huge),
            11 => Record { key: Some(&huge), ..Record::default() },
            4000 => Record { headers: huge_header.as_headers(), ..Record::default() },
            _ => Record { headers: header.as_headers(), ..Record::default() },
        };
        builder.push(&record).unwrap();
    }
    let batch = builder.finish();
    let (run, reader) = (rig.write(&batch).await, rig.reader().await);
    for offsets in [ALL, Offset(4000)..Offset(4002), Offset(8499)..Offset(8501)] {
        assert_same(&read(&reader, &run, offsets.clone()).await.unwrap(), &batch.clone().within(offsets));
    }
}

#[tokio::test]
async fn one_batch_of_more_tombstones_than_a_row_group_holds_survives() {
    let (rig, mut builder) = (Rig::new(), BatchBuilder::default());
    (0..140_000).for_each(|_| builder.push(&Record::default()).unwrap());
    let batch = builder.finish();
    assert_same(&read(&rig.reader().await, &rig.write(&batch).await, ALL).await.unwrap(), &batch);
}
