//! Reserves a segment's space ahead of its writes, so that they neither grow the file nor make a
//! sync record a new size.
//!
//! Each step is in proportion to what has been written so far, so quiet partitions reserve little.
//!
//! The first write to a reserved block still changes the file's metadata, which its sync must then
//! store. For small commits that is much of the cost, so now and then one carries zeros for the
//! blocks that the next ones will use.

use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::io::{BLOCK_LEN, Disk, File, Op, Pending};
use crate::partition::LogSettings;

const SMALLEST_STEP: u64 = 256 * 1024;
const LARGEST_STEP: u64 = 64 * 1024 * 1024;

/// Larger commits would gain less than it costs to write their blocks twice.
const LARGEST_COMMIT_TO_PAD: u64 = 16 * 1024;
/// The commit that carries the zeros is slow, so they are for this many like it.
const COMMITS_PER_PADDING: u64 = 1024;
/// Of space reserved, and of zeros written, to what has been written so far.
const GROWTH: u64 = 4;

pub(in crate::partition) struct Preallocation {
    reserved: u64,
    /// Nothing is reserved past this.
    limit: u64,
    /// Where writing started.
    origin: u64,
    padded_to: u64,
    growing: Option<(Pending, u64)>,
}

fn limit(settings: &LogSettings) -> u64 {
    if settings.preallocate { settings.segment_bytes.next_multiple_of(BLOCK_LEN as u64) } else { 0 }
}

fn step_after(written: u64) -> u64 {
    written.clamp(SMALLEST_STEP, LARGEST_STEP)
}

/// What to reserve for a new segment, after one of `previous_len` bytes.
pub(in crate::partition) fn first_step(settings: &LogSettings, previous_len: u64) -> u64 {
    step_after(previous_len).next_multiple_of(BLOCK_LEN as u64).min(limit(settings))
}

impl Preallocation {
    pub fn new(settings: &LogSettings, origin: u64, reserved: u64) -> Self {
        Self { reserved, limit: limit(settings), origin, padded_to: 0, growing: None }
    }

    pub fn is_idle(&self) -> bool {
        self.growing.is_none()
    }

    /// Whether a write up to `end` should go ahead, and not wait for the step in progress.
    pub fn allows(&self, end: u64) -> bool {
        end <= self.reserved || self.is_idle()
    }

    /// How far a write that adds `commit` to the file should carry on with zeros, if at all.
    pub fn padding_for(&self, commit: Range<u64>) -> u64 {
        let len = commit.end - commit.start;
        if self.has_been_written(commit.end) || len > LARGEST_COMMIT_TO_PAD {
            return 0;
        }
        let padding = (GROWTH * (commit.end - self.origin)).min(COMMITS_PER_PADDING * len);
        let end = (commit.end + padding).min(self.reserved);
        end - end % BLOCK_LEN as u64
    }

    /// Whether earlier writes, with their zeros, have reached `end`.
    pub fn has_been_written(&self, end: u64) -> bool {
        end <= self.padded_to
    }

    pub fn note_write(&mut self, end: u64) {
        self.padded_to = self.padded_to.max(end);
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) {
        let Some((pending, target)) = &mut self.growing else { return };
        let Poll::Ready((_, result)) = Pin::new(pending).poll(cx) else { return };
        match result {
            Ok(_) => self.reserved = *target,
            // The writes may still fit, and will say so if they do not.
            Err(error) => {
                tracing::debug!(%error, "going on without preallocation");
                self.limit = 0;
            }
        }
        self.growing = None;
    }

    /// Starts a step if writes up to `end` are within half of one. Says whether it did.
    pub fn keep_ahead(&mut self, disk: &Disk, file: &File, end: u64) -> bool {
        let step = step_after(GROWTH * (end - self.origin));
        let due =
            self.is_idle() && end > self.origin && self.reserved < self.limit.min(end + step / 2);
        if due {
            let target = (end + step).next_multiple_of(BLOCK_LEN as u64).min(self.limit);
            let op = Op::Allocate { file: file.clone(), range: self.reserved..target };
            self.growing = Some((disk.submit(op), target));
        }
        due
    }
}
