//! How the machine is restored from its rows, and which of them it has changed.

use esker_types::subscription::SubscriptionConfig;
use esker_types::{Offset, Result, Timestamp};
use roaring::RoaringTreemap;

use super::Machine;
use crate::bounds::Bounds;
use crate::consumers::{Consumers, Visitor};
use crate::delays::Delays;
use crate::filter::CompiledFilter;
use crate::leases::{Handout, Leases};
use crate::ledger::Ledger;
use crate::queue::{Queue, Traits};
use crate::stored::{Changes, HandoutRow, Progress, Runs, Stored};

impl Machine {
    /// A new subscription is restored from [`Progress::starting_at`] alone. Fails if the rows are damaged.
    pub fn restore(config: SubscriptionConfig, filter: CompiledFilter, stored: Stored, now: Timestamp) -> Result<Self> {
        Self::restore_within(Bounds::default(), config, filter, stored, now)
    }

    pub fn restore_within(
        bounds: Bounds,
        config: SubscriptionConfig,
        filter: CompiledFilter,
        stored: Stored,
        now: Timestamp,
    ) -> Result<Self> {
        stored.check()?;
        let Stored { progress, chunks, handouts } = stored;
        let mut machine = Self {
            bounds,
            config,
            filter,
            topic: 0..progress.frontier.0,
            now,
            ledger: Ledger::restore(progress.frontier.0, chunks),
            queue: Queue::default(),
            leases: Leases::default(),
            delays: Delays::restore(bounds, progress.pages_made),
            consumers: Consumers::default(),
            unread: RoaringTreemap::new(),
            unread_leases: RoaringTreemap::new(),
            expired: (0, Timestamp(0)),
            counters: progress.counters,
            handouts_made: progress.handouts_made,
            stored_frontier: Some(progress.frontier.0),
        };
        let has_new_type = handouts.iter().any(|row| row.kind != machine.config.kind);
        handouts.into_iter().for_each(|row| machine.restore_handout(row));
        if has_new_type {
            machine.dismiss_all();
        }
        machine.consumers.watch_all(machine.config.consumer_timeout);
        machine.start_queue();
        Ok(machine)
    }

    fn restore_handout(&mut self, row: HandoutRow) {
        let HandoutRow { slot, consumer: name, session, serial, ticket, deadline, offsets, lingering, .. } = row;
        let known = self.consumers.named(&name).map(|(id, _)| id);
        let consumer =
            known.unwrap_or_else(|| self.consumers.add(&Visitor { name, session, ranges: Vec::new() }, self.now));
        let handout = Handout { consumer, serial, ticket, given_at: self.now, deadline: None, offsets: <_>::default() };
        self.leases.open_in(slot, handout);
        let mut held = 0;
        let pending = offsets.ranges(0).flatten().filter(|offset| self.ledger.is_pending(*offset));
        for offset in pending.chain(lingering.ranges(0).flatten()) {
            if self.leases.handout_of(offset).is_none() {
                self.leases.grant(slot, offset, Traits::UNKNOWN);
                held += 1;
            }
        }
        self.leases.seal_restored(slot, deadline);
        self.count_in_flight(consumer, held);
    }

    pub fn progress(&self) -> Progress {
        Progress {
            frontier: Offset(self.ledger.frontier()),
            floor: Offset(self.ledger.floor()),
            pending: self.ledger.pending_count(),
            acked_ahead: self.ledger.acked_ahead().len(),
            in_flight: self.leases.len() as u64,
            delayed: self.ledger.delayed().len().saturating_sub(self.delays.due().len() as u64),
            dead: self.ledger.dead().len() as u64,
            counters: self.counters,
            handouts_made: self.handouts_made,
            pages_made: self.delays.pages_made,
        }
    }

    pub fn has_changes(&self) -> bool {
        self.stored_frontier != Some(self.ledger.frontier())
            || self.ledger.has_changes()
            || self.leases.has_changes()
            || self.delays.has_changes(self.ledger.delayed())
    }

    pub fn take_changes(&mut self) -> Changes {
        self.stored_frontier = Some(self.ledger.frontier());
        let handouts = self.leases.take_changed().into_iter().map(|slot| (slot, self.handout_row(slot))).collect();
        let pages = self.delays.take_changes(self.now, self.ledger.delayed());
        Changes { chunks: self.ledger.take_changes(), handouts, pages, progress: self.progress() }
    }

    fn handout_row(&self, slot: u32) -> Option<HandoutRow> {
        let handout = self.leases.handout(slot)?;
        let Visitor { name: consumer, session, .. } = self.consumers.get(handout.consumer)?.visitor.clone();
        let (serial, ticket, offsets) = (handout.serial, handout.ticket, Runs::of(0, &handout.offsets));
        let lingering =
            Runs::of(0, handout.offsets.iter().filter(|offset| self.is_keyed() && !self.ledger.is_pending(*offset)));
        let (kind, deadline) = (self.config.kind, handout.deadline?);
        Some(HandoutRow { slot, kind, consumer, session, serial, ticket, deadline, offsets, lingering })
    }
}
