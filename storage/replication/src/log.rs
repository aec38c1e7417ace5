//! One owner's view of a shard log, from takeover until it is deposed.

mod rolling;
mod writing;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use esker_types::{Epoch, NodeId, SegmentId, ShardId};

use crate::action::Purpose;
use crate::backlog::Backlog;
use crate::open_segment::OpenSegment;
use crate::placement::Placement;
use crate::recovery::Recovery;
use crate::trimming::Trimming;
use crate::{Action, BookieError, Call, Candidate, Chain, Event, Quorum, Segment, Written};

/// Keeps a full disk or a missing quorum from turning into a storm of metadata writes.
const PAUSE_AFTER_REJECTION: Duration = Duration::from_millis(200);
/// How long entries wait for a new segment to be recorded before they are refused.
const MAX_OPENING: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub struct LogConfig {
    pub quorum: Quorum,
    pub segment_bytes: u64,
}

#[derive(Debug)]
enum Phase {
    /// One for each unsealed segment whose end is still to be found.
    Recovering(Vec<Recovery>),
    /// Recovery has found the ends; they hold once the chain is stored.
    SealingRecovered,
    /// No segment is open: there are too few bookies, a write was just refused, or the log is closing.
    Idle,
    Writing(OpenSegment),
    /// Waits for the stored chain to show the last segment sealed, a new one open, or both. While `unsure`,
    /// a takeover could still find unsettled entries in the old segment.
    Rolling {
        since: Duration,
        unsure: bool,
    },
    Deposed,
}

impl Phase {
    fn recovery_of(&mut self, segment: u64) -> Option<&mut Recovery> {
        let Self::Recovering(recoveries) = self else { return None };
        recoveries.iter_mut().find(|recovery| recovery.number() == segment)
    }
}

/// For an entry that refers to bytes of earlier entries: in any other segment than theirs, these copies follow it.
#[derive(Clone, Debug)]
pub struct Appendix {
    pub unless_in: u64,
    pub parts: Vec<Bytes>,
}

impl Appendix {
    /// The entry as `segment` has it.
    pub fn complete(appendix: Option<&Self>, payload: &Bytes, segment: u64) -> Bytes {
        match appendix.filter(|appendix| appendix.unless_in != segment) {
            Some(Self { parts, .. }) => [std::slice::from_ref(payload), parts].concat().concat().into(),
            None => payload.clone(),
        }
    }
}

#[derive(Debug)]
pub struct ShardLog {
    shard: ShardId,
    epoch: Epoch,
    config: LogConfig,
    phase: Phase,
    stored: Chain,
    /// The chain with every change made so far. Ahead of `stored` until the driver has caught up.
    wanted: Chain,
    storing: Option<Chain>,
    /// Entries neither acknowledged nor rejected, oldest first.
    unsettled: VecDeque<(Bytes, Option<Appendix>)>,
    seal_wanted: bool,
    closing: bool,
    metadata_reachable: bool,
    /// Why the last segment lost its quorum, if no other bookies can take over.
    refusal: Option<String>,
    open_not_before: Duration,
    backlog: Backlog,
    placement: Placement,
    trimming: Trimming,
    actions: VecDeque<Action>,
}

impl ShardLog {
    /// Starts to take over. `chain` is what the metadata store held when it granted `epoch`.
    pub fn take_over(shard: ShardId, epoch: Epoch, chain: Chain, config: LogConfig, now: Duration) -> Self {
        let mut actions = VecDeque::new();
        let recover = |open: &Segment| Recovery::new(SegmentId { shard, number: open.number }, open, epoch, now);
        let recoveries: Vec<_> = chain.unsealed().map(recover).collect();
        let phase = if recoveries.is_empty() {
            actions.push_back(Action::Tell(Event::Recovered));
            Phase::Idle
        } else {
            Phase::Recovering(recoveries)
        };
        Self {
            shard,
            epoch,
            config,
            phase,
            stored: chain.clone(),
            wanted: chain,
            storing: None,
            unsettled: VecDeque::new(),
            seal_wanted: false,
            closing: false,
            metadata_reachable: true,
            refusal: None,
            open_not_before: now,
            backlog: Backlog::default(),
            placement: Placement::default(),
            trimming: Trimming::default(),
            actions,
        }
    }

    /// The chain as the metadata store has it.
    pub fn chain(&self) -> &Chain {
        &self.stored
    }

    /// The segment that entries go to now. The stored chain may show the one before or after it unsealed too.
    pub fn writing_segment(&self) -> Option<&Segment> {
        let Phase::Writing(open) = &self.phase else { return None };
        self.stored.segment(open.number)
    }

    /// Whether a timeout may be running. If so, call [`Self::poll`] every few tens of milliseconds.
    pub fn is_busy(&self) -> bool {
        match &self.phase {
            Phase::Idle => !self.unsettled.is_empty(),
            Phase::Writing(_) => !self.backlog.is_empty(),
            _ => true,
        }
    }

    /// Whether the log is closed, every segment is sealed, and nothing waits to be written or stored.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.phase, Phase::Idle) && !self.wants_segment() && self.stored == self.wanted
    }

    /// The bookies that an unfinished takeover has not heard from.
    pub fn awaited_bookies(&self) -> Vec<NodeId> {
        let Phase::Recovering(recoveries) = &self.phase else { return Vec::new() };
        BTreeSet::from_iter(recoveries.iter().flat_map(Recovery::silent_bookies)).into_iter().collect()
    }

    /// `candidates` take new segments. `others` are up but take none, and only hear of trims.
    pub fn set_bookies(&mut self, candidates: Vec<Candidate>, others: &[NodeId]) {
        self.placement.set_candidates(candidates);
        self.trimming.forget_unless(|node| self.placement.is_candidate(node) || others.contains(&node));
        for node in self.placement.nodes().chain(others.iter().copied()) {
            self.trimming.note_present(node, self.wanted.next_number);
        }
    }

    /// Applies from the next segment on, which opens at once.
    pub fn set_quorum(&mut self, quorum: Quorum) {
        if std::mem::replace(&mut self.config.quorum, quorum) != quorum {
            self.seal_wanted = true;
            self.forget_successor();
        }
    }

    /// While the metadata store is away, the open segment is kept for as long as it has a quorum.
    pub fn set_metadata_reachable(&mut self, reachable: bool) {
        self.metadata_reachable = reachable;
    }

    /// Each entry is settled, in order, by [`Event::Acknowledged`], [`Event::Rejected`] or [`Event::Deposed`].
    pub fn append(&mut self, payload: Bytes) {
        self.append_with(payload, None);
    }

    /// As [`Self::append`]. Only the log knows which segment an entry ends up in, and that may change.
    pub fn append_with(&mut self, payload: Bytes, appendix: Option<Appendix>) {
        self.unsettled.push_back((payload, appendix));
    }

    /// Seals segment `number` if it is still being written. It takes entries until its successor is recorded.
    pub fn seal(&mut self, number: u64) {
        self.seal_wanted |= matches!(&self.phase, Phase::Writing(open) if open.number == number);
    }

    /// Writes what has been appended, seals, and opens no further segment: the log comes to rest.
    pub fn close(&mut self) {
        self.closing = true;
    }

    /// Forgets the sealed segments below `below`, then has the bookies drop them.
    pub fn trim(&mut self, below: u64) {
        let below = below.min(self.stored.unsealed().next().map_or(self.stored.next_number, |open| open.number));
        self.wanted.segments.retain(|segment| segment.number >= below);
        self.wanted.trimmed_below = self.wanted.trimmed_below.max(below);
    }

    /// `node` is about to get entries of a sealed segment, so it must hear when that segment is trimmed.
    pub fn begin_copy(&mut self, number: u64, node: NodeId) {
        self.trimming.note_use(node, number);
    }

    /// Records that `node` now holds a whole copy of a sealed segment.
    pub fn add_copy(&mut self, number: u64, node: NodeId) {
        if let Some(segment) = self.wanted.segments.iter_mut().find(|s| s.number == number && s.length.is_some()) {
            segment.bookies.retain(|bookie| *bookie != node);
            segment.bookies.insert(0, node);
        }
    }

    pub fn written(&mut self, call: Call, outcome: Written, now: Duration) {
        if let Err(BookieError::Fenced(_)) = outcome {
            return self.deposed();
        }
        match call.purpose {
            Purpose::Append(position) => self.appended(call.bookie, position, outcome, now),
            Purpose::Trim { below } => self.trimming.settle(call.bookie, below, outcome.is_ok(), now),
            Purpose::Fence { segment } | Purpose::CopyIn { segment } => {
                if let Some(recovery) = self.phase.recovery_of(segment) {
                    recovery.written(call.bookie, &outcome, now);
                }
            }
            Purpose::CopyOut { .. } => {}
        }
    }

    pub fn read(&mut self, call: Call, outcome: Result<Vec<Bytes>, BookieError>, now: Duration) {
        // Only recovery reads, and only a later owner can have trimmed a segment that is unsealed here.
        if outcome == Err(BookieError::Trimmed) && matches!(self.phase, Phase::Recovering(_)) {
            return self.deposed();
        }
        if let Purpose::CopyOut { segment, target, first } = call.purpose
            && let Some(recovery) = self.phase.recovery_of(segment)
        {
            recovery.copied_out((target, first), outcome, now, &mut self.actions);
        }
    }

    /// The last [`Action::Store`] has taken effect.
    pub fn stored(&mut self) {
        let Some(chain) = self.storing.take() else { return };
        self.stored = chain;
        for segment in &self.stored.segments {
            segment.bookies.iter().for_each(|&node| self.trimming.note_use(node, segment.number));
        }
        self.actions.push_back(Action::Tell(Event::ChainChanged));
        if !self.stored.unsealed().eq(self.wanted.unsealed()) {
            return;
        }
        match self.phase {
            Phase::SealingRecovered => {
                self.phase = Phase::Idle;
                self.actions.push_back(Action::Tell(Event::Recovered));
            }
            Phase::Rolling { .. } => {
                self.phase = self.stored.open_segment().map_or(Phase::Idle, |s| Phase::Writing(OpenSegment::new(s)));
            }
            _ => {}
        }
    }

    pub fn deposed(&mut self) {
        if !matches!(self.phase, Phase::Deposed) {
            self.phase = Phase::Deposed;
            self.unsettled.clear();
            self.actions.push_back(Action::Tell(Event::Deposed));
        }
    }

    /// The next thing to do. Call it until it gives `None`, after every input and as time passes.
    pub fn poll(&mut self, now: Duration) -> Option<Action> {
        if self.actions.is_empty() && !matches!(self.phase, Phase::Deposed) {
            self.placement.forgive_expired(now);
            self.advance_phase(now);
            // Recovered seals are stored together, so that a sealed segment never follows an unsealed one.
            let recovering = matches!(self.phase, Phase::Recovering(_));
            if !recovering && self.storing.is_none() && self.wanted != self.stored {
                self.storing = Some(self.wanted.clone());
                self.actions.push_back(Action::Store(self.wanted.clone()));
            }
            self.trimming.advance(self.shard, self.epoch, self.stored.first_live_number(), now, &mut self.actions);
        }
        self.actions.pop_front()
    }

    fn advance_phase(&mut self, now: Duration) {
        match &mut self.phase {
            Phase::Recovering(recoveries) => {
                recoveries.retain_mut(|recovery| {
                    let Some((length, bookies)) = recovery.outcome(self.config.quorum.ack) else {
                        recovery.advance(now, &self.placement, &mut self.actions);
                        return true;
                    };
                    self.wanted.seal(recovery.number(), length, bookies);
                    false
                });
                if recoveries.is_empty() {
                    self.phase = Phase::SealingRecovered;
                }
            }
            Phase::Idle => match self.refusal.take() {
                Some(reason) => self.reject(reason, now),
                None if !self.wants_segment() || now < self.open_not_before => {}
                None if self.open_next() => self.phase = Phase::Rolling { since: now, unsure: false },
                None => {
                    let (up, needed) = (self.placement.nodes().count(), self.config.quorum.ack);
                    self.reject(format!("a write needs {needed} bookies, but {up} can take it"), now);
                }
            },
            Phase::Writing(_) => {
                self.leave_laggards(now);
                self.leave_stalled(now);
                if self.advance_roll(now) {
                    self.send_unsent(now);
                }
            }
            Phase::Rolling { since, unsure: false } if now.saturating_sub(*since) > MAX_OPENING => {
                self.reject("the metadata store does not answer, so no segment can be opened".into(), now);
            }
            Phase::Rolling { .. } | Phase::SealingRecovered | Phase::Deposed => {}
        }
    }

    fn reject(&mut self, reason: String, now: Duration) {
        if !self.unsettled.is_empty() {
            self.unsettled.clear();
            self.open_not_before = now + PAUSE_AFTER_REJECTION;
            self.actions.push_back(Action::Tell(Event::Rejected(reason)));
        }
    }
}
