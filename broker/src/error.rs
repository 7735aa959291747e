//! Why a broker could not be set up, or not be closed cleanly.

use std::io;
use std::net::SocketAddr;

/// Why a call failed. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no broker setting of this name.
    #[error("unknown setting {name:?}")]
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

    /// The broker's threads could not be started, or one has died.
    #[error("the broker's threads have failed: {cause}")]
    #[non_exhaustive]
    Threads {
        /// What went wrong.
        cause: io::Error,
    },

    /// The state that catches producers' duplicates could not be read or stored.
    #[error("cannot use the state of idempotent producers: {reason}")]
    #[non_exhaustive]
    ProducerState {
        /// What went wrong.
        reason: String,
    },
}
