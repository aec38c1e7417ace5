//! The Rust client's producer, against a real server behind a proxy that loses answers.

use std::time::Duration;

use esker_client::types::{ConfigChange, TopicConfig};
use esker_client::{Client, ProducerOptions, ReadOptions, Record, TopicName};
use esker_components::{Fault, Proxy};
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio::net::TcpSocket;

use crate::commands::Site;

/// A client whose first URL is dead, and whose second leads through the proxy.
pub struct Detour {
    pub client: Client,
    pub proxy: Proxy,
    _dead: TcpSocket,
}

impl Detour {
    pub async fn to(site: &Site) -> Self {
        let proxy = Proxy::start(site.server.url().trim_start_matches("http://")).await;
        let dead = TcpSocket::new_v4().unwrap();
        dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let client = Client::new([dead.local_addr().unwrap().to_string(), proxy.address().to_owned()]).unwrap();
        Self { client: client.with_retry_deadline(Duration::from_secs(120)), proxy, _dead: dead }
    }

    /// The server carries out the next request whose path ends so, and its answer is lost.
    pub fn lose_next(&self, ending: &'static str) {
        let mut fault = Some(Fault::LoseReply);
        self.proxy
            .inject(move |request| fault.take_if(|_| request.uri.path().ends_with(ending)).unwrap_or(Fault::None));
    }
}

#[tokio::test]
async fn lost_answers_store_no_record_twice_and_each_learns_its_place() {
    let site = Site::start().await;
    let Detour { client, proxy, _dead } = Detour::to(&site).await;
    for (name, partitions) in [("plain", None), ("split", Some(3))] {
        let topic: TopicName = name.parse().unwrap();
        client
            .configure(&topic, ConfigChange::Replace(TopicConfig { partitions, ..Default::default() }))
            .await
            .unwrap();
        let mut faults = [Fault::LoseReply, Fault::CutBody, Fault::None].into_iter().cycle();
        proxy.inject(move |request| if request.method == "POST" { faults.next().unwrap() } else { Fault::None });

        let producer = client.producer(&topic, ProducerOptions { batch_records: 40, ..Default::default() }).unwrap();
        let mut pending = Vec::new();
        for number in 0..200u8 {
            let key = [number % 7];
            let key = (number % 2 == 0).then_some(&key[..]);
            pending.push(producer.send(Record { key, ..Record::of_value(&[number]) }).await.unwrap());
        }
        producer.close().await.unwrap();
        assert!(proxy.faults() >= 10);

        let places = try_join_all(pending).await.unwrap();
        let mut told: Vec<_> = (0u8..).zip(places).map(|(number, at)| (at.partition, at.offset, number)).collect();
        let (mut found, mut batches) = (Vec::new(), client.read_partitioned(&topic, ReadOptions::default()));
        while let Some((partition, batch)) = batches.try_next().await.unwrap() {
            found.extend(batch.iter().map(|stored| (partition, stored.offset, stored.record.value.unwrap()[0])));
        }
        told.sort_by_key(|(partition, ..)| *partition);
        found.sort();
        assert_eq!(told, found);
    }
}
