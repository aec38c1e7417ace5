//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use esker_broker::Audience;
use esker_types::{ErrorCode, Result, Timestamp};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, ListGroupsRequest,
    ListGroupsResponse,
};

use super::FOLDER;
use super::group::{Group, Member, Phase};
use crate::connection::{Asked, Connection, check_items};
use crate::refusal::{Code, Outcome, Refusal, code_of, text};

fn described(group: &Group) -> DescribedGroup {
    let member = |(id, member): (&String, &Member)| {
        let described =
            DescribedGroupMember::default().with_member_id(text(id)).with_client_id(text(&member.client_id));
        let described =
            described.with_group_instance_id(member.instance.clone().map(text)).with_client_host(text(&member.host));
        let metadata = member.metadata(&group.protocol).cloned().unwrap_or_default();
        described.with_member_metadata(metadata).with_member_assignment(member.assignment.clone())
    };
    let state = if *group == Group::default() { "Dead" } else { group.state() };
    let described =
        DescribedGroup::default().with_group_state(text(state)).with_protocol_type(text(&group.protocol_type));
    described.with_protocol_data(text(&group.protocol)).with_members(group.members.iter().map(member).collect())
}

impl Connection<'_> {
    async fn listed(&self, request: &ListGroupsRequest) -> Result<Vec<ListedGroup>> {
        let (notes, coordinates) = (self.broker.notes(&self.namespace, FOLDER, Audience::Anyone), self.coordinates());
        let (mut listed, mut after, states) = (Vec::new(), None::<String>, &request.states_filter);
        loop {
            let page = notes.page::<Group>("", after.as_deref()).await?;
            let Some((last, _)) = page.last() else { return Ok(listed) };
            after = Some(last.clone());
            for (name, mut group) in page.into_iter().filter(|(name, _)| coordinates(name)) {
                group.advance(Timestamp::now());
                if states.is_empty() || states.iter().any(|state| state.eq_ignore_ascii_case(group.state())) {
                    let entry =
                        ListedGroup::default().with_group_id(text(name).into()).with_group_state(text(group.state()));
                    listed.push(entry.with_protocol_type(text(group.protocol_type)));
                }
            }
        }
    }

    pub async fn list_groups(&mut self, request: ListGroupsRequest, _: &Asked) -> Result<ListGroupsResponse> {
        let listed = self.listed(&request).await.map_err(Refusal::of_group);
        Ok(ListGroupsResponse::default().with_error_code(code_of(&listed)).with_groups(listed.unwrap_or_default()))
    }

    pub async fn describe_groups(
        &mut self,
        request: DescribeGroupsRequest,
        _: &Asked,
    ) -> Result<DescribeGroupsResponse> {
        check_items(request.groups.len())?;
        let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
        for name in request.groups.into_iter().filter(|name| seen.insert(name.clone())) {
            let found = self.change_group(&name, |group, _| Ok(described(group))).await;
            let code = code_of(&found);
            groups.push(found.unwrap_or_default().with_group_id(name).with_error_code(code));
        }
        Ok(DescribeGroupsResponse::default().with_groups(groups))
    }

    /// The subscriptions go first, so that a retry still finds those that are left.
    async fn delete_group(&mut self, name: &str) -> Outcome {
        let check = |group: &Group| match group.phase {
            _ if *group == Group::default() => Err(Code::GroupIdNotFound),
            Phase::Empty => Ok(()),
            _ => Err(Code::NonEmptyGroup),
        };
        for (topic, partitions) in
            self.change_group(name, |group, _| check(group).map(|()| group.commits.clone())).await?
        {
            for partition in partitions.into_keys() {
                match self.subscription(name, &topic, partition).await {
                    Ok(subscription) => match subscription.delete().await {
                        Err(error) if error.code != ErrorCode::NotFound => return Err(Refusal::of_group(error)),
                        _ => {}
                    },
                    Err(refusal) if refusal.code == Code::UnknownTopicOrPartition => {}
                    Err(refusal) => return Err(refusal),
                }
            }
        }
        self.change_group(name, |group, _| check(group).map(|()| *group = Group::default())).await
    }

    pub async fn delete_groups(&mut self, request: DeleteGroupsRequest, _: &Asked) -> Result<DeleteGroupsResponse> {
        check_items(request.groups_names.len())?;
        let mut results = Vec::new();
        for name in request.groups_names {
            let code = code_of(&self.delete_group(&name).await);
            results.push(DeletableGroupResult::default().with_group_id(name).with_error_code(code));
        }
        Ok(DeleteGroupsResponse::default().with_results(results))
    }
}
