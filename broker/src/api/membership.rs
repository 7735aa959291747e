//! A consumer's requests to join, stay in and leave its group.
//!
//! The host's own consumers come first: while a group has any, clients are kept out of it.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::Session;
use crate::groups::{Answer, Applicant, Caller, Profile};
use crate::node::Node;
use crate::wire::detach;

const LONGEST_SESSION_MS: i32 = 30 * 60 * 1000;
/// Choosing one takes time that grows with their square.
const MOST_PROTOCOLS: usize = 32;
/// Each may take a search of the group.
const MOST_LEAVERS: usize = 1000;

fn code_of(outcome: Result<(), ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}

fn check_not_embedded(node: &Node, group: &str) -> Result<(), ResponseError> {
    match node.engine.group(group).map_err(|_| ResponseError::InvalidGroupId)?.member_count() {
        0 => Ok(()),
        _ => Err(ResponseError::InconsistentGroupProtocol),
    }
}

async fn settled<T>(answer: Result<Answer<T>, ResponseError>) -> Result<T, ResponseError> {
    answer?.await.unwrap_or(Err(ResponseError::UnknownMemberId))
}

/// What it returns holds nothing of the request.
pub fn join(
    session: &Session,
    request: JoinGroupRequest,
    client_id: StrBytes,
    version: i16,
) -> io::Result<impl Future<Output = JoinGroupResponse> + use<>> {
    let nonce = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let new_id = format!("{}-{nonce:016x}", &client_id[..client_id.floor_char_boundary(200)]);
    let millis = |ms: i32| Duration::from_millis(ms.max(0) as u64);
    let copy = |name: &str, metadata: &[u8]| (detach(name), Bytes::copy_from_slice(metadata));
    let profile = Profile {
        instance_id: request.group_instance_id.as_deref().map(detach),
        client_id,
        host: format!("/{}", session.peer.ip().to_canonical()).into(),
        session_timeout: millis(request.session_timeout_ms),
        rebalance_timeout: millis(if version > 0 {
            request.rebalance_timeout_ms
        } else {
            request.session_timeout_ms
        }),
        protocol_type: detach(&request.protocol_type),
        protocols: request.protocols.iter().map(|it| copy(&it.name, &it.metadata)).collect(),
    };
    let member_id = detach(&request.member_id);
    let answer = check_not_embedded(&session.node, &request.group_id).and_then(|()| {
        let shortest = session.node.config.settings.shortest_session_ms as i32;
        if !(shortest..=LONGEST_SESSION_MS).contains(&request.session_timeout_ms) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        if profile.protocol_type.is_empty() || profile.protocols.len() > MOST_PROTOCOLS {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let applicant = Applicant { member_id: member_id.clone(), new_id: new_id.into(), profile };
        session.node.groups.join(&request.group_id, applicant)
    });
    Ok(async move {
        let joined = match settled(answer).await {
            Ok(joined) => joined,
            Err(error) => {
                return JoinGroupResponse::default()
                    .with_error_code(error.code())
                    .with_protocol_name((version < 7).then(StrBytes::new))
                    .with_member_id(member_id);
            }
        };
        let members = joined.members.into_iter().map(|member| {
            JoinGroupResponseMember::default()
                .with_member_id(member.id)
                .with_group_instance_id(member.instance_id)
                .with_metadata(member.metadata)
        });
        JoinGroupResponse::default()
            .with_generation_id(joined.generation.number)
            .with_protocol_type(Some(joined.generation.protocol_type))
            .with_protocol_name(Some(joined.generation.protocol))
            .with_leader(joined.generation.leader)
            .with_member_id(joined.member_id)
            .with_members(members.collect())
    })
}

/// What it returns holds nothing of the request.
pub fn sync(
    node: &Node,
    request: SyncGroupRequest,
) -> impl Future<Output = SyncGroupResponse> + use<> {
    let caller =
        Caller { member_id: &request.member_id, instance_id: request.group_instance_id.as_ref() };
    let assignments = request.assignments.iter().map(|it| (&it.member_id, &it.assignment[..]));
    let protocol = [&request.protocol_type, &request.protocol_name].map(Option::as_ref);
    let answer = node.groups.sync(
        &request.group_id,
        caller,
        (request.generation_id, protocol),
        assignments.collect(),
    );
    async move {
        match settled(answer).await {
            Ok((generation, assignment)) => SyncGroupResponse::default()
                .with_protocol_type(Some(generation.protocol_type))
                .with_protocol_name(Some(generation.protocol))
                .with_assignment(assignment),
            Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
        }
    }
}

pub fn heartbeat(node: &Node, request: &HeartbeatRequest) -> HeartbeatResponse {
    let caller =
        Caller { member_id: &request.member_id, instance_id: request.group_instance_id.as_ref() };
    let outcome = match check_not_embedded(node, &request.group_id) {
        Ok(()) => node.groups.heartbeat(&request.group_id, caller, request.generation_id),
        Err(_) => {
            node.groups.leave(&request.group_id, caller).and(Err(ResponseError::UnknownMemberId))
        }
    };
    HeartbeatResponse::default().with_error_code(code_of(outcome))
}

pub fn leave(node: &Node, request: LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
    let leave = |member_id, instance_id| {
        code_of(node.groups.leave(&request.group_id, Caller { member_id, instance_id }))
    };
    if version < 3 {
        return LeaveGroupResponse::default().with_error_code(leave(&request.member_id, None));
    }
    if request.members.len() > MOST_LEAVERS {
        return LeaveGroupResponse::default().with_error_code(ResponseError::InvalidRequest.code());
    }
    let members =
        request.members.iter().map(|MemberIdentity { member_id, group_instance_id, .. }| {
            MemberResponse::default()
                .with_error_code(leave(member_id, group_instance_id.as_ref()))
                .with_member_id(member_id.clone())
                .with_group_instance_id(group_instance_id.clone())
        });
    LeaveGroupResponse::default().with_members(members.collect())
}
