//! The entries that each bookie has yet to answer for. It spans segments, since they may be sealed faster than a
//! bookie falls behind.

use std::collections::BTreeMap;
use std::time::Duration;

use esker_types::{EntryId, NodeId};

use crate::LogPosition;

/// A bookie this far behind the others is left out. The byte bound is also what it can make the owner buffer.
const MAX_LAG: Duration = Duration::from_secs(2);
const MAX_LAG_BYTES: usize = 128 << 20;

#[derive(Debug, Default)]
struct Unanswered {
    /// When each entry was sent, and its size.
    entries: BTreeMap<LogPosition, (Duration, usize)>,
    bytes: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    bookies: BTreeMap<NodeId, Unanswered>,
    last_acknowledged: Option<LogPosition>,
}

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.bookies.is_empty()
    }

    pub(crate) fn sent(&mut self, node: NodeId, position: LogPosition, bytes: usize, now: Duration) {
        let unanswered = self.bookies.entry(node).or_default();
        unanswered.entries.insert(position, (now, bytes));
        unanswered.bytes += bytes;
    }

    /// A bookie answers in order, so this stands for the segment's earlier entries too.
    pub(crate) fn answered(&mut self, node: NodeId, position: LogPosition) {
        let Some(unanswered) = self.bookies.get_mut(&node) else { return };
        let answered = LogPosition { entry: EntryId(0), ..position }..=position;
        for (_, (_, bytes)) in unanswered.entries.extract_if(answered, |_, _| true) {
            unanswered.bytes -= bytes;
        }
        if unanswered.entries.is_empty() {
            self.bookies.remove(&node);
        }
    }

    pub(crate) fn acknowledged(&mut self, position: LogPosition) {
        self.last_acknowledged = Some(position);
    }

    /// When the entry was sent to `node`, if it is still unanswered.
    pub(crate) fn sent_at(&self, node: NodeId, position: LogPosition) -> Option<Duration> {
        Some(self.bookies.get(&node)?.entries.get(&position)?.0)
    }

    /// Those too far behind what others have made durable. When all are equally slow, none is to blame.
    pub(crate) fn laggards(&self, now: Duration) -> Vec<NodeId> {
        let lags = |unanswered: &Unanswered| {
            unanswered.entries.first_key_value().is_some_and(|(oldest, (sent_at, _))| {
                Some(*oldest) <= self.last_acknowledged
                    && (now.saturating_sub(*sent_at) > MAX_LAG || unanswered.bytes > MAX_LAG_BYTES)
            })
        };
        self.bookies.iter().filter(|(_, unanswered)| lags(unanswered)).map(|(node, _)| *node).collect()
    }
}
