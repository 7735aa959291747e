//! Listing, describing and deleting groups: those of clients, and those of the host.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    GroupId, ListGroupsRequest, ListGroupsResponse,
};
use kafka_protocol::protocol::StrBytes;
use uringlog::Group;

use super::commits::group_code;
use crate::groups::Summary;
use crate::node::Node;
use crate::wire::detach;

const CONSUMER: &str = "consumer";
const CLASSIC: &str = "classic";
/// With no ACLs, every operation is allowed. These are the bits of those that apply.
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

pub async fn list(node: &Node, request: &ListGroupsRequest) -> ListGroupsResponse {
    let stored = match node.engine.groups().await {
        Ok(stored) => stored,
        Err(error) => return ListGroupsResponse::default().with_error_code(group_code(error)),
    };
    let mut groups = BTreeMap::new();
    groups.extend(stored.iter().map(|it| (detach(it.name()), ("Empty", CONSUMER.into()))));
    groups.extend(node.groups.emptied().into_iter().map(|(name, kind)| (name, ("Empty", kind))));
    let embedded = stored.iter().filter(|group| group.member_count() > 0);
    groups.extend(embedded.map(|it| (detach(it.name()), ("Stable", CONSUMER.into()))));
    groups.extend(node.groups.states());
    let lets_through = |filter: &[StrBytes], value: &str| {
        filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(value))
    };
    let is_type_wanted = lets_through(&request.types_filter, CLASSIC);
    let mut wanted_states = BTreeMap::new();
    groups.retain(|_, (state, _)| {
        is_type_wanted
            && *wanted_states
                .entry(*state)
                .or_insert_with(|| lets_through(&request.states_filter, state))
    });
    let listed = groups.into_iter().map(|(name, (state, protocol_type))| {
        ListedGroup::default()
            .with_group_id(GroupId(name))
            .with_protocol_type(protocol_type)
            .with_group_state(state.into())
            .with_group_type(CLASSIC.into())
    });
    ListGroupsResponse::default().with_groups(listed.collect())
}

fn of_clients(summary: Summary) -> DescribedGroup {
    let members = summary.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(member.id)
            .with_group_instance_id(member.instance_id)
            .with_client_id(member.client_id)
            .with_client_host(member.host)
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(summary.state.into())
        .with_protocol_type(summary.generation.protocol_type)
        .with_protocol_data(summary.generation.protocol)
        .with_members(members.collect())
}

/// The engine's group, if it has members or offsets, or its clients have only lately left.
async fn stored(node: &Node, name: &str) -> uringlog::Result<Option<Group>> {
    let group = node.engine.group(name)?;
    let is_known = group.member_count() > 0 || node.groups.kind_when_emptied(name).is_some();
    Ok((is_known || !group.committed().await?.is_empty()).then_some(group))
}

pub async fn exists(node: &Node, name: &GroupId) -> uringlog::Result<bool> {
    Ok(node.groups.has_members(name) || stored(node, name).await?.is_some())
}

fn without_clients(group: &Group, kind: Option<StrBytes>) -> DescribedGroup {
    let members = (1..=group.member_count()).map(|number| {
        DescribedGroupMember::default()
            .with_member_id(format!("embedded-{number}").into())
            .with_client_id("embedded".into())
    });
    DescribedGroup::default()
        .with_group_state(if group.member_count() > 0 { "Stable" } else { "Empty" }.into())
        .with_protocol_type(kind.unwrap_or(CONSUMER.into()))
        .with_members(members.collect())
}

pub async fn describe(
    node: &Node,
    request: DescribeGroupsRequest,
    version: i16,
) -> DescribeGroupsResponse {
    let mut groups = Vec::new();
    for name in BTreeSet::from_iter(request.groups) {
        let mut group = match node.groups.summary(&name) {
            Some(summary) => of_clients(summary),
            None => match stored(node, &name).await {
                Ok(Some(group)) => without_clients(&group, node.groups.kind_when_emptied(&name)),
                Ok(None) => {
                    let code = if version >= 6 { ResponseError::GroupIdNotFound.code() } else { 0 };
                    DescribedGroup::default().with_group_state("Dead".into()).with_error_code(code)
                }
                Err(error) => DescribedGroup::default().with_error_code(group_code(error)),
            },
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        groups.push(group.with_group_id(name));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

async fn delete_one(node: &Node, name: &GroupId) -> uringlog::Result<i16> {
    if node.groups.has_members(name) {
        return Ok(ResponseError::NonEmptyGroup.code());
    }
    match stored(node, name).await? {
        Some(group) => {
            group.delete().await.inspect(|()| node.groups.forget_empty(name)).map(|()| 0)
        }
        None => Ok(ResponseError::GroupIdNotFound.code()),
    }
}

pub async fn delete(node: &Node, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut results = Vec::new();
    for name in BTreeSet::from_iter(request.groups_names) {
        let code = delete_one(node, &name).await.unwrap_or_else(group_code);
        results.push(DeletableGroupResult::default().with_group_id(name).with_error_code(code));
    }
    DeleteGroupsResponse::default().with_results(results)
}
