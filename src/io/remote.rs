//! Lets any thread have file work done on a shard.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_channel::{mpsc, oneshot};
use futures_util::future::LocalBoxFuture;

use super::{Disk, Process};
use crate::error::{Error, Result};
use crate::sync::Watermark;

/// Builds a task on the shard's thread, since tasks cannot cross threads.
pub(crate) type Job = Box<dyn FnOnce(Disk) -> LocalBoxFuture<'static, ()> + Send>;

pub(crate) struct Remote {
    /// Where the shard runs.
    pub process: Process,
    mailbox: mpsc::UnboundedSender<Job>,
    /// Closes when the shard has been asked to stop.
    running: Watermark,
    /// Closes when none of the shard's operations can touch the disk any more.
    alive: Watermark,
    failed: AtomicBool,
}

impl Remote {
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<Job>) {
        let (mailbox, jobs) = mpsc::unbounded();
        let (running, alive) = (Watermark::new(0), Watermark::new(0));
        let (process, failed) = (Process::current(), AtomicBool::new(false));
        (Arc::new(Self { process, mailbox, running, alive, failed }), jobs)
    }

    /// Runs `task` to its end, unless the shard has stopped.
    pub fn spawn<Task>(&self, task: impl FnOnce(Disk) -> Task + Send + 'static)
    where
        Task: Future<Output = ()> + 'static,
    {
        // A refused job is dropped, which is how its sender finds out.
        if self.process.is_current() {
            let _ = self.mailbox.unbounded_send(Box::new(|disk| Box::pin(task(disk))));
        }
    }

    /// Starts `work` at once. It runs to its end even if the returned future is dropped.
    pub fn run<T, Work, Start>(
        &self,
        work: Start,
    ) -> impl Future<Output = Result<T>> + Send + use<'_, T, Work, Start>
    where
        T: Send + 'static,
        Start: FnOnce(Disk) -> Work + Send + 'static,
        Work: Future<Output = Result<T>> + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.spawn(async move |disk| drop(sender.send(work(disk).await)));
        self.receive(receiver)
    }

    /// Waits for what a task on this shard will send.
    pub async fn receive<T>(&self, receiver: oneshot::Receiver<Result<T>>) -> Result<T> {
        self.process.check()?;
        receiver.await.unwrap_or_else(|_| Err(self.why_gone()))
    }

    /// Why work sent here was dropped.
    pub fn why_gone(&self) -> Error {
        // A panic drops its own task before the shard can be marked as failed.
        if self.mailbox.is_closed() && !self.has_failed() {
            Error::Closed
        } else {
            Error::ShardFailed
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    /// Refuses new work. The shard ends once the tasks that it has are finished.
    pub fn stop(&self) {
        self.mailbox.close_channel();
        self.running.close();
    }

    pub fn is_stopping(&self) -> bool {
        self.mailbox.is_closed()
    }

    /// Resolves once `stop` has been called.
    pub async fn stopping(&self) {
        let _closed = self.running.reach(1).await;
    }

    pub async fn stopped(&self) {
        let _closed = self.alive.reach(1).await;
    }

    pub fn set_failed(&self) {
        self.failed.store(true, Ordering::Release);
    }

    pub fn set_stopped(&self) {
        self.alive.close();
    }
}
