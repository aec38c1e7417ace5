//! The records that a subscription has read lately, so that most are read once: to sort them and to deliver them.

use std::collections::{BTreeMap, VecDeque};

use esker_types::{Batch, BatchBuilder, Offset, Result, limits};

/// Finding a record means decoding its piece up to there.
const PIECE_RECORDS: usize = 512;
const PIECE_BYTES: usize = 128 * limits::KIB;
const PIECE_OVERHEAD: usize = 256;

#[derive(Default)]
pub(super) struct Payloads {
    /// By their end, each with its first offset.
    pieces: BTreeMap<Offset, (Offset, Batch)>,
    oldest_first: VecDeque<Offset>,
    bytes: usize,
    /// How many erasures the topic had had before any of them was read.
    erasures: u64,
}

/// Cuts a batch up for [`Payloads::keep`], away from the lock.
pub(super) fn pieces_of(batch: &Batch) -> Result<Vec<Batch>> {
    let mut batch = batch.clone();
    // A small one may be a slice of a large log entry, and would keep all of that alive.
    if batch.byte_len() < PIECE_BYTES {
        let mut copy = BatchBuilder::with_capacity(batch.byte_len());
        batch.iter().try_for_each(|stored| copy.push_stored(&stored))?;
        batch = copy.finish();
    }
    Ok(batch.chunks(PIECE_RECORDS, PIECE_BYTES).collect())
}

/// A piece for each `wanted` record, unless there are so many that the whole batch takes little more room.
pub(super) fn few_of(batch: &Batch, wanted: impl Iterator<Item = Offset>) -> Result<Option<Vec<Batch>>> {
    let most = batch.byte_len() / 2 / (batch.byte_len() / batch.len().max(1) + PIECE_OVERHEAD);
    let mut wanted: Vec<Offset> = wanted.take(most + 1).collect();
    if wanted.len() > most {
        return Ok(None);
    }
    wanted.sort_unstable();
    let alone = |stored| {
        let mut piece = BatchBuilder::default();
        piece.push_stored(&stored).map(|()| piece.finish())
    };
    let found = batch.iter().filter(|stored| wanted.binary_search(&stored.offset).is_ok()).take(wanted.len());
    found.map(alone).collect::<Result<_>>().map(Some)
}

impl Payloads {
    pub(super) fn erasures(&self) -> u64 {
        self.erasures
    }

    /// Forgets everything if the topic has had another erasure.
    pub(super) fn follow(&mut self, erasures: u64) {
        if erasures > self.erasures {
            *self = Self { erasures, ..Self::default() };
        }
    }

    /// `erasures` is the count from before the pieces were read.
    pub(super) fn keep(&mut self, pieces: Vec<Batch>, erasures: u64, budget: usize) {
        if erasures < self.erasures {
            return;
        }
        for piece in pieces {
            let Some(first) = piece.iter().next().map(|stored| stored.offset) else { continue };
            self.bytes += piece.byte_len() + PIECE_OVERHEAD;
            match self.pieces.insert(piece.end_offset(), (first, piece.clone())) {
                Some((_, replaced)) => self.bytes -= replaced.byte_len() + PIECE_OVERHEAD,
                None => self.oldest_first.push_back(piece.end_offset()),
            }
        }
        while self.bytes > budget
            && let Some((_, piece)) = self.oldest_first.pop_front().and_then(|end| self.pieces.remove(&end))
        {
            self.bytes -= piece.byte_len() + PIECE_OVERHEAD;
        }
    }

    /// The piece that has the record, if the record exists.
    pub(super) fn piece_with(&self, offset: Offset) -> Option<&Batch> {
        let (_, (first, piece)) = self.pieces.range(offset.next()..).next()?;
        (*first <= offset).then_some(piece)
    }
}
