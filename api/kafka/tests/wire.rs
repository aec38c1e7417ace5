//! The parsers that are Esker's own. Whole requests are tested with real clients, in `loadtests/clients`.

use std::io::Write;

use bytes::Bytes;
use esker_components::fuzz_rounds;
use esker_kafka::wire::produce::Request;
use esker_kafka::wire::records::{read, unwrapped, write};
use esker_types::{Batch, BatchBuilder, ErrorCode, HeaderList, Offset, Record, Timestamp, limits};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const HEAD: usize = 61;

fn sample() -> Batch {
    let (mut batch, mut headers) = (BatchBuilder::default(), HeaderList::default());
    ["same", "null", "same"].into_iter().for_each(|name| headers.push(name, if name == "null" { b"" } else { b"v" }));
    let timed = |millis: i64| Record { event_time: Some(Timestamp(millis * 1000)), ..Record::default() };
    batch.push(&Record { key: Some(b""), value: Some(&[7; 300]), ..timed(9_000) }).unwrap();
    batch.push(&Record { headers: headers.as_headers(), protocol: Some(b"\x02\0\x01"), ..timed(1) }).unwrap();
    batch.finish()
}

fn encoded(batch: &Batch) -> Vec<u8> {
    let mut out = Vec::new();
    write(batch, Offset(0)..batch.end_offset(), &mut out);
    out
}

/// With the length and the checksum put right.
fn sealed(mut batch: Vec<u8>) -> Vec<u8> {
    if batch.len() >= HEAD {
        let (length, checksum) = (batch.len() as u32 - 12, crc_fast::crc32_iscsi(&batch[21..]));
        batch[8..12].copy_from_slice(&length.to_be_bytes());
        batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    }
    batch
}

/// By each codec, and by snappy in Java's frames too.
fn compressed(batch: &[u8]) -> Vec<Vec<u8>> {
    let (head, plain) = batch.split_at(HEAD);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut lz4 = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
    gzip.write_all(plain).and(lz4.write_all(plain)).unwrap();
    let snappy = snap::raw::Encoder::new().compress_vec(plain).unwrap();
    let framed = [b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", &(snappy.len() as u32).to_be_bytes()[..], &snappy].concat();
    let all = [
        (1, gzip.finish().unwrap()),
        (2, snappy),
        (2, framed),
        (3, lz4.finish().0),
        (4, zstd::encode_all(plain, 1).unwrap()),
    ];
    all.map(|(codec, body)| sealed([&head[..22], &[codec], &head[23..], &body].concat())).into()
}

fn mutated(mut bytes: Vec<u8>, chance: &mut StdRng) -> Vec<u8> {
    for _ in 0..chance.random_range(1..4) {
        let at = chance.random_range(0..bytes.len());
        match chance.random_range(0..8) {
            0 => bytes.truncate(at + 1),
            1 => drop(bytes.splice(at..at, [0xff; 9])),
            _ => bytes[at] = [0, 1, 0x7f, 0x80, 0xff, chance.random()][chance.random_range(0..6)],
        }
    }
    bytes
}

#[test]
fn records_keep_repeated_and_null_headers_under_every_codec() {
    let plain = encoded(&sample());
    assert!(plain.ends_with(b"\x06\x08same\x02v\x08null\x01\x08same\x02v"));
    for batch in compressed(&plain).iter().chain([&plain]) {
        assert_eq!(read(batch, &mut 1000).unwrap().batch, sample());
    }
}

#[test]
fn a_bomb_is_refused_and_leaves_no_room_for_the_next() {
    let bomb = [&encoded(&sample())[..HEAD], &vec![0; 2 * limits::MIB]].concat();
    for batch in compressed(&bomb) {
        let mut room = limits::MIB;
        assert_eq!((read(&batch, &mut room).err().unwrap().code, room), (ErrorCode::TooLarge, 0));
    }
}

#[test]
fn a_sequence_goes_on_past_its_wrap() {
    const LAP: u64 = 1 << 31;
    for (sequence, known, expected) in [
        (0, 0, 0),
        (7, 100, 7),
        (LAP - 1, 0, LAP - 1),
        (3, LAP - 5, LAP + 3),
        (LAP - 5, LAP + 3, LAP - 5),
        (9, 5 * LAP, 5 * LAP + 9),
    ] {
        assert_eq!(unwrapped(sequence as u32, known), expected);
    }
}

#[test]
fn a_mutated_batch_is_refused_or_is_written_back_as_it_was_read() {
    let (plain, mut chance, mut taken) = (encoded(&sample()), StdRng::seed_from_u64(1), 0);
    let seeds = [compressed(&plain), vec![plain; 5]].concat();
    let mut tried = 0;
    for (seed, round) in seeds.iter().cycle().zip(fuzz_rounds(40_000)) {
        tried = round;
        let Ok(incoming) = read(&sealed(mutated(seed.clone(), &mut chance)), &mut 10_000) else { continue };
        if incoming.batch.iter().all(|stored| stored.record.event_time.is_some()) && !incoming.batch.is_empty() {
            assert_eq!(read(&encoded(&incoming.batch), &mut 0).unwrap().batch, incoming.batch);
            taken += 1;
        }
    }
    assert!((tried / 40..tried / 40 * 39).contains(&taken), "{taken}");
}

#[test]
fn a_mutated_request_never_holds_more_than_its_bytes() {
    let part = b"\0\0\0\x07\0\0\0\x03abc";
    let whole = [b"\0\x01x\xff\xff\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x02", &part[..], part].concat();
    let request = Request::read(&whole.clone().into()).unwrap();
    assert_eq!(
        (request.acks, request.parts.len(), request.parts[1].partition, &request.parts[1].records[..]),
        (-1, 2, 7, &b"abc"[..])
    );
    let mut chance = StdRng::seed_from_u64(1);
    for _ in fuzz_rounds(40_000) {
        let bytes = Bytes::from(mutated(whole.clone(), &mut chance));
        let parts = Request::read(&bytes).map(|request| request.parts).unwrap_or_default();
        assert!(parts.iter().map(|part| 8 + part.records.len()).sum::<usize>() <= bytes.len());
    }
}
