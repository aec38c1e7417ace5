use esker_types::Role;

use super::nodes::{BROKER, Nodes};
use crate::schemas::{NUMBER, set, validating, violator};
use crate::world::{name, records, until};

#[tokio::test]
async fn every_broker_validates_with_the_latest_schema() {
    let mut nodes = Nodes::start(2, |_| {}).await;
    let second = nodes.add(Role::Broker, "b").await;
    until(async || {
        let shards = nodes.status(BROKER).await.shards;
        shards[0].owner != shards[1].owner && shards.iter().all(|shard| shard.activity.is_some())
    })
    .await;
    validating(&nodes.broker(BROKER), "t", Some(4), NUMBER).await;
    let topics = ["t", "t-partition-0", "t-partition-1", "t-partition-2", "t-partition-3"];
    let ways = || topics.into_iter().flat_map(|topic| [BROKER, second].map(|via| (nodes.broker(via), topic)));
    for (broker, topic) in ways() {
        assert_eq!(violator(&broker, topic, records(&["1", "null"])).await, 2.into());
    }
    set(&nodes.broker(second), "t", "{}", None).await.unwrap();
    for (broker, topic) in ways() {
        broker.append(&name(topic), records(&["null"])).await.unwrap();
    }
    assert_eq!(nodes.read(BROKER, "t").await.unwrap(), ["null"; 10]);
}
