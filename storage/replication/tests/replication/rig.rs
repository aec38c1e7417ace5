//! A log whose bookies are counters that answer at once, or never.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use esker_replication::{
    Action, BookieError, Call, Candidate, Chain, Event, LogConfig, Quorum, Read, Segment, ShardLog, Write, Written,
};
use esker_types::{EntryId, Epoch, NodeId, ShardId};

const TICK: Duration = Duration::from_millis(25);

pub struct Rig {
    pub log: ShardLog,
    pub events: Vec<Event>,
    pub hung: BTreeSet<u64>,
    pub unanswered: Vec<(Call, Write)>,
    /// By bookie and segment.
    pub lengths: BTreeMap<(u64, u64), u64>,
    pub can_read: fn(u64, &Read) -> bool,
    now: Duration,
}

impl Rig {
    pub fn new(write: usize, ack: usize, bookies: &[u64]) -> Self {
        Self::on(Chain::default(), Quorum { write, ack }, bookies)
    }

    /// Takes over a segment of which bookie `n` holds `lengths[n]` entries.
    pub fn recovering(lengths: &[u64], quorum: Quorum, up: &[u64]) -> Self {
        let bookies = (0..lengths.len() as u64).map(NodeId).collect();
        let open = Segment { number: 0, bookies, ack_quorum: quorum.ack, length: None };
        let mut rig = Self::on(Chain { segments: vec![open], next_number: 1, trimmed_below: 0 }, quorum, up);
        rig.lengths = (0..).zip(lengths).map(|(bookie, length)| ((bookie, 0), *length)).collect();
        rig.hung = (0..lengths.len() as u64).filter(|bookie| !up.contains(bookie)).collect();
        rig
    }

    fn on(chain: Chain, quorum: Quorum, bookies: &[u64]) -> Self {
        let now = Duration::ZERO;
        let log = ShardLog::take_over(ShardId(1), Epoch(2), chain, LogConfig { quorum, segment_bytes: 100 }, now);
        let (events, hung, unanswered, lengths) = Default::default();
        let mut rig = Self { log, events, hung, unanswered, lengths, can_read: |_, _| true, now };
        rig.set_bookies(bookies);
        rig
    }

    /// A bookie's zone is its last digit.
    pub fn set_bookies(&mut self, bookies: &[u64]) {
        let candidate = |&bookie| Candidate { node: NodeId(bookie), zone: (bookie % 10).to_string() };
        self.log.set_bookies(bookies.iter().map(candidate).collect(), &[]);
    }

    pub fn append(&mut self, bytes: usize) {
        self.log.append(vec![0; bytes].into());
        self.run(0);
    }

    pub fn run(&mut self, millis: u64) {
        let until = self.now + Duration::from_millis(millis);
        loop {
            while let Some(action) = self.log.poll(self.now) {
                self.perform(action);
            }
            if self.now >= until {
                return;
            }
            self.now += TICK;
        }
    }

    pub fn wake(&mut self) {
        self.hung.clear();
        for (call, write) in std::mem::take(&mut self.unanswered) {
            self.perform(Action::Write(call, write));
        }
        self.run(0);
    }

    pub fn open_bookies(&self) -> Vec<u64> {
        self.log.chain().open_segment().unwrap().bookies.iter().map(|node| node.0).collect()
    }

    pub fn acknowledged(&self) -> usize {
        self.events.iter().filter(|event| matches!(event, Event::Acknowledged(_))).count()
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Write(call, write) if self.hung.contains(&call.bookie.0) => self.unanswered.push((call, write)),
            Action::Write(call, write) => {
                let outcome = self.apply(call.bookie.0, write);
                self.log.written(call, outcome, self.now);
            }
            Action::Read(call, read) => {
                let payloads = (self.can_read)(call.bookie.0, &read).then(|| vec![Bytes::new(); read.parts.len()]);
                self.log.read(call, payloads.ok_or(BookieError::Unknown("unreadable".into())), self.now);
            }
            Action::Store(_) => self.log.stored(),
            Action::Tell(event) => self.events.push(event),
        }
    }

    fn apply(&mut self, bookie: u64, write: Write) -> Written {
        Ok(EntryId(match write {
            Write::Add { segment, entry, .. } | Write::Recover { segment, entry, .. } => {
                let length = self.lengths.entry((bookie, segment.number)).or_default();
                *length += u64::from(*length == entry.0);
                *length
            }
            Write::Fence { segment, .. } => self.lengths.get(&(bookie, segment.number)).copied().unwrap_or(0),
            Write::Trim { below, .. } => {
                self.lengths.retain(|(holder, number), _| *holder != bookie || *number >= below);
                0
            }
        }))
    }
}
