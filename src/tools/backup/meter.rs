//! Holds a backup to its rate, reports its progress, and breaks it off.

use std::time::Duration;

use futures_channel::mpsc;

use crate::error::{Error, Result};
use crate::io::{Disk, Remote};

/// A longer wait is split, so that the backup can be broken off within it.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// Takes the bytes that are done, and the bytes in all. A report is dropped if the last is unread.
pub(crate) type Progress = mpsc::Sender<(u64, u64)>;

pub(super) struct Meter<'a> {
    disk: &'a Disk,
    thread: &'a Remote,
    bytes_per_second: Option<u64>,
    resume_at: Duration,
    progress: Progress,
    pub done: u64,
    total: u64,
    copied: u64,
}

impl<'a> Meter<'a> {
    pub fn new(
        disk: &'a Disk,
        thread: &'a Remote,
        bytes_per_second: Option<u64>,
        progress: Progress,
    ) -> Self {
        let resume_at = disk.host().now();
        Self { disk, thread, bytes_per_second, resume_at, progress, done: 0, total: 0, copied: 0 }
    }

    pub fn copied(&self) -> u64 {
        self.copied
    }

    /// How much to read at once, so that a low rate is kept evenly.
    pub fn piece_len(&self) -> u64 {
        self.bytes_per_second.map_or(u64::MAX, |rate| rate / 10).clamp(16 << 10, 1 << 20)
    }

    pub fn restart(&mut self, total: u64) {
        (self.done, self.total) = (0, total);
    }

    pub fn finish(&mut self, bytes: u64) {
        // A new sender always has room for one report.
        let _nobody_listens = self.progress.clone().try_send((bytes, bytes));
    }

    /// For bytes that the backup has already.
    pub fn keep(&mut self, bytes: u64) -> Result<()> {
        self.done += bytes;
        let _dropped_if_unread = self.progress.try_send((self.done, self.total.max(self.done)));
        if self.progress.is_closed() || self.thread.is_stopping() {
            Err(Error::Closed)
        } else {
            Ok(())
        }
    }

    pub async fn spend(&mut self, bytes: u64) -> Result<()> {
        self.copied += bytes;
        self.keep(bytes)?;
        let Some(rate) = self.bytes_per_second else { return Ok(()) };
        let (host, cost) = (self.disk.host(), Duration::from_secs_f64(bytes as f64 / rate as f64));
        // Time spent on other work earns no burst.
        self.resume_at = (self.resume_at + cost).max(host.now());
        while let Some(left) = self.resume_at.checked_sub(host.now()).filter(|it| !it.is_zero()) {
            self.disk.sleep(left.min(LONGEST_SLEEP)).await;
            self.keep(0)?;
        }
        Ok(())
    }
}
