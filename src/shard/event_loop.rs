//! The event loop, as a `step` that a thread or a test drives.
//!
//! Tasks run in the order they were woken, so the same completions give the same behaviour.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_channel::mpsc::UnboundedReceiver;
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use super::spin::Spin;
use crate::io::{Completion, Disk, Driver, Host, Job, Reactor, Remote};

pub(crate) struct Shard {
    // Dropped in this order: operations drain, then their tasks go, then the end is announced.
    driver: Box<dyn Driver>,
    tasks: FuturesUnordered<LocalBoxFuture<'static, ()>>,
    mailbox: Option<UnboundedReceiver<Job>>,
    reactor: Rc<Reactor>,
    disk: Disk,
    waker: Waker,
    completions: Vec<Completion>,
    spin: Spin,
    remote: AnnounceEnd,
}

struct AnnounceEnd(Arc<Remote>);

impl Drop for AnnounceEnd {
    fn drop(&mut self) {
        self.0.set_stopped();
    }
}

impl Shard {
    /// `spin` is the longest that the shard keeps looking for work before it sleeps.
    pub fn new(host: Arc<dyn Host>, driver: Box<dyn Driver>, spin: Duration) -> Self {
        let (remote, mailbox) = Remote::new();
        let reactor = Reactor::new(host);
        Self {
            waker: Waker::from(Arc::clone(driver.doorbell())),
            driver,
            tasks: FuturesUnordered::new(),
            mailbox: Some(mailbox),
            disk: Disk::new(Rc::clone(&reactor)),
            reactor,
            completions: Vec::new(),
            spin: Spin::new(spin),
            remote: AnnounceEnd(remote),
        }
    }

    pub fn remote(&self) -> &Arc<Remote> {
        &self.remote.0
    }

    /// Whether it has been stopped and has finished its tasks.
    pub fn is_finished(&self) -> bool {
        self.mailbox.is_none() && self.tasks.is_empty()
    }

    /// Runs the tasks that are ready, then waits until more may be.
    pub fn step(&mut self) -> io::Result<()> {
        let was_rung = self.driver.doorbell().answer();
        let mut cx = Context::from_waker(&self.waker);
        while let Some(mailbox) = &mut self.mailbox
            && let Poll::Ready(job) = mailbox.poll_next_unpin(&mut cx)
        {
            match job {
                Some(job) => self.tasks.push(job(self.disk.clone())),
                None => self.mailbox = None,
            }
        }
        while let Poll::Ready(Some(())) = self.tasks.poll_next_unpin(&mut cx) {}
        self.reactor.hand_over(&mut *self.driver);

        let now = self.reactor.host.now();
        self.reactor.fire_timers(now);

        let spinning = self.spin.goes_on(was_rung, self.reactor.is_idle(), now);
        let timeout = if !spinning && !self.is_finished() && self.driver.doorbell().fall_asleep() {
            self.reactor.next_deadline().map(|deadline| deadline.saturating_sub(now))
        } else {
            Some(Duration::ZERO)
        };
        self.driver.turn(timeout, &mut self.completions)?;

        // Otherwise waking our own tasks would sound the alarm, which is a system call.
        self.driver.doorbell().wake_quietly();
        self.completions.drain(..).for_each(|completion| self.reactor.complete(completion));
        Ok(())
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        if !self.is_finished() {
            self.remote.0.set_failed();
        }
    }
}
