//! Everything that a shard keeps in memory, under one lock that is never held across I/O.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use esker_replication::{Chain, LogPosition};
use esker_types::{Slot, Timestamp, TopicId};
use tokio::sync::watch;
use tokio::time::Instant;

use super::draft::Operation;
use super::entry::{Contents, Place};
use super::repair::Copy;
use super::running::Exit;
use super::subscriptions::Staleness;
use crate::context::Context;
use crate::links::Agenda;
use crate::state::hot_index::HotIndex;
use crate::state::layers::Layers;
use crate::state::rows::Expiry;
use crate::state::tail::Tail;
use crate::state::transaction_rows::{STAGED, Staged};

pub(crate) struct ShardMemory {
    pub(super) context: Arc<Context>,
    pub(super) slots: Range<Slot>,
    pub layers: Layers,
    pub hot: HotIndex,
    pub tail: Tail,
    pub chain: Chain,
    /// Every segment below this one is in the checkpoint and the bucket.
    pub checkpointed_below: u64,
    /// Sequenced, and not yet handed to the log.
    pub(super) queue: VecDeque<Operation>,
    /// When the oldest entry that the log has not settled was handed to it.
    pub(super) oldest_in_flight: Option<Instant>,
    /// When the newest segment got its first entry.
    pub(super) newest_since: Instant,
    /// When the newest segment is due to be sealed.
    pub(super) seal_at: Instant,
    /// Topics with a reader waiting for more.
    pub(super) watched: HashMap<TopicId, watch::Sender<()>>,
    /// For each hot segment with records, when its first was published.
    pub(super) first_publish_times: VecDeque<(u64, Timestamp)>,
    pub(super) hot_bytes: u64,
    /// No `Expiry` row is due before this.
    pub(super) earliest_expiry: Option<Timestamp>,
    pub(super) gauges: Staleness,
    /// The keys of the `Unfinished` rows, each with when to look at it.
    pub(super) unfinished: HashMap<Bytes, Timestamp>,
    /// Where the values of the newest segment's staged rows end, and so their records.
    pub(super) staged_ends: HashMap<Bytes, Place>,
    /// One for each link.
    pub agendas: Vec<Arc<Agenda>>,
    /// Made by repair, and not yet told to the log.
    pub(super) copies: Vec<Copy>,
    /// Takes no more writes.
    pub(super) closing: bool,
    pub(super) exit: Option<Exit>,
    /// Answers nothing more: it may have another owner.
    pub(super) stopped: bool,
}

impl ShardMemory {
    pub(super) fn new(context: Arc<Context>, slots: Range<Slot>, chain: Chain, checkpointed_below: u64) -> Self {
        Self {
            layers: Layers::new(context.per_shard(context.settings.row_cache_memory())),
            context,
            slots,
            hot: HotIndex::default(),
            tail: Tail::default(),
            chain,
            checkpointed_below,
            queue: VecDeque::new(),
            oldest_in_flight: None,
            newest_since: Instant::now(),
            seal_at: Instant::now(),
            watched: HashMap::new(),
            first_publish_times: VecDeque::new(),
            hot_bytes: 0,
            earliest_expiry: Some(Timestamp(0)),
            gauges: Staleness::Directory,
            unfinished: HashMap::new(),
            staged_ends: HashMap::new(),
            agendas: Vec::new(),
            copies: Vec::new(),
            closing: false,
            exit: None,
            stopped: false,
        }
    }

    /// Applies an acknowledged entry, just written or replayed.
    pub(super) fn apply(&mut self, position: LogPosition, contents: Contents) {
        if self.layers.enter(position.segment) {
            self.newest_since = Instant::now();
            self.seal_at = self.newest_since + self.context.settings.segment_age;
            self.staged_ends.clear();
        }
        for (key, end) in contents.value_ends(STAGED, position) {
            match end {
                Some(end) => self.staged_ends.insert(key, end),
                None => self.staged_ends.remove(&key),
            };
        }
        let (changes, runs) = contents.into_parts(position);
        let (mut bytes, mut index_memory) = (0, 0);
        for (topic, run, keys) in runs {
            if self.first_publish_times.back().is_none_or(|(segment, _)| *segment != position.segment) {
                self.first_publish_times.push_back((position.segment, run.publish_time));
            }
            bytes += run.byte_len();
            index_memory += HotIndex::RUN_MEMORY + keys.byte_len();
            self.hot.push(topic, run, keys);
            self.wake_readers(topic);
        }
        let scheduled = changes.iter().filter(|change| change.value.is_some());
        self.note_expiry(scheduled.filter_map(|change| Expiry::due_in(&change.key)).min());
        self.note_staleness(Staleness::after(&changes));
        self.note_unfinished(&changes);
        self.agendas.iter().for_each(|agenda| agenda.note_written(&changes));
        let unstaged = changes.iter().filter(|change| change.value.is_none() && change.key.starts_with(STAGED));
        let freed: usize = unstaged.map(|change| self.layers.shrink(&change.key, Staged::once_ended)).sum();
        let growth = self.layers.acknowledge(changes, index_memory) - freed as i64;
        self.hot_bytes += bytes;
        self.context.metrics.hot_bytes.inc_by(bytes as i64);
        self.context.metrics.hot_state_bytes.inc_by(growth);
    }

    pub(super) fn note_expiry(&mut self, due: Option<Timestamp>) {
        self.earliest_expiry = self.earliest_expiry.into_iter().chain(due).min();
    }

    pub(super) fn note_staleness(&mut self, staleness: Staleness) {
        self.gauges = self.gauges.max(staleness);
    }

    pub(super) fn wake_readers(&mut self, topic: TopicId) {
        // Dropping the sender is the signal.
        self.watched.remove(&topic);
    }

    /// Forgets the segments below `segment`, now that the checkpoint and the bucket hold them.
    pub(crate) fn release_below(&mut self, segment: u64) {
        self.checkpointed_below = segment;
        self.tail.release_below(segment);
        self.first_publish_times.retain(|(number, _)| *number >= segment);
        let bytes = self.hot.release_below(segment);
        self.hot_bytes -= bytes;
        self.context.metrics.hot_bytes.dec_by(bytes as i64);
        self.context.metrics.hot_state_bytes.dec_by(self.layers.release_below(segment) as i64);
        self.layers.set_cache_budget(self.context.per_shard(self.context.settings.row_cache_memory()));
    }

    pub(crate) fn seal_by(&mut self, deadline: Instant) {
        self.seal_at = self.seal_at.min(deadline);
    }
}

impl Drop for ShardMemory {
    fn drop(&mut self) {
        self.release_below(u64::MAX);
    }
}
