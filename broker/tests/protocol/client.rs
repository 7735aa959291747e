//! A bare client.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

/// Only a hang takes this long.
pub const HANG: Duration = Duration::from_secs(60);

pub struct Client<S = TcpStream> {
    pub stream: S,
    sent: i32,
    received: i32,
}

impl Client {
    pub fn to(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(HANG)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self::over(stream)
    }
}

impl<S: Read + Write> Client<S> {
    pub fn over(stream: S) -> Self {
        Self { stream, sent: 0, received: 0 }
    }

    pub fn frame<R: Request>(&mut self, version: i16, request: &R) -> Vec<u8> {
        self.sent += 1;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some("test".into()));
        let mut body = Vec::new();
        header.encode(&mut body, R::header_version(version)).unwrap();
        request.encode(&mut body, version).unwrap();
        framed(&body)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        let frame = self.frame(version, request);
        self.stream.write_all(&frame).unwrap();
    }

    /// For a request that gets no response.
    pub fn expect_none(&mut self) {
        self.received += 1;
    }

    #[track_caller]
    pub fn receive_frame(&mut self) -> Bytes {
        let mut len = [0; 4];
        self.stream.read_exact(&mut len).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.stream.read_exact(&mut frame).unwrap();
        frame.into()
    }

    #[track_caller]
    pub fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> R {
        let mut frame = self.receive_frame();
        self.received += 1;
        let header = ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        assert_eq!(header.correlation_id, self.received);
        let response = R::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        response
    }

    #[track_caller]
    pub fn ask<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive(version)
    }

    /// Waits until the broker has hung up, having sent nothing more.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        match self.stream.read(&mut [0]) {
            Ok(len) => assert_eq!(len, 0),
            Err(error) => assert!(
                matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof),
                "{error}"
            ),
        }
    }
}

pub fn framed(body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(body.len() as u32);
    frame.put_slice(body);
    frame
}
