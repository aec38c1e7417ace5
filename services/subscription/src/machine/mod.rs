//! The machine's state, how it is restored and stored, and what time does to it.

mod attendance;
mod dispatch;
mod reading;
mod settling;

use std::ops::Range;

use esker_types::subscription::{Counters, SubscriptionConfig, SubscriptionType};
use esker_types::{Offset, Timestamp};
use roaring::RoaringTreemap;

pub use self::dispatch::Order;
pub use self::reading::Wanted;
pub use self::settling::DeadLetter;
use self::settling::Return;
use crate::consumers::{Consumers, Visitor};
use crate::delays::Delays;
use crate::filter::CompiledFilter;
use crate::leases::{Handout, Leases};
use crate::ledger::Ledger;
use crate::queue::{Queue, Traits};
use crate::stored::{Changes, HandoutRow, Progress, Runs, Stored};

pub struct Machine {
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
    /// No consumer falls silent before this.
    next_silence: Option<Timestamp>,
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
    /// A new subscription is restored from [`Progress::starting_at`] alone.
    pub fn restore(config: SubscriptionConfig, filter: CompiledFilter, stored: Stored, now: Timestamp) -> Self {
        let Stored { progress, chunks, handouts } = stored;
        let mut machine = Self {
            config,
            filter,
            topic: 0..progress.frontier.0,
            now,
            ledger: Ledger::restore(progress.frontier.0, chunks),
            queue: Queue::default(),
            leases: Leases::default(),
            delays: Delays::restore(progress.pages_made),
            consumers: Consumers::default(),
            next_silence: Some(now),
            unread: RoaringTreemap::new(),
            unread_leases: RoaringTreemap::new(),
            expired: (0, Timestamp(0)),
            counters: progress.counters,
            handouts_made: progress.handouts_made,
            stored_frontier: Some(progress.frontier.0),
        };
        handouts.into_iter().for_each(|row| machine.restore_handout(row));
        machine.leases.take_changed();
        machine.start_queue();
        machine
    }

    fn restore_handout(&mut self, row: HandoutRow) {
        let HandoutRow { slot, consumer: name, session, serial, ticket, deadline, offsets } = row;
        let known = self.consumers.named(&name).map(|(id, _)| id);
        let consumer = known.unwrap_or_else(|| self.consumers.add(&Visitor { name, session }, self.now));
        let handout = Handout { consumer, serial, ticket, given_at: self.now, deadline: None, offsets: <_>::default() };
        self.leases.open_in(slot, handout);
        let mut held = 0;
        for offset in offsets.ranges(0).flatten() {
            if self.ledger.pending().contains(offset) && self.leases.handout_of(offset).is_none() {
                self.leases.grant(slot, offset, Traits::UNKNOWN);
                held += 1;
            }
        }
        self.leases.seal(slot, deadline);
        self.count_in_flight(consumer, held);
    }

    /// Forgets what it has read, so that every open record is judged again under the present settings.
    fn start_queue(&mut self) {
        self.queue = Queue::new(self.config.max_per_key);
        if self.config.max_deliveries.is_none() {
            let dead: Vec<u64> = self.ledger.dead().keys().copied().collect();
            dead.into_iter().for_each(|offset| self.ledger.set_dead(offset, None));
        }
        let leased: RoaringTreemap = self.leases.in_range(0..u64::MAX).map(|(offset, _)| offset).collect();
        for lease in &leased {
            self.leases.get_mut(lease).into_iter().for_each(|lease| lease.traits = Traits::UNKNOWN);
        }
        self.unread = self.ledger.pending() - self.ledger.delayed();
        self.unread.extend(self.delays.due().keys());
        self.unread -= &leased;
        self.unread -= self.ledger.dead().keys().collect::<RoaringTreemap>();
        self.unread_leases = if self.is_keyed() { leased } else { RoaringTreemap::new() };
        if self.is_keyed() {
            for (id, consumer) in self.consumers.iter().filter(|(_, consumer)| !consumer.silent) {
                self.queue.keys.add_consumer(id, &consumer.visitor.name);
            }
        }
    }

    /// A new type sends every consumer away. A new filter does not bring back records that the old one passed over.
    pub fn reconfigure(&mut self, config: SubscriptionConfig, filter: CompiledFilter) {
        if config.kind != self.config.kind {
            let all: Vec<_> = self.consumers.iter().map(|(id, _)| id).collect();
            all.into_iter().for_each(|id| self.dismiss(id, &Return::Left));
        }
        (self.config, self.filter, self.next_silence) = (config, filter, Some(self.now));
        self.start_queue();
    }

    /// Starts again at `start`, with its consumers. Every row that it has stored must be disregarded from here on.
    pub fn seek(&mut self, start: Offset) {
        self.ledger = Ledger::restore(start.0, Vec::new());
        let version = self.delays.version + 1;
        (self.leases, self.delays) = <_>::default();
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
        if self.floor() < self.topic.start {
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
        if self.next_silence.is_some_and(|time| time <= now) {
            self.notice_silence();
        }
    }

    /// When [`Self::tick`] next has something to do, or [`Self::wanted`] another answer.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let times =
            [self.leases.first_deadline().map(|(time, _)| time), self.queue.first_hold_ends(), self.next_silence];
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

    fn floor(&self) -> u64 {
        self.ledger.pending().min().unwrap_or(self.ledger.frontier())
    }

    pub fn progress(&self) -> Progress {
        Progress {
            frontier: Offset(self.ledger.frontier()),
            floor: Offset(self.floor()),
            pending: self.ledger.pending().len(),
            acked_ahead: self.ledger.acked_ahead().len(),
            in_flight: self.leases.len() as u64,
            delayed: self.ledger.delayed().len().saturating_sub(self.delays.due().len() as u64),
            counters: self.counters,
            handouts_made: self.handouts_made,
            pages_made: self.delays.pages_made,
        }
    }

    pub fn has_changes(&self) -> bool {
        self.stored_frontier != Some(self.ledger.frontier())
            || self.ledger.has_changes()
            || self.leases.has_changes()
            || self.delays.has_changes()
    }

    pub fn take_changes(&mut self) -> Changes {
        self.stored_frontier = Some(self.ledger.frontier());
        let handouts = self.leases.take_changed().into_iter().map(|slot| (slot, self.handout_row(slot))).collect();
        let pages = self.delays.take_changes(self.now, self.ledger.delayed());
        Changes { chunks: self.ledger.take_changes(), handouts, pages, progress: self.progress() }
    }

    fn handout_row(&self, slot: u32) -> Option<HandoutRow> {
        let handout = self.leases.handout(slot)?;
        let Visitor { name: consumer, session } = self.consumers.get(handout.consumer)?.visitor.clone();
        let (serial, ticket, offsets) = (handout.serial, handout.ticket, Runs::of(0, &handout.offsets));
        Some(HandoutRow { slot, consumer, session, serial, ticket, deadline: handout.deadline?, offsets })
    }
}
