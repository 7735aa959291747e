//! Keeps the kernel reading ahead of a sequential reader, whose file has read-ahead turned off.

use crate::io::{Advice, File, Remote};
use crate::units::FilePosition;

/// The kernel honours only so much of one request.
pub(super) const STEP: u64 = 512 * 1024;
/// Enough to keep a disk busy.
pub(super) const FULL_DISTANCE: u64 = 8 * STEP;

#[derive(Clone, Copy, Default)]
pub(super) struct Prefetcher {
    asked_to: FilePosition,
}

impl Prefetcher {
    /// Asks for up to `distance` bytes after `read_to`. It stops short of `end`, whose last block a
    /// direct write may still change.
    pub fn keep_ahead(
        &mut self,
        file: &File,
        (read_to, end): (FilePosition, FilePosition),
        distance: u64,
        shard: &Remote,
    ) {
        while let from = self.asked_to.max(read_to)
            && from + 2 * STEP <= end.min(read_to + distance)
        {
            let (file, range) = (file.clone(), from..from + STEP);
            self.asked_to = range.end;
            shard.spawn(async move |disk| drop(disk.advise(&file, Advice::Prefetch(range)).await));
        }
    }
}
