//! Keeps a pipeline from acknowledging writes to a file that is no longer the log.
//!
//! Writes to a removed file succeed. So a pipeline writes and acknowledges only for a short time
//! after it has found its segment in place. It looks again beside its writes, and never while idle.

use std::path::Path;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::io::Disk;

pub(super) const TERM: Duration = Duration::from_secs(1);
/// Early enough that steady appends never wait for a renewal.
pub(super) const RENEW_AFTER: Duration = Duration::from_millis(700);

pub(super) struct Lease {
    renewed: Duration,
    renewal: Option<LocalBoxFuture<'static, ()>>,
    /// The pipeline has rolled, and its new segment is not watched yet.
    has_moved: bool,
}

impl Lease {
    /// For a segment that has just been found in place.
    pub fn new(now: Duration) -> Self {
        Self { renewed: now, renewal: None, has_moved: false }
    }

    pub fn is_valid(&self, now: Duration) -> bool {
        now < self.renewed + TERM
    }

    pub fn is_renewing(&self) -> bool {
        self.renewal.is_some()
    }

    pub fn note_roll(&mut self) {
        self.has_moved = true;
    }

    /// Starts a renewal if one is due. `is_needed` says that something awaits acknowledgement.
    pub fn renew(&mut self, disk: &Disk, segment: &Path, is_needed: bool, now: Duration) -> bool {
        let is_due = self.has_moved || (is_needed && now >= self.renewed + RENEW_AFTER);
        let starts = is_due && !self.is_renewing();
        if starts {
            let (disk, segment) = (disk.clone(), segment.to_owned());
            // The disk handle fences the partition if the segment is not in place.
            self.renewal = Some(async move { drop(disk.watch(&segment).await) }.boxed_local());
            self.has_moved = false;
        }
        starts
    }

    pub fn poll(&mut self, now: Duration, cx: &mut Context<'_>) {
        if self.renewal.take_if(|renewal| renewal.poll_unpin(cx).is_ready()).is_some() {
            self.renewed = now;
        }
    }
}
