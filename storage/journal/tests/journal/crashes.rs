//! Random writes, full disks and crashes at any I/O, against a model.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use esker_journal::{Journal, JournalConfig, JournalError, SimDisk};
use esker_replication::{BookieError, Write, Written};
use esker_types::{EntryId, Epoch, SegmentId, ShardId};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};

use crate::rig::{CONFIG, FILE_SIZE, read_from};

const SHARDS: usize = 2;
/// Segments in use per shard, counted from its trim point.
const SEGMENTS: u64 = 3;

#[derive(Clone, Default, PartialEq)]
struct Shard {
    fence: u64,
    trimmed_below: u64,
    segments: BTreeMap<u64, Vec<Bytes>>,
}

type Model = [Shard; SHARDS];

/// Applies a write, and adds to `steps` each state that a crash could leave meanwhile.
fn apply(model: &mut Model, write: &Write, steps: &mut Vec<Model>) -> Written {
    let (at, epoch, number, below) = match write {
        Write::Add { segment, epoch, .. } | Write::Recover { segment, epoch, .. } | Write::Fence { segment, epoch } => {
            (segment.shard, epoch, segment.number, 0)
        }
        Write::Trim { shard, epoch, below } => (*shard, epoch, 0, *below),
    };
    let shard = &mut model[at.0 as usize];
    if epoch.0 < shard.fence {
        return Err(BookieError::Fenced(Epoch(shard.fence)));
    }
    shard.fence = epoch.0;
    shard.trimmed_below = shard.trimmed_below.max(below);
    shard.segments = shard.segments.split_off(&shard.trimmed_below);
    steps.push(model.clone());
    let shard = &mut model[at.0 as usize];
    let length = EntryId(shard.segments.get(&number).map_or(0, Vec::len) as u64);
    match write {
        Write::Trim { .. } => Ok(EntryId(0)),
        _ if number < shard.trimmed_below => Err(BookieError::Trimmed),
        Write::Add { entry, .. } if *entry > length => Err(BookieError::Short(length)),
        Write::Add { entry, payload, .. } if *entry == length => {
            shard.segments.entry(number).or_default().push(payload.clone());
            steps.push(model.clone());
            Ok(length.next())
        }
        _ => Ok(length),
    }
}

fn random_write(random: &mut Random, model: &Model) -> Write {
    let at = random.random_range(0..SHARDS);
    let (shard, id) = (&model[at], ShardId(at as u64));
    let mut near = |value: u64| match random.random_range(0..20) {
        0 => value.saturating_sub(1),
        1 => value + 1,
        _ => value,
    };
    let (epoch, first, skew) = (Epoch(near(shard.fence)), near(shard.trimmed_below), near(1));
    let segment = SegmentId { shard: id, number: first + random.random_range(0..SEGMENTS - 1) };
    let entry = EntryId((shard.segments.get(&segment.number).map_or(0, Vec::len) as u64 + skew).saturating_sub(1));
    let length = match random.random_range(0..30) {
        0..3 => return Write::Fence { segment, epoch },
        3..6 => return Write::Trim { shard: id, epoch, below: segment.number + 1 },
        6 => FILE_SIZE as usize + 100,
        // One size is frequent, so that new frames line up with stale ones.
        7..20 => 700,
        _ => random.random_range(0..2000),
    };
    Write::Add { segment, epoch, entry, payload: vec![random.random::<u8>(); length].into() }
}

fn observe(journal: &mut Journal) -> Result<Model, JournalError> {
    let mut model = Model::default();
    for (at, shard) in model.iter_mut().enumerate() {
        let segment = |number| SegmentId { shard: ShardId(at as u64), number };
        if let Err(BookieError::Fenced(fence)) =
            journal.commit(vec![Write::Fence { segment: segment(0), epoch: Epoch(0) }])?[0]
        {
            shard.fence = fence.0;
        }
        let reader = journal.reader();
        shard.trimmed_below = (0..).find(|number| reader.length(segment(*number)).is_ok()).unwrap();
        for number in shard.trimmed_below..shard.trimmed_below + SEGMENTS {
            for entry in 0..reader.length(segment(number)).unwrap().0 {
                shard.segments.entry(number).or_default().push(read_from(journal, segment(number), entry).unwrap());
            }
        }
    }
    Ok(model)
}

/// Writes until the disk fails, and returns the states that may be found afterwards.
fn write_until_failure(journal: &mut Journal, mut model: Model, tight: bool, random: &mut Random) -> Vec<Model> {
    loop {
        // With space short, whether a write was refused decides what follows it, so each goes alone.
        let count = if tight { 1 } else { random.random_range(1..8) };
        let mut steps = vec![model.clone()];
        let (writes, expected): (Vec<_>, Vec<_>) = (0..count)
            .map(|_| {
                let write = random_write(random, &model);
                let answer = apply(&mut model, &write, &mut steps);
                (write, answer)
            })
            .unzip();
        let Ok(answers) = journal.commit(writes) else { return steps };
        if tight && matches!(answers[0], Err(BookieError::Full(_))) {
            model = observe(journal).unwrap();
            assert!(steps[..steps.len() - 1].contains(&model), "a refused write was stored");
        } else {
            assert_eq!(answers, expected);
        }
        let stop = random.random_ratio(1, 40);
        if stop || journal.reclaim().is_err() || (random.random_bool(0.3) && journal.mark().is_err()) {
            return vec![model];
        }
    }
}

fn run(seed: u64) {
    let (disk, random) = (SimDisk::new(seed), &mut Random::seed_from_u64(seed));
    let mut possible = vec![Model::default()];
    for round in 0..20 {
        let tight = round > 3 && seed.is_multiple_of(3);
        if tight {
            disk.set_capacity(disk.used() + random.random_range(0..3) * FILE_SIZE);
        }
        let fails_to_open = random.random_bool(0.3);
        if fails_to_open {
            disk.halt_after(random.random_range(0..12));
        }
        match Journal::open(Arc::new(disk.clone()), JournalConfig { seed: random.random(), ..CONFIG }) {
            Err(JournalError::Io { .. }) if fails_to_open => {}
            Err(error) => panic!("seed {seed}, round {round}: {error}"),
            Ok(mut journal) => {
                let found = observe(&mut journal).unwrap();
                assert!(possible.contains(&found), "seed {seed}, round {round}: not a state that was written");
                // Those with spares run long enough to reuse some.
                let (spares, steps) = if seed.is_multiple_of(4) { (2, 300) } else { (0, 40) };
                journal.keep_spares(spares);
                match random.random_range(0..8) {
                    0 => disk.fail_next_sync(),
                    _ => disk.halt_after(random.random_range(0..steps)),
                }
                possible = write_until_failure(&mut journal, found, tight, random);
            }
        }
        if random.random_bool(0.7) { disk.power_cut() } else { disk.kill_process() }
    }
}

#[test]
fn a_crash_keeps_all_that_was_answered_or_served_and_a_prefix_of_the_rest() {
    let seeds = std::env::var("ESKER_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(run);
}
