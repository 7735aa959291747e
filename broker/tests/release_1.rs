//! A program written against release 1, which uses every public item of the broker's library.
//!
//! **This file is never edited.** If it stops compiling or passing, a user's program has too, so
//! mend the library. It shares no code with the other tests, and asserts only what release 1
//! documented. Annotations and suffixes on numbers are there to pin types.

#![allow(warnings, clippy::all, reason = "a later lint or deprecation must not force an edit")]

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use tempfile::TempDir;
use uringlog::{Engine, EngineConfig, Record, TopicConfig, Wait};
use uringlog_broker::{Broker, BrokerConfig, Error};

/// Self-signed, for this file alone: the key protects nothing. Making them at run time would tie
/// the file to another crate's API.
const CERTIFICATE: &[u8] = b"\
-----BEGIN CERTIFICATE-----
MIIBGDCBy6ADAgECAhRUEmUzYZFXkA8p01EbpZc7L6kYHzAFBgMrZXAwDzENMAsG
A1UEAwwEdGVzdDAgFw0yNjEyMjcxMzA1NTNaGA8yMTI2MTIwMzEzMDU1M1owDzEN
MAsGA1UEAwwEdGVzdDAqMAUGAytlcAMhAOkB7GVf5KMl2zSzfeX8H7AfO/ZyoIMw
btGLZmWWtdcAozcwNTAUBgNVHREEDTALgglsb2NhbGhvc3QwHQYDVR0OBBYEFEB3
sdTie7H57fKJEerwcCd8/wXlMAUGAytlcANBAA0XtlxEuBHI1aqWwmtKCt36Lx8o
e3w9TFbGi6vrj6KsZWKiHu1d/IUcUDrYT/C6eA2sghU/TvosGMcpfzoKpQc=
-----END CERTIFICATE-----
";
const KEY: &[u8] = b"\
-----BEGIN PRIVATE KEY-----
MC4CAQAwBQYDK2VwBCIEICjfPPrh2wXXDGYsuvR+qcH8WjYqroz7SltBeSUFKKvq
-----END PRIVATE KEY-----
";

const _: () = {
    const fn check<T: Debug + Send + Sync + Unpin + 'static>() {}
    const fn check_config<T: Clone + Default>() {}
    const fn check_error<T: std::error::Error + std::fmt::Display>() {}
    check::<Broker>();
    check::<BrokerConfig>();
    check::<Error>();
    check_config::<BrokerConfig>();
    check_error::<Error>();
};

fn any_loopback_port() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

fn on_loopback() -> BrokerConfig {
    BrokerConfig::default().listen(any_loopback_port())
}

fn open() -> (TempDir, Engine) {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let engine = Engine::open(dir.path(), EngineConfig::default().shards(1).pin(false)).unwrap();
    (dir, engine)
}

/// The bound proves that the future is `Send`.
fn finish(closing: impl Future<Output = Result<(), Error>> + Send) -> Result<(), Error> {
    closing.wait()
}

/// The answer to a Metadata request of version 1, for every topic.
fn metadata(address: SocketAddr) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(address)?;
    // Length, API key, version, correlation id, a null client id and a null list of topics.
    stream.write_all(b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x07\xff\xff\xff\xff\xff\xff")?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut answer = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut answer).map(|()| answer)
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[test]
fn a_broker_serves_the_engine_and_leaves_it_open() -> Result<(), Error> {
    let (_dir, engine) = open();
    let topic = engine.create_topic("events", TopicConfig::default()).wait().unwrap();
    let broker: Broker = Broker::start(&engine, on_loopback().advertise("localhost", 0x1234_u16))?;
    let (address, metrics): (SocketAddr, Option<SocketAddr>) =
        (broker.address(), broker.metrics_address());
    assert_eq!(metrics, None);
    let answer = metadata(address).unwrap();
    assert!(contains(&answer, b"events") && contains(&answer, b"localhost\0\0\x12\x34"));

    finish(broker.close())?;
    finish(broker.close())?;
    assert_eq!(topic.append(Record::new("a")).wait().unwrap().offset, 0);
    Ok(())
}

#[test]
fn metrics_are_given_to_the_host_and_at_their_route() -> Result<(), Error> {
    let (_dir, engine) = open();
    let broker = Broker::start(&engine, on_loopback().metrics(any_loopback_port()))?;
    let mut stream = TcpStream::connect(broker.metrics_address().unwrap()).unwrap();
    stream
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        .unwrap();
    let scraped = io::read_to_string(stream).unwrap();
    assert!(scraped.starts_with("HTTP/1.1 200"), "{scraped}");

    let given: String = broker.metrics();
    for name in ["\nuringlog_records_total ", "\nuringlog_broker_connections "] {
        assert!(scraped.contains(name) && given.contains(name), "{name}");
    }
    finish(broker.close())?;
    assert_eq!(broker.metrics(), "");
    Ok(())
}

#[test]
fn a_client_without_tls_or_a_password_is_told_nothing() -> Result<(), Error> {
    let (_dir, engine) = open();
    let guarded: [BrokerConfig; 2] =
        [on_loopback().tls(CERTIFICATE, KEY)?, on_loopback().user("ann", "secret")?];
    for config in guarded {
        let broker = Broker::start(&engine, config.advertise("localhost", 9))?;
        assert!(!contains(&metadata(broker.address()).unwrap_or_default(), b"localhost"));
    }
    assert!(matches!(on_loopback().tls(KEY, CERTIFICATE), Err(Error::InvalidSetting { .. })));
    assert!(matches!(on_loopback().user("ann", ""), Err(Error::InvalidSetting { .. })));
    Ok(())
}

/// `check` opens nothing, so no socket is exposed.
#[test]
fn an_address_past_loopback_must_be_protected_or_declared_open() -> Result<(), Error> {
    let exposed: SocketAddr = (Ipv4Addr::UNSPECIFIED, 0).into();
    let (clients, scrapers) = (on_loopback().listen(exposed), on_loopback().metrics(exposed));
    for config in [&clients, &scrapers] {
        let checked: Result<(), Error> = config.check();
        assert!(matches!(checked, Err(Error::Unprotected { address, .. }) if address == exposed));
    }
    clients.clone().tls(CERTIFICATE, KEY)?.user("ann", "secret")?.check()?;
    clients.open_to_anyone(true).advertise(String::from("localhost"), 9).check()?;
    scrapers.public_metrics(true).check()
}

#[test]
fn a_broker_works_with_every_setting() -> Result<(), Error> {
    let mut config: BrokerConfig = on_loopback();
    for (name, value) in [
        ("socket.request.max.bytes", "1048576"),
        ("buffered.max.bytes", "2097152"),
        ("max.connections", "10"),
        ("connections.max.idle.ms", "600000"),
        ("num.network.threads", "2"),
        ("auto.create.topics.enable", "false"),
        ("num.partitions", "3"),
        ("max.partitions", "100"),
    ] {
        let wrong = config.clone().set(name, "wrong");
        assert!(matches!(wrong, Err(Error::InvalidSetting { .. })), "{name}");
        config = config.set(name, value)?;
    }
    let unknown = config.clone().set("no.such", "1");
    assert!(matches!(unknown, Err(Error::UnknownSetting { name, .. }) if name == "no.such"));

    let (_dir, engine) = open();
    let broker = Broker::start(&engine, config)?;
    assert!(contains(&metadata(broker.address()).unwrap(), b"127.0.0.1"));
    finish(broker.close())
}

#[test]
fn a_port_in_use_is_an_error() {
    let (_dir, engine) = open();
    let holder = TcpListener::bind(any_loopback_port()).unwrap();
    let taken = holder.local_addr().unwrap();
    match Broker::start(&engine, on_loopback().listen(taken)) {
        Err(Error::Listen { address, cause, .. }) => {
            assert_eq!((address, cause.kind()), (taken, io::ErrorKind::AddrInUse));
        }
        other => panic!("{other:?}"),
    }
}

/// Only has to compile: it names every variant, and the type of each field.
fn _error_fields(error: Error) {
    match error {
        Error::UnknownSetting { name, .. } => drop::<String>(name),
        Error::InvalidSetting { name, reason, .. } => {
            drop::<(&'static str, String)>((name, reason))
        }
        Error::Unprotected { address, cure, .. } => {
            let _: (SocketAddr, &'static str) = (address, cure);
        }
        Error::Listen { address, cause, .. } => drop::<(SocketAddr, io::Error)>((address, cause)),
        Error::Threads { cause, .. } => drop::<io::Error>(cause),
        Error::ProducerState { cause, .. } => drop::<uringlog::Error>(cause),
        Error::NewerFormat { offset, .. } => {
            let _: u64 = offset;
        }
        _ => {}
    }
}
