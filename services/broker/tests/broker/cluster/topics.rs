use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use esker_types::{ErrorCode, Offset, Role, Timestamp};

use super::nodes::{BROKER, Nodes};
use crate::partitions::{assert_each_once, numbered_by, partition, with_key};
use crate::retention::{hours, retain};
use crate::world::{name, records, until};

#[tokio::test]
async fn an_append_that_only_some_partitions_took_is_completed_by_its_retry_and_never_overtaken() {
    let mut nodes = Nodes::start(2, |settings| settings.patience = Duration::from_secs(2)).await;
    let second = nodes.add(Role::Broker, "b").await;
    until(async || {
        let shards = nodes.status(BROKER).await.shards;
        shards[0].owner != shards[1].owner && shards.iter().all(|shard| shard.activity.is_some())
    })
    .await;
    until(async || partition(&nodes.broker(BROKER), "t", 8).await.is_ok()).await;
    let owns_parent = nodes.shard_of(BROKER, "t").await.owner == Some(nodes.id(BROKER));
    let (survivor, victim) = if owns_parent { (BROKER, second) } else { (second, BROKER) };
    nodes.append(victim, "t", numbered_by("p", 0..20)).await;

    // With nobody to take the victim's shard, its partitions refuse.
    nodes.cut_from_metadata(survivor, true);
    nodes.kill(victim).await;
    let (broker, t) = (nodes.broker(survivor), name("t"));
    let (numbered, keyed) =
        tokio::join!(broker.append(&t, numbered_by("p", 20..60)), broker.append(&t, with_key("k", 100..140)));
    assert_eq!([numbered, keyed].map(|outcome| outcome.unwrap_err().code), [ErrorCode::OutcomeUnknown; 2]);
    assert_eq!(broker.append(&t, numbered_by("p", 60..100)).await.unwrap_err().code, ErrorCode::SequenceGap);

    nodes.cut_from_metadata(survivor, false);
    let third = nodes.add(Role::Broker, "c").await;
    until(async || partition(&nodes.broker(survivor), "t", 11).await.is_ok()).await;
    for retry in [numbered_by("p", 20..70), with_key("k", 100..140)] {
        let duplicates = nodes.append(third, "t", retry).await.duplicates;
        assert!(duplicates > 0, "no partition had taken its part");
    }
    nodes.append(survivor, "t", numbered_by("p", 60..100)).await;
    until(async || nodes.read(third, "t").await.map(|values| assert_each_once(values, 140)).is_ok()).await;
}

#[tokio::test]
async fn retention_and_partitions_go_on_in_both_halves_of_a_split() {
    let shift = Arc::new(AtomicI64::new(0));
    let clock = shift.clone();
    let clock = Arc::new(move || Timestamp(Timestamp::now().0 + clock.load(Ordering::SeqCst)));
    let nodes = Nodes::start(1, |settings| settings.clock = clock).await;
    let broker = nodes.broker(BROKER);
    partition(&broker, "t", 8).await.unwrap();
    retain(&broker, "t", hours(1)).await;
    nodes.append(BROKER, "t", numbered_by("p", 0..40)).await;
    nodes.append(BROKER, "t", records(&["40"])).await;
    broker.cluster().unwrap().split(nodes.shard_of(BROKER, "t").await.id).await.unwrap();

    assert_eq!(nodes.append(BROKER, "t", numbered_by("p", 0..40)).await.duplicates, 40);
    shift.store(3_600_000_000, Ordering::SeqCst);
    until(async || broker.describe(&name("t")).await.is_ok_and(|info| info.start_offset == Offset(41))).await;
}
