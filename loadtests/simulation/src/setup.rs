//! What is fixed for the length of a run.

use esker_replication::Quorum;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const QUORUMS: [(usize, usize); 7] = [(1, 1), (2, 2), (3, 2), (3, 2), (3, 2), (3, 3), (5, 3)];

/// A deliberate bug, placed between the product's parts, that the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// Bookies take every entry as if it came from the newest owner.
    NoFenceCheck,
    /// Bookies answer for an entry when it is queued.
    AckBeforeSync,
    /// A fence that times out counts as a bookie that holds nothing.
    TimeoutAsDenial,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    pub brokers: usize,
    pub bookies: usize,
    pub zones: usize,
    /// The pool starts with the first, and may change between the two.
    pub quorums: [Quorum; 2],
    pub segment_bytes: u64,
    pub journal_bytes: u64,
    /// Whether owners seal segments by age, as well as by size.
    pub seals_by_age: bool,
    pub repairs: bool,
    pub sabotage: Option<Sabotage>,
    pub trace: bool,
}

impl Setup {
    /// Two brokers and three bookies, with segments that stay open until something happens.
    pub fn plain() -> Self {
        Self {
            seed: 0,
            brokers: 2,
            bookies: 3,
            zones: 3,
            quorums: [Quorum { write: 3, ack: 2 }; 2],
            segment_bytes: 1 << 20,
            journal_bytes: 1 << 20,
            seals_by_age: false,
            repairs: false,
            sabotage: None,
            trace: false,
        }
    }

    pub fn random(seed: u64) -> Self {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(!seed);
        let mut quorums = [(); 2].map(|()| QUORUMS.choose(random).map(|&(write, ack)| Quorum { write, ack }).unwrap());
        if random.random_bool(0.7) {
            quorums[1] = quorums[0];
        }
        Self {
            seed,
            brokers: random.random_range(2..=3),
            bookies: quorums[0].write.max(quorums[1].write) + random.random_range(0..=2),
            zones: random.random_range(1..=4),
            quorums,
            segment_bytes: [300, 2000, 1 << 20][random.random_range(0..3)],
            journal_bytes: [16 << 10, 1 << 20][random.random_range(0..2)],
            seals_by_age: random.random(),
            repairs: random.random_bool(0.7),
            ..Self::plain()
        }
    }

    /// How many bookies may lose data for good without breaking the quorum's promise.
    pub(crate) fn tolerated_losses(&self) -> usize {
        self.quorums[0].ack.min(self.quorums[1].ack) - 1
    }
}
