//! The command line, and the settings that it stands for.

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use uringlog::{Backend, EngineConfig, WriteMode};
use uringlog_broker::{BrokerConfig, Error};

const LONGEST_QUOTED: usize = 255;

/// Serves a uringlog data directory to Apache Kafka's clients, as a cluster of one node.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  uringlog-broker --dir data --set num.partitions=4 --metrics 127.0.0.1:9404
  uringlog-broker --dir data --listen 0.0.0.0:9093 --advertise log.example.com:9093 \\
      --tls-cert chain.pem --tls-key key.pem --users users.txt

Ctrl-C and SIGTERM close it cleanly. Exit 0 is success, 1 a failure and 2 a wrong call. RUST_LOG \
selects tracing."
)]
pub struct Cli {
    /// The data directory, which is created if need be
    #[arg(long, env = "URINGLOG_DIR")]
    pub dir: PathBuf,
    /// Where to listen. Past loopback it needs TLS and users, or --open-to-anyone
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9092", value_parser = socket_address)]
    listen: SocketAddr,
    /// Where clients are told to connect [default: the address that each came in by]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    advertise: Option<(String, u16)>,
    /// Demand TLS, with this certificate chain in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Demand SASL/PLAIN, of the users in this file: NAME=PASSWORD on each line
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    /// Listen past loopback unprotected: whoever reaches the port can read and delete everything
    #[arg(long)]
    open_to_anyone: bool,
    /// Serve Prometheus metrics at /metrics on this address
    #[arg(long, value_name = "HOST:PORT", value_parser = socket_address)]
    metrics: Option<SocketAddr>,
    /// Serve them past loopback, to anyone
    #[arg(long, requires = "metrics")]
    public_metrics: bool,
    /// A setting of the endpoint or the engine, such as max.connections or memory.budget
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    set: Vec<(String, String)>,
    /// A file of engine settings, NAME=VALUE on each line. Flags override it, and --set them
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// How to reach the disk: auto, uring or syscall [default: auto]
    #[arg(long)]
    backend: Option<Backend>,
    /// How segments are written: direct or buffered [default: direct only for bulk loads]
    #[arg(long)]
    io: Option<WriteMode>,
    /// Shard threads [default: half the CPUs, from 1 to 4]
    #[arg(long, value_name = "N")]
    shards: Option<usize>,
}

fn socket_address(text: &str) -> Result<SocketAddr> {
    let addresses = Vec::from_iter(text.to_socket_addrs()?);
    let preferred = addresses.iter().find(|address| address.is_ipv4()).or(addresses.first());
    preferred.copied().context("the name has no address")
}

fn host_and_port(text: &str) -> Result<(String, u16)> {
    let (host, port) = text.rsplit_once(':').context("expected HOST:PORT")?;
    ensure!(!host.contains('/'), "expected HOST:PORT, with no protocol before it");
    Ok((host.trim_matches(['[', ']']).into(), port.parse().context("expected HOST:PORT")?))
}

fn name_and_value(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected a name, = and a value")?;
    Ok((name.trim().into(), value.trim().into()))
}

fn read(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path)
        .with_context(|| format!("cannot read {:.LONGEST_QUOTED$}", path.to_string_lossy()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn add_users(mut config: BrokerConfig, path: &Path) -> Result<BrokerConfig> {
    // A lone CR ends a line too, or a comment would hide the users after it.
    let text = read(path)?.replace("\r\n", "\n").replace('\r', "\n");
    let lines = (1..).zip(text.lines().map(str::trim));
    let mut users = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).peekable();
    // With none, nobody would be asked for a password.
    ensure!(users.peek().is_some(), "{} names no user", path.display());
    for (number, line) in users {
        let added =
            name_and_value(line).and_then(|(name, password)| Ok(config.user(&name, &password)?));
        config = added.map_err(|error| anyhow!("{}, line {number}: {error}", path.display()))?;
    }
    Ok(config)
}

impl Cli {
    /// Like `parse`, but clap, which quotes an argument whole, is given short ones to complain of.
    pub fn read() -> Self {
        let shorten = |argument: OsString| match argument.len() > LONGEST_QUOTED {
            true => format!("{:.64}...", argument.to_string_lossy()).into(),
            false => argument,
        };
        Self::try_parse().unwrap_or_else(|error| {
            Self::try_parse_from(env::args_os().map(shorten)).err().unwrap_or(error).exit()
        })
    }

    pub fn configs(&self) -> Result<(EngineConfig, BrokerConfig)> {
        let mut engine = EngineConfig::default();
        if let Some(path) = &self.profile {
            engine = engine.load_profile(path).context("--profile")?;
        }
        if let Some(backend) = self.backend {
            engine = engine.backend(backend);
        }
        if let Some(mode) = self.io {
            engine = engine.write_mode(mode);
        }
        if let Some(shards) = self.shards {
            engine = engine.shards(shards);
        }
        let mut broker =
            BrokerConfig::default().listen(self.listen).open_to_anyone(self.open_to_anyone);
        if let Some((host, port)) = &self.advertise {
            broker = broker.advertise(host, *port);
        }
        if let Some(address) = self.metrics {
            broker = broker.metrics(address).public_metrics(self.public_metrics);
        }
        if let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            broker = broker.tls(read(chain)?.as_bytes(), read(key)?.as_bytes())?;
        }
        if let Some(path) = &self.users {
            broker = add_users(broker, path)?;
        }
        for (name, value) in &self.set {
            match broker.clone().set(name, value) {
                Err(Error::UnknownSetting { .. }) => engine = engine.set(name, value)?,
                changed => broker = changed?,
            }
        }
        match broker.check() {
            Err(error @ Error::Unprotected { .. }) => Err(anyhow!(
                "{error} (--tls-cert, --tls-key, --users, --open-to-anyone, --public-metrics)"
            )),
            checked => Ok(checked.map(|()| (engine, broker))?),
        }
    }
}
