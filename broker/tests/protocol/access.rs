//! Who gets in.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{
    ApiVersionsRequest, MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use uringlog::TopicConfig;
use uringlog_broker::{BrokerConfig, Error};

use crate::messages::plain;
use crate::rig::*;

fn identity() -> rcgen::CertifiedKey<rcgen::KeyPair> {
    rcgen::generate_simple_self_signed(["localhost".into()]).unwrap()
}

fn with_tls(config: BrokerConfig, identity: &rcgen::CertifiedKey<rcgen::KeyPair>) -> BrokerConfig {
    config
        .tls(identity.cert.pem().as_bytes(), identity.signing_key.serialize_pem().as_bytes())
        .unwrap()
}

fn handshake(mechanism: &'static str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(mechanism.into())
}

fn log_in(client: &mut Client<impl Read + Write>, version: i16, token: &'static str) -> i16 {
    assert_eq!(client.ask(3, &ApiVersionsRequest::default()).error_code, 0);
    assert_eq!(client.ask(1, &handshake("PLAIN")).error_code, 0);
    client
        .ask(version, &SaslAuthenticateRequest::default().with_auth_bytes(token.into()))
        .error_code
}

#[test]
fn an_address_past_loopback_needs_tls_and_users_or_to_be_declared_open() {
    let identity = identity();
    for address in ["0.0.0.0:9092", "[::]:9092", "192.0.2.1:9092"].map(|it| it.parse().unwrap()) {
        let bare = BrokerConfig::default().listen(address);
        let (encrypted, with_user) =
            (with_tls(bare.clone(), &identity), bare.clone().user("u", "p").unwrap());
        let both = with_tls(with_user.clone(), &identity);
        for refused in [&bare, &encrypted, &with_user, &both.clone().metrics(address)] {
            assert!(matches!(refused.check(), Err(Error::Unprotected { .. })), "{refused:?}");
        }
        both.check().unwrap();
        bare.clone().open_to_anyone(true).check().unwrap();
        both.metrics(address).public_metrics(true).check().unwrap();
        assert!(bare.public_metrics(true).check().is_err());
    }
    assert!(format!("{:?}", BrokerConfig::default()).contains("listen: 127.0.0.1:9092"));
}

#[test]
fn a_key_must_be_pem_and_the_certificates_own_and_no_password_is_printed() {
    let (cert, key) = (identity().cert.pem(), identity().signing_key.serialize_pem());
    for (cert, key) in [(&*cert, &*key), ("text", &*key), (&*cert, "text")] {
        let refused = BrokerConfig::default().tls(cert.as_bytes(), key.as_bytes());
        assert!(matches!(refused, Err(Error::InvalidSetting { .. })));
    }
    assert!(
        !format!("{:?}", BrokerConfig::default().user("u", "secret").unwrap()).contains("secret")
    );
}

#[test]
fn nothing_is_served_without_the_right_password() {
    let rig = Rig::with(
        config(&[]).user("ann", "secret").unwrap().user("bob", "other").unwrap(),
        TopicConfig::default(),
    );
    for token in [
        "\0ann\0secre",
        "\0ann\0secrets",
        "\0ann\0other",
        "\0eve\0",
        "bob\0ann\0secret",
        "",
        "\0ann\0secret\0",
    ] {
        let mut client = rig.client();
        assert_eq!(log_in(&mut client, 2, token), SaslAuthenticationFailed.code());
        client.assert_closed();
    }
    let mut client = rig.client();
    client.send(9, &MetadataRequest::default());
    client.assert_closed();
    let mut client = rig.client();
    assert_eq!(client.ask(1, &handshake("GSSAPI")).error_code, UnsupportedSaslMechanism.code());
    client.assert_closed();

    for version in 0..=2 {
        let mut client = rig.client();
        assert_eq!(log_in(&mut client, version, "ann\0ann\0secret"), 0);
        assert_eq!(client.topics(), [TOPIC]);
    }
    for (token, is_right) in [(b"\0ann\0secret", true), (b"\0ann\0Secret", false)] {
        let mut client = rig.client();
        client.ask(0, &handshake("PLAIN"));
        client.stream.write_all(&framed(token)).unwrap();
        match is_right {
            true => assert_eq!((client.receive_frame().len(), client.topics().len()), (0, 1)),
            false => client.assert_closed(),
        }
    }
}

#[test]
fn with_tls_only_encrypted_clients_are_served() {
    let identity = identity();
    let rig = Rig::with(
        with_tls(config(&[]), &identity).user("ann", "secret").unwrap(),
        TopicConfig::default(),
    );
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "only one provider is built in")]
    let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let connection = ClientConnection::new(Arc::new(tls), "localhost".try_into().unwrap()).unwrap();
    let mut client = Client::over(StreamOwned::new(connection, rig.client().stream));
    assert_eq!(log_in(&mut client, 2, "\0ann\0secret"), 0);
    assert_eq!(client.produce(plain(&[&"x".repeat(500_000)])), Ok(0));

    let (mut bare, mut answer) = (rig.client(), Vec::new());
    bare.send(3, &ApiVersionsRequest::default());
    let _or_reset = bare.stream.read_to_end(&mut answer);
    assert!(answer.len() < 10, "more than an alert: {answer:?}");
}

#[test]
fn metrics_are_served_only_if_asked_for() {
    assert_eq!(Rig::new().broker.metrics_address(), None);
    let rig =
        Rig::with(config(&[]).metrics("127.0.0.1:0".parse().unwrap()), TopicConfig::default());
    rig.client().produce(plain(&["a", "b"])).unwrap();
    eventually(|| rig.metric("records_total") == 2);
    let get = |path: &str| {
        let (mut socket, mut page) =
            (TcpStream::connect(rig.broker.metrics_address().unwrap()).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        socket.read_to_string(&mut page).map(|_| page).unwrap()
    };
    assert!(get("/").starts_with("HTTP/1.1 404"));
    let page = get("/metrics");
    for line in [
        "HTTP/1.1 200 OK",
        "uringlog_end_offset{topic=\"events\",partition=\"0\"} 2",
        "uringlog_append_seconds_bucket{le=\"+Inf\"} 2",
        "uringlog_broker_requests_total{api=\"Produce\"} 1",
        "# EOF",
    ] {
        assert!(page.lines().any(|it| it == line), "{line} in {page}");
    }
}
