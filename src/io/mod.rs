//! The one way to the disk and the clock.
//!
//! A [`Driver`] runs one shard's operations, and a [`Host`] offers what any thread may do without
//! waiting. Nothing above this module makes a system call on a file, so replacing the two puts the
//! whole engine on a simulated disk. All of the library's `unsafe` code is in `os`.

mod buffer;
mod disk;
mod files;
mod format_file;
mod op;
pub(crate) mod os;
mod overlay;
mod reactor;
mod remote;
#[cfg(test)]
pub(crate) mod sim;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

pub(crate) use buffer::{BLOCK_LEN, Buffer, BufferPool, HUGE_LEN, Memory, Take};
pub(crate) use disk::{Disk, WriteAll, if_found};
pub(crate) use format_file::{DirectoryFormat, FormatFile};
pub(crate) use op::{
    Advice, Completion, DISPLACED, DirEntry, File, FileInfo, LockOutcome, Op, OpenMode, Reply, Role,
};
pub(crate) use os::{Process, prefetch};
pub(crate) use overlay::{Overlay, Patch};
pub(crate) use reactor::{Pending, Reactor, SyncObserver, Timer};
pub(crate) use remote::{Job, Remote};

use crate::sync::Doorbell;
use crate::units::FilePosition;

/// How `Host::read_cached` works on a file system.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CachedReads {
    /// The kernel gives only what is in memory.
    Checked,
    /// The kernel refuses such reads, but the whole file system is in memory, so plain reads do.
    Plain,
    /// The kernel refuses such reads, so every read is a miss.
    Refused,
}

/// What any thread may ask of the machine. Only `write_durably` waits for the disk.
pub(crate) trait Host: Send + Sync {
    /// Milliseconds since 1970. It can step back.
    fn wall_clock(&self) -> i64;

    /// Time since some fixed moment. It never steps back.
    fn now(&self) -> Duration;

    /// 128 bits that no other call gives.
    fn random(&self) -> [u64; 2];

    /// Appends to `buffer` as many of the `len` bytes at `position` as are in memory already.
    fn read_cached(&self, file: &File, position: FilePosition, len: usize, buffer: &mut Vec<u8>);

    /// A durable `Op::Write`, or else a plain one and a sync, for a caller whose thread may block. Only
    /// the simulation's takes more than one poll.
    fn write_durably<'a>(
        &'a self,
        file: &'a File,
        position: FilePosition,
        bytes: &'a [u8],
        is_one_write: bool,
    ) -> LocalBoxFuture<'a, std::io::Result<usize>>;

    /// Finds out how `read_cached` can work on the file system of `file`, and has it work so.
    fn adapt_cached_reads(&self, _file: &File) -> CachedReads {
        CachedReads::Checked
    }

    /// Maps part of a file. That part must never change or be cut off.
    /// `Op::IsMapped` tells of a segment's mapping for as long as it lasts.
    fn map(&self, file: &File, range: Range<FilePosition>) -> std::io::Result<Bytes>;
}

/// Runs one shard's operations, concurrently and in any order.
///
/// Dropping it waits for every operation that has started.
pub(crate) trait Driver {
    /// Takes on `op`. It starts no later than the next `turn`, and completes exactly once.
    fn submit(&mut self, token: usize, op: Op);

    /// Collects completions. If there are none, waits for one, for the doorbell, or for
    /// `timeout` (`None` is for ever). An error means that the driver itself is broken.
    fn turn(
        &mut self,
        timeout: Option<Duration>,
        done: &mut Vec<Completion>,
    ) -> std::io::Result<()>;

    fn doorbell(&self) -> &Arc<Doorbell>;
}
