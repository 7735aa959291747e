//! What each request does.
//!
//! Where an answer is much larger than its question, a name that is asked for twice is answered
//! once. So no response is much larger than what the endpoint holds.

mod commits;
mod configs;
mod epochs;
mod fetch;
mod group_admin;
mod log_dirs;
mod membership;
mod metadata;
mod offsets;
pub mod produce;
mod settings;
mod source;
mod topics;
pub mod versions;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, SaslAuthenticateResponse, SaslHandshakeResponse};
use kafka_protocol::protocol::StrBytes;

use crate::budget::{Budget, Lease};
use crate::node::Node;
use crate::wire::{Call, Request};

const NODE_ID: BrokerId = BrokerId(1);

/// What is known of one connection.
pub struct Session {
    pub node: Arc<Node>,
    pub budget: Budget,
    peer: SocketAddr,
    /// With `port`, where this client is told to find the endpoint.
    host: StrBytes,
    port: i32,
    is_java_client: bool,
    parked: source::Parked,
}

impl Session {
    pub fn new(node: &Arc<Node>, local: SocketAddr, peer: SocketAddr) -> Self {
        let came_in_by = || (local.ip().to_canonical().to_string(), local.port());
        let (host, port) = node.config.advertised.clone().unwrap_or_else(came_in_by);
        Self {
            node: Arc::clone(node),
            budget: Budget::new(&node.buffers),
            peer,
            host: host.into(),
            port: port.into(),
            is_java_client: false,
            parked: source::Parked::new(&node.parking),
        }
    }
}

/// For every request but a write. `lease` covers the request.
pub async fn answer(session: &mut Session, call: Call, lease: &mut Lease) -> io::Result<Vec<u8>> {
    let Call { envelope, client_id, request } = call;
    let (node, version) = (&*session.node, envelope.version);
    match request {
        Request::Produce(_) => Err(io::Error::other("writes are answered apart")),
        Request::ApiVersions(it) => versions::answer(session, envelope, &it),
        Request::Metadata(it) => envelope.seal(metadata::describe(session, it, version).await),
        Request::FindCoordinator(it) => {
            envelope.seal(metadata::find_coordinator(session, it, version))
        }
        Request::InitProducerId(it) => envelope.seal(produce::new_producer(&it)?),
        Request::Fetch(it) => envelope.seal(fetch::answer(session, it, version, lease).await),
        Request::ListOffsets(it) => envelope.seal(offsets::list(node, it, version).await),
        Request::OffsetForLeaderEpoch(it) => envelope.seal(epochs::find_ends(node, it).await),
        Request::DescribeLogDirs(it) => envelope.seal(log_dirs::describe(node, it).await),
        Request::DeleteRecords(it) => envelope.seal(offsets::delete_records(node, it).await),
        Request::CreateTopics(it) => envelope.seal(topics::create(node, it).await),
        Request::CreatePartitions(it) => envelope.seal(topics::add_partitions(node, it).await),
        Request::DeleteTopics(it) => envelope.seal(topics::delete(node, it).await),
        Request::DescribeConfigs(it) => envelope.seal(configs::describe(node, it)),
        Request::AlterConfigs(it) => envelope.seal(configs::replace(node, it).await),
        Request::IncrementalAlterConfigs(it) => envelope.seal(configs::amend(node, it).await),
        Request::JoinGroup(it) => {
            let response = membership::join(session, it, client_id, version)?;
            lease.shrink_to(0);
            envelope.seal(response.await)
        }
        Request::SyncGroup(it) => {
            let response = membership::sync(node, it);
            lease.shrink_to(0);
            envelope.seal(response.await)
        }
        Request::Heartbeat(it) => envelope.seal(membership::heartbeat(node, &it)),
        Request::LeaveGroup(it) => envelope.seal(membership::leave(node, it, version)),
        Request::OffsetCommit(it) => envelope.seal(commits::store(node, it, version).await),
        Request::OffsetFetch(it) => envelope.seal(commits::look_up(node, it, version).await),
        Request::OffsetDelete(it) => envelope.seal(commits::delete(node, it).await),
        Request::ListGroups(it) => envelope.seal(group_admin::list(node, &it).await),
        Request::DescribeGroups(it) => {
            envelope.seal(group_admin::describe(node, it, version).await)
        }
        Request::DeleteGroups(it) => envelope.seal(group_admin::delete(node, it).await),
        // It has logged in already, or there are no users.
        Request::SaslHandshake(_) => envelope.seal(
            SaslHandshakeResponse::default()
                .with_error_code(ResponseError::IllegalSaslState.code()),
        ),
        Request::SaslAuthenticate(_) => envelope.seal(
            SaslAuthenticateResponse::default()
                .with_error_code(ResponseError::IllegalSaslState.code()),
        ),
    }
}
