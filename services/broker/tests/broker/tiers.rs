use std::time::Duration;

use esker_broker::Budget;
use esker_cold::Operation;
use esker_types::{Offset, Position};

use crate::world::*;

#[tokio::test]
async fn segments_go_to_the_bucket_by_size_and_by_age_and_free_the_journal() {
    let mut world = World::with(|settings| settings.segment_size = 100_000).await;
    let values = numbered(0..1000, 1000);
    for chunk in values.chunks(10) {
        world.append("t", chunk).await;
    }
    until(async || world.broker().describe(&name("t")).await.unwrap().offloaded_offset >= Offset(900)).await;
    world.stop().await;
    world.settings.segment_age = Duration::from_millis(20);
    world.start().await.unwrap();
    world.append("t", &["last"]).await;
    world.until_offloaded("t").await;
    until(async || world.disk.used() < 500_000).await;
    assert_eq!((world.metric("hot_bytes"), world.metric("hot_state_bytes")), (0, 0));
    assert!(world.read("t").await[..1000] == values);
}

#[tokio::test]
async fn a_topic_that_gets_no_more_writes_is_offloaded_after_a_restart() {
    let mut world = World::with(|settings| settings.segment_age = Duration::from_secs(3600)).await;
    world.append("t", &["a"]).await;
    world.crash_and_restart().await;
    world.until_offloaded("t").await;
    assert_eq!(world.parquet().await, world.listed("t").await);
}

#[tokio::test]
async fn a_follower_and_snapshots_see_each_record_once_while_offload_and_merging_run() {
    let world = World::with(|settings| {
        settings.segment_size = 3000;
        settings.merge_after = Duration::from_millis(10);
        settings.replaced_file_grace = Duration::ZERO;
    })
    .await;
    let values = numbered(0..1200, 100);
    world.append("t", &values[..10]).await;
    let produce = async {
        for (index, chunk) in values.chunks(10).enumerate().skip(1) {
            world.append("neighbour", &["n"]).await;
            world.append("t", chunk).await;
            let part = world.broker().tables().snapshot(&name("t")).await.unwrap().unwrap().parts.remove(0);
            let ranges = part.cold.iter().map(|run| run.offsets.clone()).chain([part.hot]);
            let end = ranges
                .fold(Offset(0), |end, range| if range.start == end { range.end } else { panic!("gap at {end}") });
            assert_eq!(end, Offset(10 * index as u64 + 10));
        }
    };
    let follow = async {
        let mut cursor = world.broker().cursor(&name("t"), Position::Earliest, Some(at(1200))).await.unwrap();
        let mut seen = Vec::new();
        while !cursor.finished() {
            cursor.wait().await.unwrap();
            seen.extend(drain(&mut cursor).await.unwrap());
        }
        seen
    };
    assert!(tokio::join!(produce, follow).1 == values);
    until(async || world.metric("merged_files_total") > 0).await;
    assert!(world.read("t").await == values);
}

#[tokio::test]
async fn a_reader_goes_on_when_the_files_under_it_are_merged_and_deleted() {
    let world = World::with(|settings| settings.replaced_file_grace = Duration::from_secs(60)).await;
    let values = numbered(0..100, 10);
    for chunk in values.chunks(10) {
        world.append("t", chunk).await;
        world.offload("t").await;
    }
    let mut cursor = world.broker().cursor(&name("t"), Position::Earliest, None).await.unwrap();
    assert_eq!(cursor.next(Budget { records: 5, ..ANY }).await.unwrap().unwrap().len(), 5);

    let nudge = async |seconds| {
        world.shift_clock(seconds);
        world.append("nudge/ns/t", &["x"]).await;
        world.offload("nudge/ns/t").await;
    };
    let small_files = world.listed("t").await;
    nudge(601).await;
    until(async || world.listed("t").await.len() == 1).await;
    let in_bucket = async || world.parquet().await.iter().filter(|path| small_files.contains(path)).count();
    assert_eq!(in_bucket().await, 10, "replaced files stay for the grace period");
    nudge(61).await;
    until(async || in_bucket().await == 0).await;
    assert_eq!(drain(&mut cursor).await.unwrap(), values[5..]);
}

#[tokio::test]
async fn many_small_topics_cost_one_file_until_merging_promotes_them() {
    let world = World::new().await;
    let topics = numbered(0..40, 2);
    for topic in &topics {
        world.append(topic, &[format!(r#"{{"topic":"{topic}"}}"#)]).await;
    }
    world.faults.only_paths(".parquet");
    let before = world.faults.requests(Operation::Put);
    world.offload("00").await;
    assert_eq!(world.faults.requests(Operation::Put) - before, 2, "the shared file, and the topic that was asked for");

    world.shift_clock(601);
    world.offload("01").await;
    until(async || world.parquet().await.iter().all(|path| path.starts_with("topics/"))).await;
    assert_eq!(world.parquet().await.len(), 40);
    let part = world.broker().tables().snapshot(&name("39")).await.unwrap().unwrap().parts.remove(0);
    assert_eq!(part.columns.stored_fields()[0].name(), "topic");
    assert_eq!(world.read("39").await, [r#"{"topic":"39"}"#]);
}
