//! File work that runs behind the appends: sealing, the durable mark and index checkpoints.
//!
//! One job runs at a time and sealing goes first, so the mark enters a segment only after the
//! segment before it is trimmed.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::active::ActiveSegment;
use super::roll;
use super::segment_writer::SegmentWriter;
use crate::error::Result;
use crate::format::extent::Extent;
use crate::io::Disk;
use crate::partition::store::{Segment, SegmentStore, warn_unless_sync_failed};
use crate::units::FilePosition;

/// With the time that writing the mark takes, the mark trails a sync by under a second.
const MARK_DELAY: Duration = Duration::from_millis(500);
/// After a crash, the active segment is indexed again from its last index checkpoint.
const INDEX_CHECKPOINT_BYTES: u64 = 64 * 1024 * 1024;
/// A checkpoint rewrites the indexes, so the log must have grown by this many times their size.
const INDEX_CHECKPOINT_RATIO: u64 = 64;

/// When the active segment's indexes are written out.
#[derive(Default)]
pub(super) struct IndexCheckpoints {
    /// How far the last one covered the segment, or tried to.
    indexed_to: FilePosition,
}

impl IndexCheckpoints {
    pub fn new(active: &ActiveSegment) -> Self {
        Self { indexed_to: active.indexed_to.unwrap_or_default() }
    }

    /// Whether the caller should write the indexes up to `durable`.
    pub fn take_due(&mut self, durable: &Extent) -> bool {
        let index_len = durable.index_lens().into_iter().sum::<usize>() as u64;
        let unindexed = durable.end.position - self.indexed_to;
        let is_due = unindexed >= INDEX_CHECKPOINT_BYTES.max(INDEX_CHECKPOINT_RATIO * index_len);
        if is_due {
            self.indexed_to = durable.end.position;
        }
        is_due
    }
}

pub(super) struct Checkpointer {
    store: Arc<SegmentStore>,
    disk: Disk,
    job: Option<LocalBoxFuture<'static, Result<()>>>,
    to_seal: Option<(Arc<Segment>, SegmentWriter)>,
    job_seals: bool,
    mark_deadline: Option<Duration>,
    indexes: IndexCheckpoints,
}

impl Checkpointer {
    pub fn new(store: &Arc<SegmentStore>, disk: &Disk, active: &ActiveSegment) -> Self {
        Self {
            store: Arc::clone(store),
            disk: disk.clone(),
            job: None,
            to_seal: None,
            job_seals: false,
            mark_deadline: None,
            indexes: IndexCheckpoints::new(active),
        }
    }

    pub fn is_running(&self) -> bool {
        self.job.is_some()
    }

    pub fn is_sealing(&self) -> bool {
        self.job_seals || self.to_seal.is_some()
    }

    pub fn seal_later(&mut self, segment: Arc<Segment>, writer: SegmentWriter) {
        debug_assert!(!self.is_sealing(), "segments are sealed one at a time, in order");
        self.to_seal = Some((segment, writer));
        self.indexes = IndexCheckpoints::default();
    }

    /// When `start` next has something to do.
    pub fn deadline(&self) -> Option<Duration> {
        self.mark_deadline.filter(|_| !self.is_running())
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) {
        let Some(Poll::Ready(outcome)) = self.job.as_mut().map(|job| job.poll_unpin(cx)) else {
            return;
        };
        self.job = None;
        self.job_seals = false;
        // The mark could never pass a segment that was not sealed.
        if let Err(cause) = outcome {
            self.store.health.fence(cause);
        }
    }

    /// Starts whatever is due, and says whether there was anything. `writer` is that of `active`.
    pub fn start(&mut self, now: Duration, active: &ActiveSegment, writer: &SegmentWriter) -> bool {
        // The mark is only ever given a point that is synced, so it never leads the syncs.
        let durable = writer.synced;
        if durable.end == self.store.mark.get().durable {
            self.mark_deadline = None;
            return false;
        }
        let deadline = *self.mark_deadline.get_or_insert(now + MARK_DELAY);
        if self.is_running() || (self.to_seal.is_none() && now < deadline) {
            return false;
        }

        let is_index_due = self.indexes.take_due(&durable);
        let to_index =
            is_index_due.then(|| (Arc::clone(&active.segment), Arc::clone(&writer.live)));
        let (store, disk) = (Arc::clone(&self.store), self.disk.clone());
        let (to_seal, created) = (self.to_seal.take(), active.lifetime.created);
        self.job_seals = to_seal.is_some();
        self.mark_deadline = None;
        self.job = Some(Box::pin(async move {
            if let Some((segment, writer)) = to_seal {
                roll::seal(&disk, &store, &writer.file, &segment, &writer.live).await?;
            }
            let _span = tracing::debug_span!("checkpoint");
            warn_unless_sync_failed(store.mark.advance(&disk, durable.end, created).await)?;
            if let Some((segment, live)) = to_index {
                let written = roll::write_indexes(&disk, &store, &segment, &live, durable).await;
                warn_unless_sync_failed(written)?;
            }
            Ok(())
        }));
        true
    }
}
