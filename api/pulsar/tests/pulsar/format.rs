//! The envelope is stored for ever. Never change a released line of this.

use esker_broker::Append;
use esker_pulsar::wire::*;
use esker_types::{BatchBuilder, Record};

use crate::rig::{Server, publish, topic};

const VERSION_1: [&[u8]; 5] = [
    b"\x01\x02\xed\x72\x5c\xb6\x45\xf4\x73\x84\x1e\x07\x80\x80\x80\x80\x80\x80\x80\x80\x40\x01o",
    b"\x01\x01\x01\x07\x00\x02",
    b"\x01\x04\x01\x07\x01\x02",
    b"\x01\x01\x21\x07\x00\x02\x09\x0a\x00\x10\x00\x18\x00\x6a\x01k",
    b"\x01\x00\x41\x07\x01\x02",
];

fn entries() -> [(Metadata, Vec<u8>); 3] {
    let plain = Metadata { publish_time: 7, ..Metadata::default() };
    let keyed = Metadata {
        key: Some("/w==".into()),
        key_is_base64: Some(true),
        key_is_null: Some(true),
        ordering_key: Some("o".into()),
        event_time: Some(1 << 62),
        ..plain.clone()
    };
    let (batch, mut members) = (Metadata { batch_size: Some(2), ..plain }, Vec::new());
    put_member(Member { sequence_id: Some(1), ..<_>::default() }, b"v", &mut members);
    put_member(Member { key: Some("k".into()), sequence_id: Some(2), ..<_>::default() }, b"v", &mut members);
    let sealed = Metadata { encryption_keys: vec!["k".into()], ..batch.clone() };
    [(keyed, b"v".to_vec()), (batch, members), (sealed, b"v".to_vec())]
}

#[tokio::test]
async fn envelopes_are_written_as_in_version_1() {
    let server = Server::start().await;
    let (mut client, _) = server.producer(<_>::default()).await;
    for (metadata, bytes) in entries() {
        client.write(&publish(&metadata, &bytes)).await;
        client.receipt().await;
    }
    let stored = server.stored().await;
    assert_eq!(Vec::from_iter(stored.iter().flatten().map(|it| it.record.protocol.unwrap())), VERSION_1);
}

#[tokio::test]
async fn envelopes_of_version_1_give_their_entries_back() {
    let (server, mut records) = (Server::start().await, BatchBuilder::default());
    for (protocol, key) in VERSION_1.into_iter().zip([Some(&b"\xff"[..]), None, Some(b"k"), None, None]) {
        records.push(&Record { key, protocol: Some(protocol), ..Record::of_value(b"v") }).unwrap();
    }
    server.broker.append(&topic(), Append { batch: records.finish(), ..<_>::default() }).await.unwrap();
    let mut client = server.consumer(<_>::default()).await;
    for ((metadata, bytes), entry) in entries().into_iter().zip([0, 1, 3]) {
        let (delivery, payload) = client.delivery().await;
        let expected = Metadata { producer_name: "esker".into(), sequence_id: entry, ..metadata };
        assert_eq!((delivery.id.entry, payload.metadata, payload.bytes), (entry as i64, expected, bytes.into()));
    }
}
