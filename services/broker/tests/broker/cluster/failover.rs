use std::time::Duration;

use esker_bookie::SimDisk;
use esker_cold::{FaultyStore, Operation};
use esker_types::{ErrorCode, NodeState, Offset, Position, Role};

use super::nodes::*;
use crate::world::*;

#[tokio::test]
async fn any_node_answers_in_order_and_offload_never_passes_through_the_broker() {
    let nodes = Nodes::start(2, |_| {}).await;
    nodes.machines[BROKER].bucket.only_paths(".parquet");
    let puts_before = nodes.machines[BROKER].bucket.requests(Operation::Put);
    let (values, via) = (numbered(0..100, 10), nodes.broker(BOOKIES[0]));
    let mut pending = Vec::new();
    for (sequence, value) in values.iter().enumerate() {
        pending.push(via.submit(&name("t"), sequenced("p", sequence as u64, &[value])).await.unwrap());
    }
    futures::future::try_join_all(pending).await.unwrap();
    assert_eq!(nodes.read(BOOKIES[1], "t").await.unwrap(), values);
    assert_eq!(via.append(&name("t"), sequenced("p", 200, &["x"])).await.unwrap_err().code, ErrorCode::SequenceGap);

    assert_eq!(via.offload(&name("t")).await.unwrap().offloaded_offset, Offset(100));
    assert_eq!(nodes.read(BOOKIES[2], "t").await.unwrap(), values);
    assert_eq!(nodes.machines[BROKER].bucket.requests(Operation::Put), puts_before);
}

#[tokio::test]
async fn a_retry_across_a_failover_stores_only_what_is_new_and_a_follower_goes_on() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    let second = nodes.add(Role::Broker, "b").await;
    nodes.append(second, "t", sequenced("p", 0, &["a", "b"])).await;
    let mut follower = nodes.broker(second).cursor(&name("t"), Position::Latest, None).await.unwrap();
    assert_eq!(nodes.shard_of(second, "t").await.owner, Some(nodes.id(BROKER)));

    let write = async {
        nodes.kill(BOOKIES[0]).await;
        nodes.kill(BROKER).await;
        nodes.append(second, "t", sequenced("p", 1, &["b", "c"])).await
    };
    let (waited, appended) = tokio::join!(follower.wait(), write);
    assert_eq!((waited, appended.duplicates), (Ok(()), 1));
    assert_eq!(drain(&mut follower).await.unwrap(), ["c"]);
    assert_eq!(nodes.read(second, "t").await.unwrap(), ["a", "b", "c"]);
}

#[tokio::test]
async fn an_owner_that_missed_its_own_replacement_can_neither_write_commit_nor_answer() {
    let mut nodes = Nodes::start(1, |settings| settings.patience = Duration::from_secs(2)).await;
    // The old owner is held between uploading a file and committing it.
    nodes.bucket.only_paths(".parquet");
    nodes.bucket.pause();
    let values = numbered(0..300, 1000);
    nodes.append(BROKER, "t", records(&values)).await;
    until(async || nodes.bucket.held_requests() > 0).await;
    nodes.machines[BROKER].bucket.pause();
    nodes.cut_from_metadata(BROKER, true);
    nodes.bucket.heal();

    let successor = nodes.add(Role::Broker, "b").await;
    nodes.expire_lease(nodes.id(BROKER)).await;
    until(async || nodes.shard_of(successor, "t").await.owner == Some(nodes.id(successor))).await;
    nodes.append(successor, "t", records(&["new"])).await;
    let end = nodes.broker(successor).offload(&name("t")).await.unwrap().end_offset;
    let files = nodes.broker(successor).files(&name("t")).await.unwrap().files;

    nodes.machines[BROKER].bucket.heal();
    let old = nodes.broker(BROKER);
    assert!(old.append(&name("t"), records(&["stale"])).await.is_err());
    assert!(old.delete(&name("t")).await.is_err());
    assert_eq!(old.describe(&name("t")).await.unwrap_err().code, ErrorCode::Unavailable);

    nodes.cut_from_metadata(BROKER, false);
    until(async || old.describe(&name("t")).await.is_ok_and(|info| info.end_offset == end)).await;
    nodes.kill(successor).await;
    nodes.until_settled(BROKER).await;
    assert_eq!(old.files(&name("t")).await.unwrap().files, files);
    assert!(nodes.read(BROKER, "t").await.unwrap() == [&values[..], &["new".into()]].concat());
}

#[tokio::test]
async fn writes_and_reads_outlast_every_lease_while_the_metadata_store_is_away() {
    let mut nodes = Nodes::start(1, |settings| settings.segment_size = 20_000).await;
    let second = nodes.add(Role::Broker, "b").await;
    nodes.until_settled(second).await;
    (0..=second).for_each(|node| nodes.cut_from_metadata(node, true));
    // Its writes now go through the bookies twice: it has had to prove that it still owns the shard.
    let append_count = |nodes: &Nodes| metric_of(nodes.node(BROKER), "append_seconds_count");
    until(async || {
        let before = append_count(&nodes);
        nodes.broker(second).append(&name("probe"), records(&["x"])).await.unwrap();
        append_count(&nodes) == before + 2
    })
    .await;
    let values = numbered(0..60, 1000);
    for chunk in values.chunks(10) {
        nodes.broker(second).append(&name("t"), records(chunk)).await.unwrap();
    }
    assert!(nodes.read(second, "t").await.unwrap() == values);
    assert!(nodes.status(second).await.stale);

    (0..=second).for_each(|node| nodes.cut_from_metadata(node, false));
    until(async || nodes.broker(second).describe(&name("t")).await.unwrap().offloaded_offset == Offset(60)).await;
}

#[tokio::test]
async fn with_the_bucket_down_a_lost_copy_is_made_again_on_another_bookie() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    nodes.bucket.only_paths(".parquet");
    nodes.bucket.set_outage(true);
    let values = numbered(0..100, 100);
    for chunk in values.chunks(5) {
        nodes.append(BROKER, "t", records(chunk)).await;
    }
    // Each in turn comes back empty, until none of the bookies that acknowledged the records is left.
    for bookie in BOOKIES {
        let lost = nodes.id(bookie);
        nodes.kill(bookie).await;
        assert!(nodes.shard_of(BROKER, "t").await.under_replicated > 0);
        nodes.machines[bookie].disk = SimDisk::new(99);
        nodes.boot(bookie).await.unwrap();
        assert_ne!(nodes.id(bookie), lost);
        until(async || nodes.shard_of(BROKER, "t").await.under_replicated == 0).await;
    }
    nodes.kill(BROKER).await;
    nodes.boot(BROKER).await.unwrap();
    nodes.until_settled(BROKER).await;
    assert_eq!(nodes.read(BROKER, "t").await.unwrap(), values);

    nodes.bucket.heal();
    until(async || nodes.broker(BROKER).offload(&name("t")).await.is_ok()).await;
    assert_eq!(nodes.read(BROKER, "t").await.unwrap(), values);
}

#[tokio::test]
async fn without_an_ack_quorum_writes_are_refused_and_resume_when_a_bookie_returns() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    nodes.append(BROKER, "t", records(&["a"])).await;
    nodes.kill(BOOKIES[0]).await;
    nodes.kill(BOOKIES[1]).await;
    let error = nodes.broker(BROKER).append(&name("t"), records(&["refused"])).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::Unavailable, "{error}");
    assert_eq!(nodes.status(BROKER).await.nodes.iter().filter(|node| node.state == NodeState::Down).count(), 2);

    nodes.boot(BOOKIES[1]).await.unwrap();
    assert_eq!(nodes.append(BROKER, "t", records(&["b"])).await.first_offset, Some(Offset(1)));
    assert_eq!(nodes.read(BROKER, "t").await.unwrap(), ["a", "b"]);
}

#[tokio::test]
async fn a_bookie_starts_during_an_outage_but_never_offloads_to_a_bucket_that_proves_wrong() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    let wrong = std::sync::Arc::new(FaultyStore::new(std::sync::Arc::new(object_store::memory::InMemory::new())));
    wrong.set_outage(true);
    for bookie in BOOKIES {
        nodes.stop(bookie).await;
        nodes.machines[bookie].bucket = wrong.clone();
        nodes.boot(bookie).await.unwrap();
    }
    wrong.heal();
    nodes.append(BROKER, "t", records(&numbered(0..300, 1000))).await;
    let failure = async || nodes.shard_of(BROKER, "t").await.activity.and_then(|activity| activity.offload_failure);
    until(async || failure().await.is_some_and(|why| why.contains("check --bucket"))).await;
    assert_eq!(nodes.broker(BROKER).describe(&name("t")).await.unwrap().offloaded_offset, Offset(0));
}
