//! Counts the copies of each entry in the segment being written.

use esker_types::{EntryId, NodeId};

#[derive(Debug)]
struct Replica {
    node: NodeId,
    durable: EntryId,
    failed: bool,
}

#[derive(Debug)]
pub(crate) struct OpenSegment {
    pub(crate) number: u64,
    pub(crate) sent: EntryId,
    pub(crate) acknowledged: EntryId,
    pub(crate) bytes: u64,
    ack_quorum: usize,
    replicas: Vec<Replica>,
}

impl OpenSegment {
    pub(crate) fn new(segment: &crate::Segment) -> Self {
        let replica = |&node| Replica { node, durable: EntryId(0), failed: false };
        Self {
            number: segment.number,
            sent: EntryId(0),
            acknowledged: EntryId(0),
            bytes: 0,
            ack_quorum: segment.ack_quorum,
            replicas: segment.bookies.iter().map(replica).collect(),
        }
    }

    pub(crate) fn bookies(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().map(|replica| replica.node)
    }

    pub(crate) fn working_bookies(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().filter(|replica| !replica.failed).map(|replica| replica.node)
    }

    /// Those that hold the most come first, so that readers try them first.
    pub(crate) fn bookies_by_progress(&self) -> Vec<NodeId> {
        let mut replicas: Vec<_> = self.replicas.iter().collect();
        replicas.sort_by_key(|replica| (replica.failed, std::cmp::Reverse(replica.durable)));
        replicas.iter().map(|replica| replica.node).collect()
    }

    pub(crate) fn in_flight(&self) -> usize {
        (self.sent.0 - self.acknowledged.0) as usize
    }

    pub(crate) fn has_failure(&self) -> bool {
        self.replicas.iter().any(|replica| replica.failed)
    }

    pub(crate) fn can_acknowledge(&self) -> bool {
        self.working_bookies().count() >= self.ack_quorum
    }

    /// Whether the segment keeps its quorum without `node`.
    pub(crate) fn can_spare(&self, node: NodeId) -> bool {
        self.working_bookies().filter(|other| *other != node).count() >= self.ack_quorum
    }

    /// Notes that the next entry goes to every working bookie.
    pub(crate) fn send(&mut self, bytes: usize) -> EntryId {
        self.bytes += bytes as u64;
        let entry = self.sent;
        self.sent = entry.next();
        entry
    }

    pub(crate) fn confirm(&mut self, node: NodeId, length: EntryId) {
        if let Some(replica) = self.replicas.iter_mut().find(|replica| replica.node == node) {
            replica.durable = length.min(self.sent).max(replica.durable);
        }
    }

    pub(crate) fn fail(&mut self, node: NodeId) {
        if let Some(replica) = self.replicas.iter_mut().find(|replica| replica.node == node) {
            replica.failed = true;
        }
    }

    /// The next entry, if it has just become durable on the ack quorum.
    pub(crate) fn next_acknowledged(&mut self) -> Option<EntryId> {
        let entry = self.acknowledged;
        let copies = self.replicas.iter().filter(|replica| replica.durable > entry).count();
        (copies >= self.ack_quorum).then(|| {
            self.acknowledged = entry.next();
            entry
        })
    }
}
