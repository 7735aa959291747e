//! Serves a [`uringlog::Engine`] to Apache Kafka's clients, as a cluster of one node.
//!
//! The host keeps using the engine. Clients see its topics and share its committed offsets, and a
//! write with `acks=all` is synced before it is acknowledged. There is no replication and there are
//! no transactions.
//!
//! ```
//! use uringlog::{Engine, EngineConfig, Wait};
//! use uringlog_broker::{Broker, BrokerConfig};
//!
//! # let dir = tempfile::tempdir()?;
//! let engine = Engine::open(dir.path(), EngineConfig::default())?;
//! let broker = Broker::start(&engine, BrokerConfig::default().listen("127.0.0.1:0".parse()?))?;
//! println!("bootstrap.servers={}", broker.address());
//!
//! broker.close().wait()?;
//! engine.close().wait()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It runs on threads of its own, so the host needs no async runtime and may have any.

#![warn(missing_debug_implementations, unnameable_types, clippy::missing_errors_doc)]

mod api;
mod broker;
mod budget;
mod config;
mod connection;
mod error;
mod groups;
mod idempotence;
mod metrics;
mod node;
mod refusal;
mod server;
mod wire;

pub use broker::Broker;
pub use config::BrokerConfig;
pub use error::Error;

/// Whether the bytes are a request, by the path that a client's take. Any release may change it.
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub fn decodes(frame: &[u8]) -> bool {
    wire::Checked::new(frame.to_vec().into()).and_then(wire::Checked::decode).is_ok()
}
