//! A whole run: writes under faults, and then the proof that the cluster got well.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use rand::RngExt;

use crate::network::{LATEST, TIMEOUT};
use crate::reading::read_all;
use crate::{Fault, Setup, Violation, World};

const FAULTS_LAST: u64 = 10_000;
/// A call that was lost just before the faults ended holds up recovery, and another may hold up the replay.
const WRITES_RESUME_WITHIN: u64 = 2 * TIMEOUT + 2000;
/// A bookie that has refused a write, as when these last ones fill its journal, is avoided for a while.
const FORGIVEN_WITHIN: u64 = 6000;
/// Until the last late message has arrived, and the bookie that it upset is forgiven.
const ECHOES_LAST: u64 = LATEST + FORGIVEN_WITHIN;
const TRIMMED_WITHIN: u64 = 5000;
const STAYS_QUIET_FOR: u64 = 6000;

#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    pub violation: Option<Violation>,
    /// How often each thing in the trace happened.
    pub counts: BTreeMap<&'static str, u64>,
    pub history_hash: u64,
    /// Empty unless the setup asks for it.
    pub trace: Vec<String>,
}

pub fn run_seed(setup: Setup) -> Report {
    let mut world = World::new(setup);
    let faults_per_step = [0.03, 0.08, 0.2][world.random.random_range(0..3)];
    if world.chance(0.3) {
        world.inject(Fault::BucketAway);
    }
    while world.now < FAULTS_LAST {
        for broker in 0..world.brokers.len() {
            for _ in 0..[0, 1, 1, 4][world.random.random_range(0..4)] {
                world.append(broker);
            }
        }
        // Most faults should find writes under way.
        let pause = world.random.random_range(0..12);
        world.run_for(pause);
        if world.chance(faults_per_step) {
            world.inject_at_random(FAULTS_LAST.saturating_sub(world.now));
        }
        let longest = [5, 30, 250][world.random.random_range(0..3)];
        let pause = world.random.random_range(0..longest);
        world.run_for(pause);
    }
    world.finish()
}

impl World {
    /// Appends to the owner, again if need be, until an entry is acknowledged or `millis` have passed.
    pub fn write_within(&mut self, millis: u64) -> bool {
        let (deadline, first) = (self.now + millis, self.history.appended());
        while self.now < deadline {
            if let Some(owner) = self.owner() {
                self.append(owner);
            }
            if self.run_until((deadline - self.now).min(250), |world| world.history.last_acknowledged >= Some(first)) {
                return true;
            }
        }
        false
    }

    /// Ends all faults, and checks that nothing is lost and that the cluster comes to rest.
    pub fn finish(mut self) -> Report {
        self.heal();
        self.check_copies();
        let resumed = self.write_within(WRITES_RESUME_WITHIN);
        self.expect_progress(resumed, "writes did not resume");
        self.run_for(ECHOES_LAST);

        let written = self.write_within(1000);
        self.expect_progress(written, "a healthy cluster took no write");
        self.run_for(100);
        if let Some(owner) = self.owner() {
            self.seal(owner);
        }
        let is_empty = |world: &Self| (0..world.bookies.len()).all(|bookie| world.live_bytes(bookie) == Some(0));
        let trimmed = self.run_until(TRIMMED_WITHIN, |world| world.chain().segments.len() == 1 && is_empty(world));
        self.expect_progress(trimmed, "bookies still hold segments");
        if !self.history.is_all_offloaded() {
            self.history.fail("an acknowledged entry left the bookies without reaching the bucket".into());
        }
        let spread = self.run_until(FORGIVEN_WITHIN, Self::is_well_placed);
        self.expect_progress(spread, "the open segment lacks a copy, or has two in a zone needlessly");

        self.run_for(1000);
        let activity = |world: &Self| world.count("metadata written") + world.count("called");
        let before = activity(&self);
        self.run_for(STAYS_QUIET_FOR);
        self.expect_progress(activity(&self) == before, "an idle cluster keeps busy");
        let Self { history, counts, hash, trace, .. } = self;
        Report { violation: history.violation, counts, history_hash: hash.finish(), trace }
    }

    /// Reads the disks directly: every sealed segment must be whole on one of its bookies, and all must agree.
    fn check_copies(&mut self) {
        for segment in self.chain().segments.clone() {
            if segment.length.is_none() || segment.number < self.history.offloaded_below {
                continue;
            }
            let holders = self.bookies.iter().filter(|bookie| segment.bookies.contains(&bookie.node));
            let copies: Vec<_> =
                holders.filter_map(|bookie| bookie.journal.as_ref()?.reader().read(&read_all(&segment)).ok()).collect();
            if copies.is_empty() {
                self.history.fail(format!("no bookie has all of {segment:?}"));
            }
            copies.iter().for_each(|copy| self.history.segment_read(segment.number, copy));
        }
    }

    fn is_well_placed(&self) -> bool {
        let open = self.chain().open_segment().map(|open| open.bookies.clone()).unwrap_or_default();
        let chosen: Vec<_> = (0..self.bookies.len()).filter(|bookie| open.contains(&self.node_of(*bookie))).collect();
        let zones = BTreeSet::from_iter(chosen.iter().map(|bookie| self.zone_of(*bookie))).len();
        let copies = self.quorum.write;
        (chosen.len(), zones) == (copies, copies.min(self.setup.zones))
    }
}
