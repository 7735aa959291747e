//! Checking and mending a whole data directory.

use std::path::Path;

use super::Wait;
use crate::config::EngineConfig;
use crate::error::Result;
use crate::runtime::Launch;
use crate::tools::{self, Inspection};

/// Reads every batch, index and offset sequence in a data directory, and says what is wrong. It
/// blocks until done.
///
/// It changes no byte and takes no lock, so it works beside a running writer and on a read-only
/// copy. It runs on shards, as `config` describes.
///
/// # Errors
/// Damage is not an error: see [`Inspection::is_sound`]. The call fails only if the directory
/// cannot be listed, is from a newer release, or `config` is impossible on this host.
pub fn verify(dir: impl AsRef<Path>, config: EngineConfig) -> Result<Inspection> {
    tools::verify(Launch::on_threads(dir.as_ref(), &config)?).wait()
}

/// Mends what [`verify`] would find, as each [`Finding`](crate::Finding) describes, and returns those findings. It
/// blocks until done, and leaves the directory cleanly closed.
///
/// **Damaged records are given up.** Their bytes go to the files in [`Inspection::kept`], and reads
/// skip their offsets from then on. Restore from a copy first if there is one. It needs room for a
/// second copy of one segment, and can be run again if it is interrupted.
///
/// # Errors
/// As for [`Engine::open`](crate::Engine::open) and [`Engine::close`](crate::Engine::close), but it does not create `dir`. A partition that it
/// cannot mend is a [`Finding::Incomplete`](crate::Finding::Incomplete), and does not stop the others.
pub fn repair(dir: impl AsRef<Path>, config: EngineConfig) -> Result<Inspection> {
    tools::repair(Launch::on_threads(dir.as_ref(), &config)?).wait()
}
