//! A client thread's precise timer. Tokio's own ticks once a millisecond, which is several durable
//! appends, so this one sleeps on a `timerfd` and spins through the last stretch.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::future::select;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::yield_now;

use super::Clock;

pub struct Timer {
    clock: Clock,
    spin_nanos: u64,
    /// By the time to wake at, then by a serial number.
    sleepers: RefCell<BTreeMap<(u64, u64), Waker>>,
    next_serial: Cell<u64>,
    new_earliest: Notify,
}

impl Timer {
    pub fn new(clock: Clock, spin_nanos: u64) -> Self {
        Self {
            clock,
            spin_nanos,
            sleepers: RefCell::default(),
            next_serial: Cell::new(0),
            new_earliest: Notify::new(),
        }
    }

    /// Needs [`Self::drive`] to be running on the same thread.
    pub async fn sleep_until(&self, time: u64) {
        let key = (time, self.next_serial.replace(self.next_serial.get() + 1));
        poll_fn(|cx| {
            let mut sleepers = self.sleepers.borrow_mut();
            if self.clock.now() >= time {
                sleepers.remove(&key);
                return Poll::Ready(());
            }
            let is_new = sleepers.insert(key, cx.waker().clone()).is_none();
            if is_new && sleepers.first_key_value().is_some_and(|(first, _)| *first == key) {
                self.new_earliest.notify_one();
            }
            Poll::Pending
        })
        .await;
    }

    /// Wakes sleepers as their times come. Never returns.
    pub async fn drive(&self) {
        let alarm = new_alarm().ok();
        loop {
            match self.wake_due() {
                None => self.new_earliest.notified().await,
                // Yielding lets other tasks run and acknowledgements be timed meanwhile.
                Some(left) if left <= self.spin_nanos => yield_now().await,
                Some(left) => {
                    let rung =
                        pin!(sleep(alarm.as_ref(), Duration::from_nanos(left - self.spin_nanos)));
                    select(rung, pin!(self.new_earliest.notified())).await;
                }
            }
        }
    }

    /// Returns how long the next sleeper has left.
    fn wake_due(&self) -> Option<u64> {
        let now = self.clock.now();
        let mut sleepers = self.sleepers.borrow_mut();
        loop {
            let first = sleepers.first_entry()?;
            match first.key().0 {
                time if time > now => return Some(time - now),
                _ => first.remove().wake(),
            }
        }
    }
}

/// Without a working alarm this falls back on Tokio's timer, and the report shows the lateness.
async fn sleep(alarm: Option<&AsyncFd<OwnedFd>>, duration: Duration) {
    let precisely = async |alarm: &AsyncFd<OwnedFd>| {
        let it_value = duration.try_into().map_err(io::Error::other)?;
        let once = Itimerspec { it_value, it_interval: Timespec::default() };
        // Setting the alarm clears its count, so it never needs reading.
        timerfd_settime(alarm.get_ref(), TimerfdTimerFlags::empty(), &once)?;
        alarm.readable().await.map(|mut ready| ready.clear_ready())
    };
    match alarm {
        Some(alarm) if precisely(alarm).await.is_ok() => {}
        _ => tokio::time::sleep(duration).await,
    }
}

#[allow(unsafe_code)]
fn new_alarm() -> io::Result<AsyncFd<OwnedFd>> {
    let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
    let alarm = timerfd_create(TimerfdClockId::Monotonic, flags)?;
    // SAFETY: the `AsyncFd` owns the descriptor, and nothing replaces or closes it meanwhile.
    Ok(unsafe { AsyncFd::register_with_interest(alarm, Interest::READABLE) }?)
}
