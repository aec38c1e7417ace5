//! A topic that gets a record now and then ends up in a few files, each as cheap to replay as any other.

use std::time::Duration;

use esker_cold::Operation;
use esker_types::Position;

use crate::world::*;

const RECORDS: usize = 80;
/// Merging leaves up to seven small files alone, and an older one that is much larger than they are.
const FEW_FILES: usize = 9;

/// With empty caches.
async fn requests_to_replay(world: &mut World, topic: &str, values: &[String]) -> u64 {
    world.stop().await;
    world.start().await.unwrap();
    world.faults.only_paths(".parquet");
    let before = world.faults.requests(Operation::Get);
    assert!(world.read(topic).await == values);
    world.faults.requests(Operation::Get) - before
}

#[tokio::test]
async fn a_record_a_minute_is_merged_under_a_reader_into_few_files_that_replay_in_few_requests() {
    let mut world = World::with(|settings| settings.replaced_file_grace = Duration::ZERO).await;
    let values = numbered(0..RECORDS, 100);
    world.append("at-once", &values).await;
    world.offload("at-once").await;

    let trickle = async {
        for value in &values {
            world.append("slow", &[value]).await;
            world.offload("slow").await;
            world.shift_clock(60);
        }
    };
    let replay_again_and_again = async {
        until(async || world.broker().describe(&name("slow")).await.is_ok()).await;
        until(async || {
            let mut cursor = world.broker().cursor(&name("slow"), Position::Earliest, None).await.unwrap();
            let seen = drain(&mut cursor).await.unwrap();
            assert!(values.starts_with(&seen));
            seen.len() == RECORDS
        })
        .await;
    };
    tokio::join!(trickle, replay_again_and_again);
    assert!(world.metric("merged_files_total") > 0, "nothing was merged under the reader");

    // Another topic's offload makes the broker look at the clock.
    world.shift_clock(601);
    world.append("nudge", &["x"]).await;
    world.offload("nudge").await;
    until(async || world.listed("slow").await.len() <= FEW_FILES).await;
    let at_once = requests_to_replay(&mut world, "at-once", &values).await;
    let slow = requests_to_replay(&mut world, "slow", &values).await;
    assert!(at_once > 0 && slow <= FEW_FILES as u64 * at_once, "{slow} requests, against {at_once}");
}
