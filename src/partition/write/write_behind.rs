//! Gets a partition's journalled batches into its segment, and then releases the journal's files.
//!
//! These writes go through the page cache, where readers find them, unless `write.mode=direct` has them
//! dropped from it once they are synced. Linux may forget that it failed
//! to write back a file which nobody has open, so the segment stays open from a write until its sync.
//! Without a descriptor to spare for that, each write is synced at once.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::tail::Tail;
use crate::error::Result;
use crate::format::extent::Extent;
use crate::io::{Advice, BLOCK_LEN, Disk, File, OpenMode};
use crate::journal::Pins;
use crate::sync::{Permit, unpoisoned};
use crate::units::FilePosition;

const SMALLEST_RESERVATION: u64 = 64 << 10;
const LARGEST_RESERVATION: u64 = 64 << 20;
/// The ratio of space reserved to what has been written so far.
const GROWTH: u64 = 4;
/// A piece this large starts for the disk at once, if it comes this soon after the last. Left to the
/// sync, many would hold up a commit. Slow partitions tend to fill their pieces together, which would too.
const SMALLEST_WRITE_BACK: u64 = 32 << 10;
const WRITE_BACK_WITHIN: Duration = Duration::from_millis(100);
const MODE: OpenMode = OpenMode::Write { direct: false };

pub(super) struct WriteBehind {
    pub tail: Arc<Tail>,
    /// The partition's own handle, which fences the partition if a sync fails.
    disk: Disk,
    held: Option<(File, Permit)>,
    /// Where the tail started.
    origin: FilePosition,
    synced: FilePosition,
    last_write: Duration,
    /// Those that `sync` has taken from the tail.
    pins: Pins,
}

impl WriteBehind {
    /// The partition has joined the journal, and is a member until this is dropped.
    pub fn new(tail: &Arc<Tail>, disk: &Disk) -> Self {
        let (origin, pins) = (tail.state().written, Pins::default());
        Self {
            tail: Arc::clone(tail),
            disk: disk.clone(),
            held: None,
            origin,
            synced: origin,
            last_write: Duration::ZERO,
            pins,
        }
    }

    /// Runs `work`, which is told whether the segment stays open afterwards.
    async fn with_segment<T>(
        &mut self,
        work: impl AsyncFnOnce(&File, bool) -> Result<T>,
    ) -> Result<T> {
        let store = &self.tail.log.store;
        let path = || store.log_path(self.tail.live.acknowledged().end.segment);
        if self.held.is_none()
            && let Some(descriptor) = store.resources.held_segments.try_acquire(1)
        {
            self.held = Some((self.disk.open(&path(), MODE).await?, descriptor));
        }
        match &self.held {
            Some((file, _)) => work(file, true).await,
            None => self.disk.with_file(&path(), MODE, async |file| work(&file, false).await).await,
        }
    }

    /// Writes all that is acknowledged, and frees its memory.
    pub async fn write(&mut self) -> Result<()> {
        let acknowledged = self.tail.state().acknowledged;
        self.write_to(acknowledged.end.position, false).await
    }

    async fn write_to(&mut self, end: FilePosition, syncs: bool) -> Result<()> {
        let (tail, disk) = (Arc::clone(&self.tail), self.disk.clone());
        let (start, synced) = (tail.state().written, self.synced);
        if end == if syncs { synced } else { start } {
            return Ok(());
        }
        let now = disk.host().now();
        let is_frequent = now < std::mem::replace(&mut self.last_write, now) + WRITE_BACK_WITHIN;
        let write = async |file: &File, stays_open: bool| {
            disk.write_bytes(file, start, tail.live.read_cached(start..end)).await?;
            if stays_open {
                forget(&tail, start..end);
            }
            if syncs || !stays_open {
                disk.sync(file).await?;
                forget(&tail, start..end);
                let blocks = synced.round_down(BLOCK_LEN)..end.round_down(BLOCK_LEN);
                if !tail.log.store.resources.options.may_buffer && !blocks.is_empty() {
                    let _only_frees_memory = disk.advise(file, Advice::Uncache(blocks)).await;
                }
            } else if is_frequent && end - start >= SMALLEST_WRITE_BACK {
                let blocks = start.round_down(BLOCK_LEN)..end.round_down(BLOCK_LEN);
                let _the_sync_reports_it = disk.advise(file, Advice::WriteBack(blocks)).await;
            }
            Ok(syncs || !stays_open)
        };
        if self.with_segment(write).await? {
            self.synced = end;
        }
        Ok(())
    }

    /// Makes all that is acknowledged durable in the segment, and gives how far that is. The caller
    /// moves the mark there, and then calls `release`.
    pub async fn sync(&mut self) -> Result<Extent> {
        let acknowledged = {
            let state = &mut *self.tail.state();
            self.pins.merge(std::mem::take(&mut state.pins));
            state.acknowledged
        };
        self.write_to(acknowledged.end.position, true).await.map(|()| acknowledged)
    }

    pub fn release(&mut self) {
        self.tail.journal.release(std::mem::take(&mut self.pins));
    }

    /// For a tail that has ended, and whose checkpoint has failed.
    pub fn keep_in_journal(&mut self) {
        self.pins.merge(std::mem::take(&mut self.tail.state().pins));
        self.tail.journal.keep(&mut self.pins);
        if self.tail.log.health().is_fenced() {
            self.held = None;
        }
    }

    /// Reserves a step beyond `needed`, in proportion to what has been written so far.
    pub async fn reserve(&mut self, needed: FilePosition) -> Result<()> {
        let _span = tracing::debug_span!("preallocation");
        let (disk, reserved) = (self.disk.clone(), self.tail.state().reserved);
        let step =
            (GROWTH * (needed - self.origin)).clamp(SMALLEST_RESERVATION, LARGEST_RESERVATION);
        let limit = FilePosition(self.tail.log.store.settings().segment_bytes).round_up(BLOCK_LEN);
        let end = (needed + step).round_up(BLOCK_LEN).min(limit).max(needed);
        let allocate = async |file: &File, _| disk.allocate(file, reserved..end).await.1;
        let has_more = match self.with_segment(allocate).await {
            Err(error) if error.is_io(ErrorKind::Unsupported) => false,
            allocated => allocated.map(|_| end < limit)?,
        };
        let (state, never) = (&mut *self.tail.state(), FilePosition(u64::MAX));
        (state.reserved, state.reserve_after) =
            if has_more { (end, end.saturating_sub(step / 2)) } else { (never, never) };
        Ok(())
    }
}

impl Drop for WriteBehind {
    fn drop(&mut self) {
        if self.tail.log.health().is_deleted() {
            *unpoisoned(self.tail.log.abandoned_pins.lock()) = std::mem::take(&mut self.pins);
        }
        self.tail.journal.leave();
    }
}

/// For batches that readers can now find in the segment.
fn forget(tail: &Tail, written: Range<FilePosition>) {
    tail.state().written = written.end;
    if let Some(cache) = &mut *tail.live.write_cache() {
        cache.discard_before(written.end);
    }
}
