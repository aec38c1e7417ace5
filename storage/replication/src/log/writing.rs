//! Sends entries to the open segment, and leaves out the bookies that fail it.

use std::time::Duration;

use esker_types::{NodeId, SegmentId};

use super::{Appendix, Phase, ShardLog};
use crate::action::Purpose;
use crate::{Action, Call, Event, LogPosition, Write, Written};

/// How long an entry waits for its quorum before other bookies, if there are enough, are tried instead.
const MAX_STALL: Duration = Duration::from_millis(300);
const AVOID_FAILED_FOR: Duration = Duration::from_secs(5);

impl ShardLog {
    pub(super) fn send_unsent(&mut self, now: Duration) {
        let Phase::Writing(open) = &mut self.phase else { return };
        let segment = SegmentId { shard: self.shard, number: open.number };
        for (payload, appendix) in self.unsettled.iter().skip(open.in_flight()) {
            let payload = Appendix::complete(appendix.as_ref(), payload, segment.number);
            let entry = open.send(payload.len());
            let position = LogPosition { segment: segment.number, entry };
            self.actions.extend(open.working_bookies().map(|bookie| {
                self.backlog.sent(bookie, position, payload.len(), now);
                let call = Call { bookie, purpose: Purpose::Append(position) };
                Action::Write(call, Write::Add { segment, epoch: self.epoch, entry, payload: payload.clone() })
            }));
        }
    }

    pub(super) fn appended(&mut self, bookie: NodeId, position: LogPosition, outcome: Written, now: Duration) {
        self.backlog.answered(bookie, position);
        let Phase::Writing(open) = &mut self.phase else { return };
        match outcome {
            _ if open.number != position.segment => {}
            Ok(length) => {
                open.confirm(bookie, length);
                while let Some(entry) = open.next_acknowledged() {
                    let position = LogPosition { entry, ..position };
                    self.unsettled.pop_front();
                    self.backlog.acknowledged(position);
                    self.actions.push_back(Action::Tell(Event::Acknowledged(position)));
                }
            }
            Err(error) => self.drop_bookie(bookie, &error.to_string(), now),
        }
    }

    /// A laggard gets no new segment until it has caught up, and no more of this one unless the quorum needs it.
    pub(super) fn leave_laggards(&mut self, now: Duration) {
        let Phase::Writing(open) = &mut self.phase else { return };
        for laggard in self.backlog.laggards(now) {
            self.placement.avoid(laggard, now + AVOID_FAILED_FOR);
            if open.can_spare(laggard) {
                open.fail(laggard);
            }
        }
    }

    /// Gives up the quorum only when a new segment can take over; otherwise slow bookies are better than none.
    pub(super) fn leave_stalled(&mut self, now: Duration) {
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

    fn drop_bookie(&mut self, node: NodeId, why: &str, now: Duration) {
        let Phase::Writing(open) = &mut self.phase else { return };
        let could_acknowledge = open.can_acknowledge();
        open.fail(node);
        self.placement.avoid(node, now + AVOID_FAILED_FOR);
        if could_acknowledge && !open.can_acknowledge() && self.placement.healthy().count() < self.config.quorum.ack {
            self.refusal = Some(format!("bookie {node}: {why}"));
        }
    }
}
