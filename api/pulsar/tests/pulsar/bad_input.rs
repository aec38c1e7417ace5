use std::time::Duration;

use esker_loadtests::PulsarSocket;
use esker_pulsar::Options;
use esker_pulsar::wire::*;
use esker_types::limits::{self, MIB};

use crate::rig::{Client, Server, batch, publish, single, soon};

#[tokio::test]
async fn a_bad_message_fails_alone_and_says_why() {
    let server = Server::start().await;
    let (mut client, _) = server.producer(<_>::default()).await;
    let compressed = |codec, size: usize| Metadata {
        compression: Some(codec),
        uncompressed_size: Some(size as u32),
        ..<_>::default()
    };
    let batched = |size| Metadata { batch_size: Some(size), ..<_>::default() };
    let (zeros, two) = (vec![0; 64 * MIB], PulsarSocket::batch(0, [&b"a"[..], b"b"]));
    let (zstd, snappy) =
        (zstd::bulk::compress(&zeros, 1).unwrap(), snap::raw::Encoder::new().compress_vec(&zeros[..MIB]).unwrap());
    let lz4 = lz4::block::compress(&zeros, None, false).unwrap();
    let mut zlib = Vec::with_capacity(MIB);
    flate2::Compress::new(<_>::default(), true)
        .compress_vec(&zeros[..MIB], &mut zlib, flate2::FlushCompress::Sync)
        .unwrap();
    let mut flipped = single(0, 0, "x");
    *flipped.last_mut().unwrap() ^= 1;
    let properties = vec![Property::default(); 2 * limits::PULSAR_PROPERTIES];
    let cases = [
        (flipped, ServerError::Checksum, "checksum"),
        (publish(&compressed(3, zeros.len()), &zstd), ServerError::NotAllowed, "once it is decompressed"),
        (publish(&compressed(1, 100), &lz4), ServerError::NotAllowed, "does not decompress"),
        (publish(&compressed(2, 100), &zlib), ServerError::NotAllowed, "does not decompress"),
        (publish(&compressed(3, 100), &zstd), ServerError::NotAllowed, "does not decompress"),
        (publish(&compressed(4, 100), &snappy), ServerError::NotAllowed, "does not decompress"),
        (publish(&compressed(9, 1), b"x"), ServerError::NotAllowed, "compression 9"),
        (publish(&batched(3), &two), ServerError::NotAllowed, "fewer bytes"),
        (publish(&batched(1), &two), ServerError::NotAllowed, "more bytes"),
        (publish(&batched(-1), &two), ServerError::NotAllowed, "not -1"),
        (
            publish(&Metadata { encryption_keys: vec!["k".into()], ..batched(i32::MAX) }, b""),
            ServerError::NotAllowed,
            "100000",
        ),
        (publish(&Metadata { properties, ..<_>::default() }, b""), ServerError::NotAllowed, "properties"),
        (publish(&Metadata { transaction: Some(1), ..<_>::default() }, b""), ServerError::NotAllowed, "no transaction"),
    ];
    for (entry, (frame, error, cause)) in (0..).zip(cases) {
        client.write(&[frame, single(entry + 1, 0, "good")].concat()).await;
        let failed: PublishFailed = client.expect().await;
        assert!(failed.error == error as i32 && failed.message.contains(cause), "{cause}: {failed:?}");
        assert_eq!(client.receipt().await, entry as i64);
    }
    // Java's client never finishes its zlib stream.
    client.write(&publish(&compressed(2, MIB), &zlib)).await;
    client.receipt().await;
    assert_eq!(server.values().await.pop().unwrap().len(), MIB);
}

#[tokio::test]
async fn a_frame_that_cannot_be_read_ends_its_own_connection_only() {
    let server = Server::start().await;
    let (mut bystander, _) = server.producer(<_>::default()).await;
    let mut not_text = Vec::new();
    encode_as(Lookup::NUMBER, &Property { name: vec![0xff].into(), ..<_>::default() }, &mut not_text);
    for (bytes, cause) in [
        (&[0xff; 4][..], "over the limit"),
        (&[0, 0, 0, 4, 0, 0, 0, 9], "longer than its frame"),
        (&[0, 0, 0, 4, 0, 0, 0, 0], "no type"),
        (&not_text, "cannot be read"),
    ] {
        let mut client = server.client().await;
        client.write(bytes).await;
        assert!(client.is_dropped().await.contains(cause), "{cause}");
    }
    let mut rude = Client(PulsarSocket::open(server.address).await.unwrap());
    rude.send(&Ping {}).await;
    assert!(rude.is_dropped().await.contains("must be Connect"));
    bystander.write(&batch(0, &["a"])).await;
    assert_eq!(bystander.receipt().await, 0);
}

#[tokio::test]
async fn every_command_that_expects_an_answer_gets_one() {
    let server = Server::start().await;
    let mut client = server.client().await;
    for (number, answer) in [(50, 51), (52, 53), (54, 55), (56, 57), (58, 14), (60, 14), (62, 63), (64, 14), (999, 14)]
    {
        let mut frame = Vec::new();
        encode_as(number, &Success { request: 7 }, &mut frame);
        client.write(&frame).await;
        let frame = soon(client.0.frame()).await.unwrap().unwrap();
        assert_eq!((frame.number, frame.first_number()), (answer, Some(7)));
    }
    let absent = ServerError::ConsumerNotFound as i32;
    assert_eq!(client.ask::<Failure>(&Seek::default()).await.error, absent);
    assert_eq!(client.ask::<Failure>(&GetLastId::default()).await.error, absent);
    assert_eq!(client.ask::<Failure>(&Unsubscribe::default()).await.error, absent);
    assert_eq!(client.ask::<ConsumerStats>(&GetConsumerStats::default()).await.error, Some(absent));
    assert_eq!(
        client.ask::<Acknowledged>(&Acknowledge { request: Some(1), ..<_>::default() }).await.error,
        Some(absent)
    );
    client.ask::<Success>(&CloseConsumer::default()).await;
    client.ask::<Success>(&CloseProducer::default()).await;

    let (bad, missing) = (Some(ServerError::InvalidTopicName as i32), Some(ServerError::TopicNotFound as i32));
    assert_eq!(client.ask::<LookedUp>(&Lookup { topic: "queue://a/b/c".into(), request: 1 }).await.error, bad);
    assert_eq!(Some(client.ask::<Failure>(&OpenProducer { topic: "a/b".into(), ..<_>::default() }).await.error), bad);
    let asked = GetPartitions { topic: "t".into(), request: 1, may_create: Some(false) };
    assert_eq!(client.ask::<Partitions>(&asked).await.error, missing);
    assert_eq!(client.ask::<SchemaFound>(&GetSchema { topic: "t".into(), ..<_>::default() }).await.error, missing);
    let asked = Subscribe { topic: "t".into(), may_create_topic: Some(false), ..<_>::default() };
    assert_eq!(Some(client.ask::<Failure>(&asked).await.error), missing);
    client.ask::<Pong>(&Ping {}).await;
}

#[tokio::test]
async fn a_client_that_answers_no_ping_is_dropped_and_its_subscription_is_free() {
    let server = Server::with(Options { keep_alive: Duration::from_millis(500), ..<_>::default() }).await;
    let mut silent = server.consumer(<_>::default()).await;
    for answers in [true, true, false] {
        assert_eq!(soon(silent.0.frame()).await.unwrap().unwrap().number, Ping::NUMBER);
        if answers {
            silent.send(&Pong {}).await;
        }
    }
    assert!(silent.is_dropped().await.contains("silent"));
    server.consumer(<_>::default()).await;
}
