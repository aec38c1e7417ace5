//! When a table's objects come and go. `loadtests/clients/test_iceberg.py` checks what is in them.

use std::collections::BTreeSet;
use std::time::Duration;

use esker_cold::Operation;
use esker_types::ErrorCode;
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::Value;

use crate::retention::{hours, retain};
use crate::world::*;

/// The metadata of `t`, which is also what its metadata file holds.
async fn load(world: &World) -> Value {
    let table = world.broker().load_table(&name("t")).await.unwrap();
    let stored = world.objects.get(&table.metadata_location.strip_prefix(BUCKET_URL).unwrap().into()).await.unwrap();
    assert_eq!(stored.bytes().await.unwrap(), table.metadata);
    serde_json::from_str(&table.metadata).unwrap()
}

async fn objects(world: &World) -> BTreeSet<String> {
    let all: Vec<_> = world.objects.list(None).map_ok(|found| found.location.to_string()).try_collect().await.unwrap();
    all.into_iter().filter(|path| path.contains("/metadata/")).collect()
}

async fn add_file(world: &World) {
    world.append("t", &[r#"{"n":1}"#]).await;
    world.offload("t").await;
}

/// A restart makes the shard look at once for what is due.
async fn skip_hours(world: &mut World, hours: i64) {
    world.shift_clock(hours * 3600);
    world.crash_and_restart().await;
}

fn total_records(metadata: &Value) -> &Value {
    &metadata["snapshots"][0]["summary"]["total-records"]
}

#[tokio::test]
async fn a_table_is_written_only_when_it_is_loaded_and_has_changed() {
    let mut world = World::new().await;
    add_file(&world).await;
    assert_eq!(objects(&world).await.len(), 0);
    let loads = futures::future::join_all((0..8).map(|_| load(&world))).await;
    assert!(loads.iter().all(|metadata| *metadata == loads[0]));
    let id = world.broker().describe(&name("t")).await.unwrap().id;
    assert_eq!(loads[0]["table-uuid"].as_str().unwrap().replace('-', ""), id.to_string());
    world.crash_and_restart().await;
    assert_eq!(load(&world).await, loads[0]);
    assert_eq!(objects(&world).await.len(), 3);
}

#[tokio::test]
async fn a_replaced_snapshot_goes_after_the_grace_and_the_current_one_with_its_topic() {
    let mut world = World::new().await;
    add_file(&world).await;
    let (first, replaced) = (load(&world).await, objects(&world).await);
    add_file(&world).await;
    world.shift_clock(-60);
    let second = load(&world).await;
    assert_eq!([total_records(&first), total_records(&second)], ["1", "2"]);
    for rising in ["last-sequence-number", "last-updated-ms"] {
        assert!(second[rising].as_i64() > first[rising].as_i64(), "{rising}");
    }
    world.crash_and_restart().await;
    assert_eq!(load(&world).await, second);
    let both = objects(&world).await;
    assert_eq!(both.len(), 6);

    skip_hours(&mut world, 48).await;
    until(async || objects(&world).await == &both - &replaced).await;
    assert_eq!(load(&world).await, second);

    world.broker().delete(&name("t")).await.unwrap();
    assert_eq!(world.broker().load_table(&name("t")).await.unwrap_err().code, ErrorCode::NotFound);
    until(async || objects(&world).await.is_empty()).await;
    add_file(&world).await;
    assert_ne!(load(&world).await["table-uuid"], second["table-uuid"]);
}

#[tokio::test]
async fn a_full_manifest_outlives_the_snapshot_that_wrote_it() {
    let mut world = World::with(|settings| settings.merge_after = Duration::from_secs(1000 * 3600)).await;
    for _ in 0..33 {
        add_file(&world).await;
    }
    load(&world).await;
    let first = objects(&world).await;
    add_file(&world).await;
    assert_eq!(total_records(&load(&world).await), "34");
    let mut current = &objects(&world).await - &first;
    assert_eq!((first.len(), current.len()), (4, 3));
    current.extend(first.into_iter().find(|path| path.ends_with("-m0.avro")));
    skip_hours(&mut world, 2).await;
    until(async || objects(&world).await == current).await;
}

#[tokio::test]
async fn a_snapshot_that_a_crash_left_uncommitted_is_collected() {
    let mut world = World::new().await;
    add_file(&world).await;
    // Verifying the metadata file is the last step before the commit.
    world.faults.only_paths(".metadata.json");
    world.faults.only_operations(&[Operation::Head]);
    world.faults.pause();
    let broker = world.broker();
    let loading = tokio::spawn(async move { broker.load_table(&name("t")).await });
    until(async || world.faults.held_requests() > 0).await;
    assert_eq!(objects(&world).await.len(), 3);
    loading.abort();
    assert!(loading.await.is_err());
    world.cut_power().await;
    world.faults.heal();
    world.start().await.unwrap();
    until(async || objects(&world).await.is_empty()).await;
    assert_eq!(total_records(&load(&world).await), "1");
}

#[tokio::test]
async fn a_manifest_that_the_bucket_truncated_is_never_committed() {
    let world = World::new().await;
    add_file(&world).await;
    world.faults.only_paths(".avro");
    world.faults.truncate_next_write();
    assert_eq!(world.broker().load_table(&name("t")).await.unwrap_err().code, ErrorCode::Unavailable);
    until(async || objects(&world).await.is_empty()).await;
    assert_eq!(total_records(&load(&world).await), "1");
}

#[tokio::test]
async fn expired_records_leave_the_table() {
    let mut world = World::new().await;
    retain(&world.broker(), "t", hours(1)).await;
    add_file(&world).await;
    assert_eq!(total_records(&load(&world).await), "1");
    skip_hours(&mut world, 2).await;
    until(async || load(&world).await["snapshots"].as_array().unwrap().is_empty()).await;
    add_file(&world).await;
    let refilled = load(&world).await;
    assert_eq!(total_records(&refilled), "1");
    assert_eq!(refilled["last-sequence-number"], 3);
}
