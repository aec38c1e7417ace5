//! Joining, syncing, heartbeats and leaving. The leader assigns, so eager and cooperative groups are alike here.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use esker_types::{Result, Timestamp};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};

use super::group::{Claimant, Group, Member};
use crate::connection::{Asked, Connection, check_items};
use crate::refusal::{Code, Outcome, code_of, text};

/// Kafka's upper bound. Its lower one is 6 s.
const SESSION_MILLIS: RangeInclusive<i32> = 1000..=1_800_000;
const PROTOCOLS: usize = 16;

/// It holds its time, so that no broker needs to remember it until the member joins.
fn new_member_id(client_id: &str) -> String {
    format!("{client_id}-{:016x}-{}", rand::random::<u64>(), Timestamp::now().0)
}

/// Such a member cannot have been in the group and lost its place, which it would have to be told.
fn is_fresh(id: &str, session: Duration, now: Timestamp) -> bool {
    id.rsplit('-').next().and_then(|time| time.parse().ok()).is_some_and(|time| Timestamp(time).plus(session) > now)
}

fn joined(group: &Group, id: &str) -> JoinGroupResponse {
    let described = |(id, member): (&String, &Member)| {
        let described = JoinGroupResponseMember::default().with_member_id(text(id));
        let described = described.with_group_instance_id(member.instance.clone().map(text));
        described.with_metadata(member.metadata(&group.protocol).cloned().unwrap_or_default())
    };
    let response = JoinGroupResponse::default().with_generation_id(group.generation).with_leader(text(&group.leader));
    let response =
        response.with_protocol_type(Some(text(&group.protocol_type))).with_protocol_name(Some(text(&group.protocol)));
    response.with_members(group.members.iter().filter(|_| id == group.leader).map(described).collect())
}

impl Connection<'_> {
    async fn join(&mut self, request: &JoinGroupRequest, id: &str, asked: &Asked) -> Outcome<JoinGroupResponse> {
        if !SESSION_MILLIS.contains(&request.session_timeout_ms) {
            return Err(Code::InvalidSessionTimeout.into());
        }
        if request.protocols.len() > PROTOCOLS {
            return Err(Code::InconsistentGroupProtocol.into());
        }
        let (instance, is_new) = (request.group_instance_id.as_deref(), request.member_id.is_empty());
        // Otherwise each lost answer would leave a member behind.
        if is_new && instance.is_none() && asked.version >= 4 {
            return Err(Code::MemberIdRequired.into());
        }
        let millis = |millis: i32| Duration::from_millis(millis as u64);
        let rebalance =
            if request.rebalance_timeout_ms > 0 { request.rebalance_timeout_ms } else { request.session_timeout_ms };
        let member = Member {
            instance: instance.map(str::to_owned),
            client_id: asked.client_id.clone(),
            host: self.client.peer.ip().to_string(),
            session: millis(request.session_timeout_ms),
            rebalance: millis(rebalance),
            protocols: request.protocols.iter().map(|it| (it.name.to_string(), it.metadata.clone())).collect(),
            assignment: Bytes::new(),
            expires: Timestamp(0),
            has_joined: true,
        };
        let claimant = Claimant { id, instance, generation: -1 };
        let entered = self.change_group(&request.group_id, |group, now| {
            if !is_new && (instance.is_some() || !is_fresh(id, member.session, now)) {
                group.find(claimant, now)?;
            }
            group.join(id, member.clone(), &request.protocol_type, now).map(|()| group.generation)
        });
        let earlier = entered.await?;
        let answer = |group: &mut Group, now| {
            group.find(claimant, now)?;
            Ok((group.generation != earlier).then(|| joined(group, id)))
        };
        self.await_group(&request.group_id, answer).await
    }

    pub async fn join_group(&mut self, request: JoinGroupRequest, asked: &Asked) -> Result<JoinGroupResponse> {
        let id = if request.member_id.is_empty() {
            text(new_member_id(&asked.client_id))
        } else {
            request.member_id.clone()
        };
        Ok(match self.join(&request, &id, asked).await {
            Ok(response) => response.with_member_id(id),
            Err(refusal) => {
                let id = if refusal.code == Code::MemberIdRequired { id } else { request.member_id };
                let response = JoinGroupResponse::default().with_protocol_name(Some(text(""))).with_member_id(id);
                response.with_error_code(refusal.code.code())
            }
        })
    }

    pub async fn sync_group(&mut self, request: SyncGroupRequest, _: &Asked) -> Result<SyncGroupResponse> {
        let (id, instance) = (request.member_id.as_str(), request.group_instance_id.as_deref());
        let claimant = Claimant { id, instance, generation: request.generation_id };
        let assignments = request.assignments.iter().map(|it| (it.member_id.as_str(), &it.assignment)).collect();
        let synced = self.await_group(&request.group_id, |group, now| {
            let response = SyncGroupResponse::default().with_protocol_type(Some(text(&group.protocol_type)));
            let response = response.with_protocol_name(Some(text(&group.protocol)));
            Ok(group.sync(claimant, &assignments, now)?.map(|assignment| response.with_assignment(assignment)))
        });
        Ok(synced.await.unwrap_or_else(|refusal| SyncGroupResponse::default().with_error_code(refusal.code.code())))
    }

    pub async fn heartbeat(&mut self, request: HeartbeatRequest, _: &Asked) -> Result<HeartbeatResponse> {
        let (id, instance) = (request.member_id.as_str(), request.group_instance_id.as_deref());
        let claimant = Claimant { id, instance, generation: request.generation_id };
        let heard = self.change_group(&request.group_id, |group, now| group.heartbeat(claimant, now)).await;
        Ok(HeartbeatResponse::default().with_error_code(code_of(&heard)))
    }

    async fn leave(&mut self, group: &str, id: &str, instance: Option<&str>) -> Outcome {
        let is_it = |own: &str, member: &Member| {
            own == id || (id.is_empty() && instance.is_some() && member.instance.as_deref() == instance)
        };
        self.change_group(group, |group, now| group.remove(is_it, now).then_some(()).ok_or(Code::UnknownMemberId)).await
    }

    pub async fn leave_group(&mut self, request: LeaveGroupRequest, asked: &Asked) -> Result<LeaveGroupResponse> {
        check_items(request.members.len())?;
        let mut response = LeaveGroupResponse::default();
        if asked.version < 3 {
            response.error_code = code_of(&self.leave(&request.group_id, &request.member_id, None).await);
        }
        for member in request.members {
            let left = self.leave(&request.group_id, &member.member_id, member.group_instance_id.as_deref()).await;
            let answer = MemberResponse::default().with_member_id(member.member_id).with_error_code(code_of(&left));
            response.members.push(answer.with_group_instance_id(member.group_instance_id));
        }
        Ok(response)
    }
}
