use std::collections::BTreeMap;

use esker_broker::{Append, Budget, Cursor, View};
use esker_types::{Offset, Position, Record};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::partitions::partition;
use crate::subscriptions::rig::{batch_of, keyed};
use crate::world::{ANY, World, at, drain, name, numbered};

/// `k=v`; `k=` is a tombstone, and `=v` has no key.
pub fn written(records: &[impl AsRef<str>]) -> Append {
    batch_of(records.iter().map(|text| {
        let (key, value) = text.as_ref().split_once('=').unwrap();
        let [key, value] = [key, value].map(|part| Some(part.as_bytes()).filter(|part| !part.is_empty()));
        Record { key, value, ..Record::default() }
    }))
}

pub async fn shown(cursor: &mut Cursor, budget: Budget) -> Vec<String> {
    let text = |part: Option<&[u8]>| String::from_utf8_lossy(part.unwrap_or_default()).into_owned();
    let mut all = Vec::new();
    while let Some(batch) = cursor.next(budget).await.unwrap() {
        all.extend(batch.iter().map(|stored| format!("{}={}", text(stored.record.key), text(stored.record.value))));
    }
    all
}

pub async fn open(world: &World, from: Position, view: View) -> Cursor {
    world.broker().view(&name("t"), from, None, None, view).await.unwrap()
}

pub fn of_key(key: &'static str) -> View {
    View::Key { key: key.into(), from_version: 0 }
}

#[tokio::test]
async fn a_keys_history_spans_both_tiers_and_follows_new_records() {
    let world = World::new().await;
    world.send(written(&["a=1", "b=1", "a=", "=1"])).await;
    world.offload("t").await;
    world.send(written(&["a=2", "ab=1"])).await;
    let mut cursor = open(&world, Position::Earliest, of_key("a")).await;
    assert_eq!(shown(&mut cursor, Budget { records: 1, ..ANY }).await, ["a=1", "a=", "a=2"]);
    assert_eq!((cursor.position().0, cursor.caught_up()), (at(6), true));
    for (sent, expected) in [(["b=2", "b=3"], &[][..]), (["a=3", "b=4"], &["a=3"])] {
        tokio::join!(cursor.wait(), world.send(written(&sent))).0.unwrap();
        assert_eq!(shown(&mut cursor, ANY).await, expected);
    }
    let mut part = world.broker().view(&name("t"), at(1), Some(at(8)), None, of_key("a")).await.unwrap();
    assert_eq!((shown(&mut part, ANY).await, part.finished()), (vec!["a=".into(), "a=2".into()], true));
}

#[tokio::test]
async fn a_keys_latest_record_is_found_in_either_tier_and_after_it_changed_partition() {
    let world = World::new().await;
    let keys = numbered(0..20, 2);
    partition(&world.broker(), "t", 2).await.unwrap();
    world.send(keyed(&keys)).await;
    world.offload("t").await;
    partition(&world.broker(), "t", 3).await.unwrap();
    world.shift_clock(1);
    world.send(written(&keys[5..].iter().map(|key| format!("{key}=")).collect::<Vec<_>>())).await;
    for (index, key) in keys.iter().enumerate() {
        let (partition, record) = world.broker().latest(&name("t"), key.as_bytes()).await.unwrap().unwrap();
        let values: Vec<_> = record.iter().map(|stored| stored.record.value).collect();
        assert_eq!((partition.is_some(), values), (true, vec![Some(key.as_bytes()).filter(|_| index < 5)]));
    }
    assert_eq!(world.broker().latest(&name("t"), b"").await, Ok(None));
}

#[tokio::test]
async fn a_compacted_read_gives_each_keys_latest_and_then_every_new_record() {
    let world = World::new().await;
    world.send(written(&["a=1", "b=1", "=x", "c=1", "a=2"])).await;
    world.offload("t").await;
    world.send(written(&["c=", "c=2", "=y", "b="])).await;
    let mut cursor = open(&world, Position::Earliest, View::Compacted).await;
    world.send(written(&["a=3", "a="])).await;
    assert_eq!(shown(&mut cursor, ANY).await, ["=x", "a=2", "c=2", "=y"]);
    cursor.wait().await.unwrap();
    assert_eq!(shown(&mut cursor, ANY).await, ["a=3", "a="]);

    let mut resumed = open(&world, at(5), View::Compacted).await;
    assert_eq!(shown(&mut resumed, ANY).await, ["c=2", "=y", "b=", "a="]);
    let mut earlier = world.broker().view(&name("t"), at(0), Some(at(4)), None, View::Compacted).await.unwrap();
    assert_eq!(shown(&mut earlier, ANY).await, ["a=1", "b=1", "=x", "c=1"]);
}

#[tokio::test]
async fn a_compacted_read_is_exact_over_partitions_with_more_keys_than_fit_in_memory() {
    // A pass then holds about 5,000 keys.
    let world = World::with(|settings| settings.memory = 8 << 20).await;
    let (mut random, mut model) = (StdRng::seed_from_u64(5), BTreeMap::new());
    partition(&world.broker(), "t", 2).await.unwrap();
    for round in 0..10 {
        let mut sent = Vec::new();
        for number in 0..8000 {
            let key = random.random_range(0..40_000);
            sent.push(if random.random_bool(0.1) { format!("{key}=") } else { format!("{key}={round}.{number}") });
            model.insert(key, sent[number].clone());
        }
        world.send(written(&sent)).await;
    }
    let mut expected: Vec<_> = model.into_values().filter(|text| !text.ends_with('=')).collect();
    let mut got = shown(&mut open(&world, Position::Earliest, View::Compacted).await, ANY).await;
    expected.sort();
    got.sort();
    assert!(got == expected && got.len() > 30_000, "{} of {}", got.len(), expected.len());
}

#[tokio::test]
async fn a_compacted_read_jumps_over_a_long_stretch_that_is_superseded() {
    let world = World::new().await;
    world.send(keyed(&["first"])).await;
    world.send(keyed(&vec!["busy"; 200_000])).await;
    let mut cursor = open(&world, Position::Earliest, View::Compacted).await;
    assert_eq!(drain(&mut cursor).await.unwrap(), ["first", "busy"]);
    assert_eq!(cursor.position().0, Position::Offset(Offset(200_001)));
}
