//! The machine's state, and what new settings, a seek and time do to it.

mod acking;
mod attendance;
mod dispatch;
mod reading;
mod settling;
mod skipping;
mod storing;
mod withholding;

use std::ops::Range;

use esker_types::subscription::{Counters, SubscriptionConfig, SubscriptionType};
use esker_types::{Offset, Timestamp};
use roaring::RoaringTreemap;

pub use self::dispatch::Order;
pub use self::reading::Wanted;
pub use self::settling::DeadLetter;
use self::settling::Return;
use crate::bounds::Bounds;
use crate::consumers::Consumers;
use crate::delays::Delays;
use crate::filter::CompiledFilter;
use crate::keys::Keys;
use crate::leases::Leases;
use crate::ledger::Ledger;
use crate::queue::{Queue, Traits};

pub struct Machine {
    bounds: Bounds,
    config: SubscriptionConfig,
    filter: CompiledFilter,
    /// The offsets that the topic holds.
    topic: Range<u64>,
    now: Timestamp,
    ledger: Ledger,
    queue: Queue,
    leases: Leases,
    delays: Delays,
    consumers: Consumers,
    /// Pending and deliverable, but not in the queue until they have been read. No later record overtakes them.
    unread: RoaringTreemap,
    /// In flight with a key that is not known. Nothing is delivered until they have been read.
    unread_leases: RoaringTreemap,
    /// Records below the offset are past the TTL, unless they were delayed until after the time.
    expired: (u64, Timestamp),
    counters: Counters,
    handouts_made: u16,
    /// As last given to the driver; `None` if that is of no use to compare with.
    stored_frontier: Option<u64>,
}

impl Machine {
    /// Forgets what it has read, so that every open record is judged again under the present settings.
    fn start_queue(&mut self) {
        self.queue = Queue::new(Keys::new(self.config.max_per_key, self.bounds.longest_line));
        if self.config.max_deliveries.is_none() {
            let dead: Vec<u64> = self.ledger.dead().keys().copied().collect();
            dead.into_iter().for_each(|offset| self.ledger.set_dead(offset, None));
        }
        let leased: RoaringTreemap = self.leases.in_range(0..u64::MAX).map(|(offset, _)| offset).collect();
        for lease in &leased {
            self.leases.get_mut(lease).into_iter().for_each(|lease| lease.traits = Traits::UNKNOWN);
        }
        // A delayed record that has been delivered keeps its place, even before its page is loaded.
        self.unread = self.ledger.plain() | self.ledger.delivered();
        self.unread.extend(self.delays.due().keys());
        self.unread -= &leased;
        self.unread -= self.ledger.dead().keys().collect::<RoaringTreemap>();
        self.unread_leases = if self.is_keyed() { leased } else { RoaringTreemap::new() };
        if self.is_keyed() {
            for (id, consumer) in self.consumers.iter().filter(|(_, consumer)| !consumer.silent) {
                self.queue.keys.add_consumer(id, &consumer.visitor);
            }
        }
    }

    /// A new type sends every consumer away. A new filter does not bring back records that the old one passed over.
    pub fn reconfigure(&mut self, config: SubscriptionConfig, filter: CompiledFilter) {
        if config.kind != self.config.kind {
            self.dismiss_all();
        }
        (self.config, self.filter) = (config, filter);
        self.consumers.watch_all(self.config.consumer_timeout);
        self.start_queue();
    }

    /// Starts again at `start`, with its consumers. Every row that it has stored must be disregarded from here on.
    pub fn seek(&mut self, start: Offset) {
        self.ledger = Ledger::restore(start.0, Vec::new());
        let version = self.delays.version + 1;
        (self.leases, self.delays) = (Leases::default(), Delays::restore(self.bounds, 0));
        (self.delays.version, self.expired, self.stored_frontier) = (version, (0, Timestamp(0)), None);
        let all: Vec<_> = self.consumers.iter().map(|(id, consumer)| (id, consumer.in_flight as i64)).collect();
        all.into_iter().for_each(|(id, held)| self.count_in_flight(id, -held));
        self.start_queue();
    }

    pub fn config(&self) -> &SubscriptionConfig {
        &self.config
    }

    fn is_keyed(&self) -> bool {
        self.config.kind == SubscriptionType::KeyShared
    }

    /// Tells it which offsets the topic holds now. Those below are passed over.
    pub fn follow(&mut self, topic: Range<Offset>) {
        self.topic = self.topic.start.max(topic.start.0)..self.topic.end.max(topic.end.0);
        if self.ledger.floor() < self.topic.start || self.leases.in_range(0..self.topic.start).next().is_some() {
            self.skip_to(Offset(self.topic.start));
        }
    }

    /// Sets the time for all later calls, and does what has come due.
    pub fn tick(&mut self, now: Timestamp) {
        self.now = now;
        while let Some((_, slot)) = self.leases.first_deadline().filter(|(deadline, _)| *deadline <= now) {
            self.time_out(slot);
        }
        self.queue.end_holds(now);
        while let Some(offset) = self.delays.pop_due(now, self.ledger.delayed()) {
            if self.leases.handout_of(offset).is_none() && !self.ledger.dead().contains_key(&offset) {
                self.queue.remove(offset);
                self.unread.insert(offset);
            }
        }
        while let Some(id) = self.consumers.pop_silent(now, self.config.consumer_timeout) {
            self.fall_silent(id);
        }
    }

    /// When [`Self::tick`] next has something to do, or [`Self::wanted`] another answer.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let times = [
            self.leases.first_deadline().map(|(time, _)| time),
            self.queue.first_hold_ends(),
            self.consumers.next_check(),
        ];
        times.into_iter().flatten().chain(self.delays.times().filter(|time| *time > self.now)).min()
    }

    /// Roughly, in bytes. The driver bounds it through `read_ahead` in [`Self::wanted`].
    pub fn memory(&self) -> usize {
        self.ledger.memory() + self.queue.memory() + self.leases.memory() + self.delays.memory()
    }

    /// Whether it can be dropped, once its changes are stored, without anything happening later than it should.
    pub fn is_idle(&self) -> bool {
        self.consumers.len() == 0 && self.leases.len() == 0 && self.ledger.dead().is_empty()
    }
}
