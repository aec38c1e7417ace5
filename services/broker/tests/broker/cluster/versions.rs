use esker_broker::{Broker, RestoreTarget, restore};
use esker_cold::Bucket;
use esker_replication::Quorum;
use esker_types::Role;
use futures::future::join_all;

use super::nodes::*;
use crate::versions::{create, current_version, expecting, history};
use crate::world::*;

/// Wins `count` versions of the key, retrying as a client would, and gives them.
async fn win(broker: &Broker, writer: usize, count: usize) -> Vec<u64> {
    let (mut won, mut known) = (Vec::new(), 0);
    until(async || {
        let mut append = expecting(&[("a", known)]);
        append.idempotency_key = Some(format!("{writer}-{known}").parse().unwrap());
        match broker.append(&name("t"), append).await {
            Ok(answer) => {
                known += 1;
                assert_eq!(answer.key_versions, [Some(known)]);
                won.push(known);
            }
            Err(error) if error.code.retryable() => {}
            Err(error) => known = current_version(&error),
        }
        won.len() == count
    })
    .await;
    won
}

#[tokio::test]
async fn writers_that_race_through_a_failover_win_each_version_once() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    let second = nodes.add(Role::Broker, "b").await;
    let via = nodes.broker(second);
    create(&via, "t", None).await;
    assert_eq!(nodes.shard_of(second, "t").await.owner, Some(nodes.id(BROKER)));
    let fail = async {
        until(async || via.describe(&name("t")).await.unwrap().end_offset.0 >= 3).await;
        nodes.kill(BROKER).await;
    };
    let (won, ()) = tokio::join!(join_all((0..4).map(|writer| win(&via, writer, 15))), fail);
    let mut won = won.concat();
    won.sort();
    assert_eq!(won, (1..=60).collect::<Vec<_>>());
    assert_eq!(history(&via, "t", "a", 0).await.unwrap(), won);
}

#[tokio::test]
async fn versions_follow_a_split_and_a_restore_takes_them_back_with_the_records() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    let topics = numbered(0..8, 2);
    for topic in &topics {
        create(&nodes.broker(BROKER), topic, None).await;
        nodes.append(BROKER, topic, expecting(&[("a", 0)])).await;
    }
    let cluster = nodes.broker(BROKER).cluster().unwrap();
    cluster.split(cluster.status().await.shards[0].id).await.unwrap();
    nodes.until_settled(BROKER).await;
    for topic in &topics {
        nodes.append(BROKER, topic, expecting(&[("a", 1)])).await;
    }
    cluster.offload().await.unwrap();
    nodes.append(BROKER, &topics[0], expecting(&[("a", 2)])).await;

    nodes.kill(BROKER).await;
    nodes.lose_metadata().await;
    let target = RestoreTarget::Cluster { metadata: nodes.store.clone(), quorum: Quorum::new(3, 2).unwrap() };
    restore(&Bucket::from_store(nodes.bucket.clone(), BUCKET_URL), None, target, drop).await.unwrap();
    let broker = nodes.add_usual_four().await;
    for topic in &topics {
        nodes.append(broker, topic, expecting(&[("a", 2)])).await;
        assert_eq!(history(&nodes.broker(broker), topic, "a", 0).await.unwrap(), [1, 2, 3]);
    }
}
