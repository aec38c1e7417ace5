//! Key reads give what a scan would, and read little.

use std::ops::Range;
use std::time::Duration;

use esker_broker::{Append, View};
use esker_cold::Operation;
use esker_types::{Batch, HeaderList, Keep, Position, Record, Retention, StoredRecord, Timestamp, TopicConfig};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::backlogs::set;
use crate::subscriptions::rig::batch_of;
use crate::views::{of_key, open, shown, written};
use crate::world::{ANY, World, at, name, until};

/// `rare` has every 3,000th record, and no other key has more than a few.
pub fn filler(numbers: Range<u64>) -> Append {
    let key = |number: u64| if number % 3000 == 1500 { "rare".into() } else { format!("k{}", number % 7919) };
    let value = |number: u64| format!("{number}.{:x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    written(&numbers.map(|number| format!("{}={}", key(number), value(number))).collect::<Vec<_>>())
}

pub async fn index_files(world: &World) -> Vec<String> {
    let paths: Vec<String> = world.objects.list(None).map_ok(|it| it.location.to_string()).try_collect().await.unwrap();
    paths.into_iter().filter(|path| path.contains("/keys/")).collect()
}

async fn batches(world: &World, from: Position, view: View) -> Vec<Batch> {
    let (mut cursor, mut all) = (open(world, from, view).await, Vec::new());
    while !cursor.caught_up() {
        all.extend(cursor.next(ANY).await.unwrap());
    }
    all
}

fn stored(batches: &[Batch]) -> Vec<StoredRecord<'_>> {
    batches.iter().flatten().collect()
}

async fn check_against_scan(world: &World, keys: &[&'static str]) -> Vec<Batch> {
    let scan = batches(world, Position::Earliest, View::All).await;
    let all = stored(&scan);
    let middle = all[all.len() / 2].offset;
    for &key in keys {
        let mut expected = all.clone();
        expected.retain(|stored| stored.record.key == Some(key.as_bytes()));
        assert!(stored(&batches(world, Position::Earliest, of_key(key)).await) == expected, "the history of {key:?}");
        let latest = world.broker().latest(&name("t"), key.as_bytes()).await.unwrap().map(|(_, batch)| batch);
        assert_eq!(stored(latest.as_slice()), Vec::from_iter(expected.last().copied()), "the latest of {key:?}");
        expected.retain(|stored| stored.offset >= middle);
        assert!(stored(&batches(world, at(middle.0), of_key(key)).await) == expected, "{key:?} from {middle}");
    }
    scan
}

/// Records with every kind of envelope, of keys from very busy to unique.
fn varied(random: &mut StdRng, count: usize) -> Append {
    let [mut small, mut large] = [HeaderList::default(), HeaderList::default()];
    small.push("trace", b"\x00\xff");
    large.push("blob", &[7; 400]);
    let key = |random: &mut StdRng| match random.random_range(0..1000) {
        0..400 => Some("busy".to_owned()),
        400..402 => Some("rare".into()),
        402..410 => Some(String::new()),
        410..420 => Some("doomed".into()),
        420..500 => None,
        _ => Some(format!("u{}", random.random::<u32>())),
    };
    let parts: Vec<_> =
        (0..count).map(|_| (key(random), random.random::<u64>().to_string(), random.random::<u8>())).collect();
    batch_of(parts.iter().map(|(key, value, kind)| Record {
        key: key.as_ref().map(String::as_bytes),
        value: (kind % 11 > 0).then_some(value.as_bytes()),
        headers: [&small, &large].get(usize::from(kind % 13)).map(|list| list.as_headers()).unwrap_or_default(),
        event_time: (kind % 3 == 0).then_some(Timestamp(i64::from(*kind) - 100)),
        ..Record::default()
    }))
}

#[tokio::test]
async fn key_reads_equal_a_scan_through_offloads_merges_erasures_expiry_and_crashes() {
    // So little memory that one offload takes several parts.
    let mut world =
        World::with(|settings| (settings.memory, settings.replaced_file_grace) = (4 << 20, Duration::ZERO)).await;
    let (mut random, mut records) = (StdRng::seed_from_u64(3), 0);
    let keys = ["busy", "rare", "", "doomed", "never"];
    for round in 0..6 {
        for _ in 0..3 {
            let count = random.random_range(1000..4500);
            world.send(varied(&mut random, count)).await;
            records += count;
        }
        if round % 3 == 1 {
            let before = batches(&world, Position::Earliest, of_key("doomed")).await;
            world.broker().erase(&name("t"), b"doomed").await.unwrap();
            records -= stored(&before).len();
        }
        check_against_scan(&world, &keys).await;
        world.offload("t").await;
        match round {
            1 | 4 => world.crash_and_restart().await,
            2 => world.shift_clock(601),
            _ => {}
        }
        assert_eq!(stored(&check_against_scan(&world, &keys).await).len(), records);
    }
    assert!(!index_files(&world).await.is_empty());

    let size = Some(Keep::UpTo(world.broker().describe(&name("t")).await.unwrap().cold_bytes / 3));
    set(&world.broker(), "t", TopicConfig { retention: Retention { size, ..<_>::default() }, ..<_>::default() }).await;
    until(async || world.broker().describe(&name("t")).await.unwrap().start_offset.0 > 0).await;
    world.offload("t").await;
    assert!(stored(&check_against_scan(&world, &keys).await).len() < records / 2);
}

async fn indexed_world(records: u64) -> World {
    let world = World::with(|settings| settings.replaced_file_grace = Duration::ZERO).await;
    for start in (0..records).step_by(10_000) {
        world.send(filler(start..start + 10_000)).await;
        world.offload("t").await;
    }
    world
}

/// With empty caches.
async fn requests_for_rare(world: &mut World, records: usize) -> u64 {
    world.stop().await;
    world.start().await.unwrap();
    world.faults.only_paths("topics/");
    let before = world.faults.requests(Operation::Get);
    assert_eq!(shown(&mut open(world, Position::Earliest, of_key("rare")).await, ANY).await.len(), records);
    world.faults.requests(Operation::Get) - before
}

#[tokio::test]
async fn a_cold_record_costs_one_request_also_once_its_file_was_replaced() {
    let mut world = indexed_world(60_000).await;
    assert!(requests_for_rare(&mut world, 20).await <= 2 + 20);
    world.broker().erase(&name("t"), b"k1").await.unwrap();
    world.offload("t").await;
    until(async || index_files(&world).await.len() == 2).await;
    assert!(requests_for_rare(&mut world, 20).await <= 2 + 20);

    let before = world.faults.requests(Operation::Get);
    assert_eq!(world.broker().latest(&name("t"), b"absent").await, Ok(None));
    assert!(world.faults.requests(Operation::Get) - before <= 1);
}

#[tokio::test]
async fn a_hot_key_read_leaves_out_the_batches_that_lack_the_key() {
    let world = World::with(|settings| settings.segment_size = 64 << 20).await;
    for start in (0..30_000).step_by(100) {
        world.send(filler(start..start + 100)).await;
    }
    assert_eq!(shown(&mut open(&world, Position::Earliest, of_key("rare")).await, ANY).await.len(), 10);
    let read = world.metric("tail_read_bytes_total") + world.metric("bookie_read_bytes_total");
    assert!(read > 0 && read < world.metric("hot_bytes") / 15, "{read} bytes");
}

#[tokio::test]
async fn a_damaged_index_changes_no_answer_and_is_made_again() {
    let mut world = indexed_world(10_000).await;
    world.stop().await;
    let damaged = index_files(&world).await;
    for path in &damaged {
        world.objects.put(&path.as_str().into(), "not an index".into()).await.unwrap();
    }
    world.start().await.unwrap();
    check_against_scan(&world, &["rare", "k5", "never"]).await;

    world.send(filler(10_000..20_000)).await;
    until(async || {
        world.offload("t").await;
        let now = index_files(&world).await;
        now.len() == 2 && !now.iter().any(|path| damaged.contains(path))
    })
    .await;
    assert!(requests_for_rare(&mut world, 7).await <= 2 + 7);
}
