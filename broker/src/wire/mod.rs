//! Requests from bytes, and responses to bytes.

mod apis;
mod guard;

use std::fmt::Display;
use std::io;

pub use apis::{APIS, Request};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};

/// About what one element takes once it is decoded, with its part of the response.
const BYTES_PER_ELEMENT: usize = 256;

pub fn malformed(reason: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}

/// A copy that does not keep the whole request in memory.
pub fn detach(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// A request that is safe to decode.
pub struct Checked {
    frame: Bytes,
    /// Its place in `APIS`.
    pub api: usize,
    envelope: Envelope,
    /// The memory that its decoded form takes, beside the frame.
    pub overhead: usize,
}

/// What a response needs of its request.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub version: i16,
    correlation_id: i32,
}

pub struct Call {
    pub envelope: Envelope,
    pub client_id: StrBytes,
    pub request: Request,
}

impl Checked {
    pub fn new(frame: Bytes) -> io::Result<Self> {
        let Some(&[k0, k1, v0, v1, correlation_id @ ..]) = frame.first_chunk::<8>() else {
            return Err(malformed("a request is shorter than its header"));
        };
        let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
        let envelope = Envelope { version, correlation_id: i32::from_be_bytes(correlation_id) };
        let place = APIS.iter().position(|api| api.key as i16 == key);
        let place =
            place.ok_or_else(|| malformed(format_args!("request {key} is not supported")))?;
        let api = &APIS[place];
        let elements = if api.versions.contains(&version) {
            let is_flexible = api.key.request_header_version(version) >= 2;
            guard::count_elements(&frame, api.fields, version, is_flexible).ok_or_else(|| {
                malformed(format_args!(
                    "a {:?} request is malformed, or has too many parts",
                    api.key
                ))
            })?
        } else if api.key == ApiKey::ApiVersions {
            0
        } else {
            return Err(malformed(format_args!(
                "version {version} of {:?} is not supported",
                api.key
            )));
        };
        Ok(Self { frame, api: place, envelope, overhead: elements * BYTES_PER_ELEMENT })
    }

    pub fn decode(self) -> io::Result<Call> {
        let Self { mut frame, api, envelope, .. } = self;
        let (api, version) = (&APIS[api], envelope.version);
        if !api.versions.contains(&version) {
            // A newer client, which has to be told which versions there are.
            let request = Request::ApiVersions(ApiVersionsRequest::default());
            return Ok(Call { envelope, client_id: StrBytes::new(), request });
        }
        let header = RequestHeader::decode(&mut frame, api.key.request_header_version(version));
        let client_id = detach(&header.map_err(malformed)?.client_id.unwrap_or_default());
        let request = (api.decode)(&mut frame, version).map_err(malformed)?;
        Ok(Call { envelope, client_id, request })
    }
}

impl Envelope {
    pub fn in_version(self, version: i16) -> Self {
        Self { version, ..self }
    }

    /// The response, after its size and header.
    pub fn seal<R: Encodable + HeaderVersion>(self, response: R) -> io::Result<Vec<u8>> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let header_version = R::header_version(self.version);
        let len = header.compute_size(header_version).map_err(io::Error::other)?
            + response.compute_size(self.version).map_err(io::Error::other)?;
        let mut frame = Vec::with_capacity(4 + len);
        frame.put_i32(len.try_into().map_err(io::Error::other)?);
        header.encode(&mut frame, header_version).map_err(io::Error::other)?;
        response.encode(&mut frame, self.version).map_err(io::Error::other)?;
        Ok(frame)
    }
}
