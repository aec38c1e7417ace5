//! A real journal on a simulated disk, behind a queue that it commits in groups.

use std::sync::Arc;

use bytes::Bytes;
use esker_journal::{Disk, Journal, JournalConfig, JournalError, SimDisk};
use esker_replication::{BookieError, Read, Write, Written};
use esker_types::{Epoch, NodeId};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::history::MARKER;
use crate::world::{Event, Ticket};
use crate::{Fault, Host, Sabotage, World};

const MARK_AFTER: u64 = 10;

#[derive(Clone, Debug)]
pub(crate) enum Request {
    Write(Write),
    Read(Read),
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Written(Written),
    Read(Result<Vec<Bytes>, BookieError>),
    Refused,
    TimedOut,
}

type Caller = (usize, Ticket);

pub(crate) struct Bookie {
    pub node: NodeId,
    pub disk: SimDisk,
    /// `None` while it is down.
    pub journal: Option<Journal>,
    pub slow: bool,
    pub about_to_fail: bool,
    /// It took the place of one that was wiped.
    pub replacement: bool,
    /// Whether a byte of this disk has been corrupted.
    damaged: bool,
    queue: Vec<(Caller, Write)>,
    newest_epoch: Epoch,
}

impl World {
    /// Starts one more bookie, and gives its index.
    pub fn add_bookie(&mut self) -> usize {
        let bookie = self.blank_bookie();
        self.bookies.push(bookie);
        self.start_bookie(self.bookies.len() - 1);
        self.bookies.len() - 1
    }

    pub fn node_of(&self, bookie: usize) -> NodeId {
        self.bookies[bookie].node
    }

    /// The payload bytes that the bookie holds and has not been told to trim; `None` while it is down.
    pub fn live_bytes(&self, bookie: usize) -> Option<u64> {
        self.bookies[bookie].journal.as_ref().map(|journal| journal.reader().usage().live_bytes)
    }

    fn blank_bookie(&mut self) -> Bookie {
        Bookie {
            node: NodeId(0x1000 + self.fresh_number()),
            disk: SimDisk::new(self.random.random()),
            journal: None,
            slow: false,
            about_to_fail: false,
            replacement: false,
            damaged: false,
            queue: Vec::new(),
            newest_epoch: Epoch(0),
        }
    }

    pub(crate) fn start_bookie(&mut self, index: usize) {
        let bookie = &mut self.bookies[index];
        if bookie.journal.is_some() {
            return;
        }
        let (node, capacity, seed) = (bookie.node, self.setup.journal_bytes, self.random.random());
        bookie.disk.set_capacity(u64::MAX);
        match Journal::open(Arc::new(bookie.disk.clone()), JournalConfig { file_size: 4096, capacity, node, seed }) {
            Ok(journal) => {
                bookie.journal = Some(journal);
                self.note("bookie started", (index, node));
            }
            Err(JournalError::Corrupt { .. }) if bookie.damaged => {
                self.note("damaged journal replaced", index);
                self.wipe(index);
                self.start_bookie(index);
            }
            Err(error) => self.history.fail(format!("bookie {index} cannot open its journal: {error}")),
        }
    }

    pub(crate) fn stop_bookie(&mut self, index: usize, power_cut: bool) {
        let bookie = &mut self.bookies[index];
        (bookie.journal, bookie.about_to_fail) = (None, false);
        if power_cut {
            bookie.disk.power_cut();
        } else {
            bookie.disk.kill_process();
        }
        // A process that ends resets its connections; a machine that loses power says nothing.
        for (caller, _) in std::mem::take(&mut bookie.queue).into_iter().filter(|_| !power_cut) {
            self.answer(index, caller, Answer::Refused);
        }
    }

    pub(crate) fn wipe(&mut self, index: usize) {
        self.bookies[index] = Bookie { replacement: true, ..self.blank_bookie() };
    }

    pub(crate) fn doom_disk(&mut self, index: usize) {
        let bookie = &mut self.bookies[index];
        if bookie.journal.is_some() {
            bookie.about_to_fail = true;
            if self.random.random_bool(0.2) {
                bookie.disk.fail_next_sync();
            } else {
                bookie.disk.halt_after(self.random.random_range(0..8));
            }
        }
    }

    /// Inverts a byte of one stored entry. Decay is slow, so all that was written has reached the disk by then.
    pub(crate) fn corrupt(&mut self, index: usize) {
        self.mark(index);
        let bookie = &mut self.bookies[index];
        if bookie.journal.is_none() || bookie.about_to_fail {
            return;
        }
        let mut entries = Vec::new();
        for name in bookie.disk.list().unwrap() {
            let file = bookie.disk.open(&name).unwrap();
            let mut bytes = vec![0; file.size().unwrap() as usize];
            file.sync().and_then(|()| file.read_at(0, &mut bytes)).unwrap();
            entries.extend(memchr::memmem::find_iter(&bytes, MARKER).map(|at| (name.clone(), at as u64)));
        }
        if let Some((name, at)) = entries.choose(&mut self.random) {
            bookie.disk.corrupt(name, *at).unwrap();
            bookie.damaged = true;
            self.note("entry corrupted", (index, name, at));
        }
    }

    pub(crate) fn bookie_receives(&mut self, index: usize, node: NodeId, caller: Caller, request: Request) {
        let bookie = &mut self.bookies[index];
        let Some(journal) = bookie.journal.as_ref().filter(|journal| journal.id() == node) else {
            return self.answer(index, caller, Answer::Refused);
        };
        let mut write = match request {
            Request::Write(write) => write,
            Request::Read(read) => {
                let outcome = journal.reader().read(&read);
                if matches!(outcome, Err(BookieError::Unknown(_))) {
                    self.note("damaged entry read", index);
                }
                return self.answer(index, caller, Answer::Read(outcome));
            }
        };
        let (Write::Add { epoch, .. }
        | Write::Recover { epoch, .. }
        | Write::Fence { epoch, .. }
        | Write::Trim { epoch, .. }) = &write;
        bookie.newest_epoch = bookie.newest_epoch.max(*epoch);
        let mut early_answer = None;
        match (self.setup.sabotage, &mut write) {
            (Some(Sabotage::NoFenceCheck), Write::Add { epoch, .. }) => *epoch = bookie.newest_epoch,
            // Only for an entry that the journal will take, unless it crashes or is full.
            (Some(Sabotage::AckBeforeSync), Write::Add { segment, epoch, entry, .. })
                if *epoch == bookie.newest_epoch && journal.reader().length(*segment) == Ok(*entry) =>
            {
                early_answer = Some(Answer::Written(Ok(entry.next())));
            }
            _ => {}
        }
        bookie.queue.push((caller, write));
        if bookie.queue.len() == 1 {
            let delay = self.random.random_range(if bookie.slow { 100..=2500 } else { 1..=8 });
            self.after(delay, Event::Commit(index));
        }
        if let Some(answer) = early_answer {
            self.answer(index, caller, answer);
        }
    }

    pub(crate) fn commit(&mut self, index: usize) {
        let bookie = &mut self.bookies[index];
        let Some(journal) = &mut bookie.journal else { return };
        let (callers, writes): (Vec<_>, Vec<_>) = std::mem::take(&mut bookie.queue).into_iter().unzip();
        let answers = match journal.commit(writes) {
            Ok(answers) => answers,
            Err(error) => return self.disk_failed(index, &error),
        };
        let reclaimed = journal.reclaim();
        for (caller, written) in callers.into_iter().zip(answers) {
            match written {
                Err(BookieError::Fenced(_)) => self.note("write fenced", index),
                Err(BookieError::Full(_)) => self.note("journal full", index),
                Err(BookieError::Trimmed) => self.note("write to a trimmed segment", index),
                Err(BookieError::Short(_)) => self.note("write out of order", index),
                _ => {}
            }
            self.answer(index, caller, Answer::Written(written));
        }
        match reclaimed {
            Ok(_) => self.after(MARK_AFTER, Event::Mark(index)),
            Err(error) => self.disk_failed(index, &error),
        }
    }

    pub(crate) fn mark(&mut self, index: usize) {
        if let Some(Err(error)) = self.bookies[index].journal.as_mut().map(Journal::mark) {
            self.disk_failed(index, &error);
        }
    }

    fn disk_failed(&mut self, index: usize, error: &JournalError) {
        if !self.bookies[index].about_to_fail {
            self.history.fail(format!("the journal of bookie {index} stopped on a sound disk: {error}"));
        }
        self.note("write torn", index);
        let (power_cut, downtime) = (self.random.random_bool(0.8), self.random.random_range(1..500));
        self.stop_bookie(index, power_cut);
        self.after(downtime, Event::Undo(Fault::Kill(Host::Bookie(index))));
    }

    fn answer(&mut self, index: usize, (broker, ticket): Caller, answer: Answer) {
        self.send(Host::Bookie(index), Host::Broker(broker), Event::BookieAnswer { broker, ticket, answer });
    }
}
