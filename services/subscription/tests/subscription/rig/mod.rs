//! Plays the machine's driver, with a log, stored rows and a clock.

mod log;
mod rows;

use std::ops::Range;
use std::time::Duration;

use esker_subscription::{
    Bounds, Changes, CompiledFilter, ConsumerId, Machine, Order, Page, Progress, Stored, Visitor, Wanted,
};
use esker_types::subscription::{Nack, Stamp, SubscriptionConfig, SubscriptionType};
use esker_types::{Batch, Offset, Result, Timestamp};

pub use self::log::{Entry, Log};
pub use self::rows::Rows;

pub const START: Timestamp = Timestamp(1_800_000_000_000_000);
pub const SECOND: Duration = Duration::from_secs(1);
pub const DAY: Duration = Duration::from_secs(86_400);
const STORE_EVERY_RECORDS: u64 = 65_536;

pub fn http(name: &str) -> Visitor {
    Visitor { name: name.parse().unwrap(), session: None, ranges: Vec::new() }
}

pub fn connected(name: &str, session: u64) -> Visitor {
    Visitor { session: Some(session), ..http(name) }
}

pub fn of_type(kind: SubscriptionType) -> SubscriptionConfig {
    SubscriptionConfig { kind, ..SubscriptionConfig::default() }
}

pub fn offsets(stamps: &[Stamp]) -> Vec<u64> {
    stamps.iter().map(|stamp| stamp.offset.0).collect()
}

pub fn filter_of(config: &SubscriptionConfig) -> CompiledFilter {
    CompiledFilter::new(config.filter.as_ref(), "work").unwrap()
}

/// What a read has fetched, before the machine is told.
pub enum Fetched {
    Records(Range<Offset>, Batch),
    Pages { version: u64, pages: Vec<Page>, more: bool },
}

/// A receive that is under way.
pub struct Visit {
    pub visitor: Visitor,
    pub ticket: u64,
    pub order: Order,
    pub consumer: ConsumerId,
    window: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub stores: u64,
    pub bytes_written: usize,
    pub records_read: u64,
    pub pages_read: usize,
    pub peak_memory: usize,
}

pub struct Rig {
    pub machine: Machine,
    pub log: Log,
    pub rows: Rows,
    pub now: Timestamp,
    pub work: Work,
    pub records_per_read: u64,
    pub pages_per_read: usize,
    pub read_ahead: bool,
    bounds: Bounds,
    tickets: u64,
}

impl Rig {
    pub fn new(config: SubscriptionConfig) -> Self {
        Self::within(Bounds::default(), config, 0)
    }

    pub fn within(bounds: Bounds, config: SubscriptionConfig, start: u64) -> Self {
        let (mut log, mut rows, filter) = (Log::default(), Rows::default(), filter_of(&config));
        log.offsets = start..start;
        rows.apply(Changes { progress: Progress::starting_at(Offset(start)), ..Changes::default() });
        let machine = Machine::restore_within(bounds, config, filter, rows.load().unwrap(), START).unwrap();
        let (now, work) = (START, Work::default());
        Self {
            machine,
            log,
            rows,
            now,
            work,
            records_per_read: 1000,
            pages_per_read: 64,
            read_ahead: true,
            bounds,
            tickets: 0,
        }
    }

    /// What a driver does before every request.
    pub fn step(&mut self) {
        self.machine.tick(self.now);
        self.machine.follow(Offset(self.log.offsets.start)..Offset(self.log.offsets.end));
    }

    pub fn append(&mut self, count: u64, entry_at: impl Fn(u64) -> Entry + 'static) {
        self.log.append(count, self.now, entry_at);
        self.step();
    }

    pub fn wait(&mut self, span: Duration) {
        self.now = self.now.plus(span);
        self.step();
    }

    pub fn store(&mut self) {
        self.work.stores += 1;
        self.work.peak_memory = self.work.peak_memory.max(self.machine.memory());
        if self.machine.has_changes() {
            self.work.bytes_written += self.rows.apply(self.machine.take_changes());
            assert!(!self.machine.has_changes(), "it would be stored over and over");
        }
    }

    /// Loses whatever has not been stored.
    pub fn restart(&mut self) {
        let config = self.machine.config().clone();
        let restore =
            |stored| Machine::restore_within(self.bounds, config.clone(), filter_of(&config), stored, self.now);
        // The old one goes first, so that the process's peak memory is that of one machine.
        self.machine = restore(Stored::default()).unwrap();
        self.machine = restore(self.rows.load().unwrap()).unwrap();
        self.step();
    }

    pub fn reconfigure(&mut self, config: &SubscriptionConfig) {
        self.machine.reconfigure(config.clone(), filter_of(config));
    }

    pub fn seek(&mut self, to: u64) {
        self.machine.seek(Offset(to));
        self.rows = Rows::default();
        self.store();
    }

    pub fn fetch(&mut self, wanted: Wanted) -> Fetched {
        match wanted {
            Wanted::Records(Range { start, end }) => {
                assert!(start < end, "it wants to read nothing");
                let (end, earlier) = (end.min(start.plus(self.records_per_read)), self.work.records_read);
                self.work.records_read += end.0 - start.0;
                if earlier / STORE_EVERY_RECORDS < self.work.records_read / STORE_EVERY_RECORDS {
                    self.store();
                }
                Fetched::Records(start..end, self.log.read(start.0..end.0))
            }
            Wanted::Pages { after, version } => {
                self.store();
                let pages = self.rows.pages_after(after, self.pages_per_read);
                self.work.pages_read += pages.len();
                Fetched::Pages { version, more: pages.len() == self.pages_per_read, pages }
            }
        }
    }

    pub fn tell(&mut self, fetched: Fetched) {
        match fetched {
            Fetched::Records(span, batch) => self.machine.examine(span, &batch),
            Fetched::Pages { version, pages, more } => self.machine.load_pages(version, pages, more),
        }
    }

    fn read_while(&mut self, mut wanted: impl FnMut(&mut Machine) -> Option<Wanted>) {
        for _ in 0..1_000_000 {
            let Some(wanted) = wanted(&mut self.machine) else { return };
            let fetched = self.fetch(wanted);
            self.tell(fetched);
        }
        panic!("it reads for ever");
    }

    pub fn catch_up(&mut self) {
        self.read_while(|machine| machine.wanted(true));
    }

    pub fn expire(&mut self, ttl: Duration) {
        let time = self.now.minus(ttl);
        let below = Offset(self.log.published_after(time));
        self.read_while(|machine| machine.expire(below, time));
        self.store();
    }

    pub fn begin(&mut self, visitor: &Visitor, records: usize, bytes: usize, window: u64) -> Result<Visit> {
        let consumer = self.machine.begin_request(visitor)?;
        self.tickets += 1;
        let order = Order::new(consumer, self.tickets, records, bytes, window);
        Ok(Visit { visitor: visitor.clone(), ticket: self.tickets, order, consumer, window })
    }

    pub fn gather(&mut self, Visit { order, consumer, window, .. }: &mut Visit) {
        let read_ahead = self.read_ahead;
        self.read_while(|machine| {
            machine.fill(order);
            let is_done =
                order.is_full() || machine.has_ready(*consumer, *window) || !machine.has_room(*consumer, *window);
            if is_done { None } else { machine.wanted(read_ahead) }
        });
    }

    pub fn answer(&mut self, visit: &Visit) -> Vec<Stamp> {
        let stamps = self.machine.seal(&visit.order);
        self.machine.end_request(visit.consumer);
        self.store();
        stamps
    }

    pub fn abandon(&mut self, visit: &Visit) {
        self.machine.abandon(&visit.order);
        self.machine.end_request(visit.consumer);
    }

    pub fn receive(&mut self, visitor: &Visitor, records: usize) -> Vec<Stamp> {
        let mut visit = self.begin(visitor, records, usize::MAX, u64::MAX).unwrap();
        self.gather(&mut visit);
        self.answer(&visit)
    }

    pub fn ack(&mut self, stamps: &[Stamp]) {
        self.machine.ack(stamps).unwrap();
        self.store();
    }

    pub fn nack(&mut self, stamps: &[Stamp], delay: Duration) {
        assert_eq!(self.machine.nack(stamps, &Nack { delay: Some(delay), reason: None }).unwrap(), []);
        self.store();
    }

    /// Receives and acknowledges until nothing comes, and gives the offsets.
    pub fn drain(&mut self, visitor: &Visitor) -> Vec<u64> {
        let mut all = Vec::new();
        loop {
            let stamps = self.receive(visitor, 1000);
            if stamps.is_empty() {
                return all;
            }
            self.ack(&stamps);
            all.extend(offsets(&stamps));
        }
    }

    pub fn backlog(&self) -> u64 {
        self.machine.progress().backlog(Offset(self.log.offsets.end))
    }
}
