use std::time::Duration;

use esker_bookie::SimDisk;
use esker_types::ErrorCode;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::world::*;

#[tokio::test]
async fn power_cuts_at_any_moment_lose_and_repeat_nothing() {
    let mut random = StdRng::seed_from_u64(1);
    let mut world = World::with(|settings| settings.segment_size = 4000).await;
    let topics = ["a", "b", "c"];
    let mut acknowledged = [0usize; 3];
    for _ in 0..25 {
        world.disk.halt_after(random.random_range(0..60));
        let produce = async |(topic, acknowledged): (&&str, &mut usize)| loop {
            let append = sequenced("p", *acknowledged as u64, &numbered(*acknowledged..*acknowledged + 3, 100));
            if world.broker().append(&name(topic), append).await.is_err() {
                break;
            }
            *acknowledged += 3;
        };
        futures::future::join_all(topics.iter().zip(&mut acknowledged).map(produce)).await;
        world.crash_and_restart().await;
        for (topic, acknowledged) in topics.iter().zip(acknowledged).filter(|(_, count)| *count > 0) {
            let stored = world.read(topic).await;
            assert!(stored.len() == acknowledged || stored.len() == acknowledged + 3);
            assert!(stored == numbered(0..stored.len(), 100));
        }
    }
    assert!(acknowledged.iter().all(|count| *count > 100), "{acknowledged:?}");
}

#[tokio::test]
async fn a_failed_sync_acknowledges_nothing_and_stops_the_node() {
    let mut world = World::new().await;
    world.append("t", &["kept"]).await;
    world.disk.fail_next_sync();
    for value in ["lost", "after"] {
        assert!(world.broker().append(&name("t"), records(&[value])).await.unwrap_err().code.retryable());
    }
    assert!(world.node().failed().await.message.contains("the journal has stopped"));
    world.crash_and_restart().await;
    assert_eq!(world.read("t").await, ["kept"]);
}

#[tokio::test]
async fn a_full_disk_refuses_appends_serves_reads_and_resumes_alone() {
    let world = World::with(|settings| settings.segment_size = 300_000).await;
    world.disk.set_capacity(1 << 20);
    world.faults.only_paths(".parquet");
    world.faults.pause();
    let mut stored = 0;
    let next = |stored: usize| sequenced("p", stored as u64, &numbered(stored..stored + 50, 1000));
    let error = loop {
        match world.broker().append(&name("t"), next(stored)).await {
            Ok(_) => stored += 50,
            Err(error) => break error,
        }
    };
    assert_eq!(error.code, ErrorCode::Unavailable);
    assert!(error.message.contains("full"), "{error}");
    assert!(world.read("t").await == numbered(0..stored, 1000));

    world.faults.heal();
    until(async || world.broker().append(&name("t"), next(stored)).await.is_ok_and(|answer| answer.duplicates == 0))
        .await;
    assert!(world.read("t").await == numbered(0..stored + 50, 1000));
}

#[tokio::test]
async fn a_node_refuses_to_start_without_the_journal_that_holds_its_hot_records() {
    let mut world = World::with(|settings| settings.segment_age = Duration::from_secs(3600)).await;
    world.append("t", &["a"]).await;
    world.cut_power().await;
    let journal = std::mem::replace(&mut world.disk, SimDisk::new(8));
    assert!(world.start().await.unwrap_err().message.contains("not yet in the bucket"));
    world.disk = journal;
    world.start().await.unwrap();
    assert_eq!(world.read("t").await, ["a"]);
}

#[tokio::test]
async fn a_second_node_cannot_open_the_same_directory() {
    let directory = tempfile::tempdir().unwrap();
    let config = esker_broker::NodeConfig::new(directory.path());
    let first = esker_broker::Node::standalone(config.clone()).await.unwrap();
    let error = esker_broker::Node::standalone(config).await.err().unwrap();
    assert!(error.message.contains("another Esker process"), "{error}");
    first.broker().append(&name("t"), records(&["a"])).await.unwrap();
}
