//! A would-be owner: claims the shard, and drives its log as the real broker does.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use esker_metadata::Ownership;
use esker_replication::{Action, BookieError, Call, Chain, Event as LogEvent, LogConfig, ShardLog, Write};
use esker_types::{EntryId, Epoch, NodeId};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rand::RngExt;

use crate::bookie::{Answer, Request};
use crate::membership::Roster;
use crate::network::TIMEOUT;
use crate::reading::{Chore, Chores};
use crate::store::{Mailbox, Reply, Step};
use crate::world::{Event, SHARD, Ticket};
use crate::{Host, Sabotage, World};

const BUSY_TICK: u64 = 25;
const ENTRIES_IN_FLIGHT: usize = 8;
const METADATA_TIMEOUT: u64 = 1000;

pub(crate) fn broker_node(broker: usize) -> NodeId {
    NodeId(broker as u64)
}

#[derive(Default)]
pub(crate) struct Broker {
    pub down: bool,
    pub roster: Option<Roster>,
    pub roster_frozen: bool,
    pub owner: Option<Owner>,
    mailbox: Arc<Mailbox>,
    /// The metadata update under way, and the call that it waits for.
    task: Option<(Ticket, LocalBoxFuture<'static, Updated>)>,
    tick_scheduled: bool,
}

enum Updated {
    Claimed(Option<Ownership>),
    Stored(Ownership),
    Deposed,
    Released,
}

pub(crate) struct Owner {
    pub log: ShardLog,
    pub epoch: Epoch,
    pub chores: Chores,
    pub closing: bool,
    /// Its log has come to rest, and as in a real broker is not driven again.
    releasing: bool,
    /// The segments that were unsealed when it took over.
    inherited: Vec<u64>,
    /// Away while a metadata update has it.
    ownership: Option<Ownership>,
    unsettled: VecDeque<u64>,
    calls: BTreeMap<Ticket, Purpose>,
}

pub(crate) enum Purpose {
    Write { call: Call, fence: bool },
    Read(Call),
    Chore(Chore),
}

impl Broker {
    pub(crate) fn awaits(&self, ticket: Ticket) -> bool {
        self.task.as_ref().is_some_and(|(awaited, _)| *awaited == ticket)
    }

    pub(crate) fn leave_shard(&mut self) {
        (self.owner, self.task) = (None, None);
    }
}

impl World {
    /// The broker that holds the newest epoch, once it has replayed the log.
    pub fn owner(&self) -> Option<usize> {
        let serves = |owner: &Owner| owner.epoch == self.metadata.record.epoch && owner.chores.has_replayed();
        self.brokers.iter().position(|broker| broker.owner.as_ref().is_some_and(serves))
    }

    /// Gives the broker a new entry, if it believes that it owns the shard and has room.
    pub fn append(&mut self, broker: usize) -> bool {
        let ready = |owner: &&mut Owner| {
            owner.chores.has_replayed() && !owner.closing && owner.unsettled.len() < ENTRIES_IN_FLIGHT
        };
        let awake = !self.paused.contains_key(&Host::Broker(broker));
        let Some(owner) = self.brokers[broker].owner.as_mut().filter(ready).filter(|_| awake) else { return false };
        let (id, payload) = self.history.new_entry(self.random.random_range(0..200));
        owner.unsettled.push_back(id);
        owner.log.append(payload);
        self.note("appended", (broker, id));
        self.drive(broker);
        true
    }

    /// Has the broker seal its open segment, if that holds an acknowledged entry.
    pub fn seal(&mut self, broker: usize) {
        if let Some(owner) = &mut self.brokers[broker].owner
            && let Some(open) = owner.log.writing_segment()
            && self.history.has_acknowledged_in(open.number)
        {
            owner.log.seal(open.number);
            self.after(0, Event::Tick(broker));
        }
    }

    /// What a running broker does at each heartbeat.
    pub(crate) fn look_around(&mut self, index: usize, metadata_reachable: bool) {
        let broker = &mut self.brokers[index];
        let Some(roster) = &broker.roster else { return };
        if let Some(owner) = &mut broker.owner {
            owner.log.set_bookies(roster.candidates.clone(), &roster.others);
            owner.log.set_quorum(roster.quorum);
            owner.log.set_metadata_reachable(metadata_reachable);
            if self.setup.seals_by_age && self.chance(0.3) {
                self.seal(index);
            }
            self.start_chores(index);
            return self.drive(index);
        }
        let node = broker_node(index);
        if broker.task.is_none() && self.metadata.record.owner.is_none_or(|held| held == node || !self.has_lease(held))
        {
            let metadata = self.brokers[index].mailbox.metadata();
            self.update(index, async move { Updated::Claimed(metadata.claim(SHARD, node).await.ok().flatten()) });
        }
    }

    pub(crate) fn tick(&mut self, broker: usize) {
        self.brokers[broker].tick_scheduled = false;
        self.drive(broker);
    }

    pub(crate) fn drive(&mut self, broker: usize) {
        let now = Duration::from_millis(self.now);
        let next = |owner: &mut Owner| if owner.releasing { None } else { owner.log.poll(now) };
        while let Some(action) = self.brokers[broker].owner.as_mut().and_then(next) {
            match action {
                Action::Write(call, write) => self.write_for_log(broker, call, write),
                Action::Read(call, read) => self.call(broker, call.bookie, Request::Read(read), Purpose::Read(call)),
                Action::Store(chain) => self.store(broker, chain),
                Action::Tell(event) => self.told(broker, event),
            }
        }
        let Broker { owner: Some(owner), tick_scheduled, .. } = &mut self.brokers[broker] else { return };
        if owner.log.is_at_rest() {
            let Some(mut ownership) = owner.ownership.take() else { return };
            owner.releasing = true;
            self.update(broker, async move {
                while ownership.release(None).await.is_err() {}
                Updated::Released
            });
        } else if owner.log.is_busy() && !std::mem::replace(tick_scheduled, true) {
            self.after(BUSY_TICK, Event::Tick(broker));
        }
    }

    fn write_for_log(&mut self, broker: usize, call: Call, write: Write) {
        if matches!(write, Write::Recover { .. }) {
            self.note("entry copied by recovery", call.bookie);
        }
        let fence = matches!(write, Write::Fence { .. });
        self.call(broker, call.bookie, Request::Write(write), Purpose::Write { call, fence });
    }

    fn store(&mut self, broker: usize, chain: Chain) {
        let owner = self.owner_mut(broker);
        let mut ownership = owner.ownership.take().expect("the log stores one chain at a time");
        if chain.next_number > owner.log.chain().next_number && !owner.unsettled.is_empty() {
            self.note("rolled with entries waiting", broker);
        }
        self.update(broker, async move {
            loop {
                match ownership.store_chain(&chain).await {
                    Ok(true) => return Updated::Stored(ownership),
                    Ok(false) => return Updated::Deposed,
                    Err(_) => {}
                }
            }
        });
    }

    fn told(&mut self, broker: usize, event: LogEvent) {
        let owner = self.owner_mut(broker);
        match event {
            LogEvent::Recovered => {
                let with_entries = owner.inherited.iter().filter_map(|number| owner.log.chain().segment(*number));
                match (owner.inherited.len(), with_entries.count()) {
                    (2, 2) => self.note("recovered two segments with entries in both", broker),
                    (2, _) => self.note("recovered two segments and dropped an empty one", broker),
                    _ => {}
                }
                self.note("recovered", broker);
                self.start_replay(broker);
            }
            LogEvent::Acknowledged(position) => {
                let (epoch, id) = (owner.epoch, owner.unsettled.pop_front());
                let Some(id) = id else { return self.history.fail(format!("{position:?} was never appended")) };
                self.history.acknowledged(id, position);
                self.note("acknowledged", (broker, id, position));
                if epoch < self.metadata.record.epoch {
                    self.note("acknowledged by an old owner", broker);
                }
            }
            LogEvent::Rejected(reason) => {
                std::mem::take(&mut owner.unsettled).into_iter().for_each(|id| self.history.rejected(id));
                self.note("rejected", (broker, reason));
            }
            LogEvent::ChainChanged => self.start_offload(broker),
            LogEvent::Deposed => {
                self.brokers[broker].leave_shard();
                self.note("deposed", broker);
            }
        }
    }

    pub(crate) fn owner_mut(&mut self, broker: usize) -> &mut Owner {
        self.brokers[broker].owner.as_mut().expect("the broker holds the shard")
    }

    pub(crate) fn call(&mut self, broker: usize, node: NodeId, request: Request, purpose: Purpose) {
        let ticket = self.fresh_number();
        self.owner_mut(broker).calls.insert(ticket, purpose);
        self.note("called", (broker, ticket, node, &request));
        let Some(bookie) = self.bookies.iter().position(|bookie| bookie.node == node) else {
            return self.after(1, Event::BookieAnswer { broker, ticket, answer: Answer::Refused });
        };
        self.after(TIMEOUT, Event::BookieAnswer { broker, ticket, answer: Answer::TimedOut });
        let request = Event::BookieRequest { bookie, node, broker, ticket, request };
        self.send(Host::Broker(broker), Host::Bookie(bookie), request);
    }

    pub(crate) fn broker_hears(&mut self, broker: usize, ticket: Ticket, answer: Answer) {
        let Some(purpose) = self.brokers[broker].owner.as_mut().and_then(|owner| owner.calls.remove(&ticket)) else {
            return;
        };
        self.note(if matches!(answer, Answer::TimedOut) { "timed out" } else { "answered" }, (ticket, &answer));
        let (now, sabotage) = (Duration::from_millis(self.now), self.setup.sabotage);
        let unknown = || BookieError::Unknown("no answer".into());
        let log = &mut self.owner_mut(broker).log;
        match (purpose, answer) {
            (Purpose::Write { call, fence: true }, Answer::TimedOut) if sabotage == Some(Sabotage::TimeoutAsDenial) => {
                log.written(call, Ok(EntryId(0)), now);
            }
            (Purpose::Write { call, .. }, Answer::Written(outcome)) => log.written(call, outcome, now),
            (Purpose::Write { call, .. }, _) => log.written(call, Err(unknown()), now),
            (Purpose::Read(call), Answer::Read(outcome)) => log.read(call, outcome, now),
            (Purpose::Read(call), _) => log.read(call, Err(unknown()), now),
            (Purpose::Chore(chore), answer) => self.continue_chore(broker, chore, answer),
        }
        self.drive(broker);
    }

    fn update(&mut self, broker: usize, task: impl Future<Output = Updated> + 'static) {
        self.continue_update(broker, task.boxed_local());
    }

    pub(crate) fn metadata_replies(&mut self, broker: usize, ticket: Ticket, reply: Option<Reply>) {
        let Some((_, task)) = self.brokers[broker].task.take_if(|(awaited, _)| *awaited == ticket) else { return };
        if reply.is_none() {
            self.note("metadata outcome unknown", broker);
        }
        self.brokers[broker].mailbox.deliver(reply);
        self.continue_update(broker, task);
        self.drive(broker);
    }

    fn continue_update(&mut self, broker: usize, mut task: LocalBoxFuture<'static, Updated>) {
        match self.brokers[broker].mailbox.step(&mut task) {
            Step::Asks(request) => {
                let ticket = self.fresh_number();
                self.brokers[broker].task = Some((ticket, task));
                self.after(METADATA_TIMEOUT, Event::MetadataReply { broker, ticket, reply: None });
                self.send(Host::Broker(broker), Host::Metadata, Event::MetadataRequest { broker, ticket, request });
            }
            Step::Done(Updated::Claimed(None)) => self.note("claim failed", broker),
            Step::Done(Updated::Claimed(Some(ownership))) => self.take_over(broker, ownership),
            Step::Done(Updated::Stored(ownership)) => {
                let owner = self.owner_mut(broker);
                owner.ownership = Some(ownership);
                owner.log.stored();
            }
            Step::Done(Updated::Deposed) => self.owner_mut(broker).log.deposed(),
            Step::Done(Updated::Released) => {
                self.brokers[broker].leave_shard();
                self.note("released", broker);
            }
        }
    }

    fn take_over(&mut self, broker: usize, ownership: Ownership) {
        let Some(Roster { candidates, others, quorum }) = self.brokers[broker].roster.clone() else { return };
        let (epoch, chain) = (ownership.record().epoch, ownership.record().chain.clone());
        self.history.claimed(epoch);
        self.note("claimed", (broker, epoch));
        let config = LogConfig { quorum, segment_bytes: self.setup.segment_bytes };
        let inherited = chain.unsealed().map(|segment| segment.number).collect();
        let mut log = ShardLog::take_over(SHARD, epoch, chain, config, Duration::from_millis(self.now));
        log.set_bookies(candidates, &others);
        let (chores, unsettled, calls) = Default::default();
        let ownership = Some(ownership);
        self.brokers[broker].owner = Some(Owner {
            log,
            epoch,
            chores,
            closing: false,
            releasing: false,
            inherited,
            ownership,
            unsettled,
            calls,
        });
    }
}
