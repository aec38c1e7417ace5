//! Random runs. `ESKER_SEEDS=N` sets how many; `ESKER_SEED=S` runs one and prints its trace.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use esker_simulation::{Report, Sabotage, Setup, Violation, run_seed};
use parking_lot::Mutex;

const USUAL_SEEDS: u64 = 1000;

/// A simulation that never meets these proves little.
const MUST_HAPPEN: &[&str] = &[
    "acknowledged",
    "acknowledged by an old owner",
    "blackout",
    "bookie paused",
    "bookie wiped",
    "broker paused",
    "claim failed",
    "crash",
    "damaged entry read",
    "damaged journal replaced",
    "deposed",
    "entry copied by recovery",
    "journal full",
    "message late",
    "message lost",
    "message repeated",
    "metadata away",
    "metadata outcome unknown",
    "metadata written after its caller gave up",
    "partition",
    "quorum set",
    "recovered two segments and dropped an empty one",
    "recovered two segments with entries in both",
    "rejected",
    "released",
    "repair overtaken by a trim",
    "rolled with entries waiting",
    "segment offloaded",
    "segment repaired",
    "segment replayed",
    "timed out",
    "write fenced",
    "write out of order",
    "write to a trimmed segment",
    "write torn",
];

fn number_in(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}")))
}

fn traced(seed: u64) -> Report {
    run_seed(Setup { trace: true, ..Setup::random(seed) })
}

#[test]
fn random_faults_lose_nothing_and_the_cluster_gets_well() {
    if let Some(seed) = number_in("ESKER_SEED") {
        let report = traced(seed);
        println!("{:?}\n{}", Setup::random(seed), report.trace.join("\n"));
        return assert_eq!(report.violation, None);
    }
    let seeds = number_in("ESKER_SEEDS").unwrap_or(USUAL_SEEDS);
    let (next, counts, failures) = (AtomicU64::new(0), Mutex::new(BTreeMap::new()), Mutex::new(BTreeMap::new()));
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < seeds) {
            let Ok(report) = catch_unwind(|| run_seed(Setup::random(seed))) else {
                failures.lock().insert(seed, Violation::Safety("it panicked".into()));
                continue;
            };
            failures.lock().extend(report.violation.map(|violation| (seed, violation)));
            for (what, count) in report.counts {
                *counts.lock().entry(what).or_insert(0) += count;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    let (counts, failures) = (counts.into_inner(), failures.into_inner());
    println!("{counts:#?}");
    assert!(failures.is_empty(), "replay one of these with ESKER_SEED: {failures:?}");
    let missing: Vec<_> = MUST_HAPPEN.iter().filter(|what| !counts.contains_key(*what)).collect();
    assert!(seeds < USUAL_SEEDS || missing.is_empty(), "these never happened: {missing:?}");
}

fn assert_pass(seeds: &[u64]) {
    for &seed in seeds {
        assert_eq!(run_seed(Setup::random(seed)).violation, None, "seed {seed}");
    }
}

#[test]
fn an_offload_may_end_while_its_shard_is_released() {
    assert_pass(&[5942, 10363]);
}

#[test]
fn a_takeover_ends_though_the_journals_are_full() {
    assert_pass(&[17015, 31021]);
}

#[test]
fn a_former_owner_stops_recovering_a_segment_that_is_gone() {
    assert_pass(&[21760, 27297, 39617]);
}

#[test]
fn the_open_segment_spreads_again_once_its_bookies_are_forgiven() {
    assert_pass(&[15790, 23089, 51250, 84607]);
}

#[test]
fn one_seed_gives_one_history() {
    for seed in 0..5 {
        let first = traced(seed);
        assert!(first == traced(seed), "seed {seed} gave two traces");
        assert_eq!(first.history_hash, run_seed(Setup::random(seed)).history_hash, "tracing changes seed {seed}");
        assert_ne!(first.history_hash, run_seed(Setup::random(seed + 1)).history_hash);
    }
}

fn assert_caught(sabotage: Sabotage) {
    let caught = (0..300).find_map(|seed| {
        let report = run_seed(Setup { sabotage: Some(sabotage), ..Setup::random(seed) });
        match report.violation {
            // A full journal would expose an early answer without any crash, which is too easy.
            Some(Violation::Safety(what)) if !report.counts.contains_key("journal full") => Some((seed, what)),
            _ => None,
        }
    });
    let (seed, what) = caught.expect("no seed broke a promise");
    println!("{sabotage:?} is caught by seed {seed}: {what}");
    assert_eq!(run_seed(Setup::random(seed)).violation, None, "the seed fails without the sabotage too");
}

#[test]
fn a_removed_fence_check_is_caught() {
    assert_caught(Sabotage::NoFenceCheck);
}

#[test]
fn an_ack_before_sync_is_caught() {
    assert_caught(Sabotage::AckBeforeSync);
}

#[test]
fn a_timeout_taken_as_a_denial_is_caught() {
    assert_caught(Sabotage::TimeoutAsDenial);
}
