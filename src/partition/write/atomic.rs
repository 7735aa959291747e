//! An atomic append: one batch for each of several partitions, in one frame of one journal.
//!
//! A frame is durable whole or not at all, and no part reaches a segment before its frame is durable.
//! The parts get their offsets only as they go into the frame, so a partition that refuses costs the
//! others nothing. That takes every partition being in the first shard's journal, with an empty queue.
//! Usually they are. If not, their senders are held back while they are made so.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;

use super::atomic_attempt::{Attempt, Outcome, tail_of};
use crate::error::{Error, Operation, Result};
use crate::format::journal::Entry;
use crate::io::{Buffer, Disk};
use crate::partition::log::Log;
use crate::partition::queue::{Append, Command};
use crate::partition::resources::{AtomicJournal, Resources};
use crate::partition::wake_times::samples_wait;
use crate::sync::is_blocking_caller;
use crate::units::Offset;

/// Between attempts that have come to nothing, so that they do not spin.
const PAUSE: Duration = Duration::from_micros(200);

/// Decides whether the append may go ahead. It runs as the parts get their offsets, and must not wait.
pub(crate) type Condition = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// Where a part was stored, and its first record's timestamp.
#[derive(Clone, Copy)]
pub(crate) struct Placed {
    pub offset: Offset,
    pub timestamp: i64,
}

pub(super) struct Part {
    pub log: Arc<Log>,
    /// In the group's buffer.
    pub bytes: Range<usize>,
    pub count: u32,
    pub timestamp: i64,
    pub expected_offset: Option<Offset>,
}

pub(crate) struct AtomicGroup {
    pub(super) route: Arc<AtomicJournal>,
    /// Each is for another partition.
    pub(super) parts: Vec<Part>,
    pub(super) buffer: Mutex<Buffer>,
    /// The room that the parts take in a frame.
    pub(super) len: usize,
    pub(super) condition: Option<Condition>,
    pub(super) admitted: Duration,
}

impl AtomicGroup {
    /// Encodes `appends`, which have been made to conform, once there is memory for them.
    pub async fn new(
        resources: &Resources,
        appends: &[(&Arc<Log>, Append<'_>)],
        condition: Option<Condition>,
    ) -> Result<Self> {
        let (mut parts, mut batches_len, mut len) = (Vec::with_capacity(appends.len()), 0, 0);
        for &(log, Append { len: batch_len, count, timestamp, expected_offset, .. }) in appends {
            log.health().check_readable().and(log.health().check_writable())?;
            let bytes = batches_len..batches_len + batch_len;
            (batches_len, len) = (bytes.end, len + Entry::header_len(log.name()) + batch_len);
            parts.push(Part { log: Arc::clone(log), bytes, count, timestamp, expected_offset });
        }
        let no_journal =
            || Error::invalid_setting("journal.bytes", 0, "a journal, which atomic appends need");
        let route = Arc::clone(resources.atomic.as_ref().ok_or_else(no_journal)?);
        let limit = route.journal.limits.largest_entry.min(resources.largest_batch());
        if len > limit {
            return Err(Error::AtomicTooLarge { bytes: len as u64, limit: limit as u64 });
        }
        parts.iter().try_for_each(|part| part.log.queue.check_batch_len(part.bytes.len()))?;
        let buffer = resources.queue_pool.take(batches_len).await;
        let refused = |cause| Error::io(Operation::Allocate, &parts[0].log.store.dir, cause);
        let mut buffer = buffer.map_err(refused)?;
        for ((_, append), part) in appends.iter().zip(&parts) {
            append.encode(&mut buffer[part.bytes.clone()], Offset::ZERO);
        }
        let (buffer, admitted) = (Mutex::new(buffer), resources.host.now());
        Ok(Self { route, parts, buffer, len, condition, admitted })
    }

    /// Resolves once every part is durable and can be read.
    pub async fn store(self) -> Result<Vec<Placed>> {
        let (shard, group) = (Arc::clone(&self.route.shard), Arc::new(self));
        let will_block = poll_fn(|cx| Poll::Ready(is_blocking_caller(cx))).await;
        let full = match Attempt::make(&group, will_block).await? {
            Outcome::Stored(placed, acknowledged) => {
                if samples_wait() {
                    group.parts[0].log.store.resources.wake_times.record(acknowledged);
                }
                return Ok(placed);
            }
            Outcome::Unprepared(full) => full,
        };
        // On the shard, since a caller who stopped polling would hold the other senders back for good.
        let stored = shard.run(async move |disk| Ok(group.prepare_and_store(&disk, full).await));
        stored.await.unwrap_or_else(|gone| match gone {
            Error::ShardFailed => Err(Error::OutcomeUnknown { cause: gone.into() }),
            _ => Err(gone),
        })
    }

    /// `full` is a part, and a segment that has no room for it.
    async fn prepare_and_store(
        self: Arc<Self>,
        disk: &Disk,
        mut full: Option<(usize, Offset)>,
    ) -> Result<Vec<Placed>> {
        let _holds = Vec::from_iter(self.parts.iter().map(|part| part.log.queue.hold()));
        while !self.route.shard.is_stopping() {
            self.invite_partitions(full).await?;
            full = match Attempt::make(&self, false).await? {
                Outcome::Stored(placed, _) => return Ok(placed),
                Outcome::Unprepared(full) => full,
            };
            disk.sleep(PAUSE).await;
        }
        Err(Error::Closed)
    }

    /// Has each partition store what it has queued, roll if need be, and join the journal.
    async fn invite_partitions(&self, full: Option<(usize, Offset)>) -> Result<()> {
        let _inviting = self.route.inviting.lock().await;
        let invitations = self.parts.iter().enumerate().filter_map(|(index, Part { log, .. })| {
            let full_segment = full.filter(|&(part, _)| part == index).map(|(_, segment)| segment);
            let is_ready = tail_of(log).is_some_and(|tail| {
                let state = tail.state();
                !state.is_ending && Some(state.staged.end.segment) != full_segment
            });
            (!is_ready).then(|| log.send(Command::JoinAtomic { full_segment }))
        });
        join_all(invitations).await.into_iter().collect()
    }
}
