//! Starts threads, with an error where `std` would panic.

use std::{io, thread};

use anyhow::{Result, anyhow};

/// Nobody waits for the thread to end.
pub fn start(work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().spawn(work).map(drop).map_err(cannot_start)
}

pub fn cannot_start(cause: io::Error) -> anyhow::Error {
    anyhow!("cannot start a thread: {cause}; raise the thread limit (ulimit -u, or pids.max)")
}
