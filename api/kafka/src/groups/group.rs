//! A consumer group as a state machine without I/O. Whichever broker takes a request runs it on the group's note, and
//! that includes what time has done since the last one.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use esker_types::Timestamp;
use serde::{Deserialize, Serialize};

use crate::refusal::Code;

/// An empty group waits this long for more members, who often start together.
const GATHERING: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    #[default]
    Empty,
    Joining {
        earliest: Timestamp,
        latest: Timestamp,
    },
    /// The leader has until then to assign.
    Syncing {
        latest: Timestamp,
    },
    Stable,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Member {
    pub instance: Option<String>,
    pub client_id: String,
    pub host: String,
    pub session: Duration,
    pub rebalance: Duration,
    /// Best first.
    pub protocols: Vec<(String, Bytes)>,
    pub assignment: Bytes,
    pub expires: Timestamp,
    pub has_joined: bool,
}

/// The offset itself is the place of the group's subscription on that partition.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Commit {
    pub metadata: String,
    /// The subscription was made for a transaction, so it holds no offset until it has acknowledged something.
    pub is_tentative: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Group {
    pub generation: i32,
    pub phase: Phase,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub members: BTreeMap<String, Member>,
    /// By topic, as its clients name it, and partition.
    pub commits: BTreeMap<String, BTreeMap<i32, Commit>>,
}

/// Who a request says that it is from.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub id: &'a str,
    pub instance: Option<&'a str>,
    pub generation: i32,
}

impl Member {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    /// With a quarter to spare, so that most heartbeats write nothing.
    fn hear(&mut self, now: Timestamp) {
        if self.expires < now.plus(self.session) {
            self.expires = now.plus(self.session * 5 / 4);
        }
    }
}

impl Group {
    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    fn latest_from(&self, now: Timestamp) -> Timestamp {
        now.plus(self.members.values().map(|member| member.rebalance).max().unwrap_or_default())
    }

    fn rebalance(&mut self, now: Timestamp) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            let earliest = if self.phase == Phase::Empty { now.plus(GATHERING) } else { now };
            self.phase = Phase::Joining { earliest, latest: self.latest_from(now) };
        }
    }

    pub fn remove(&mut self, is_gone: impl Fn(&str, &Member) -> bool, now: Timestamp) -> bool {
        let before = self.members.len();
        self.members.retain(|id, member| !is_gone(id, member));
        let has_shrunk = self.members.len() < before;
        if self.members.is_empty() {
            self.phase = Phase::Empty;
        } else if has_shrunk {
            self.rebalance(now);
        }
        has_shrunk
    }

    pub fn advance(&mut self, now: Timestamp) {
        let (phase, leader) = (self.phase, self.leader.clone());
        let is_late = |id: &str, member: &Member| match phase {
            Phase::Joining { latest, .. } => now > latest && !member.has_joined,
            Phase::Syncing { latest } => now > latest && id == leader,
            _ => false,
        };
        self.remove(|id, member| now > member.expires || is_late(id, member), now);
        if matches!(self.phase, Phase::Joining { earliest, .. } if now >= earliest)
            && self.members.values().all(|member| member.has_joined)
        {
            self.next_generation(now);
        }
    }

    fn next_generation(&mut self, now: Timestamp) {
        let Some((leader, first)) = self.members.get_key_value(&self.leader).or(self.members.first_key_value()) else {
            return;
        };
        let common =
            first.protocols.iter().find(|(name, _)| self.members.values().all(|it| it.metadata(name).is_some()));
        (self.leader, self.protocol) = (leader.clone(), common.map(|(name, _)| name.clone()).unwrap_or_default());
        (self.generation, self.phase) =
            (self.generation.wrapping_add(1).max(1), Phase::Syncing { latest: self.latest_from(now) });
        for member in self.members.values_mut() {
            (member.has_joined, member.assignment) = (false, Bytes::new());
        }
    }

    /// Counts as a heartbeat.
    pub fn find(&mut self, Claimant { id, instance, .. }: Claimant<'_>, now: Timestamp) -> Result<&mut Member, Code> {
        let is_replaced =
            instance.is_some() && self.members.values().any(|member| member.instance.as_deref() == instance);
        let member =
            self.members.get_mut(id).ok_or(if is_replaced { Code::FencedInstanceId } else { Code::UnknownMemberId })?;
        member.hear(now);
        Ok(member)
    }

    pub fn check_current(&mut self, claimant: Claimant<'_>, now: Timestamp) -> Result<(), Code> {
        self.find(claimant, now)?;
        (claimant.generation == self.generation).then_some(()).ok_or(Code::IllegalGeneration)
    }

    pub fn heartbeat(&mut self, claimant: Claimant<'_>, now: Timestamp) -> Result<(), Code> {
        self.check_current(claimant, now)?;
        if matches!(self.phase, Phase::Joining { .. }) { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// A static member takes the place of its earlier self.
    pub fn join(&mut self, id: &str, mut member: Member, protocol_type: &str, now: Timestamp) -> Result<(), Code> {
        let is_earlier = |other_id: &str, other: &Member| {
            other_id == id || (member.instance.is_some() && other.instance == member.instance)
        };
        let others = || self.members.iter().filter(|(id, other)| !is_earlier(id, other)).map(|(_, other)| other);
        let is_common = |(name, _): &(String, Bytes)| others().all(|other| other.metadata(name).is_some());
        if !member.protocols.iter().any(is_common) || (others().next().is_some() && protocol_type != self.protocol_type)
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        self.members.retain(|id, other| !is_earlier(id, other));
        member.hear(now);
        self.members.insert(id.to_owned(), member);
        protocol_type.clone_into(&mut self.protocol_type);
        self.rebalance(now);
        Ok(())
    }

    /// `None` until the leader has given `assignments`.
    pub fn sync(
        &mut self,
        claimant: Claimant<'_>,
        assignments: &BTreeMap<&str, &Bytes>,
        now: Timestamp,
    ) -> Result<Option<Bytes>, Code> {
        self.heartbeat(claimant, now)?;
        if self.phase != Phase::Stable && claimant.id == self.leader {
            for (id, member) in &mut self.members {
                member.assignment = assignments.get(id.as_str()).copied().cloned().unwrap_or_default();
            }
            self.phase = Phase::Stable;
        }
        let assignment = self.find(claimant, now)?.assignment.clone();
        Ok((self.phase == Phase::Stable).then_some(assignment))
    }
}
