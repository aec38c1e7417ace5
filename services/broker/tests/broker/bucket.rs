use std::sync::Arc;
use std::time::Duration;

use esker_cold::{FaultyStore, Operation};
use esker_types::{ErrorCode, Position};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::world::*;

async fn until_the_bucket_holds_only_listed_files(world: &World) {
    until(async || world.parquet().await == world.listed("t").await).await;
}

#[tokio::test]
async fn an_outage_fills_the_journal_then_pushes_back_and_all_resumes_alone() {
    let world = World::with(|settings| {
        (settings.segment_size, settings.journal_size) = (200_000, 1 << 20);
        settings.patience = Duration::from_secs(1);
    })
    .await;
    world.append("t", &numbered(0..50, 1000)).await;
    world.faults.set_outage(true);
    let mut stored = 50;
    let append = async |stored| world.broker().append(&name("t"), records(&numbered(stored..stored + 50, 1000))).await;
    while append(stored).await.is_ok() {
        stored += 50;
    }
    assert!(stored >= 500, "only {stored} records were taken");
    assert_eq!(append(stored).await.unwrap_err().code, ErrorCode::Unavailable);
    assert!(world.read("t").await == numbered(0..stored, 1000));
    until(async || {
        world.broker().cluster().unwrap().status().await.shards[0].activity.as_ref().unwrap().offload_failure.is_some()
    })
    .await;

    world.faults.heal();
    until(async || append(stored).await.is_ok()).await;
    until(async || world.broker().offload(&name("t")).await.is_ok()).await;
    assert!(world.read("t").await == numbered(0..stored + 50, 1000));
}

#[tokio::test]
async fn a_topic_that_cannot_be_loaded_is_unavailable_and_never_absent() {
    let mut world = World::with(|settings| settings.patience = Duration::from_secs(1)).await;
    // Enough rows that a start does not happen to read the block with this topic's.
    let topics = numbered(0..300, 200);
    futures::future::join_all(topics.iter().map(|topic| world.append(topic, &["a"]))).await;
    world.offload(&topics[0]).await;
    world.crash_and_restart().await;
    world.faults.set_outage(true);
    let (broker, topic) = (world.broker(), name(&topics[150]));
    let (appended, described) = tokio::join!(broker.append(&topic, records(&["b"])), broker.describe(&topic));
    assert_eq!([appended.unwrap_err().code, described.unwrap_err().code], [ErrorCode::Unavailable; 2]);
    world.faults.heal();
    // Each block that the read needs may still be waiting to be tried again.
    until(async || {
        let budget = esker_broker::Budget { records: 1, bytes: 1024 };
        let read = async { broker.cursor(&topic, esker_types::Position::Earliest, None).await?.next(budget).await };
        read.await.inspect_err(|error| assert_eq!(error.code, ErrorCode::Unavailable)).is_ok()
    })
    .await;
    assert_eq!(world.read(&topics[150]).await, ["a"]);
}

#[tokio::test]
async fn a_node_started_during_an_outage_waits_for_the_bucket() {
    let mut world = World::new().await;
    world.append("t", &["a"]).await;
    world.cut_power().await;
    let faults = world.faults.clone();
    faults.set_outage(true);
    let before = faults.requests(Operation::List) + faults.requests(Operation::Get);
    let end_outage = async {
        until(async || faults.requests(Operation::List) + faults.requests(Operation::Get) >= before + 2).await;
        faults.heal();
    };
    tokio::join!(world.start(), end_outage).0.unwrap();
    assert_eq!(world.read("t").await, ["a"]);
}

#[tokio::test]
async fn failures_with_unknown_outcomes_never_cost_a_live_file_or_leave_an_orphan() {
    let world = World::with(|settings| settings.segment_size = 500).await;
    world.faults.fail_before_effect(0.05, 1);
    world.faults.fail_after_effect(0.2, 2);
    let values = numbered(0..120, 100);
    for (index, chunk) in values.chunks(10).enumerate() {
        until(async || world.broker().append(&name("t"), sequenced("p", 10 * index as u64, chunk)).await.is_ok()).await;
        world.until_offloaded("t").await;
    }
    world.faults.heal();
    until_the_bucket_holds_only_listed_files(&world).await;
    assert!(world.read("t").await == values);
}

#[tokio::test]
async fn an_upload_that_a_crash_left_uncommitted_is_collected_even_if_it_lands_again() {
    let mut world = World::with(|settings| settings.segment_size = 1).await;
    // Verifying the file is the step between its upload and its commit.
    world.faults.only_paths(".parquet");
    world.faults.only_operations(&[Operation::Get, Operation::Head]);
    world.faults.pause();
    world.append("t", &["a"]).await;
    until(async || world.faults.held_requests() > 0).await;
    let orphan = world.parquet().await.remove(0);
    world.cut_power().await;
    world.faults.heal();
    world.start().await.unwrap();
    world.offload("t").await;
    assert_ne!(world.listed("t").await, [orphan.as_str()]);
    until_the_bucket_holds_only_listed_files(&world).await;

    world.objects.put(&orphan.as_str().into(), "from a writer that stalled".into()).await.unwrap();
    world.shift_clock(25 * 3600);
    world.crash_and_restart().await;
    until_the_bucket_holds_only_listed_files(&world).await;
    assert_eq!(world.read("t").await, ["a"]);
}

#[tokio::test]
async fn a_file_that_the_bucket_truncated_is_never_committed() {
    let world = World::new().await;
    world.append("t", &["a"]).await;
    world.faults.only_paths(".parquet");
    world.faults.truncate_next_write();
    world.offload("t").await;
    assert_eq!(world.metric("offload_failures_total"), 1);
    assert_eq!(world.read("t").await, ["a"]);
    until_the_bucket_holds_only_listed_files(&world).await;
}

#[tokio::test]
async fn a_missing_or_damaged_file_is_an_error_that_names_it() {
    let world = World::new().await;
    for value in ["a", "b", "c", "d"] {
        world.append("t", &[value]).await;
        world.offload("t").await;
    }
    let files = world.listed("t").await;
    world.objects.delete(&files[1].as_str().into()).await.unwrap();
    let mut bytes = world.objects.get(&files[2].as_str().into()).await.unwrap().bytes().await.unwrap().to_vec();
    bytes[30] ^= 1;
    world.objects.put(&files[2].as_str().into(), bytes.into()).await.unwrap();
    for (from, file) in [(Position::Earliest, &files[1]), (at(2), &files[2])] {
        let error = drain(&mut world.broker().cursor(&name("t"), from, None).await.unwrap()).await.unwrap_err();
        assert_eq!(error.code, ErrorCode::DataDamaged);
        assert!(error.message.contains(file.as_str()), "{error}");
    }
    assert_eq!(world.read_from("t", at(3)).await, ["d"]);
}

#[tokio::test]
async fn a_node_refuses_a_bucket_that_is_not_its_own() {
    let mut world = World::new().await;
    world.append("t", &["a"]).await;
    world.offload("t").await;
    world.stop().await;

    let own = std::mem::replace(&mut world.faults, Arc::new(FaultyStore::new(Arc::new(InMemory::new()))));
    assert!(world.start().await.unwrap_err().message.contains("check --bucket"));
    let mut stranger = World::stopped(|_| {});
    stranger.faults = own;
    assert!(stranger.start().await.unwrap_err().message.contains("belongs to another"));
}
