use esker_pulsar::wire::*;
use esker_types::schema::{SchemaDefinition, SchemaType};
use esker_types::{ConfigChange, TopicConfig};

use crate::rig::{Server, batch, single, soon, topic};

/// Sends each value with its id and time, reconnects as an unnamed producer does, and sends the others.
async fn stored_after_reconnecting(first: &[(u64, u64, &str)], second: &[(u64, u64, &str)]) -> String {
    let (server, mut asked) = (Server::start().await, OpenProducer::default());
    for messages in [first, second] {
        let (mut client, opened) = server.producer(asked).await;
        for &(sequence_id, time, value) in messages {
            client.write(&single(sequence_id, time, value)).await;
            client.receipt().await;
        }
        asked = OpenProducer {
            name: Some(opened.name),
            is_named_by_user: Some(false),
            reconnections: Some(1),
            ..<_>::default()
        };
    }
    server.values().await.concat()
}

#[tokio::test]
async fn only_what_was_stored_before_a_reconnection_is_taken_for_a_repeat() {
    let sent = [(0, 5, "a"), (1, 5, "b")];
    assert_eq!(stored_after_reconnecting(&sent, &[(0, 5, "a"), (1, 5, "b"), (2, 5, "c"), (1, 5, "d")]).await, "abcd");
    assert_eq!(stored_after_reconnecting(&sent, &[(0, 6, "c")]).await, "abc");
    assert_eq!(stored_after_reconnecting(&[(9, 5, "a"), (7, 5, "b")], &[(3, 5, "c")]).await, "abc");
}

#[tokio::test]
async fn a_batch_that_is_partly_new_is_stored() {
    let server = Server::start().await;
    let (mut client, _) = server.producer(OpenProducer { name: Some("p".into()), ..<_>::default() }).await;
    client.write(&[batch(0, &["a", "b"]), batch(0, &["a", "b"]), batch(1, &["b", "c"])].concat()).await;
    assert_eq!([client.receipt().await, client.receipt().await, client.receipt().await], [0, -1, 2]);
}

#[tokio::test]
async fn an_append_of_a_replaced_connection_stores_nothing_behind_its_successors() {
    let server = Server::start().await;
    let (mut old, opened) = server.producer(<_>::default()).await;
    let again = OpenProducer { name: Some(opened.name), is_named_by_user: Some(false), ..<_>::default() };
    let (mut new, _) = server.producer(again).await;
    new.write(&single(0, 0, "once")).await;
    new.receipt().await;
    old.write(&single(0, 0, "once")).await;
    old.expect::<CloseProducer>().await;
    assert_eq!(server.values().await, ["once"]);
}

#[tokio::test]
async fn of_entries_that_arrive_together_only_those_that_break_the_schema_fail() {
    let server = Server::start().await;
    server
        .broker
        .set_schema(&topic(), SchemaDefinition::new(SchemaType::Json, r#"{"type":"number"}"#), None)
        .await
        .unwrap();
    server
        .broker
        .configure(&topic(), ConfigChange::Merge(TopicConfig { validate: Some(true), ..<_>::default() }))
        .await
        .unwrap();
    let (mut client, _) = server.producer(<_>::default()).await;
    client.write(&[single(0, 0, "1"), batch(1, &["2", "x"]), single(3, 0, "3")].concat()).await;
    assert_eq!(client.receipt().await, 0);
    assert!(client.expect::<PublishFailed>().await.message.contains("record 2 does not fit"));
    assert_eq!(client.receipt().await, 1);
}

#[tokio::test]
async fn a_schema_is_created_once_and_comes_back_as_it_was_given() {
    let server = Server::start().await;
    let mut client = server.client().await;
    let record =
        r#"{"type":"record","name":"R","namespace":"a.B$","fields":[{"name":"n","type":"int","default":null}]}"#;
    for (topic, kind, data) in
        [("avro", 4, record), ("json", 2, record), ("int", 8, ""), ("pair", 15, "\0\0\0\0\0\0\0\0")]
    {
        let schema = Schema { kind, data: data.into(), properties: vec![Property::default()], ..<_>::default() };
        let asked = GetOrCreateSchema { topic: topic.into(), schema: schema.clone(), request: 1 };
        for _ in 0..2 {
            let registered: SchemaRegistered = client.ask(&asked).await;
            assert_eq!((registered.message, registered.version), (None, Some(vec![0; 8].into())));
        }
        assert_eq!(
            client.ask::<SchemaFound>(&GetSchema { topic: topic.into(), ..<_>::default() }).await.schema,
            Some(schema)
        );
        let refused: SchemaRegistered =
            client.ask(&GetOrCreateSchema { schema: Schema { kind: 9, ..<_>::default() }, ..asked }).await;
        assert_eq!(refused.error, Some(ServerError::IncompatibleSchema as i32));
    }
}

#[tokio::test]
async fn at_shutdown_every_stored_message_has_had_its_receipt() {
    let server = Server::start().await;
    let (mut client, _) = server.producer(<_>::default()).await;
    client.write(&(0..2000).flat_map(|number| single(number, 0, "x")).collect::<Vec<_>>()).await;
    client.receipt().await;
    server.shutdown.cancel();
    let mut receipts = 1;
    while let Some(frame) = soon(client.0.frame()).await.unwrap() {
        receipts += usize::from(frame.number == Receipt::NUMBER);
    }
    assert_eq!(server.values().await.len(), receipts);
    soon(server.serving).await.unwrap();
}
