//! The driver for hosts that forbid io_uring: every operation goes to a worker thread.

use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::root::Root;
use super::workers::Workers;
use crate::io::{Completion, Driver, File, Op};
use crate::sync::Doorbell;

/// This many writes and syncs can be in flight at once.
const MAX_WORKERS: usize = 32;

pub(crate) struct SyscallDriver {
    // Dropped first, so that the lock outlives every operation.
    workers: Workers,
    doorbell: Arc<Doorbell>,
    lock: Option<File>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl SyscallDriver {
    /// For use on the calling thread. Its workers run on `cpus`, or else where that thread does.
    pub fn new(root: Arc<Root>, cpus: Option<&[usize]>) -> Self {
        let doorbell = Arc::new(Doorbell::new(Waker::from(Arc::new(Unpark(thread::current())))));
        Self {
            workers: Workers::new(MAX_WORKERS, root, cpus, Arc::clone(&doorbell)),
            doorbell,
            lock: None,
        }
    }
}

impl Driver for SyscallDriver {
    fn submit(&mut self, token: usize, op: Op) {
        if let Op::Hold { lock } = &op {
            self.lock = Some(lock.clone());
            return self.workers.run_here(token, op);
        }
        self.workers.submit(token, op);
    }

    fn turn(&mut self, timeout: Option<Duration>, done: &mut Vec<Completion>) -> io::Result<()> {
        self.workers.collect(done);
        if done.is_empty() && timeout != Some(Duration::ZERO) {
            timeout.map_or_else(thread::park, thread::park_timeout);
            self.workers.collect(done);
        }
        Ok(())
    }

    fn doorbell(&self) -> &Arc<Doorbell> {
        &self.doorbell
    }
}
