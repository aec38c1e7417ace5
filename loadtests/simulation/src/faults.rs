//! What can go wrong, and how it ends.

use esker_replication::Quorum;
use rand::RngExt;

use crate::broker::broker_node;
use crate::world::Event;
use crate::{Host, Weather, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// A paused metadata store is an outage, after which the requests that it held still apply.
    Pause(Host),
    /// The process ends and its lease with it. Its disk keeps what was not synced, for now.
    Kill(Host),
    PowerCut(Host),
    /// Every broker and bookie loses power.
    Blackout,
    /// Messages in this direction are lost.
    Cut(Host, Host),
    /// Messages to and from the host are lost.
    Isolate(Host),
    Weather(Weather),
    /// The bookie's disk halts within its next few operations, or fails a sync. It restarts by itself.
    TearWrite(usize),
    /// The bookie returns, when this is undone, with a blank disk.
    Wipe(usize),
    Corrupt(usize),
    FillDisk(usize),
    SlowDisk(usize),
    Drain(usize),
    /// The broker keeps the roster that it has.
    FreezeRoster(usize),
    BucketAway,
    SetQuorum(Quorum),
    /// The broker seals the log and releases the shard.
    Close(usize),
}

impl World {
    /// The fault lasts until it is undone.
    pub fn inject(&mut self, fault: Fault) {
        self.note(fault.name(), fault);
        match fault {
            Fault::Pause(host) => drop(self.paused.entry(host).or_default()),
            Fault::Kill(host) => self.stop(host, false),
            Fault::PowerCut(host) => self.stop(host, true),
            Fault::Blackout => self.hosts().into_iter().for_each(|host| self.stop(host, true)),
            Fault::TearWrite(bookie) => self.doom_disk(bookie),
            Fault::Wipe(bookie) => self.wipe(bookie),
            Fault::Corrupt(bookie) => self.corrupt(bookie),
            Fault::SetQuorum(quorum) => self.quorum = quorum,
            Fault::Close(broker) => {
                if let Some(owner) = self.brokers[broker].owner.as_mut().filter(|owner| owner.chores.has_replayed()) {
                    owner.closing = true;
                    owner.log.close();
                    self.after(0, Event::Tick(broker));
                }
            }
            _ => self.switch(fault, true),
        }
    }

    pub fn undo(&mut self, fault: Fault) {
        self.note("undone", fault);
        match fault {
            Fault::Pause(host) => self.paused.remove(&host).into_iter().flatten().for_each(|held| self.after(0, held)),
            Fault::Kill(host) | Fault::PowerCut(host) => self.start(host),
            Fault::Blackout => self.hosts().into_iter().for_each(|host| self.start(host)),
            Fault::Wipe(bookie) => self.start_bookie(bookie),
            _ => self.switch(fault, false),
        }
    }

    /// Ends every fault that can end.
    pub(crate) fn heal(&mut self) {
        self.network.cuts.clear();
        (self.network.weather, self.bucket_away, self.liveness.draining) = Default::default();
        for host in self.hosts() {
            self.undo(Fault::Pause(host));
            self.start(host);
        }
        for bookie in 0..self.bookies.len() {
            self.switch(Fault::FillDisk(bookie), false);
            self.switch(Fault::SlowDisk(bookie), false);
            if std::mem::take(&mut self.bookies[bookie].about_to_fail) {
                self.stop_bookie(bookie, false);
                self.start_bookie(bookie);
            }
        }
        self.brokers.iter_mut().for_each(|broker| broker.roster_frozen = false);
    }

    fn switch(&mut self, fault: Fault, on: bool) {
        match fault {
            Fault::Cut(from, to) if on => drop(self.network.cuts.insert((from, to))),
            Fault::Cut(from, to) => drop(self.network.cuts.remove(&(from, to))),
            Fault::Isolate(host) => {
                for other in self.hosts() {
                    self.switch(Fault::Cut(host, other), on);
                    self.switch(Fault::Cut(other, host), on);
                }
            }
            Fault::Weather(weather) => self.network.weather = if on { weather } else { Weather::default() },
            Fault::FillDisk(bookie) => {
                let disk = &self.bookies[bookie].disk;
                disk.set_capacity(if on { disk.used() } else { u64::MAX });
            }
            Fault::SlowDisk(bookie) => self.bookies[bookie].slow = on,
            Fault::Drain(bookie) => self.liveness.draining = on.then_some(bookie),
            Fault::FreezeRoster(broker) => self.brokers[broker].roster_frozen = on,
            Fault::BucketAway => self.bucket_away = on,
            _ => {}
        }
    }

    fn hosts(&self) -> Vec<Host> {
        let brokers = (0..self.brokers.len()).map(Host::Broker);
        brokers.chain((0..self.bookies.len()).map(Host::Bookie)).chain([Host::Metadata]).collect()
    }

    fn stop(&mut self, host: Host, power_cut: bool) {
        let node = match host {
            Host::Broker(broker) => {
                self.brokers[broker].leave_shard();
                self.brokers[broker].down = true;
                broker_node(broker)
            }
            Host::Bookie(bookie) => {
                self.stop_bookie(bookie, power_cut);
                self.node_of(bookie)
            }
            Host::Metadata => return,
        };
        if !power_cut {
            self.end_lease(node);
        }
    }

    fn start(&mut self, host: Host) {
        match host {
            Host::Broker(broker) => self.brokers[broker].down = false,
            Host::Bookie(bookie) => self.start_bookie(bookie),
            Host::Metadata => {}
        }
    }

    /// Injects a fault, and schedules its end. Only the first `tolerated_losses` disks ever lose data.
    pub(crate) fn inject_at_random(&mut self, time_left: u64) {
        let bookie = self.random.random_range(0..self.bookies.len());
        let anyone = self.random.random_range(0..self.brokers.len());
        let broker = self.owner().filter(|_| self.random.random_bool(0.8)).unwrap_or(anyone);
        let host = if self.random.random() { Host::Broker(broker) } else { Host::Bookie(bookie) };
        let doomed = bookie.checked_rem(self.setup.tolerated_losses()).filter(|at| !self.bookies[*at].replacement);
        let rate = [0.01, 0.05, 0.2][self.random.random_range(0..3)];
        let fault = match (self.random.random_range(0..28), doomed) {
            (0..=1, _) => Fault::Pause(host),
            (2, _) => Fault::Pause(Host::Metadata),
            (3..=5, _) => Fault::Kill(host),
            (6, _) => Fault::PowerCut(host),
            (7, _) => Fault::Blackout,
            (8..=9, _) => Fault::Cut(Host::Broker(broker), Host::Bookie(bookie)),
            (10, _) => Fault::Cut(Host::Bookie(bookie), Host::Broker(broker)),
            (11, _) => Fault::Cut(host, Host::Metadata),
            (12, _) => Fault::Cut(Host::Metadata, Host::Broker(broker)),
            (13, _) => Fault::Isolate(host),
            (14, _) => Fault::Weather(Weather { lost: rate, repeated: rate, late: rate }),
            (15, _) => Fault::Weather(Weather { lost: 0.0, repeated: 2.0 * rate, late: rate }),
            (16, Some(doomed)) => Fault::Wipe(doomed),
            (17, Some(doomed)) => Fault::Corrupt(doomed),
            (16..=18, _) => Fault::TearWrite(bookie),
            (19, _) => Fault::FillDisk(bookie),
            (20, _) => Fault::SlowDisk(bookie),
            (21, _) => Fault::Drain(bookie),
            (22, _) => Fault::FreezeRoster(broker),
            (23, _) => Fault::BucketAway,
            (24, _) => Fault::SetQuorum(self.setup.quorums[self.random.random_range(0..2)]),
            (25, _) => Fault::Close(broker),
            // A lease can end at any moment as far as its holder knows, say when the store's clock jumps.
            _ => return self.steal_shard(broker),
        };
        self.inject(fault);
        let longest = [100, 1000, 6000][self.random.random_range(0..3)];
        let lasts = self.random.random_range(1..=longest);
        if lasts < time_left {
            self.after(lasts, Event::Undo(fault));
        }
    }

    fn steal_shard(&mut self, broker: usize) {
        self.end_lease(broker_node(broker));
        for rival in (0..self.brokers.len()).filter(|rival| *rival != broker) {
            if self.is_running(Host::Broker(rival)) {
                self.look_around(rival, true);
            }
        }
    }
}

impl Fault {
    fn name(self) -> &'static str {
        match self {
            Self::Pause(Host::Broker(_)) => "broker paused",
            Self::Pause(Host::Bookie(_)) => "bookie paused",
            Self::Pause(Host::Metadata) => "metadata away",
            Self::Kill(_) | Self::PowerCut(_) => "crash",
            Self::Blackout => "blackout",
            Self::Cut(..) | Self::Isolate(_) => "partition",
            Self::Wipe(_) => "bookie wiped",
            Self::SetQuorum(_) => "quorum set",
            _ => "fault",
        }
    }
}
