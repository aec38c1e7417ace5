//! Tells bookies which segments they may drop, and keeps at it for those that were away.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use esker_types::{Epoch, NodeId, ShardId};

use crate::action::Purpose;
use crate::{Action, Call, Write};

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
struct Debt {
    owed_below: u64,
    confirmed_below: u64,
    in_flight: bool,
    not_before: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Trimming {
    debts: BTreeMap<NodeId, Debt>,
}

impl Trimming {
    /// `node` got entries of the segment, so it must hear when that segment goes. One that is away will hear of
    /// every segment, through `note_present`.
    pub(crate) fn note_use(&mut self, node: NodeId, segment: u64) {
        if let Some(debt) = self.debts.get_mut(&node) {
            debt.owed_below = debt.owed_below.max(segment + 1);
        }
    }

    /// A bookie seen for the first time may hold any segment numbered below `next_number`.
    pub(crate) fn note_present(&mut self, node: NodeId, next_number: u64) {
        self.debts.entry(node).or_insert_with(|| Debt { owed_below: next_number, ..Debt::default() });
    }

    /// One that returns is new again to `note_present`.
    pub(crate) fn forget_unless(&mut self, present: impl Fn(NodeId) -> bool) {
        self.debts.retain(|node, _| present(*node));
    }

    pub(crate) fn advance(
        &mut self,
        shard: ShardId,
        epoch: Epoch,
        below: u64,
        now: Duration,
        actions: &mut VecDeque<Action>,
    ) {
        for (&bookie, debt) in &mut self.debts {
            if debt.confirmed_below < debt.owed_below.min(below) && !debt.in_flight && now >= debt.not_before {
                debt.in_flight = true;
                let call = Call { bookie, purpose: Purpose::Trim { below } };
                actions.push_back(Action::Write(call, Write::Trim { shard, epoch, below }));
            }
        }
    }

    pub(crate) fn settle(&mut self, node: NodeId, below: u64, succeeded: bool, now: Duration) {
        if let Some(debt) = self.debts.get_mut(&node) {
            debt.in_flight = false;
            if succeeded {
                debt.confirmed_below = debt.confirmed_below.max(below);
            } else {
                debt.not_before = now + RETRY_AFTER;
            }
        }
    }
}
