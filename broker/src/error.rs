//! Why an endpoint could not be set up, or not be closed cleanly.

use std::io;
use std::net::SocketAddr;

use crate::idempotence::STATE_TOPIC;

/// Users' text for a message, which quotes only the start of a long one.
pub(crate) fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(64)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

fn thread_hint(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::WouldBlock => {
            "; raise the thread limit (ulimit -u, or pids.max) or lower num.network.threads"
        }
        _ => "",
    }
}

/// Why a call failed. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no broker setting of this name.
    #[error("unknown setting {}", quoted(name))]
    #[non_exhaustive]
    UnknownSetting {
        /// The name given.
        name: String,
    },

    /// A setting, a user, a certificate or a key cannot be used.
    #[error("invalid {name}: {reason}")]
    #[non_exhaustive]
    InvalidSetting {
        /// What was being set.
        name: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// The address is not loopback, and nothing would keep strangers out.
    #[error("anyone who can reach {address} would be let in; {cure}")]
    #[non_exhaustive]
    Unprotected {
        /// The address given.
        address: SocketAddr,
        /// What would allow it.
        cure: &'static str,
    },

    /// The address is in use, or is not this host's.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address given.
        address: SocketAddr,
        /// What the operating system said.
        cause: io::Error,
    },

    /// The endpoint's threads could not be started, or one has died.
    #[error("the broker's threads have failed: {cause}{}", thread_hint(cause))]
    #[non_exhaustive]
    Threads {
        /// What went wrong.
        cause: io::Error,
    },

    /// The engine could not read or store the state that catches producers' duplicates.
    #[error("cannot use the state of idempotent producers: {cause}")]
    #[non_exhaustive]
    ProducerState {
        /// What the engine said.
        cause: uringlog::Error,
    },

    /// That state is in a form that this release does not know. Nothing has changed.
    #[error(
        "record {offset} of {STATE_TOPIC} is from a newer release, or is not the broker's; use the release that wrote it"
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The record's offset.
        offset: u64,
    },
}
