//! Which bookies get a new segment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use esker_types::{NodeId, SegmentId};

/// A bookie that takes new segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub node: NodeId,
    pub zone: String,
}

#[derive(Debug, Default)]
pub(crate) struct Placement {
    candidates: Vec<Candidate>,
    /// Bookies that failed or lagged, and until when they are avoided.
    avoided: BTreeMap<NodeId, Duration>,
}

impl Placement {
    pub(crate) fn set_candidates(&mut self, candidates: Vec<Candidate>) {
        self.candidates = candidates;
    }

    pub(crate) fn is_candidate(&self, node: NodeId) -> bool {
        self.candidates.iter().any(|candidate| candidate.node == node)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.candidates.iter().map(|candidate| candidate.node)
    }

    pub(crate) fn avoid(&mut self, node: NodeId, until: Duration) {
        self.avoided.insert(node, until);
    }

    pub(crate) fn forgive_expired(&mut self, now: Duration) {
        self.avoided.retain(|_, until| *until > now);
    }

    pub(crate) fn healthy(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|node| !self.avoided.contains_key(node))
    }

    /// How many zones these lie in.
    pub(crate) fn zones_of(&self, nodes: impl Iterator<Item = NodeId>) -> usize {
        let zone_of = |node| Some(&self.candidates.iter().find(|candidate| candidate.node == node)?.zone);
        nodes.filter_map(zone_of).collect::<BTreeSet<_>>().len()
    }

    /// Up to `wanted` healthy bookies over as many zones as there are, and avoided ones only to reach
    /// `needed`. The order differs from segment to segment, which spreads load without coordination.
    pub(crate) fn choose(&self, segment: SegmentId, wanted: usize, needed: usize) -> Vec<NodeId> {
        let mut chosen = Vec::new();
        while chosen.len() < wanted
            && let Some(next) = self.best_beside(segment, &chosen)
            && (chosen.len() < needed || !self.avoided.contains_key(&next))
        {
            chosen.push(next);
        }
        chosen
    }

    /// The best bookie for one more copy.
    pub(crate) fn best_beside(&self, segment: SegmentId, chosen: &[NodeId]) -> Option<NodeId> {
        let (taken, free): (Vec<_>, Vec<_>) = self.candidates.iter().partition(|each| chosen.contains(&each.node));
        let best = free.into_iter().min_by_key(|candidate| {
            let in_zone = taken.iter().filter(|other| other.zone == candidate.zone).count();
            (self.avoided.get(&candidate.node), in_zone, rank(segment, candidate.node))
        });
        best.map(|candidate| candidate.node)
    }
}

fn rank(segment: SegmentId, node: NodeId) -> u64 {
    twox_hash::XxHash64::oneshot(segment.shard.0 ^ segment.number, &node.0.to_le_bytes())
}
