//! The latest log entries, so that readers who keep up never ask a bookie.

use std::collections::VecDeque;

use bytes::Bytes;
use esker_bookie::HotRun;
use esker_replication::LogPosition;

#[derive(Default)]
pub(crate) struct Tail {
    entries: VecDeque<(LogPosition, Bytes)>,
    bytes: usize,
}

impl Tail {
    pub(crate) fn push(&mut self, position: LogPosition, entry: Bytes, budget: usize) {
        self.bytes += entry.len();
        self.entries.push_back((position, entry));
        self.evict_while(|_, bytes| bytes > budget);
    }

    pub(crate) fn release_below(&mut self, segment: u64) {
        self.evict_while(|position, _| position.segment < segment);
    }

    pub(crate) fn body_of(&self, run: &HotRun) -> Option<Bytes> {
        let wanted = LogPosition { segment: run.segment, entry: run.entry };
        let index = self.entries.binary_search_by_key(&wanted, |(position, _)| *position).ok()?;
        Some(self.entries[index].1.slice(run.bytes.start as usize..run.bytes.end as usize))
    }

    fn evict_while(&mut self, evict: impl Fn(LogPosition, usize) -> bool) {
        while let Some((_, entry)) = self.entries.pop_front_if(|(position, _)| evict(*position, self.bytes)) {
            self.bytes -= entry.len();
        }
    }
}
