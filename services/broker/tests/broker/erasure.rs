//! An erased key is hidden at once, and then leaves the files. `services/esker/tests/cluster` searches real disks.

use std::time::Duration;

use esker_broker::{Budget, View};
use esker_cold::Operation;
use esker_types::{ErrorCode, Keep, Offset, Position, Retention, TopicConfig, limits};

use crate::backlogs::set;
use crate::key_index::filler;
use crate::partitions::partition;
use crate::subscriptions::rig::{Queue, offsets, shared};
use crate::versions::{create, expecting};
use crate::views::{of_key, open, shown, written};
use crate::world::{ANY, World, at, name, until};

async fn erase(world: &World, key: &str) {
    world.broker().erase(&name("t"), key.as_bytes()).await.unwrap();
}

async fn all(world: &World, view: View) -> Vec<String> {
    shown(&mut open(world, Position::Earliest, view).await, ANY).await
}

async fn records_in_files(world: &World) -> u64 {
    world.broker().files(&name("t")).await.unwrap().files.iter().map(|file| file.records).sum()
}

#[tokio::test]
async fn no_view_shows_an_erased_key_before_or_after_the_rewrite_and_other_offsets_stay() {
    let mut world = World::new().await;
    world.send(written(&["a=1", "b=1", "a=", "=x"])).await;
    world.offload("t").await;
    world.send(written(&["ab=1", "a=2"])).await;
    erase(&world, "a").await;
    for stage in 0..3 {
        assert_eq!(all(&world, View::All).await, ["b=1", "=x", "ab=1"], "at stage {stage}");
        assert_eq!(all(&world, View::Compacted).await, ["b=1", "=x", "ab=1"]);
        assert!(all(&world, of_key("a")).await.is_empty());
        assert_eq!(world.broker().latest(&name("t"), b"a").await, Ok(None));
        let mut cursor = open(&world, at(2), View::All).await;
        assert_eq!(cursor.next(ANY).await.unwrap().unwrap().iter().next().unwrap().offset, Offset(3));
        shown(&mut cursor, ANY).await;
        assert_eq!((cursor.position().0, cursor.caught_up()), (at(6), true));
        drop(cursor);
        if stage == 0 { world.crash_and_restart().await } else { assert_eq!(records_in_files(&world).await, 3) }
    }
    assert_eq!(world.broker().append(&name("t"), written(&["a=3"])).await.unwrap().first_offset, Some(Offset(6)));
    world.offload("t").await;
    assert_eq!(all(&world, of_key("a")).await, ["a=3"]);
}

#[tokio::test]
async fn a_record_that_comes_after_the_erasure_stays_in_the_same_file() {
    let world = World::new().await;
    world.send(written(&["a=old"])).await;
    erase(&world, "a").await;
    world.send(written(&["a=new"])).await;
    assert_eq!(all(&world, View::All).await, ["a=new"]);
    world.offload("t").await;
    assert_eq!((all(&world, View::All).await, records_in_files(&world).await), (vec!["a=new".into()], 1));
}

#[tokio::test]
async fn a_file_that_loses_every_record_can_be_read_past_sought_merged_and_expired() {
    let world = World::new().await;
    let before = (world.settings.clock)();
    for records in [["a=1", "a=2"], ["b=1", "a=3"], ["a=4", "a=5"]] {
        world.send(written(&records)).await;
        world.offload("t").await;
    }
    erase(&world, "a").await;
    world.offload("t").await;
    assert_eq!(shown(&mut open(&world, Position::Time(before), View::All).await, ANY).await, ["b=1"]);
    assert!(world.broker().load_table(&name("t")).await.unwrap().metadata.contains(r#""total-records":"1""#));

    world.shift_clock(601);
    world.send(written(&["c=1"])).await;
    world.offload("t").await;
    until(async || world.listed("t").await.len() <= 2).await;
    assert_eq!(all(&world, View::All).await, ["b=1", "c=1"]);
    let retention = Retention { time: Some(Keep::UpTo(Duration::from_secs(300))), ..Retention::default() };
    set(&world.broker(), "t", TopicConfig { retention, ..TopicConfig::default() }).await;
    until(async || world.broker().describe(&name("t")).await.unwrap().start_offset > Offset(2)).await;
    assert_eq!((all(&world, View::All).await, records_in_files(&world).await), (vec!["c=1".into()], 1));
}

#[tokio::test]
async fn a_subscription_neither_delivers_nor_waits_for_erased_records_that_it_had_read() {
    let world = World::new().await;
    let queue = Queue::on(&world.broker(), "t", "s").with(shared()).await;
    world.send(written(&["a=1", "b=1", "a=2", "b=2", "a=3"])).await;
    let first = queue.take("c", 1).await;
    queue.nack(&first, Some(Duration::ZERO)).await;
    erase(&world, "a").await;
    assert_eq!(offsets(&queue.drain("c").await), [1, 3]);
    queue.until_backlog(0).await;
}

#[tokio::test]
async fn a_reader_that_paused_does_not_give_what_was_erased_meanwhile() {
    let world = World::new().await;
    world.send(written(&["b=1", "a=1", "b=2"])).await;
    world.offload("t").await;
    let mut cursor = open(&world, Position::Earliest, View::All).await;
    cursor.next(Budget { records: 1, ..ANY }).await.unwrap();
    erase(&world, "a").await;
    world.shift_clock(2);
    assert_eq!(shown(&mut cursor, ANY).await, ["b=2"]);
}

#[tokio::test]
async fn a_key_is_erased_in_every_partition_and_keeps_its_version() {
    let world = World::new().await;
    let keys = ["a=1", "b=1", "c=1", "d=1", "e=1"];
    for partitions in [2, 5] {
        partition(&world.broker(), "t", partitions).await.unwrap();
        world.send(written(&keys)).await;
    }
    for key in ["a", "b", "c", "d"] {
        erase(&world, key).await;
    }
    assert_eq!(all(&world, View::All).await, ["e=1", "e=1"]);

    let (broker, topic) = (world.broker(), name("versioned"));
    create(&broker, "versioned", None).await;
    broker.append(&topic, expecting(&[("a", 0)])).await.unwrap();
    broker.erase(&topic, b"a").await.unwrap();
    assert_eq!(broker.append(&topic, expecting(&[("a", 0)])).await.unwrap_err().code, ErrorCode::VersionConflict);
    assert_eq!(broker.erase(&name("missing"), b"a").await.unwrap_err().code, ErrorCode::NotFound);
}

#[tokio::test]
async fn an_erasure_is_finished_unasked_through_a_failing_bucket_and_crashes() {
    let mut world = World::with(|settings| {
        (settings.segment_age, settings.merge_after) = (Duration::from_millis(50), Duration::from_millis(50));
        settings.replaced_file_grace = Duration::ZERO;
    })
    .await;
    world.send(filler(0..12_000)).await;
    world.offload("t").await;
    world.send(filler(12_000..15_000)).await;
    world.faults.only_paths("topics/");
    world.faults.only_operations(&[Operation::Put]);
    erase(&world, "rare").await;
    for seed in 0..4 {
        let tried = world.faults.requests(Operation::Put);
        world.faults.fail_after_effect(0.5, seed);
        world.send(written(&["=x"])).await;
        until(async || world.faults.requests(Operation::Put) > tried + 1).await;
        world.crash_and_restart().await;
        assert!(all(&world, of_key("rare")).await.is_empty());
    }
    world.faults.heal();
    until(async || {
        let snapshot = world.broker().tables().snapshot(&name("t")).await.unwrap().unwrap();
        let part = &snapshot.parts[0];
        part.hot.is_empty() && part.cold.iter().map(|run| run.records()).sum::<u64>() == 15_004 - 5
    })
    .await;
    assert_eq!(all(&world, View::All).await.len(), 15_004 - 5);
}

#[tokio::test]
async fn erasures_past_the_limit_are_refused_until_the_files_have_caught_up() {
    let world = World::new().await;
    world.send(written(&["0=x", "kept=x"])).await;
    let mut accepted = 0;
    let refusal = loop {
        match world.broker().erase(&name("t"), accepted.to_string().as_bytes()).await {
            Ok(_) => accepted += 1,
            Err(error) => break error,
        }
    };
    assert_eq!((accepted, refusal.code), (limits::PENDING_ERASURES, ErrorCode::Throttled));
    world.offload("t").await;
    erase(&world, "one more").await;
    assert_eq!(all(&world, View::All).await, ["kept=x"]);
}
