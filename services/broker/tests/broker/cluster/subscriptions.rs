use std::time::Duration;

use esker_broker::{RestoreTarget, restore};
use esker_cold::Bucket;
use esker_replication::Quorum;
use esker_types::subscription::{Ack, SubscriptionSettings};
use esker_types::{Offset, Role};

use super::nodes::*;
use crate::subscriptions::rig::*;
use crate::subscriptions::several_topics::{in_namespace, matching};
use crate::world::*;

#[tokio::test]
async fn acks_counts_and_leases_survive_a_failover_and_a_waiting_consumer_goes_on() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    let second = nodes.add(Role::Broker, "b").await;
    nodes.append(second, "t", records(&["acked", "held", "nacked"])).await;
    let queue = Queue::on(&nodes.broker(second), "t", "s").with(shared()).await;
    let got = queue.take("c", 3).await;
    queue.ack(&got[..1]).await;
    queue.nack(&got[2..], None).await;
    let again = queue.take("c", 3).await;

    let fail_over = async {
        queue.until_consumers(2).await;
        nodes.kill(BROKER).await;
        nodes.append(second, "t", sequenced("p", 0, &["new"])).await;
    };
    assert_eq!(counted(&tokio::join!(queue.gather("waiter", 1), fail_over).0), [("new", 1)]);
    queue.nack(&again, None).await;
    queue.leave("c").await;
    assert_eq!(counted(&queue.take("next", 9).await), [("held", 2), ("nacked", 3)]);
}

#[tokio::test]
async fn an_owner_that_missed_its_replacement_neither_delivers_nor_takes_an_ack() {
    let mut nodes = Nodes::start(1, |settings| settings.patience = Duration::from_secs(2)).await;
    nodes.append(BROKER, "t", records(&["a", "b"])).await;
    let old = Queue::on(&nodes.broker(BROKER), "t", "s").with(shared()).await;
    let held = old.take("c", 1).await;
    nodes.cut_from_metadata(BROKER, true);
    let successor = nodes.add(Role::Broker, "b").await;
    nodes.expire_lease(nodes.id(BROKER)).await;
    until(async || nodes.shard_of(successor, "t").await.owner == Some(nodes.id(successor))).await;
    let new = Queue::on(&nodes.broker(successor), "t", "s");
    new.ack(&new.gather("other", 1).await).await;

    let (taken, acked) = tokio::join!(old.try_take("c", up_to(1)), old.0.ack(Ack::Ids(ids(&held))));
    assert!(taken.is_err() && acked.is_err(), "{taken:?} {acked:?}");
    assert_eq!(new.stats().await.backlog, 1);
}

#[tokio::test]
async fn the_records_of_a_session_whose_broker_dies_go_to_others() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    let edge = nodes.add(Role::Broker, "b").await;
    nodes.append(BROKER, "t", records(&["a"])).await;
    let queue = Queue::on(&nodes.broker(BROKER), "t", "s").with(shared()).await;
    let far = Queue::on(&nodes.broker(edge), "t", "s");
    let mut session = far.0.connect(&consumer("far"), 9).await.unwrap();
    next_of(&mut session, up_to(1)).await;
    nodes.kill(edge).await;
    assert_eq!(counted(&queue.gather("near", 1).await), [("a", 2)]);
}

#[tokio::test]
async fn a_split_keeps_every_subscription_and_dead_letters_cross_shards() {
    let nodes = Nodes::start(1, |_| {}).await;
    let (topics, broker) = (numbered(0..12, 2), nodes.broker(BOOKIES[0]));
    let once = SubscriptionSettings { max_deliveries: Some(Some(1)), ..matching("[0-9]+") };
    for topic in &topics {
        nodes.append(BROKER, topic, records(&[topic, topic])).await;
        let own = Queue::on(&broker, topic, "own").with(shared()).await;
        own.0.ack(Ack::Offsets(vec![Offset(1)])).await.unwrap();
        in_namespace(&broker, topic).with(once.clone()).await;
    }
    let all = in_namespace(&broker, "00");
    let got = all.gather("c", 24).await;
    broker.cluster().unwrap().split(nodes.status(BROKER).await.shards[0].id).await.unwrap();
    nodes.until_settled(BROKER).await;

    all.nack(&got, None).await;
    all.until_backlog(0).await;
    assert_eq!(nodes.read(BROKER, "00-DLQ").await.unwrap().len(), 24);
    for topic in &topics {
        assert_eq!(offsets(&Queue::on(&broker, topic, "own").drain("c").await), [0]);
    }
    let listed = broker.subscriptions(&all.0.name().scope, None, 99).await.unwrap().subscriptions;
    assert_eq!(listed.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), topics);
}

#[tokio::test]
async fn after_a_restore_no_earlier_ack_hits_the_new_record_at_its_offset() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    nodes.append(BROKER, "t", records(&["acked", "open"])).await;
    let queue = Queue::on(&nodes.broker(BROKER), "t", "s").with(shared()).await;
    queue.ack(&queue.take("c", 1).await).await;
    nodes.broker(BROKER).cluster().unwrap().offload().await.unwrap();
    nodes.append(BROKER, "t", records(&["lost"])).await;
    let before = queue.take("c", 9).await;

    nodes.kill(BROKER).await;
    nodes.lose_metadata().await;
    let target = RestoreTarget::Cluster { metadata: nodes.store.clone(), quorum: Quorum::new(3, 2).unwrap() };
    restore(&Bucket::from_store(nodes.bucket.clone(), BUCKET_URL), None, target, drop).await.unwrap();
    let broker = nodes.add_usual_four().await;
    nodes.append(broker, "t", records(&["new"])).await;
    let queue = Queue::on(&nodes.broker(broker), "t", "s");
    assert_eq!(queue.0.ack(Ack::Ids(ids(&before))).await.unwrap().len(), 2);
    assert_eq!(values(&queue.drain("c").await), ["open", "new"]);
}
