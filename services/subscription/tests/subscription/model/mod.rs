//! A subscription as a list of its records' states. It knows nothing of queues, pages or rows.

mod promises;

use std::collections::BTreeMap;
use std::time::Duration;

use esker_subscription::Visitor;
use esker_types::Timestamp;
use esker_types::subscription::{ConsumerName, Counters, Nack, Stamp, SubscriptionConfig, SubscriptionType};

use crate::rig::{Entry, SECOND};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum State {
    /// The machine has not read as far.
    #[default]
    Unseen,
    Open,
    Dead(String),
    Done,
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub holder: Visitor,
    pub stamp: Stamp,
    pub ticket: u64,
    pub deadline: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub offset: u64,
    /// `None` at an offset without a record.
    pub entry: Option<Entry>,
    pub published: Timestamp,
    pub state: State,
    /// It outlasts `Done` if a late ack settles a key-shared record that another consumer has.
    pub lease: Option<Lease>,
    pub deliveries: u32,
    pub due: Option<Timestamp>,
    pub not_before: Option<Timestamp>,
}

impl Record {
    pub fn new(offset: u64, entry: Option<Entry>, published: Timestamp) -> Self {
        let due = entry.and_then(|entry| entry.deliver_at).filter(|time| *time > published);
        Self { offset, entry, published, due, ..Self::default() }
    }

    pub fn passes(&self, config: &SubscriptionConfig) -> bool {
        self.entry.is_some_and(|entry| entry.urgent || config.filter.is_none())
    }

    /// Gives 1 if it was unacknowledged.
    fn settle(&mut self) -> u64 {
        self.lease = None;
        (std::mem::replace(&mut self.state, State::Done) != State::Done).into()
    }

    /// Ends a delivery that counts.
    fn fail(&mut self, config: &SubscriptionConfig, reason: &str) {
        self.lease = None;
        if self.state == State::Open && config.max_deliveries.is_some_and(|most| self.deliveries >= most) {
            self.state = State::Dead(reason.into());
        }
    }
}

#[derive(Clone, Default)]
pub struct Model {
    pub config: SubscriptionConfig,
    pub now: Timestamp,
    pub records: Vec<Record>,
    pub counters: Counters,
    pub heard: BTreeMap<ConsumerName, Timestamp>,
}

impl Model {
    pub fn at(&mut self, offset: u64) -> &mut Record {
        let first = self.records[0].offset;
        &mut self.records[(offset - first) as usize]
    }

    fn below(&mut self, end: u64) -> impl Iterator<Item = &mut Record> {
        self.records.iter_mut().take_while(move |record| record.offset < end)
    }

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.records.iter().filter_map(|record| record.lease.as_ref())
    }

    /// The machine chooses how far it reads, and the filter of that moment decides.
    pub fn read_up_to(&mut self, frontier: u64) {
        for record in self.records.iter_mut().filter(|it| it.offset < frontier && it.state == State::Unseen) {
            record.state = if record.passes(&self.config) { State::Open } else { State::Done };
        }
    }

    pub fn take_back(&mut self, reason: &str, which: impl Fn(&Lease) -> bool) {
        for record in self.records.iter_mut().filter(|record| record.lease.as_ref().is_some_and(&which)) {
            record.fail(&self.config, reason);
        }
    }

    /// `busy` have a request under way.
    pub fn tick(&mut self, now: Timestamp, busy: &[&Visitor]) {
        self.now = now;
        self.take_back("ack timeout", |lease| lease.deadline <= now);
        let heard = self.heard.clone();
        self.take_back("consumer left", |Lease { holder, .. }| {
            holder.session.is_some() && !busy.contains(&holder) && heard[&holder.name].plus(10 * SECOND) <= now
        });
    }

    pub fn deliver(&mut self, holder: &Visitor, ticket: u64, stamp: Stamp) {
        let deadline = self.now.plus(self.config.ack_timeout);
        self.counters.delivered += 1;
        self.counters.redeliveries += u64::from(stamp.delivery > 1);
        let record = self.at(stamp.offset.0);
        record.lease = Some(Lease { holder: holder.clone(), stamp, ticket, deadline });
        (record.deliveries, record.not_before) = (record.deliveries + 1, None);
    }

    pub fn give_back(&mut self, ticket: u64) {
        for record in &mut self.records {
            if record.lease.take_if(|lease| lease.ticket == ticket).is_some() && record.state == State::Open {
                record.deliveries -= 1;
                self.counters.delivered -= 1;
                self.counters.redeliveries -= u64::from(record.deliveries > 0);
            }
        }
    }

    fn lease_of(&mut self, stamp: &Stamp) -> Option<&mut Lease> {
        self.at(stamp.offset.0).lease.as_mut().filter(|lease| lease.stamp == *stamp)
    }

    /// Gives those that are not in flight.
    fn hear_holders(&mut self, stamps: &[Stamp]) -> Vec<Stamp> {
        let mut stale = Vec::new();
        for stamp in stamps {
            match self.lease_of(stamp).map(|lease| lease.holder.name.clone()) {
                Some(name) => _ = self.heard.insert(name, self.now),
                None => stale.push(*stamp),
            }
        }
        stale
    }

    pub fn ack(&mut self, stamps: &[Stamp]) {
        self.hear_holders(stamps);
        let is_keyed = self.config.kind == SubscriptionType::KeyShared;
        for stamp in stamps {
            let others = self.at(stamp.offset.0).lease.clone().filter(|lease| is_keyed && lease.stamp != *stamp);
            self.ack_offset(stamp.offset.0);
            self.at(stamp.offset.0).lease = others;
        }
    }

    pub fn ack_offset(&mut self, offset: u64) {
        self.counters.acked += self.at(offset).settle();
    }

    pub fn ack_through(&mut self, last: u64) {
        let is_covered = |record: &&mut Record| match record.state {
            State::Open => record.due.is_none() || record.deliveries > 0,
            _ => record.state == State::Unseen,
        };
        self.counters.acked += self.below(last + 1).filter(is_covered).map(Record::settle).sum::<u64>();
    }

    pub fn nack(&mut self, stamps: &[Stamp], nack: &Nack) -> Vec<Stamp> {
        let (stale, config, now) = (self.hear_holders(stamps), self.config.clone(), self.now);
        for stamp in stamps {
            if self.lease_of(stamp).is_some() {
                let doubled = |min| (1..stamp.delivery.min(20)).fold(min, |delay, _| delay * 2);
                let delay = nack.delay.or(config.backoff.map(|backoff| backoff.max.min(doubled(backoff.min))));
                let record = self.at(stamp.offset.0);
                record.fail(&config, &nack.reason.as_ref().map_or("nack".into(), |reason| format!("nack: {reason}")));
                record.not_before = delay.map(|delay| now.plus(delay)).filter(|_| record.state == State::Open);
            }
        }
        stale
    }

    pub fn extend(&mut self, stamps: &[Stamp], by: Duration) -> Vec<Stamp> {
        let deadline = self.now.plus(by);
        for stamp in stamps {
            self.lease_of(stamp).into_iter().for_each(|lease| lease.deadline = lease.deadline.max(deadline));
        }
        self.hear_holders(stamps)
    }

    pub fn skip_to(&mut self, to: u64) -> u64 {
        let skipped = self.below(to).map(Record::settle).sum();
        self.counters.skipped += skipped;
        skipped
    }

    pub fn skip_oldest(&mut self, count: u64) -> u64 {
        let first_kept = self.records.iter().filter(|record| record.state != State::Done).nth(count as usize);
        self.skip_to(first_kept.map_or(u64::MAX, |record| record.offset))
    }

    pub fn expire(&mut self, below: u64, time: Timestamp) {
        self.read_up_to(below);
        let is_old = |record: &&mut Record| record.state == State::Open && record.due.is_none_or(|due| due <= time);
        self.counters.skipped += self.below(below).filter(is_old).map(Record::settle).sum::<u64>();
    }

    pub fn bury(&mut self, offset: u64) {
        if matches!(self.at(offset).state, State::Dead(_)) {
            self.counters.dead_lettered += self.at(offset).settle();
        }
    }

    pub fn revive(&mut self, offset: u64, frontier: u64) {
        let record = self.at(offset);
        let fresh = Record::new(offset, record.entry, record.published);
        if offset >= frontier {
            *record = fresh;
        } else if record.state != State::Open {
            *record = Record { state: State::Open, due: None, ..fresh };
        }
    }

    pub fn seek(&mut self, to: u64) {
        self.records.iter_mut().for_each(|record| *record = Record::new(record.offset, record.entry, record.published));
        self.below(to).for_each(|record| record.state = State::Done);
    }

    pub fn reconfigure(&mut self, config: &SubscriptionConfig) {
        self.take_back_unless(config.kind == self.config.kind);
        self.adopt(config);
    }

    /// As it is after a restart, if this is what was stored and `present` what was in memory.
    pub fn restored(mut self, present: &Self) -> Self {
        let has_same_type = self.config.kind == present.config.kind;
        self.adopt(&present.config);
        self.take_back_unless(has_same_type);
        let appended = present.records[self.records.len()..].iter();
        self.records.extend(appended.map(|record| Record::new(record.offset, record.entry, record.published)));
        self.heard.values_mut().for_each(|heard| *heard = present.now);
        self
    }

    fn take_back_unless(&mut self, has_same_type: bool) {
        self.take_back("consumer left", |_| !has_same_type);
    }

    fn adopt(&mut self, config: &SubscriptionConfig) {
        self.config = config.clone();
        for record in self.records.iter_mut().filter(|record| matches!(record.state, State::Dead(_))) {
            if config.max_deliveries.is_none() {
                record.state = State::Open;
            }
        }
    }
}
