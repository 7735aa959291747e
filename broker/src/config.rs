//! Where an endpoint listens, whom it lets in, and its limits.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Error;
use crate::error::quoted;

const GIB: usize = 1 << 30;

/// How an endpoint meets its clients. By default it listens on `127.0.0.1:9092`, with no TLS and no
/// passwords.
#[derive(Clone)]
#[must_use]
pub struct BrokerConfig {
    pub(crate) listen: SocketAddr,
    pub(crate) advertised: Option<(String, u16)>,
    pub(crate) metrics: Option<SocketAddr>,
    pub(crate) tls: Option<Arc<ServerConfig>>,
    pub(crate) passwords: BTreeMap<String, String>,
    is_open_to_anyone: bool,
    are_metrics_public: bool,
    pub(crate) settings: Settings,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub request_bytes: usize,
    pub buffered_bytes: usize,
    pub connections: usize,
    pub idle_time: Duration,
    pub threads: usize,
    pub creates_topics: bool,
    pub new_topic_partitions: usize,
    pub total_partitions: usize,
    pub shortest_session_ms: usize,
    pub serves_unsynced: bool,
}

impl Default for BrokerConfig {
    fn default() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        // The engine counts on half of them.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9092).into(),
            advertised: None,
            metrics: None,
            tls: None,
            passwords: BTreeMap::new(),
            is_open_to_anyone: false,
            are_metrics_public: false,
            settings: Settings {
                request_bytes: 16 << 20,
                buffered_bytes: 128 << 20,
                connections: (descriptors / 4).clamp(1, 1024) as usize,
                idle_time: Duration::from_secs(600),
                threads: (cpus / 2).clamp(1, 4),
                creates_topics: true,
                new_topic_partitions: 1,
                total_partitions: 10_000,
                shortest_session_ms: 6_000,
                serves_unsynced: false,
            },
        }
    }
}

fn invalid(name: &'static str, reason: impl fmt::Display) -> Error {
    Error::InvalidSetting { name, reason: reason.to_string() }
}

type Setter = fn(&mut Settings, usize);

const NUMBERS: [(&str, RangeInclusive<usize>, Setter); 8] = [
    ("socket.request.max.bytes", 1024..=GIB, |it, value| it.request_bytes = value),
    ("buffered.max.bytes", 1 << 20..=2 * GIB, |it, value| it.buffered_bytes = value),
    ("max.connections", 1..=1 << 20, |it, value| it.connections = value),
    ("connections.max.idle.ms", 1..=i32::MAX as usize, |it, value| {
        it.idle_time = Duration::from_millis(value as u64)
    }),
    ("num.network.threads", 1..=1024, |it, value| it.threads = value),
    ("num.partitions", 1..=100_000, |it, value| it.new_topic_partitions = value),
    ("max.partitions", 0..=i32::MAX as usize, |it, value| it.total_partitions = value),
    ("group.min.session.timeout.ms", 1..=1_800_000, |it, value| it.shortest_session_ms = value),
];

type Switch = fn(&mut Settings) -> &mut bool;

const SWITCHES: [(&str, Switch); 2] = [
    ("auto.create.topics.enable", |it| &mut it.creates_topics),
    ("fetch.unsynced.enable", |it| &mut it.serves_unsynced),
];

impl BrokerConfig {
    /// The address to listen on. Port 0 takes any that is free. One that is not loopback needs both
    /// [`tls`](Self::tls) and a [`user`](Self::user), or [`open_to_anyone`](Self::open_to_anyone).
    pub fn listen(self, listen: SocketAddr) -> Self {
        Self { listen, ..self }
    }

    /// Where clients are told to connect. The default is the address that each came in by.
    pub fn advertise(self, host: impl Into<String>, port: u16) -> Self {
        Self { advertised: Some((host.into(), port)), ..self }
    }

    /// Serves [`Broker::metrics`](crate::Broker::metrics) at `/metrics`, by plain HTTP. An address
    /// that is not loopback needs [`public_metrics`](Self::public_metrics).
    pub fn metrics(self, address: SocketAddr) -> Self {
        Self { metrics: Some(address), ..self }
    }

    /// Allows metrics on an address that is not loopback. They have no password, and name the
    /// topics.
    pub fn public_metrics(self, are_metrics_public: bool) -> Self {
        Self { are_metrics_public, ..self }
    }

    /// Demands TLS of every client. The chain starts with the endpoint's own certificate. The
    /// cryptography is at present `ring`'s, unless the host has installed a default provider for
    /// the `rustls` in use.
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] unless they are PEM, and belong together.
    pub fn tls(self, certificate_chain: &[u8], private_key: &[u8]) -> Result<Self, Error> {
        let chain = CertificateDer::pem_slice_iter(certificate_chain)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or_else(|| invalid("TLS certificate", "expected certificates in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(private_key)
            .map_err(|_| invalid("TLS key", "expected an unencrypted private key in PEM"))?;
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds anywhere")]
        let ring = || crypto::ring::default_provider().into();
        let provider = CryptoProvider::get_default().map_or_else(ring, Arc::clone);
        let tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|tls| tls.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| invalid("TLS certificate or key", cause))?;
        Ok(Self { tls: Some(tls.into()), ..self })
    }

    /// Adds a user. Once there is one, every client must log in by SASL/PLAIN. All users may do
    /// everything.
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] if the name is taken, or if either is empty or has a NUL.
    pub fn user(mut self, name: &str, password: &str) -> Result<Self, Error> {
        if [name, password].iter().any(|text| text.is_empty() || text.contains('\0')) {
            return Err(invalid(
                "user",
                "the name and the password must not be empty or have a NUL",
            ));
        }
        match self.passwords.insert(name.into(), password.into()) {
            Some(_) => Err(invalid("user", format_args!("{} is given twice", quoted(name)))),
            None => Ok(self),
        }
    }

    /// Allows addresses that are not loopback without TLS and users. **Whoever can reach the port
    /// can then read, write and delete everything**, unless there are users.
    pub fn open_to_anyone(self, is_open_to_anyone: bool) -> Self {
        Self { is_open_to_anyone, ..self }
    }

    /// Changes a setting by its name.
    ///
    /// | Name | Default | |
    /// |---|---|---|
    /// | `socket.request.max.bytes` | 16 MiB | A larger request closes its connection |
    /// | `buffered.max.bytes` | 128 MiB | Shared by all requests and responses; each connection has 64 KiB besides |
    /// | `max.connections` | A quarter of the descriptor limit, up to 1,024 | More are closed at once |
    /// | `connections.max.idle.ms` | 10 minutes | Also the longest that a fetch or a transfer may take |
    /// | `num.network.threads` | Half the CPUs, from 1 to 4 | |
    /// | `auto.create.topics.enable` | `true` | |
    /// | `num.partitions` | 1 | For topics that are created without a count |
    /// | `max.partitions` | 10,000 | Clients cannot take the engine past this many |
    /// | `group.min.session.timeout.ms` | 6 s | A member that asks for a shorter session is refused |
    /// | `fetch.unsynced.enable` | `false` | Serve records before they are synced. A power cut can then make a consumer skip records |
    ///
    /// # Errors
    /// [`Error::UnknownSetting`] or [`Error::InvalidSetting`].
    pub fn set(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let value = value.trim();
        if let Some((name, switch)) = SWITCHES.into_iter().find(|(known, _)| *known == name) {
            let wrong = |_| invalid(name, format_args!("{} is not true or false", quoted(value)));
            *switch(&mut self.settings) = value.to_ascii_lowercase().parse().map_err(wrong)?;
            return Ok(self);
        }
        let known = NUMBERS.into_iter().find(|(known, ..)| *known == name);
        let (name, range, apply) =
            known.ok_or_else(|| Error::UnknownSetting { name: name.into() })?;
        let number = match name.ends_with(".bytes") && value.ends_with(char::is_alphabetic) {
            true => value.parse().ok().and_then(|ByteSize(bytes)| bytes.try_into().ok()),
            false => value.parse().ok(),
        };
        let number = number.filter(|number| range.contains(number)).ok_or_else(|| {
            let (least, most) = range.into_inner();
            invalid(
                name,
                format_args!("{} is not a whole number from {least} to {most}", quoted(value)),
            )
        })?;
        apply(&mut self.settings, number);
        Ok(self)
    }

    /// Whether an endpoint would start with it, if its addresses are free. It opens nothing.
    ///
    /// # Errors
    /// [`Error::Unprotected`] or [`Error::InvalidSetting`].
    pub fn check(&self) -> Result<(), Error> {
        let is_exposed = |at: &SocketAddr| !at.ip().to_canonical().is_loopback();
        let is_protected = self.tls.is_some() && !self.passwords.is_empty();
        if is_exposed(&self.listen) && !is_protected && !self.is_open_to_anyone {
            let cure = "give it both TLS and users, or say that it is open to anyone";
            return Err(Error::Unprotected { address: self.listen, cure });
        }
        if let Some(address) = self.metrics.filter(|at| is_exposed(at) && !self.are_metrics_public)
        {
            let cure = "serve metrics on loopback, or say that they are public";
            return Err(Error::Unprotected { address, cure });
        }
        if self.advertised.as_ref().is_some_and(|(host, port)| host.is_empty() || *port == 0) {
            return Err(invalid("advertised address", "it needs a host, and a port that is not 0"));
        }
        if self.settings.buffered_bytes < self.settings.request_bytes {
            return Err(invalid("buffered.max.bytes", "it is less than socket.request.max.bytes"));
        }
        Ok(())
    }
}

/// Passwords and keys are left out.
impl fmt::Debug for BrokerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerConfig")
            .field("listen", &self.listen)
            .field("advertised", &self.advertised)
            .field("metrics", &self.metrics)
            .field("has_tls", &self.tls.is_some())
            .field("users", &self.passwords.keys())
            .field("is_open_to_anyone", &self.is_open_to_anyone)
            .field("are_metrics_public", &self.are_metrics_public)
            .field("settings", &self.settings)
            .finish()
    }
}
