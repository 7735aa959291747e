//! Tells a client which requests it may send.

use std::io;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::Session;
use crate::wire::{APIS, Envelope};

pub fn answer(
    session: &mut Session,
    envelope: Envelope,
    request: &ApiVersionsRequest,
) -> io::Result<Vec<u8>> {
    session.is_java_client = request.client_software_name == *"apache-kafka-java";
    let offers = APIS.iter().map(|api| {
        // Many releases of librdkafka do not compress unless this is offered. They never use it,
        // and Kafka 4 makes the same pretence.
        let oldest = if api.key == ApiKey::Produce { 0 } else { *api.versions.start() };
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(oldest)
            .with_max_version(*api.versions.end())
    });
    let response = ApiVersionsResponse::default().with_api_keys(offers.collect());
    if APIS
        .iter()
        .any(|api| api.key == ApiKey::ApiVersions && api.versions.contains(&envelope.version))
    {
        envelope.seal(response)
    } else {
        envelope
            .in_version(0)
            .seal(response.with_error_code(ResponseError::UnsupportedVersion.code()))
    }
}
