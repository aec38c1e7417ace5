//! Ack ids, which also tell the consumer what the application still works on.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use esker_types::Offset;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Names one delivery of one record. Keep it, or its [`crate::Delivery`], for as long as the record is being worked on.
#[derive(Clone)]
pub struct AckId {
    receipt: Arc<Receipt>,
    index: usize,
}

/// The ids of one receive.
pub(super) struct Receipt {
    texts: String,
    entries: Vec<Entry>,
    received: Instant,
    extended_until: Mutex<Instant>,
}

struct Entry {
    text: Range<usize>,
    offset: Offset,
    is_settled: AtomicBool,
}

impl AckId {
    pub fn as_str(&self) -> &str {
        &self.receipt.texts[self.receipt.entries[self.index].text.clone()]
    }

    pub(super) fn settle(&self) {
        self.receipt.entries[self.index].is_settled.store(true, Relaxed);
    }

    pub(super) fn extend(&self, until: Instant) {
        let mut extended = self.receipt.extended_until.lock();
        *extended = until.max(*extended);
    }
}

impl AsRef<AckId> for AckId {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl PartialEq for AckId {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for AckId {}

impl fmt::Display for AckId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for AckId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// The receives of which the application has not yet dropped every id.
#[derive(Default)]
pub(super) struct Holdings(Mutex<Vec<Weak<Receipt>>>);

impl Holdings {
    pub fn issue<'a, Ids: ExactSizeIterator<Item = (&'a str, Offset)>>(
        &self,
        ids: Ids,
    ) -> impl Iterator<Item = AckId> + use<Ids> {
        let (mut texts, count) = (String::new(), ids.len());
        let entry = |(text, offset)| {
            let start = texts.len();
            texts.push_str(text);
            Entry { text: start..texts.len(), offset, is_settled: AtomicBool::new(false) }
        };
        let (entries, received) = (ids.map(entry).collect(), Instant::now());
        let receipt = Arc::new(Receipt { texts, entries, received, extended_until: Mutex::new(received) });
        let mut receipts = self.0.lock();
        if receipts.len() == receipts.capacity() {
            receipts.retain(|receipt| receipt.strong_count() > 0);
        }
        receipts.push(Arc::downgrade(&receipt));
        (0..count).map(move |index| AckId { receipt: receipt.clone(), index })
    }

    pub fn settle_through(&self, last: Offset) {
        for receipt in self.0.lock().iter().filter_map(Weak::upgrade) {
            let covered = receipt.entries.iter().filter(|entry| entry.offset <= last);
            covered.for_each(|entry| entry.is_settled.store(true, Relaxed));
        }
    }

    /// Whether a record is neither settled nor timed out. Without `ack_timeout`, none times out.
    pub fn has_open(&self, ack_timeout: Option<Duration>) -> bool {
        self.0.lock().iter().filter_map(Weak::upgrade).any(|receipt| {
            let is_current = ack_timeout.is_none_or(|timeout| receipt.received.elapsed() < timeout)
                || *receipt.extended_until.lock() > Instant::now();
            is_current && receipt.entries.iter().any(|entry| !entry.is_settled.load(Relaxed))
        })
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
