use esker_cold::FileKind;
use esker_types::{ConfigChange, Role, TopicConfig};

use super::nodes::{BROKER, Nodes};
use crate::schema_columns::{counts, parts, set_avro};
use crate::schemas::{NUMBER, set, validating, violator};
use crate::world::{name, records, until};

async fn two_brokers_with_a_shard_each() -> (Nodes, usize) {
    let mut nodes = Nodes::start(2, |_| {}).await;
    let second = nodes.add(Role::Broker, "b").await;
    until(async || {
        let shards = nodes.status(BROKER).await.shards;
        shards[0].owner != shards[1].owner && shards.iter().all(|shard| shard.activity.is_some())
    })
    .await;
    (nodes, second)
}

#[tokio::test]
async fn every_broker_validates_with_the_latest_schema() {
    let (nodes, second) = two_brokers_with_a_shard_each().await;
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

#[tokio::test]
async fn a_partition_gets_the_columns_of_a_parent_on_another_broker() {
    let (nodes, second) = two_brokers_with_a_shard_each().await;
    let config = TopicConfig { partitions: Some(8), ..TopicConfig::default() };
    nodes.broker(BROKER).configure(&name("t"), ConfigChange::Replace(config)).await.unwrap();
    set_avro(&nodes.broker(BROKER), "t", "n").await;
    let home = nodes.shard_of(BROKER, "t").await;
    let mut partitions = (0..8).map(|number| format!("t-partition-{number}"));
    let partition = partitions.find(|partition| !home.slots.contains(&name(partition).slot())).unwrap();

    let broker = nodes.broker(second);
    nodes.append(second, &partition, records(&vec![[2]; 100_000])).await;
    until(async || broker.offload(&name(&partition)).await.is_ok()).await;
    let part = parts(&broker, &partition).await.remove(0);
    assert!(part.cold.iter().all(|run| run.kind == FileKind::Typed));
    assert_eq!(counts(&part).await, ["n 100000"]);
}
