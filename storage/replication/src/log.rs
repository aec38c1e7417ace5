//! One owner's view of a shard log, from takeover until it is deposed.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use esker_types::{Epoch, NodeId, SegmentId, ShardId};

use crate::action::Purpose;
use crate::backlog::Backlog;
use crate::open_segment::OpenSegment;
use crate::placement::Placement;
use crate::recovery::Recovery;
use crate::trimming::Trimming;
use crate::{Action, BookieError, Call, Candidate, Chain, Event, LogPosition, Quorum, Write, Written};

/// How long an entry waits for its quorum before other bookies, if there are enough, are tried instead.
const MAX_STALL: Duration = Duration::from_millis(300);
const AVOID_FAILED_FOR: Duration = Duration::from_secs(5);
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
    Recovering(Recovery),
    /// Recovery has found the end; it holds once the chain is stored.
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
    unsettled: VecDeque<Bytes>,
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
        let phase = match chain.open_segment() {
            Some(open) => Phase::Recovering(Recovery::new(SegmentId { shard, number: open.number }, open, epoch, now)),
            None => {
                actions.push_back(Action::Tell(Event::Recovered));
                Phase::Idle
            }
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
        match &self.phase {
            Phase::Recovering(recovery) => recovery.silent_bookies(),
            _ => Vec::new(),
        }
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
        self.seal_wanted |= quorum != self.config.quorum;
        self.config.quorum = quorum;
    }

    /// While the metadata store is away, the open segment is kept for as long as it has a quorum.
    pub fn set_metadata_reachable(&mut self, reachable: bool) {
        self.metadata_reachable = reachable;
    }

    /// Each entry is settled, in order, by [`Event::Acknowledged`], [`Event::Rejected`] or [`Event::Deposed`].
    pub fn append(&mut self, payload: Bytes) {
        self.unsettled.push_back(payload);
    }

    /// Seals segment `number` as soon as what was sent to it is acknowledged, if it is still open.
    pub fn seal(&mut self, number: u64) {
        self.seal_wanted |= matches!(&self.phase, Phase::Writing(open) if open.number == number);
    }

    /// Writes what has been appended, seals, and opens no further segment: the log comes to rest.
    pub fn close(&mut self) {
        self.closing = true;
    }

    /// Forgets the sealed segments below `below`, then has the bookies drop them.
    pub fn trim(&mut self, below: u64) {
        let below = below.min(self.stored.open_segment().map_or(self.stored.next_number, |open| open.number));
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
        if let Purpose::Append(position) = call.purpose {
            self.backlog.answered(call.bookie, position);
        }
        match (call.purpose, &mut self.phase) {
            (Purpose::Trim { below }, _) => self.trimming.settle(call.bookie, below, outcome.is_ok(), now),
            (Purpose::Fence | Purpose::CopyIn, Phase::Recovering(recovery)) => {
                recovery.written(call.bookie, &outcome, now);
            }
            (Purpose::Append(LogPosition { segment, .. }), Phase::Writing(open)) if open.number == segment => {
                match outcome {
                    Ok(length) => {
                        open.confirm(call.bookie, length);
                        while let Some(entry) = open.next_acknowledged() {
                            self.unsettled.pop_front();
                            self.backlog.acknowledged(LogPosition { segment, entry });
                            self.actions.push_back(Action::Tell(Event::Acknowledged(LogPosition { segment, entry })));
                        }
                    }
                    Err(error) => self.drop_bookie(call.bookie, &error.to_string(), now),
                }
            }
            _ => {}
        }
    }

    pub fn read(&mut self, call: Call, outcome: Result<Vec<Bytes>, BookieError>, now: Duration) {
        if let (Purpose::CopyOut { target, first }, Phase::Recovering(recovery)) = (call.purpose, &mut self.phase) {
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
        let number = |chain: &Chain| chain.open_segment().map(|open| open.number);
        if number(&self.stored) != number(&self.wanted) {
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
            if self.storing.is_none() && self.wanted != self.stored {
                self.storing = Some(self.wanted.clone());
                self.actions.push_back(Action::Store(self.wanted.clone()));
            }
            self.trimming.advance(self.shard, self.epoch, self.stored.first_live_number(), now, &mut self.actions);
        }
        self.actions.pop_front()
    }

    fn advance_phase(&mut self, now: Duration) {
        match &mut self.phase {
            Phase::Recovering(recovery) => match recovery.outcome(self.config.quorum.ack) {
                Some((length, bookies)) => {
                    self.wanted.seal(length, bookies);
                    self.phase = Phase::SealingRecovered;
                }
                None => recovery.advance(now, &self.placement, &mut self.actions),
            },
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
                self.write_or_roll(now);
            }
            Phase::Rolling { since, unsure: false } if now.saturating_sub(*since) > MAX_OPENING => {
                self.reject("the metadata store does not answer, so no segment can be opened".into(), now);
            }
            Phase::Rolling { .. } | Phase::SealingRecovered | Phase::Deposed => {}
        }
    }

    /// A laggard gets no new segment until it has caught up, and no more of this one unless the quorum needs it.
    fn leave_laggards(&mut self, now: Duration) {
        let Phase::Writing(open) = &mut self.phase else { return };
        for laggard in self.backlog.laggards(now) {
            self.placement.avoid(laggard, now + AVOID_FAILED_FOR);
            if open.can_spare(laggard) {
                open.fail(laggard);
            }
        }
    }

    /// Gives up the quorum only when a new segment can take over; otherwise slow bookies are better than none.
    fn leave_stalled(&mut self, now: Duration) {
        let Phase::Writing(open) = &self.phase else { return };
        let oldest = LogPosition { segment: open.number, entry: open.acknowledged };
        let overdue = |sent_at| now.saturating_sub(sent_at) > MAX_STALL;
        let silent: Vec<_> =
            open.working_bookies().filter(|node| self.backlog.sent_at(*node, oldest).is_some_and(overdue)).collect();
        if !silent.is_empty()
            && self.metadata_reachable
            && self.placement.healthy().filter(|node| !silent.contains(node)).count() >= self.config.quorum.ack
        {
            silent.into_iter().for_each(|node| self.drop_bookie(node, "it does not answer", now));
        }
    }

    fn write_or_roll(&mut self, now: Duration) {
        let roll_wanted = self.roll_wanted();
        let Phase::Writing(open) = &mut self.phase else { return };
        let in_flight = (open.sent.0 - open.acknowledged.0) as usize;
        // After a failure the rest may be slow too, so entries in flight are sent again rather than awaited.
        if !open.can_acknowledge() || (roll_wanted && (in_flight == 0 || open.has_failure())) {
            self.wanted.seal(open.acknowledged, open.bookies_by_progress());
            self.phase = Phase::Rolling { since: now, unsure: in_flight > 0 };
            self.seal_wanted = false;
            if self.refusal.is_none() && self.wants_segment() {
                self.open_next();
            }
        } else if !roll_wanted {
            let segment = SegmentId { shard: self.shard, number: open.number };
            for payload in self.unsettled.iter().skip(in_flight) {
                let entry = open.send(payload.len());
                let position = LogPosition { segment: segment.number, entry };
                self.actions.extend(open.working_bookies().map(|bookie| {
                    self.backlog.sent(bookie, position, payload.len(), now);
                    let call = Call { bookie, purpose: Purpose::Append(position) };
                    Action::Write(call, Write::Add { segment, epoch: self.epoch, entry, payload: payload.clone() })
                }));
            }
        }
    }

    fn roll_wanted(&self) -> bool {
        let Phase::Writing(open) = &self.phase else { return false };
        let Quorum { write, ack } = self.config.quorum;
        let healthy = self.placement.healthy().count();
        let better_bookies = healthy >= ack
            && (open.has_failure()
                || open.bookies().count() < write.min(healthy)
                || open.bookies().any(|node| !self.placement.is_candidate(node)));
        let done = self.seal_wanted || open.bytes >= self.config.segment_bytes || !self.wants_segment();
        self.metadata_reachable && (done || better_bookies)
    }

    /// A segment is kept open even with nothing to write, so that writes do not depend on the metadata store.
    fn wants_segment(&self) -> bool {
        !self.closing || !self.unsettled.is_empty()
    }

    fn open_next(&mut self) -> bool {
        let Quorum { write, ack } = self.config.quorum;
        let bookies =
            self.placement.choose(SegmentId { shard: self.shard, number: self.wanted.next_number }, write, ack);
        let enough = bookies.len() >= ack;
        if enough {
            self.wanted.open(bookies, ack);
        }
        enough
    }

    fn drop_bookie(&mut self, node: NodeId, why: &str, now: Duration) {
        let Phase::Writing(open) = &mut self.phase else { return };
        let could_acknowledge = open.can_acknowledge();
        open.fail(node);
        self.placement.avoid(node, now + AVOID_FAILED_FOR);
        if could_acknowledge && !open.can_acknowledge() && self.placement.healthy().count() < self.config.quorum.ack {
            self.refusal = Some(format!("bookie {node}: {why}"));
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
