//! File work that runs behind the appends: sealing, the durable mark and index checkpoints.
//!
//! One chore runs at a time and sealing goes first, so the mark enters a segment only after the one
//! before it is trimmed.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::pipeline::Head;
use super::roll::{self, unless_sync_failed};
use super::segment_writer::SegmentWriter;
use crate::error::Result;
use crate::io::Disk;
use crate::partition::Log;
use crate::partition::store::segment::Segment;

/// With the time that writing it takes, the mark trails a sync by under a second.
const MARK_DELAY: Duration = Duration::from_millis(500);
/// After a crash, the active segment is indexed again from its last checkpoint.
const CHECKPOINT_INTERVAL: u64 = 64 * 1024 * 1024;
/// A checkpoint rewrites the indexes, so the log must have grown by this many times their size.
const CHECKPOINT_RATIO: u64 = 64;

pub(in crate::partition) struct Chores {
    log: Arc<Log>,
    disk: Disk,
    running: Option<LocalBoxFuture<'static, Result<()>>>,
    to_seal: Option<(Arc<Segment>, SegmentWriter)>,
    is_sealing: bool,
    mark_deadline: Option<Duration>,
    /// How much of the head the last checkpoint covered, or tried to.
    checkpointed_len: u64,
}

impl Chores {
    pub fn new(log: &Arc<Log>, disk: &Disk, checkpointed_len: u64) -> Self {
        let (log, disk) = (Arc::clone(log), disk.clone());
        Self {
            log,
            disk,
            running: None,
            to_seal: None,
            is_sealing: false,
            mark_deadline: None,
            checkpointed_len,
        }
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn is_sealing(&self) -> bool {
        self.is_sealing || self.to_seal.is_some()
    }

    pub fn seal_later(&mut self, segment: Arc<Segment>, writer: SegmentWriter) {
        (self.to_seal, self.checkpointed_len) = (Some((segment, writer)), 0);
    }

    /// When `start` next has something to do.
    pub fn deadline(&self) -> Option<Duration> {
        self.mark_deadline.filter(|_| !self.is_running())
    }

    /// An error fences the partition.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let Some(Poll::Ready(result)) = self.running.as_mut().map(|chore| chore.poll_unpin(cx))
        else {
            return Ok(());
        };
        (self.running, self.is_sealing) = (None, false);
        result
    }

    /// Starts whatever is due, and says whether there was anything. `writer` is the head's.
    pub fn start(&mut self, now: Duration, head: &Head, writer: &SegmentWriter) -> bool {
        let durable = writer.synced;
        if durable.end == self.log.mark.get().durable {
            self.mark_deadline = None;
            return false;
        }
        let deadline = *self.mark_deadline.get_or_insert(now + MARK_DELAY);
        if self.is_running() || (self.to_seal.is_none() && now < deadline) {
            return false;
        }

        let unindexed = durable.end.position - self.checkpointed_len;
        let index_len = (durable.offset_index_len() + durable.time_index_len()) as u64;
        let checkpoint =
            (unindexed >= CHECKPOINT_INTERVAL.max(CHECKPOINT_RATIO * index_len)).then(|| {
                self.checkpointed_len = durable.end.position;
                (Arc::clone(&head.segment), Arc::clone(&writer.live))
            });
        let (log, disk) = (Arc::clone(&self.log), self.disk.clone());
        let (to_seal, created) = (self.to_seal.take(), head.lifetime.created);
        (self.is_sealing, self.mark_deadline) = (to_seal.is_some(), None);
        self.running = Some(Box::pin(async move {
            if let Some((segment, writer)) = to_seal {
                roll::seal(&disk, &log, &writer.file, &segment, &writer.live).await?;
            }
            unless_sync_failed(log.mark.advance(&disk, durable.end, created).await)?;
            if let Some((segment, live)) = checkpoint {
                unless_sync_failed(
                    roll::store_indexes(&disk, &log, &segment, &live, durable).await,
                )?;
            }
            Ok(())
        }));
        true
    }
}
