//! Seeded mutations of a sound conversation. With `ESKER_FUZZ_SECONDS`, each test goes on for that long.

use bytes::BytesMut;
use esker_components::fuzz_rounds as rounds;
use esker_loadtests::PulsarSocket;
use esker_pulsar::wire::*;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};

use crate::rig::{Server, batch, id, publish, single, soon};

fn frame(command: &impl Command) -> Vec<u8> {
    let mut frame = Vec::new();
    encode(command, &mut frame);
    frame
}

/// So that mutations reach what lies behind it.
fn without_checksum(mut frame: Vec<u8>) -> Vec<u8> {
    let payload = 8 + usize::from(frame[7]);
    frame.drain(payload..payload + 6);
    let size = (frame.len() as u32 - 4).to_be_bytes();
    frame.splice(..4, size);
    frame
}

fn conversation(topic: &str) -> Vec<Vec<u8>> {
    let (topic, members) = (|| topic.to_owned(), PulsarSocket::batch(0, [&b"aaaaaaaaaaaa"[..]; 3]));
    let batched = Metadata {
        batch_size: Some(3),
        key: Some("k".into()),
        deliver_at: Some(1),
        event_time: Some(1),
        ..<_>::default()
    };
    let compressed = |codec, bytes: Vec<u8>| {
        publish(
            &Metadata { compression: Some(codec), uncompressed_size: Some(members.len() as u32), ..batched.clone() },
            &bytes,
        )
    };
    let sends = [
        single(0, 0, "x"),
        batch(1, &["a", "b"]),
        compressed(1, lz4::block::compress(&members, None, false).unwrap()),
        compressed(3, zstd::bulk::compress(&members, 1).unwrap()),
        compressed(4, snap::raw::Encoder::new().compress_vec(&members).unwrap()),
        publish(
            &Metadata {
                encryption_keys: vec!["k".into()],
                schema_version: Some(vec![0x7f; 8].into()),
                ..batched.clone()
            },
            b"x",
        ),
        publish(&Metadata { chunks: Some(2), chunk: Some(1), chunked_id: Some("c".into()), ..<_>::default() }, b"x"),
    ];
    let schema = Some(Schema {
        kind: 2,
        data: r#"{"type":"record","name":"R","fields":[{"name":"n","type":["null","R"]}]}"#.into(),
        ..<_>::default()
    });
    let subscribe =
        Subscribe { topic: topic(), subscription: "s".into(), starts_at_earliest: Some(true), ..<_>::default() };
    let mut frames = vec![frame(&OpenProducer { topic: topic(), schema, access: Some(0), ..<_>::default() })];
    frames.extend(sends.map(without_checksum));
    frames.extend([
        frame(&subscribe),
        frame(&Subscribe {
            consumer: 1,
            is_durable: Some(false),
            reads_compacted: Some(true),
            start: Some(id(1, &[])),
            ..subscribe
        }),
        frame(&Flow { consumer: 0, permits: 100 }),
        frame(&Flow { consumer: 1, permits: 100 }),
        frame(&Acknowledge {
            ids: vec![id(1, &[2]), id(i64::MAX, &[])],
            is_cumulative: true,
            request: Some(1),
            ..<_>::default()
        }),
        frame(&Redeliver { ids: vec![id(1, &[])], epoch: Some(1), ..<_>::default() }),
        frame(&GetLastId::default()),
        frame(&Seek { id: Some(id(1, &[])), publish_time: Some(1), ..<_>::default() }),
        frame(&GetSchema { topic: topic(), version: Some(vec![0x7f; 8].into()), request: 1 }),
    ]);
    frames
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Random) {
    let at = random.random_range(0..bytes.len());
    match random.random_range(0..8) {
        0 => bytes.insert(at, random.random()),
        1 => drop(bytes.remove(at)),
        2 | 3 => bytes[at] = [0, 0x7f, 0x80, 0xff][random.random_range(0..4)],
        _ => bytes[at] ^= 1 << random.random_range(0..8),
    }
}

/// The numbers of the frames, and whether it ended in an error.
fn parse(bytes: &[u8], mut piece: impl FnMut() -> usize) -> (Vec<u32>, bool) {
    let (mut rest, mut input, mut numbers) = (bytes, BytesMut::new(), Vec::new());
    loop {
        match Frame::take(&mut input) {
            Err(_) => return (numbers, true),
            Ok(None) if rest.is_empty() => return (numbers, false),
            Ok(None) => input.extend(rest.split_off(..piece().min(rest.len())).unwrap()),
            Ok(Some(frame)) => {
                let _ = (frame.command::<Subscribe>(), frame.command::<Acknowledge>(), frame.command::<OpenProducer>());
                if let Ok(Payload { bytes, .. }) = frame.payload() {
                    let mut bytes = &bytes[..];
                    while take_member(&mut bytes, |_, _| ()).is_ok() {}
                }
                numbers.push(frame.number);
            }
        }
    }
}

#[test]
fn the_parser_never_panics_and_finds_the_same_frames_however_the_bytes_arrive() {
    let sound = conversation("t");
    assert_eq!(parse(&sound.concat(), || 1).0.len(), sound.len());
    for seed in rounds(3000) {
        let (mut random, mut bytes) = (Random::seed_from_u64(seed), sound.concat());
        (0..random.random_range(1..6)).for_each(|_| mutate(&mut bytes, &mut random));
        assert_eq!(parse(&bytes, || usize::MAX), parse(&bytes, || random.random_range(1..100)), "seed {seed}");
    }
}

#[tokio::test]
async fn no_conversation_makes_a_task_panic_or_a_connection_hang() {
    thread_local!(static HAS_PANICKED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    // The server's tasks run on this thread, and a panic in one would otherwise only be printed.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.set(true);
        report(panic);
    }));
    let server = Server::start().await;
    for seed in rounds(150) {
        let (mut random, mut client) = (Random::seed_from_u64(seed), server.client().await);
        for (number, mut frame) in conversation(&format!("t{}", seed / 10)).into_iter().enumerate() {
            // Its size stays, or the rest of the conversation would be lost in it.
            if random.random_range(0..4) == 0 {
                let mut body = frame.split_off(4);
                mutate(&mut body, &mut random);
                frame = [&(body.len() as u32).to_be_bytes()[..], &body].concat();
            }
            let _ = client.0.write(&frame).await;
            if number == 0 {
                let _ = tokio::time::timeout(std::time::Duration::from_secs(1), client.0.frame()).await;
            }
        }
        let _ = client.0.send(&CloseConsumer::default()).await;
        while soon(client.0.frame()).await.is_ok_and(|frame| frame.is_some_and(|frame| frame.number != Success::NUMBER))
        {
        }
        assert!(!HAS_PANICKED.get(), "seed {seed}");
    }
    server.shutdown.cancel();
    soon(server.serving).await.unwrap();
    assert!(!HAS_PANICKED.get());
}
