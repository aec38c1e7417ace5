use esker_types::{
    Batch, BatchBuilder, ErrorCode, HeaderList, Offset, Origin, Producer, Record, Sequence, StoredRecord, Timestamp,
    limits, varint,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[test]
fn a_record_with_every_field_keeps_its_version_1_bytes() {
    let mut headers = HeaderList::default();
    headers.push("h", b"x");
    let record = Record {
        key: Some(b"k"),
        value: Some(b"vv"),
        headers: headers.as_headers(),
        event_time: Some(Timestamp(-2)),
        sequence: Some(Sequence { producer: "p", number: 300 }),
        key_version: Some(4),
        deliver_at: Some(Timestamp(3)),
        schema_version: Some(7),
        origin: Some(Origin { cluster: "c", offset: Offset(8), publish_time: Timestamp(9) }),
        transaction: Some(b"t"),
        protocol: Some(b""),
        expected_version: None,
    };
    let stored = b"\xcf\x3f\x02vv\x01k\x03\x04\x01h\x01x\x01p\xac\x02\x04\x06\x07\x01c\x08\x12\x01t\x00";
    let mut builder = BatchBuilder::default();
    builder.push(&record).unwrap();
    assert_eq!(&builder.finish().body()[..], stored);
    let batch = Batch::decode(stored[..].into(), Offset(5), Timestamp(9), None).unwrap();
    assert_eq!(
        batch.iter().collect::<Vec<_>>(),
        [StoredRecord { offset: Offset(5), publish_time: Timestamp(9), record }]
    );
}

#[test]
fn a_record_may_reach_the_limit_but_not_pass_it() {
    let value = vec![0; limits::RECORD_BYTES];
    let mut builder = BatchBuilder::default();
    builder.push(&Record::of_value(&value)).unwrap();
    let error = builder.push(&Record { key: Some(b"k"), ..Record::of_value(&value) }).unwrap_err();
    assert_eq!((error.code, builder.len()), (ErrorCode::TooLarge, 1));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn cutting_a_batch_changes_no_record(
        steps in vec((0u64..4, 0i64..3000, proptest::option::of(vec(any::<u8>(), 0..40))), 0..60),
        (max_records, max_bytes) in (1usize..9, 0usize..200),
        (from, to) in (0u64..200, 0u64..200),
    ) {
        let (mut builder, mut offset, mut time) = (BatchBuilder::default(), 0, 0);
        let mut expected = Vec::new();
        for (gap, micros, value) in &steps {
            (offset, time) = (offset + gap + 1, time + micros);
            let record = Record { value: value.as_deref(), ..Record::default() };
            expected.push(StoredRecord { offset: Offset(offset), publish_time: Timestamp(time), record });
            builder.push_stored(&expected[expected.len() - 1]).unwrap();
        }
        let batch = builder.finish();
        let chunks: Vec<_> = batch.clone().chunks(max_records, max_bytes).collect();
        prop_assert!(chunks.iter().all(|chunk| chunk.len() == 1 || (chunk.len() <= max_records && chunk.byte_len() <= max_bytes)));
        prop_assert_eq!(&chunks.iter().flatten().collect::<Vec<_>>(), &expected);

        let range = Offset(from)..Offset(to);
        expected.retain(|stored| range.contains(&stored.offset));
        let within = batch.within(range);
        prop_assert_eq!(within.iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_cut_batch_keeps_its_producers_numbering(count in 1usize..30, cut in 0u64..30) {
        let mut builder = BatchBuilder::default();
        (0..count).for_each(|_| builder.push(&Record::of_value(b"v")).unwrap());
        let producer = Producer { name: "p".parse().unwrap(), sequence: 50 };
        let batch = builder.finish().stamped(Offset(10), Timestamp(0), Some(producer)).within(Offset(10 + cut)..Offset::MAX);
        prop_assert_eq!(batch.len(), count.saturating_sub(cut as usize));
        prop_assert!(batch.iter().all(|stored| stored.record.sequence.unwrap().number == stored.offset.0 + 40));
    }

    #[test]
    fn a_number_of_any_length_comes_back_and_a_cut_one_does_not(bits in any::<u64>(), shift in 0..64u32) {
        let (number, mut bytes) = (bits >> shift, Vec::new());
        varint::put(&mut bytes, number);
        prop_assert_eq!(varint::take(&mut &bytes[..bytes.len() - 1]), None);
        bytes.push(0xff);
        let mut rest = &bytes[..];
        prop_assert_eq!((varint::take(&mut rest), rest), (Some(number), &[0xff][..]));
    }

    #[test]
    fn a_batch_finds_its_keys_whether_it_was_built_or_decoded(keys in vec(any::<Option<[u8; 1]>>(), 0..4)) {
        let mut builder = BatchBuilder::default();
        keys.iter().for_each(|key| builder.push_copy(&Record { key: key.as_ref().map(|key| &key[..]), ..Record::default() }));
        let built = builder.finish();
        let decoded = Batch::decode(built.body().clone(), Offset(0), Timestamp(0), None).unwrap();
        for batch in [built, decoded] {
            prop_assert!(batch.keys().eq(keys.iter().flatten()));
        }
    }

    #[test]
    fn arbitrary_bytes_decode_whole_or_not_at_all(bytes in vec(0u8..0x90, 0..12)) {
        match Batch::decode(bytes.into(), Offset(0), Timestamp(0), None) {
            Ok(batch) => prop_assert_eq!(batch.iter().count(), batch.len()),
            Err(error) => prop_assert_eq!(error.code, ErrorCode::DataDamaged),
        }
    }
}
