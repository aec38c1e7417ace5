//! Bounds the bytes of requests in flight, so that memory does not follow the number of clients.

use std::sync::Arc;
use std::time::Duration;

use esker_types::{Error, ErrorCode, Result, limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A request is in memory as it arrived, as a batch, and in a log entry.
const COPIES: usize = 3;

/// A share of the memory for requests in flight, given back when dropped.
pub struct Reservation {
    _permits: (Option<OwnedSemaphorePermit>, OwnedSemaphorePermit),
}

/// Counts in KiB. Large requests get three quarters at most, so slow uploads cannot shut out small appends.
pub(crate) struct RequestMemory {
    all: Arc<Semaphore>,
    for_large: Arc<Semaphore>,
    large: std::ops::RangeInclusive<usize>,
    patience: Duration,
}

impl RequestMemory {
    pub(crate) fn new(bytes: usize, patience: Duration) -> Self {
        let kib = (bytes / limits::KIB).clamp(16, u32::MAX as usize);
        let for_large = kib / 4 * 3;
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self { all: semaphore(kib), for_large: semaphore(for_large), large: kib / 16..=for_large, patience }
    }

    pub(crate) async fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let kib = bytes.saturating_mul(COPIES).div_ceil(limits::KIB).clamp(1, *self.large.end());
        let take = |pool: &Arc<Semaphore>| pool.clone().acquire_many_owned(kib as u32);
        let both = async {
            let large = if self.large.contains(&kib) { Some(take(&self.for_large).await.ok()?) } else { None };
            Some(Reservation { _permits: (large, take(&self.all).await.ok()?) })
        };
        let throttled = || Error::new(ErrorCode::Throttled, "too many large requests are in flight; try again shortly");
        tokio::time::timeout(self.patience, both).await.ok().flatten().ok_or_else(throttled)
    }
}
