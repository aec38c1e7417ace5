//! A Bloom filter of the keys in one hot batch, which is the hot tier's key index. The log stores it.

use esker_types::Batch;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// With these, a search reads under 1% of the batches that lack the key.
const BITS_PER_KEY: usize = 12;
const PROBES: u32 = 4;
const LEAST_BITS: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Probe(u64);

impl Probe {
    pub(crate) fn of(key: &[u8]) -> Self {
        Self(XxHash3_64::oneshot(key))
    }

    /// The byte and the bit of each probe.
    fn bits(self, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
        let (first, step) = (self.0 as u32, (self.0 >> 32) as u32);
        (0..PROBES).map(move |probe| {
            let bit = (u64::from(first.wrapping_add(step.wrapping_mul(probe))) * 8 * bytes as u64) >> 32;
            (bit as usize / 8, 1 << (bit % 8))
        })
    }
}

/// Empty if no record has a key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyFilter(Box<[u8]>);

impl KeyFilter {
    pub(crate) fn of(batch: &Batch) -> Self {
        let mut bytes = Vec::new();
        for key in batch.keys() {
            if bytes.is_empty() {
                bytes = vec![0; (BITS_PER_KEY * batch.len()).max(LEAST_BITS).div_ceil(8)];
            }
            Probe::of(key).bits(bytes.len()).for_each(|(byte, bit)| bytes[byte] |= bit);
        }
        Self(bytes.into())
    }

    pub(crate) fn may_hold(&self, probe: Probe) -> bool {
        !self.0.is_empty() && probe.bits(self.0.len()).all(|(byte, bit)| self.0[byte] & bit != 0)
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.0.len()
    }
}
