//! Reserves a segment's space ahead of its writes, so that they neither grow the file nor make a
//! sync record a new size.
//!
//! Each step is in proportion to what has been written so far, so quiet partitions reserve little.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::io::{BLOCK_LEN, Disk, File, Pending};
use crate::partition::settings::LogSettings;
use crate::units::FilePosition;

const SMALLEST_STEP: u64 = 256 * 1024;
const LARGEST_STEP: u64 = 64 * 1024 * 1024;

/// The ratio of space reserved to what has been written so far.
const GROWTH: u64 = 4;

pub(super) struct Preallocation {
    reserved: FilePosition,
    /// Nothing is reserved past this.
    limit: FilePosition,
    /// Where writing started.
    origin: FilePosition,
    growing: Option<(Pending, FilePosition)>,
}

fn limit(settings: &LogSettings) -> FilePosition {
    FilePosition(if settings.preallocate { settings.segment_bytes } else { 0 }).round_up(BLOCK_LEN)
}

fn step_after(written: u64) -> u64 {
    written.clamp(SMALLEST_STEP, LARGEST_STEP)
}

/// How far to reserve a new segment, after a segment of `previous_len` bytes.
pub(super) fn first_step(settings: &LogSettings, previous_len: u64) -> FilePosition {
    FilePosition(step_after(previous_len)).round_up(BLOCK_LEN).min(limit(settings))
}

impl Preallocation {
    pub fn new(settings: &LogSettings, origin: FilePosition, reserved: FilePosition) -> Self {
        Self { reserved, limit: limit(settings), origin, growing: None }
    }

    pub fn is_idle(&self) -> bool {
        self.growing.is_none()
    }

    /// Whether a write up to `end` should go ahead, and not wait for the step in progress.
    pub fn allows(&self, end: FilePosition) -> bool {
        end <= self.reserved || self.is_idle()
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) {
        let Some((pending, target)) = &mut self.growing else { return };
        let Poll::Ready((_, result)) = Pin::new(pending).poll(cx) else { return };
        match result {
            Ok(_) => self.reserved = *target,
            // The writes may still fit, and will say so if they do not.
            Err(error) => {
                tracing::debug!(%error, "going on without preallocation");
                self.limit = FilePosition::ZERO;
            }
        }
        self.growing = None;
    }

    /// Starts a step if writes up to `end` are within half a step of the end. Says whether it did.
    pub fn keep_ahead(&mut self, disk: &Disk, file: &File, end: FilePosition) -> bool {
        let step = step_after(GROWTH * (end - self.origin));
        let due =
            self.is_idle() && end > self.origin && self.reserved < self.limit.min(end + step / 2);
        if due {
            let target = (end + step).round_up(BLOCK_LEN).min(self.limit);
            self.growing = Some((disk.allocate(file, self.reserved..target), target));
        }
        due
    }
}
