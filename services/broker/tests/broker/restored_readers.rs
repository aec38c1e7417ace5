use esker_bookie::SimDisk;
use esker_broker::{RestoreTarget, restore};
use esker_cold::Bucket;
use esker_types::{Detail, Error, ErrorCode, Position};

use crate::partitions::partition;
use crate::world::{BUCKET_URL, World, at, drain, name, numbered};

pub async fn lose_disk_and_restore(world: &mut World) {
    world.cut_power().await;
    (world.disk, world.directory) = (SimDisk::new(8), tempfile::tempdir().unwrap());
    let bucket = Bucket::from_store(world.faults.clone(), BUCKET_URL);
    let target = RestoreTarget::Standalone { data_dir: world.directory.path().to_owned() };
    restore(&bucket, None, target, |_| {}).await.unwrap();
    world.start().await.unwrap();
}

async fn resume(world: &World, topic: &str, from: Position, seen_in: Option<u64>) -> Result<Vec<String>, Error> {
    drain(&mut world.broker().resume(&name(topic), from, None, seen_in).await?).await
}

#[track_caller]
fn assert_told(outcome: Result<Vec<String>, Error>, restored_end: u64) {
    let error = outcome.unwrap_err();
    assert!(error.code == ErrorCode::OffsetOutOfRange && error.message.contains("restored"), "{error}");
    assert_eq!(error.details["restored_end"], Detail::Number(restored_end));
}

#[tokio::test]
async fn a_reader_that_was_ahead_of_a_restore_is_told_even_after_new_appends() {
    let mut world = World::new().await;
    world.append("t", &["a", "b"]).await;
    world.append("untouched", &["a"]).await;
    world.offload("t").await;
    world.append("t", &["lost", "lost"]).await;
    world.append("young", &["lost"]).await;
    lose_disk_and_restore(&mut world).await;

    assert_told(resume(&world, "t", at(4), None).await, 2);
    world.append("t", &["c", "d", "e"]).await;
    world.append("young", &["new", "new"]).await;
    assert_told(resume(&world, "t", at(3), Some(0)).await, 2);
    assert_told(resume(&world, "young", at(1), Some(0)).await, 0);
    assert_eq!(resume(&world, "t", at(2), Some(0)).await.unwrap(), ["c", "d", "e"]);
    assert_eq!(resume(&world, "t", at(4), Some(1)).await.unwrap(), ["e"]);
    assert_eq!(resume(&world, "t", Position::Latest, Some(0)).await.unwrap(), [""; 0]);
    assert_eq!(resume(&world, "t", at(0), Some(2)).await.unwrap_err().code, ErrorCode::InvalidRequest);

    world.offload("t").await;
    world.append("t", &["lost"]).await;
    world.append("untouched", &["lost"]).await;
    lose_disk_and_restore(&mut world).await;
    world.append("t", &["f", "g"]).await;
    world.append("untouched", &["b"]).await;
    assert_eq!(world.broker().describe(&name("t")).await.unwrap().incarnation, 2);
    assert_told(resume(&world, "t", at(3), Some(0)).await, 2);
    assert_told(resume(&world, "t", at(6), Some(1)).await, 5);
    assert_told(resume(&world, "untouched", at(2), Some(1)).await, 1);
    assert_eq!(resume(&world, "t", at(5), Some(1)).await.unwrap(), ["f", "g"]);
}

#[tokio::test]
async fn a_position_in_a_partitioned_topic_carries_its_incarnation() {
    let mut world = World::new().await;
    let latest =
        async |world: &World| world.broker().cursor(&name("t"), Position::Latest, None).await.unwrap().position().0;
    partition(&world.broker(), "t", 2).await.unwrap();
    world.append("t", &numbered(0..4, 1)).await;
    world.offload("t").await;
    let safe = latest(&world).await;
    world.append("t", &numbered(4..8, 1)).await;
    let ahead = latest(&world).await;
    lose_disk_and_restore(&mut world).await;

    world.append("t", &numbered(10..20, 1)).await;
    assert_told(resume(&world, "t", ahead, None).await, 2);
    assert_eq!(resume(&world, "t", safe, None).await.unwrap().len(), 10);
    assert_eq!(resume(&world, "t", latest(&world).await, None).await.unwrap().len(), 0);
}
