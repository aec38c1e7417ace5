//! A server, and a connection with one producer and one consumer on its topic `t`.

use std::net::SocketAddr;
use std::time::Duration;

use esker_broker::{Broker, Budget, Node, NodeConfig};
use esker_loadtests::PulsarSocket;
use esker_pulsar::wire::*;
use esker_pulsar::{Options, Pulsar};
use esker_types::{Batch, Position, TopicName};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub struct Server {
    pub address: SocketAddr,
    pub broker: Broker,
    pub shutdown: CancellationToken,
    pub serving: JoinHandle<()>,
    _node: (Node, TempDir),
}

pub fn topic() -> TopicName {
    "t".parse().unwrap()
}

impl Server {
    pub async fn start() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn with(options: Options) -> Self {
        let directory = TempDir::new().unwrap();
        let node = Node::standalone(NodeConfig::new(directory.path())).await.unwrap();
        let (listener, shutdown) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), CancellationToken::new());
        let (address, broker) = (listener.local_addr().unwrap(), node.broker());
        let serving = tokio::spawn(Pulsar::new(broker.clone(), listener, options, shutdown.clone()).unwrap().serve());
        Self { address, broker, shutdown, serving, _node: (node, directory) }
    }

    pub async fn client(&self) -> Client {
        Client(PulsarSocket::connect(self.address).await.unwrap())
    }

    pub async fn producer(&self, asked: OpenProducer) -> (Client, ProducerOpened) {
        let mut client = self.client().await;
        let opened = client.ask(&OpenProducer { topic: "t".into(), ..asked }).await;
        (client, opened)
    }

    /// From the earliest record, with many permits.
    pub async fn consumer(&self, asked: Subscribe) -> Client {
        let mut client = self.client().await;
        let asked = Subscribe { topic: "t".into(), subscription: "s".into(), starts_at_earliest: Some(true), ..asked };
        client.ask::<Success>(&asked).await;
        client.send(&Flow { consumer: 0, permits: 1000 }).await;
        client
    }

    /// With batches of three.
    pub async fn fill(&self, batches: u64) {
        let (mut client, _) = self.producer(<_>::default()).await;
        for first in (0..batches).map(|batch| 3 * batch) {
            client.write(&batch(first, &["a", "b", "c"])).await;
            assert_eq!(client.receipt().await, first as i64);
        }
    }

    pub async fn stored(&self) -> Vec<Batch> {
        let (mut cursor, mut all) = (self.broker.cursor(&topic(), Position::Earliest, None).await.unwrap(), Vec::new());
        while let Some(batch) = cursor.next(Budget { records: usize::MAX, bytes: usize::MAX }).await.unwrap() {
            all.push(batch);
        }
        all
    }

    pub async fn values(&self) -> Vec<String> {
        let stored = self.stored().await;
        stored.iter().flatten().map(|it| String::from_utf8_lossy(it.record.value.unwrap()).into_owned()).collect()
    }
}

pub struct Client(pub PulsarSocket);

/// Only reached when a test is about to fail.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("no answer")
}

impl Client {
    pub async fn send(&mut self, command: &impl Command) {
        self.0.send(command).await.unwrap();
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes).await.unwrap();
    }

    pub async fn expect<C: Command>(&mut self) -> C {
        soon(self.0.expect()).await.unwrap()
    }

    pub async fn ask<C: Command>(&mut self, command: &impl Command) -> C {
        self.send(command).await;
        self.expect().await
    }

    pub async fn receipt(&mut self) -> i64 {
        self.expect::<Receipt>().await.id.unwrap().entry
    }

    pub async fn delivery(&mut self) -> (Delivery, Payload) {
        let frame = soon(self.0.expect_frame::<Delivery>()).await.unwrap();
        (frame.command().unwrap(), frame.payload().unwrap())
    }

    pub async fn entries(&mut self, count: usize) -> Vec<i64> {
        let mut entries = Vec::new();
        for _ in 0..count {
            entries.push(self.delivery().await.0.id.entry);
        }
        entries
    }

    /// Gives the reason.
    pub async fn is_dropped(&mut self) -> String {
        let reason = self.expect::<Failure>().await.message;
        assert!(soon(self.0.frame()).await.unwrap().is_none());
        reason
    }
}

pub fn publish(metadata: &Metadata, bytes: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    encode_with_payload(&Publish { sequence_id: metadata.sequence_id, ..<_>::default() }, metadata, bytes, &mut frame);
    frame
}

pub fn single(sequence_id: u64, publish_time: u64, value: &str) -> Vec<u8> {
    publish(&Metadata { sequence_id, publish_time, ..<_>::default() }, value.as_bytes())
}

pub fn batch(sequence_id: u64, values: &[&str]) -> Vec<u8> {
    let metadata = Metadata { sequence_id, batch_size: Some(values.len() as i32), ..<_>::default() };
    publish(&metadata, &PulsarSocket::batch(sequence_id, values.iter().map(|value| value.as_bytes())))
}

pub fn id(entry: i64, unacked: &[i64]) -> MessageId {
    MessageId { entry, unacked: unacked.to_vec(), ..MessageId::default() }
}
