//! The journal's two tasks on its shard. One makes commits, and the other keeps the files.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future::or;
use futures_util::FutureExt;

use super::checkpoints::Checkpoints;
use super::commit::Commit;
use super::directory::JournalDir;
use super::ring::{Ring, Source};
use super::shared::{Journal, State};
use crate::io::{Disk, Remote};

/// A blocking caller's future may block or loop before it lets the caller commit. While there are such
/// callers, the shard looks this often for appends that they have left waiting.
const BACKSTOP: Duration = Duration::from_millis(20);
/// A journal that has had no member for this long closes its descriptors.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// How often a journal that is being written looks whether its files are still there.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

enum FileWork {
    Prepare(Source),
    Look,
    Close,
}

/// Members and the journal refer to each other, so the journal lets go however its task ends.
struct CloseOnDrop<'a>(&'a Journal);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.is_closed = true;
        state.checkpoints.clear();
        state.give_up_files();
        let ready = std::mem::take(&mut state.ready);
        drop(state);
        drop(ready);
    }
}

impl State {
    fn give_up_files(&mut self) {
        for head in [self.head.take(), self.next.take()].into_iter().flatten() {
            head.pin.release();
        }
        (self.needs_file, self.invitations) = (false, 0);
        self.wake_committer();
    }
}

impl Journal {
    /// The tasks end once the shard has been asked to stop and every member has left.
    pub fn start(self: &Arc<Self>, shard: &Arc<Remote>, dir: &Arc<JournalDir>) {
        let journal = Arc::clone(self);
        shard.spawn(async move |disk| journal.make_commits(&disk).await);
        let (journal, remote) = (Arc::clone(self), Arc::clone(shard));
        let mut ring = Ring::new(Arc::clone(dir), self.limits, self.direct);
        shard.spawn(async move |disk| {
            let closing = CloseOnDrop(&journal);
            or(journal.keep_files(&disk, &remote, &mut ring), journal.pace_checkpoints(&disk))
                .await;
            drop(closing);
            ring.close(&disk).await;
        });
    }

    async fn make_commits(&self, disk: &Disk) {
        let (mut timer, mut backstop_at) = (disk.timer(), Duration::ZERO);
        let mut next_commit = |cx: &mut Context<'_>| {
            let (now, mut state) = (self.host.now(), self.state());
            state.committer.get_or_insert_with(|| cx.waker().clone());
            if state.is_poisoned {
                // A waker has panicked on a caller's thread. That ends the shard, as it would have there.
                drop(state);
                std::panic::resume_unwind(Box::new(()));
            }
            if !state.has_backstop || backstop_at <= now {
                state.has_backstop = std::mem::take(&mut state.has_blocking_callers);
                backstop_at = now + BACKSTOP;
            }
            let commit = Commit::begin(self, &mut state, now);
            if commit.is_some() || state.is_closed {
                return Poll::Ready(commit);
            }
            let deadlines = [state.linger.deadline(), state.has_backstop.then_some(backstop_at)];
            if let Some(deadline) = deadlines.into_iter().flatten().min() {
                timer.wake_by(deadline, cx);
            }
            Poll::Pending
        };
        while let Some(commit) = poll_fn(&mut next_commit).await {
            commit.run(Some(disk)).await;
        }
    }

    async fn pace_checkpoints(self: &Arc<Self>, disk: &Disk) {
        let mut timer = disk.timer();
        poll_fn(|cx| {
            if let Some(deadline) = Checkpoints::start_due(self, self.host.now()) {
                timer.wake_by(deadline, cx);
            }
            Poll::Pending
        })
        .await
    }

    async fn keep_files(&self, disk: &Disk, shard: &Remote, ring: &mut Ring) {
        let (mut timer, mut stopping) = (disk.timer(), pin!(shard.stopping().fuse()));
        let (mut looked_at, mut written_then) = (Duration::ZERO, 0);
        loop {
            let mut idle_at = None;
            let next_work = poll_fn(|cx| {
                let (now, _) = (self.host.now(), stopping.as_mut().poll(cx));
                let mut state = self.state();
                state.file_keeper.get_or_insert_with(|| cx.waker().clone());
                if self.members() > 0 {
                    idle_at = None;
                } else if state.is_committing {
                    // The last member has been told, and the commit is about to end.
                    timer.wake_by(now + Duration::from_millis(1), cx);
                } else if shard.is_stopping() {
                    state.is_closed = true;
                    return Poll::Ready(FileWork::Close);
                } else if state.has_file() && *idle_at.get_or_insert(now + IDLE_AFTER) <= now {
                    state.give_up_files();
                    idle_at = None;
                }
                idle_at.into_iter().for_each(|deadline| timer.wake_by(deadline, cx));
                // Every write leads to a checkpoint, which wakes this task.
                let written = state.checkpoints.written;
                if written > written_then && now >= looked_at + LOOK_INTERVAL {
                    (looked_at, written_then) = (now, written);
                    return Poll::Ready(FileWork::Look);
                }
                drop(state);
                self.find_source(ring, now)
                    .map_or(Poll::Pending, |it| Poll::Ready(FileWork::Prepare(it)))
            });
            let source = match next_work.await {
                FileWork::Prepare(source) => source,
                FileWork::Look if ring.find_removed(disk).await => {
                    let mut state = self.state();
                    state.checkpoints.hurry_all();
                    state.give_up_files();
                    continue;
                }
                FileWork::Look => continue,
                FileWork::Close => return,
            };
            if let Some(next) = ring.prepare(disk, source, || self.state().has_file()).await {
                let mut state = self.state();
                (state.next, state.needs_file) = (Some(next), false);
                state.checkpoints.is_short_of_files = false;
                state.wake_committer();
            }
        }
    }

    /// Where to get a file from, if one is needed and can be had. With no file in use and none to wait
    /// for, it sends the waiting members away.
    fn find_source(&self, ring: &Ring, now: Duration) -> Option<Source> {
        let mut state = self.state();
        let source = ring.source(now).filter(|_| state.needs_file);
        let is_waiting = state.needs_file && source.is_none();
        state.checkpoints.is_short_of_files = is_waiting && ring.can_be_freed(state.has_file());
        if is_waiting && !state.has_file() && !state.checkpoints.is_short_of_files {
            state.give_up_files();
            let waiting = std::mem::take(&mut state.ready);
            drop(state);
            waiting.iter().for_each(|member| member.evict(&ring.why_no_file()));
        }
        source
    }
}
