//! Ends the wait of a shard that has a ring, whether it waits in the ring or outside.
//!
//! The kernel counts a wait in the ring as iowait and as I/O pressure, even if all that is pending
//! is the poll of our eventfd. So a shard with no I/O in flight parks its thread instead.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

const QUIET: u8 = 0;
const PARKED: u8 = 1;
const SOUNDED: u8 = 2;

pub(super) struct Alarm {
    state: AtomicU8,
    thread: Thread,
    /// Polled by the ring.
    event: OwnedFd,
}

impl Alarm {
    /// For the calling thread.
    pub fn new() -> io::Result<Arc<Self>> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Self { state: AtomicU8::new(QUIET), thread: thread::current(), event }))
    }

    pub fn descriptor(&self) -> RawFd {
        self.event.as_raw_fd()
    }

    /// Resets the eventfd. The doorbell, not the count, says whether there is work.
    pub fn reset(&self) {
        let _ = rustix::io::read(&self.event, &mut [0; 8]);
    }

    /// Waits outside the ring, unless the alarm has sounded since this last returned.
    pub fn park(&self, timeout: Option<Duration>) {
        if self.state.swap(PARKED, Ordering::AcqRel) != SOUNDED {
            timeout.map_or_else(thread::park, thread::park_timeout);
        }
        // A swap, so that the work of whoever has just sounded the alarm is seen.
        self.state.swap(QUIET, Ordering::AcqRel);
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if self.state.swap(SOUNDED, Ordering::AcqRel) == PARKED {
            self.thread.unpark();
        } else {
            // It fails only when the counter is full, and then the alarm is sounding already.
            let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
        }
    }
}
