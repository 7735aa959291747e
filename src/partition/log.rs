//! What callers and a partition's writer share.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Mutex};

use super::counters::Usage;
use super::queue::{AppendQueue, Command, CommandSender, Failure};
use super::settings::UNLIMITED;
use super::store::{Health, SegmentList, SegmentStore};
use crate::error::{Error, Result};
use crate::format::identity::{Stamp, TopicId};
use crate::journal::Pins;
use crate::sync::{Watermark, unpoisoned};
use crate::units::Offset;

pub(crate) struct Log {
    pub store: Arc<SegmentStore>,
    pub queue: AppendQueue,
    commands: CommandSender,
    /// The offset after the last acknowledged record. Readers see nothing beyond it, and it moves
    /// into a segment only after the store's list has that segment.
    pub end: Arc<Watermark<Offset>>,
    /// Whether the publisher has yet to deal with the last announcement.
    is_announced: AtomicBool,
    pub usage: Usage,
    /// The journal's files that a writer left pinned when its topic was being deleted.
    pub(super) abandoned_pins: Mutex<Pins>,
}

impl Log {
    pub(super) fn new(store: Arc<SegmentStore>, end: Offset, commands: CommandSender) -> Arc<Self> {
        let end = Arc::new(Watermark::new(end));
        Arc::new(Self {
            queue: AppendQueue::new(&store, &end),
            store,
            commands,
            end,
            is_announced: AtomicBool::new(false),
            usage: Usage::default(),
            abandoned_pins: Mutex::default(),
        })
    }

    #[inline]
    pub fn health(&self) -> &Health {
        &self.store.health
    }

    pub fn offsets(&self) -> Range<Offset> {
        let start = self.store.segments().start_offset;
        start..self.end.get().max(start)
    }

    /// The name of the partition's directory.
    pub fn name(&self) -> &str {
        self.store.dir.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Tells the publisher that the end has moved. It comes before the new records count as durable, and
    /// so before any commit of them.
    #[inline]
    pub fn announce(&self) {
        fence(Ordering::SeqCst);
        if !self.is_announced.load(Ordering::Relaxed)
            && !self.is_announced.swap(true, Ordering::SeqCst)
        {
            self.store.resources.announcements.push(&self.store.dir);
        }
    }

    /// For the publisher. Any end after the one that this gives will be announced.
    pub fn take_announced_end(&self) -> Offset {
        self.is_announced.store(false, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        self.end.get()
    }

    pub fn topic_id(&self) -> Option<TopicId> {
        self.store.mark.get().identity.topic_id
    }

    /// What to store beside one of the log's offsets.
    pub fn stamp(&self) -> Option<Stamp> {
        self.store.mark.get().identity.stamp()
    }

    /// For a log whose deletion is durable.
    pub fn release_journal(&self) {
        let pins = std::mem::take(&mut *unpoisoned(self.abandoned_pins.lock()));
        if let Some(journal) = self.queue.last_journal() {
            journal.release(pins);
        }
    }

    /// For when segments have gone or shrunk. If this fails, the partition only seems fuller than it is.
    pub(super) async fn note_space_freed(&self) {
        if self.store.settings().max_bytes != UNLIMITED {
            let _measured_again_later = self.send(Command::Measure).await;
        }
    }

    pub fn out_of_range(&self, offset: Offset) -> Error {
        Error::out_of_range(&self.store.dir, offset, self.offsets())
    }

    /// The command is sent at once, and is carried out even if the future is dropped.
    pub fn send(&self, command: Command) -> impl Future<Output = Result<()>> + Send {
        let reply = self.commands.send(command);
        let shard = &self.store.resources.remote;
        async {
            shard.process.check()?;
            reply
                .await
                .unwrap_or_else(|_| self.health().check_readable().and(Err(shard.why_gone())))
        }
    }

    /// Publishes a new version of the segment list, and has waiting readers look at that version.
    /// The files that `change` drops must be left alone until this returns.
    pub(super) fn update_segments<T>(&self, change: impl FnOnce(&mut SegmentList) -> T) -> T {
        let outcome = self.store.publish_version(change);
        self.end.wake_all();
        outcome
    }

    /// Fails every waiter and every later call with `error`, and closes the readers' files.
    pub(super) fn shut(&self, error: Error) {
        // Appends are refused first, so that none is admitted after the queue has been emptied.
        self.health().shut(error.clone());
        self.queue.fail_unacknowledged(Failure { cause: error, in_doubt_below: Offset::MAX });
        self.end.close();
        self.store.segments().iter().for_each(|segment| segment.close_files());
    }
}
