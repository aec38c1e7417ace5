//! What became of a batch, and of each record in it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use esker_types::{Appended, Error, Offset, Result};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;

/// Where a record is, durably.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    /// Only on a partitioned topic.
    pub partition: Option<u32>,
    pub offset: Offset,
}

/// A batch's requests in order, each with the index of its first record. There is one, unless a record was refused.
pub(super) type Answers = Vec<(usize, Result<Appended>)>;
pub(super) type Outcome = Shared<oneshot::Receiver<Arc<Answers>>>;

/// Resolves when the record is durable, or has failed. Dropping it does not hold the record back.
#[derive(Debug)]
pub struct PendingRecord {
    pub(super) outcome: Outcome,
    pub(super) index: usize,
}

impl Future for PendingRecord {
    type Output = Result<Stored>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answers = ready!(self.outcome.poll_unpin(context)).map_err(|_| abandoned())?;
        let (first, answer) = &answers[answers.partition_point(|(first, _)| *first <= self.index) - 1];
        let stored = place(answer.as_ref().map_err(Error::clone)?, self.index - first);
        Poll::Ready(stored.ok_or_else(|| Error::internal("the record is stored, but the answer does not say where")))
    }
}

fn place(appended: &Appended, index: usize) -> Option<Stored> {
    Some(match appended.results.get(index) {
        Some(placed) => Stored { partition: Some(placed.partition), offset: placed.offset? },
        None => Stored { partition: None, offset: appended.first_offset?.plus(index as u64) },
    })
}

pub(super) fn abandoned() -> Error {
    Error::outcome_unknown("the producer's runtime was shut down")
}

/// For the records after the one that stopped the producer.
pub(super) fn not_sent(cause: &Error) -> Error {
    Error::unavailable(format!("not sent, as the producer has stopped at an earlier record: {cause}"))
}
