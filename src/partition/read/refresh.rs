//! What reading adds when the writer is in another process, and so cannot tell readers anything.
//!
//! In a writable engine none of this does anything, so the rest of reading need not ask which kind
//! of engine it is in.

use std::future::{pending, ready};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::future::Either;

use crate::error::{Error, Result};
use crate::io::Disk;
use crate::partition::log::Log;
use crate::partition::queue::{Command, Refresh};

/// The wait doubles with each poll that finds nothing.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// How often the files are listed again before an error is believed.
const MOST_RELOADS: u32 = 3;
/// Reads grow to this size, which still fits the CPU's cache.
const LARGEST_READ: u64 = 64 * 1024;
/// A follower's reads are larger, since each also costs a look at the mark and may go to the disk.
const LARGEST_FOLLOWING_READ: u64 = 1024 * 1024;

#[inline]
fn is_following(log: &Log) -> bool {
    log.store.resources.options.is_read_only
}

/// Whether nothing tells the log of new records.
pub(super) fn needs_polling(log: &Log) -> bool {
    is_following(log) && log.store.resources.subscriptions.is_none()
}

/// Has the follower look at the files. Says whether there is a follower.
///
/// It is not an `async fn`, so that in a writable engine it costs a seek only the test of a flag.
#[inline(always)]
pub(super) fn refresh(log: &Log, what: Refresh) -> impl Future<Output = Result<bool>> + Send {
    let ask = async move {
        log.health().check_readable()?;
        log.send(Command::Refresh(what)).await.map(|()| true)
    };
    if is_following(log) { Either::Left(Box::pin(ask)) } else { Either::Right(ready(Ok(false))) }
}

/// Brings the log's end up to date. Says whether it could have been out of date.
#[inline]
pub(crate) fn refresh_end(log: &Log) -> impl Future<Output = Result<bool>> + Send {
    refresh(log, Refresh::End)
}

/// Brings all that is known of the log up to date.
pub(crate) async fn reload(log: &Log) -> Result<()> {
    refresh(log, Refresh::Everything).await.map(drop)
}

/// Fails with `error`, unless the writer may have caused it by moving files. `reloads` counts the
/// attempts at one read.
pub(super) async fn retry_after_reload(log: &Log, error: Error, reloads: &mut u32) -> Result<()> {
    log.health().check_readable()?;
    let may_pass =
        matches!(error, Error::Io { .. } | Error::Corrupt { .. } | Error::MissingOffsets { .. });
    *reloads += 1;
    let has_reloaded =
        may_pass && *reloads <= MOST_RELOADS && refresh(log, Refresh::Everything).await?;
    if has_reloaded { Ok(()) } else { Err(error) }
}

/// Resolves when a reader that waits at the end should poll again.
pub(super) async fn next_poll(log: &Log, empty_polls: u32) {
    if !needs_polling(log) {
        return pending().await;
    }
    let wait = LONGEST_WAIT.min(SHORTEST_WAIT * 2u32.pow(empty_polls.min(16)));
    let shard = Arc::clone(&log.store.resources.remote);
    let sleep = async move |disk: Disk| {
        or(shard.stopping(), disk.sleep(wait)).await;
        Ok(())
    };
    let _closed = log.store.resources.remote.run(sleep).await;
}

/// The size up to which a sequential reader doubles its reads.
pub(super) fn largest_read(log: &Log) -> u64 {
    if is_following(log) { LARGEST_FOLLOWING_READ } else { LARGEST_READ }
}
