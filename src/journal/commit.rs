//! One commit: gather the ready members' batches in a frame, write it, and tell the members.
//!
//! The shard makes a commit, or else a blocking caller does. One commit runs at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::head::{Head, Sealed};
use super::shared::{Committed, Journal, Member, State};
use crate::error::{Error, Result};
use crate::io::Disk;
use crate::sync::{CallerWork, unpoisoned};

/// If a waker panics within it, the members are left half told, so the journal fails its shard.
pub(super) struct Commit<'a> {
    journal: &'a Journal,
    /// Present until the commit is dropped.
    head: Option<Head>,
    /// Those that are ready, and from `gather` on those that are in the frame.
    members: VecDeque<Arc<dyn Member>>,
    appends: u64,
    began: Duration,
    /// When the frame was ready, and its write started.
    started: Duration,
    /// Whether the frame goes as one durable write, and not as a write and a sync.
    is_one_write: bool,
    /// When the frame became durable, or why it may not be.
    outcome: Result<Duration>,
    /// The appends that were admitted before any sender was woken.
    queued_behind: u64,
    frame_len: u64,
    is_finished: bool,
}

impl<'a> Commit<'a> {
    /// `None` if there is nothing to commit, or not yet.
    pub fn begin(journal: &'a Journal, state: &mut State, now: Duration) -> Option<Self> {
        if state.is_committing
            || !state.linger.lets_go(state.admitted, now)
            || state.ready.is_empty()
        {
            return None;
        }
        let Some(head) = state.head.take().or_else(|| {
            let mut next = state.next.take()?;
            let (salt, end) = state.last_filled;
            if next.header.previous_salt == salt {
                next.previous_end = end;
            }
            Some(next)
        }) else {
            state.ask_for_file();
            return None;
        };
        state.is_committing = true;
        journal.bulk_writes.begin_commit(now);
        let room = VecDeque::with_capacity(state.ready.len());
        Some(Self {
            journal,
            head: Some(head),
            members: std::mem::replace(&mut state.ready, room),
            appends: std::mem::take(&mut state.admitted),
            began: now,
            started: now,
            // A buffered durable write can block the shard's thread.
            is_one_write: journal.direct && state.durable_writes.are_worthwhile(),
            outcome: Err(Error::ShardFailed),
            queued_behind: 0,
            frame_len: 0,
            is_finished: false,
        })
    }

    /// Through the shard's `disk`, or else on the calling thread.
    pub async fn run(mut self, disk: Option<&Disk>) {
        let (frame, host) = (self.gather(), &self.journal.host);
        let (Some(frame), Some(head)) = (frame, &mut self.head) else {
            (self.outcome, self.appends, self.is_finished) = (Ok(self.started), 0, true);
            return;
        };
        self.started = host.now();
        let written = match disk {
            Some(disk) => head.write(disk, &frame, self.is_one_write).await,
            None => head.write_here(&**host, &frame, self.is_one_write).await,
        };
        self.outcome = written.map(|()| host.now());
        match &self.outcome {
            Ok(_) => {
                let start = head.position;
                head.advance(&frame);
                self.frame_len = head.position - start;
            }
            Err(error) => tracing::error!(%error, "a write to the journal failed"),
        }
        self.queued_behind = self.journal.state().admitted;
        self.tell_members();
        self.is_finished = true;
    }

    fn took(&self) -> Option<Duration> {
        self.outcome.as_ref().ok().map(|&ended| ended - self.started)
    }

    fn gather(&mut self) -> Option<Sealed> {
        let (limits, now) = (self.journal.limits, self.started);
        let (mut waiting, members) = (std::mem::take(&mut self.members), &mut self.members);
        members.reserve(waiting.len());
        let frame = self.head.as_mut()?.build(limits.largest_frame, |frame| {
            // Whoever is asked has room for its first batch.
            while (members.is_empty() || frame.room() >= limits.least_room())
                && let Some(member) = waiting.pop_front()
            {
                let room = frame.room();
                Arc::clone(&member).contribute(frame, now);
                if frame.room() < room {
                    members.push_back(member);
                }
            }
        });
        if !waiting.is_empty() {
            let ready = &mut self.journal.state().ready;
            waiting.append(ready);
            *ready = waiting;
            self.appends = 0;
        }
        frame
    }

    fn tell_members(&mut self) {
        let (took, Some(head)) = (self.took(), &self.head) else { return };
        let _settling = unpoisoned(self.journal.settling.lock());
        for (number, member) in self.members.drain(..).enumerate() {
            let (file, took) = (&head.usage, took.filter(|_| number == 0));
            let committed =
                |&now| Committed { file, began: self.began, framed: self.started, now, took };
            member.settle(self.outcome.as_ref().map(committed));
        }
    }
}

impl Drop for Commit<'_> {
    fn drop(&mut self) {
        let (journal, now) = (self.journal, self.journal.host.now());
        journal.bulk_writes.end_commit();
        let (mut state, Some(head)) = (journal.state(), self.head.take()) else { return };
        if !self.is_finished {
            state.is_poisoned = true;
            return state.wake_committer();
        }
        state.is_committing = false;
        if let Some(took) = self.took().filter(|_| self.appends > 0) {
            state.linger.released(self.appends, self.queued_behind, took, now);
        }
        match self.took().filter(|_| self.frame_len > 0) {
            Some(took) if self.is_one_write => state.durable_writes.note_durable_write(took),
            Some(_) => state.durable_writes.note_separate_sync(),
            None => {}
        }
        if self.outcome.is_err() {
            head.usage.set_faulty();
        }
        let is_full = head.usage.is_faulty() || head.room() < journal.limits.least_room();
        if (is_full || head.is_half_full()) && state.next.is_none() {
            state.ask_for_file();
        }
        if state.checkpoints.note_written(self.frame_len, &journal.limits) || is_full {
            state.wake_file_keeper();
        }
        if is_full {
            state.last_filled = (head.header.salt, head.position);
            head.pin.release();
        } else {
            state.head = Some(head);
        }
    }
}

impl CallerWork for Journal {
    fn run(self: Arc<Self>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            let now = self.host.now();
            let commit = Commit::begin(&self, &mut self.state(), now);
            if let Some(commit) = commit {
                commit.run(None).await;
            }
            self.hand_over();
        })
    }

    fn hand_over(&self) {
        let state = self.state();
        if !state.is_committing && (!state.ready.is_empty() || state.linger.deadline().is_some()) {
            state.wake_committer();
        }
    }
}
