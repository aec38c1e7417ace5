use std::hash::{DefaultHasher, Hash, Hasher};

use esker_types::{Batch, Record};

/// Stands for a run of records, so that two runs can be compared without keeping either.
#[derive(Clone, Default)]
pub struct Fingerprint {
    hasher: DefaultHasher,
    pub records: u64,
}

impl Fingerprint {
    pub fn add(&mut self, record: &Record<'_>) {
        (record.key, record.value, record.event_time).hash(&mut self.hasher);
        self.records += 1;
    }

    pub fn add_all(&mut self, batch: &Batch) {
        batch.iter().for_each(|stored| self.add(&stored.record));
    }
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.records == other.records && self.hasher.finish() == other.hasher.finish()
    }
}
