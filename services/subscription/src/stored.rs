//! What is kept of a subscription. `docs/formats/shard.md` describes these rows: their fields are positional.

use std::ops::Range;

use esker_types::subscription::{ConsumerName, Counters, SubscriptionType};
use esker_types::{Offset, Timestamp};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

/// Offsets per [`Chunk`]. An acknowledgement rewrites its chunk, so they are small.
pub const CHUNK: u64 = 1024;

/// Enough to report on a subscription, and to apply retention, without loading it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Every record below it has been looked at.
    pub frontier: Offset,
    /// The oldest unacknowledged record.
    pub floor: Offset,
    /// Unacknowledged records below the frontier.
    pub pending: u64,
    /// Acknowledged records from the frontier on.
    pub acked_ahead: u64,
    pub in_flight: u64,
    pub delayed: u64,
    /// On their way to the dead-letter topic.
    pub dead: u64,
    pub counters: Counters,
    pub(crate) handouts_made: u16,
    pub(crate) pages_made: u64,
}

impl Progress {
    pub fn starting_at(start: Offset) -> Self {
        Self { frontier: start, floor: start, ..Self::default() }
    }

    pub fn backlog(&self, end: Offset) -> u64 {
        self.pending.saturating_add(end.0.saturating_sub(self.frontier.0).saturating_sub(self.acked_ahead))
    }
}

/// A set of offsets: by turns, how many are left out and how many are in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Runs(Vec<u64>);

impl Runs {
    /// `offsets` must rise, from `base` on.
    pub(crate) fn of(base: u64, offsets: impl IntoIterator<Item = u64>) -> Self {
        let (mut lengths, mut next) = (Vec::new(), base);
        for offset in offsets {
            match lengths.last_mut() {
                Some(length) if offset == next => *length += 1,
                _ => lengths.extend([offset - next, 1]),
            }
            next = offset + 1;
        }
        Self(lengths)
    }

    /// The members of `set` in the chunk that starts at `base`.
    pub(crate) fn of_chunk(base: u64, set: &RoaringTreemap) -> Self {
        let (high, low) = ((base >> 32) as u32, base as u32);
        let Some((_, bitmap)) = set.bitmaps().find(|(number, _)| *number == high) else { return Self::default() };
        let mut members = bitmap.range(low..=low + (CHUNK as u32 - 1));
        let (mut lengths, mut next) = (Vec::new(), 0);
        while let Some(run) = members.next_range() {
            let (start, end) = (u64::from(run.start() - low), u64::from(run.end() - low) + 1);
            lengths.extend([start - next, end - start]);
            next = end;
        }
        Self(lengths)
    }

    pub(crate) fn ranges(&self, base: u64) -> impl Iterator<Item = Range<u64>> {
        self.0.as_chunks().0.iter().scan(base, |next, &[gap, length]| {
            let start = next.saturating_add(gap);
            *next = start.saturating_add(length);
            Some(start..*next)
        })
    }

    pub(crate) fn add_to(&self, base: u64, set: &mut RoaringTreemap) {
        for range in self.ranges(base) {
            set.insert_range(range);
        }
    }
}

/// The state of [`CHUNK`] offsets. It exists only while one of them is pending or acknowledged ahead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub(crate) number: u64,
    /// A pending record is one of these or `delayed`.
    pub(crate) plain: Runs,
    pub(crate) acked_ahead: Runs,
    pub(crate) delayed: Runs,
    pub(crate) delivered: Runs,
    /// By the offset within the chunk.
    pub(crate) retries: Vec<(u16, Retry)>,
    /// With the reason.
    pub(crate) dead: Vec<(String, Runs)>,
}

/// Of a record that has been delivered more than once, or must wait before its next delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Retry {
    pub deliveries: u32,
    pub not_before: Option<Timestamp>,
}

/// Records that went to a consumer together. Those acknowledged since are still listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandoutRow {
    pub(crate) slot: u32,
    /// The settings are stored apart from these rows, so the type may have changed since.
    pub(crate) kind: SubscriptionType,
    pub(crate) consumer: ConsumerName,
    pub(crate) session: Option<u64>,
    pub(crate) serial: u16,
    pub(crate) ticket: u64,
    pub(crate) deadline: Timestamp,
    pub(crate) offsets: Runs,
    /// Those that a late ack has settled while this consumer works on them, and whose keys stay with it.
    pub(crate) lingering: Runs,
}

/// Orders pages by when they are first needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PageKey {
    /// Never negative. Zero on a page that is loaded with the subscription.
    pub due: Timestamp,
    /// On other pages, the offset of the first entry, which orders records that are due at the same time.
    pub serial: u64,
}

impl PageKey {
    /// The last key that can come before a page with this first entry.
    pub(crate) fn before(due: Timestamp, offset: u64) -> Self {
        match offset.checked_sub(1) {
            Some(serial) => Self { due, serial },
            None => Self { due: Timestamp(due.0 - 1), serial: u64::MAX },
        }
    }
}

/// Part of the time index of delayed records. It may list some that have been acknowledged since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub(crate) key: PageKey,
    /// Each entry's time and offset, as steps from the entry before.
    steps: Vec<(i64, i64)>,
}

impl Page {
    pub(crate) fn new(key: PageKey, entries: &[(Timestamp, u64)]) -> Self {
        let mut last = (0, 0);
        let step = |&(due, offset): &(Timestamp, u64)| {
            let earlier = std::mem::replace(&mut last, (due.0, offset as i64));
            (last.0.wrapping_sub(earlier.0), last.1.wrapping_sub(earlier.1))
        };
        Self { key, steps: entries.iter().map(step).collect() }
    }

    pub(crate) fn entries(&self) -> impl ExactSizeIterator<Item = (Timestamp, u64)> {
        let mut last = (0i64, 0i64);
        self.steps.iter().map(move |step| {
            last = (last.0.wrapping_add(step.0), last.1.wrapping_add(step.1));
            (Timestamp(last.0), last.1 as u64)
        })
    }
}

/// What a subscription is restored from. Pages are loaded later, as they come due.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub progress: Progress,
    pub chunks: Vec<Chunk>,
    pub handouts: Vec<HandoutRow>,
}

/// To be stored all or nothing, in the order in which they were taken. `None` deletes a row.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub progress: Progress,
    pub chunks: Vec<(u64, Option<Chunk>)>,
    pub handouts: Vec<(u32, Option<HandoutRow>)>,
    pub pages: Vec<(PageKey, Option<Page>)>,
}
