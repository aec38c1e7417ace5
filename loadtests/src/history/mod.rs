//! What clients saw of one topic, and the check that one log explains all of it. [`queue`] does the same for
//! a subscription.

pub mod queue;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use esker_types::{Offset, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecordId {
    pub producer: usize,
    /// Counts up from 0 for each producer.
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acknowledged(Offset),
    /// The server said that nothing was stored, and the request was never sent again.
    Refused,
    Unknown,
}

/// One append, with all its retries.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub first: RecordId,
    pub count: u64,
    pub sent: Duration,
    pub ended: Duration,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub offset: Offset,
    /// `None` for a value that no producer makes.
    pub id: Option<RecordId>,
    pub publish_time: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub requests: Vec<Request>,
    /// What each following reader got, from the topic's start.
    pub readers: Vec<Vec<Seen>>,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Violation {
    #[error("the log has {found:?} where offset {expected} is due")]
    Gap { expected: Offset, found: Seen },
    #[error("{0:?} was never sent")]
    Invented(Seen),
    #[error("{again:?} is stored at offset {first} already")]
    Duplicated { first: Offset, again: Seen },
    #[error("the log lacks some or all of {0:?}")]
    Lost(Request),
    #[error("{0:?} is stored at offset {1}")]
    Moved(Request, Offset),
    #[error("{0:?} is stored all the same, at offset {1}")]
    RefusedButStored(Request, Offset),
    #[error("{0:?} is stored in part, or not in one piece")]
    Torn(Request),
    #[error("{later:?} was sent after {earlier:?} was acknowledged, but is stored before it")]
    Reordered { earlier: RecordId, later: RecordId },
    #[error("reader {reader} got {got:?} where the log has {stored:?}")]
    Disagreement { reader: usize, got: Seen, stored: Option<Seen> },
}

impl Request {
    fn records(&self) -> impl Iterator<Item = RecordId> {
        let first = self.first;
        (0..self.count).map(move |step| RecordId { number: first.number + step, ..first })
    }
}

impl History {
    /// `log` is a read of the whole topic, made after everything else. Readers that each agree with it agree with
    /// one another.
    pub fn check(&self, log: &[Seen]) -> Result<(), Violation> {
        let offsets = self.index(log)?;
        let mut stored = Vec::new();
        for request in &self.requests {
            stored.extend(place(request, &offsets)?.map(|offset| (offset, *request)));
        }
        check_order(stored)?;
        for (reader, seen) in self.readers.iter().enumerate() {
            if let Some((at, &got)) = seen.iter().enumerate().find(|(at, got)| log.get(*at) != Some(got)) {
                return Err(Violation::Disagreement { reader, got, stored: log.get(at).copied() });
            }
        }
        Ok(())
    }

    fn index(&self, log: &[Seen]) -> Result<HashMap<RecordId, Offset>, Violation> {
        let sent: HashSet<_> = self.requests.iter().flat_map(Request::records).collect();
        let mut offsets = HashMap::new();
        for (expected, &seen) in (0..).map(Offset).zip(log) {
            if seen.offset != expected {
                return Err(Violation::Gap { expected, found: seen });
            }
            let id = seen.id.filter(|id| sent.contains(id)).ok_or(Violation::Invented(seen))?;
            if let Some(first) = offsets.insert(id, seen.offset) {
                return Err(Violation::Duplicated { first, again: seen });
            }
        }
        Ok(offsets)
    }
}

/// Where the request begins in the log, if it is there.
fn place(request: &Request, offsets: &HashMap<RecordId, Offset>) -> Result<Option<Offset>, Violation> {
    let found: Vec<_> = request.records().filter_map(|id| offsets.get(&id).copied()).collect();
    let complete = found.len() as u64 == request.count;
    match (request.outcome, found.first().copied()) {
        (Outcome::Acknowledged(_), _) if !complete => Err(Violation::Lost(*request)),
        (_, None) => Ok(None),
        (Outcome::Refused, Some(first)) => Err(Violation::RefusedButStored(*request, first)),
        _ if !complete || found.windows(2).any(|pair| pair[0].plus(1) != pair[1]) => Err(Violation::Torn(*request)),
        (Outcome::Acknowledged(promised), Some(first)) if promised != first => Err(Violation::Moved(*request, first)),
        (_, first) => Ok(first),
    }
}

/// A request that was sent after another was acknowledged lies after it, whoever sent the two.
fn check_order(mut stored: Vec<(Offset, Request)>) -> Result<(), Violation> {
    stored.sort_by_key(|(offset, _)| *offset);
    let mut sent_last: Option<Request> = None;
    for (_, request) in stored {
        match sent_last {
            Some(later) if request.outcome != Outcome::Unknown && request.ended < later.sent => {
                return Err(Violation::Reordered { earlier: request.first, later: later.first });
            }
            Some(later) if later.sent >= request.sent => {}
            _ => sent_last = Some(request),
        }
    }
    Ok(())
}
