//! What the tasks on one client thread share during one round.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::timer::Timer;
use super::{Clock, Deadline, Metric, Recorder, Work, interrupted};

/// Busy tasks on one thread all take a turn within about this long. It bounds how late an
/// acknowledgement is noticed, and costs one poll of the runtime's driver.
const ROTATION_NANOS: u64 = 20_000;
/// Below this, switching tasks would cost more than the work between switches.
const SHORTEST_TURN_NANOS: u64 = 4_000;
/// A sleeping task notices a stop within this long.
const LONGEST_SLEEP_NANOS: u64 = 50_000_000;

pub struct Context {
    pub clock: Clock,
    /// The clock's reading when the warm-up ends.
    pub measure_from: u64,
    /// How long a task may run before it yields. The engine's fast paths never yield for it.
    pub turn_nanos: u64,
    pub recorder: Arc<Recorder>,
    /// `None` on a thread with no runtime, whose one task may block it.
    pub(super) timer: Option<Timer>,
    /// How much of a wait for a due time is spun rather than slept.
    pub(super) spin_nanos: u64,
    /// Whether any task of the phase has failed.
    pub(super) failed: Arc<AtomicBool>,
}

impl Context {
    /// For a thread with no runtime.
    pub fn new(clock: Clock, measure_from: u64, recorder: Arc<Recorder>) -> Self {
        Self {
            clock,
            measure_from,
            turn_nanos: ROTATION_NANOS,
            recorder,
            timer: None,
            spin_nanos: 0,
            failed: Arc::default(),
        }
    }

    /// For a runtime that has this many `tasks`.
    pub(super) fn on_runtime(self, tasks: usize) -> Self {
        Self {
            turn_nanos: (ROTATION_NANOS / tasks.max(1) as u64).max(SHORTEST_TURN_NANOS),
            timer: Some(Timer::new(self.clock, self.spin_nanos)),
            ..self
        }
    }

    /// True after a signal, or once any task has failed.
    #[inline]
    pub fn stopped(&self) -> bool {
        interrupted() || self.failed.load(Ordering::Relaxed)
    }

    /// Returns the clock's reading at `due`, or sooner if the run is stopped or `give_up` says so.
    pub async fn wait_until(&self, due: u64, give_up: impl Fn() -> bool) -> u64 {
        loop {
            let now = self.clock.now();
            if now >= due || self.stopped() || give_up() {
                return now;
            }
            let left = (due - now).min(LONGEST_SLEEP_NANOS);
            match &self.timer {
                Some(timer) => timer.sleep_until(now + left).await,
                None if left <= self.spin_nanos => std::hint::spin_loop(),
                None => thread::sleep(Duration::from_nanos(left - self.spin_nanos)),
            }
        }
    }

    /// Lets a paced run last until `deadline`, though its last call was due earlier.
    pub async fn wait_out(&self, deadline: Deadline) {
        if let Some(end) = deadline.reading() {
            self.wait_until(end, || false).await;
        }
    }

    /// Notes calls that began and ended together, unless they began during the warm-up.
    #[inline]
    pub fn record(&self, metric: Metric, began: u64, ended: u64, work: Work) {
        if began >= self.measure_from {
            self.recorder.update(metric, |sample| sample.record(began, ended, work));
        }
    }

    /// Counts the time until now towards `metric`, though no call ends now, and the records that the
    /// reader has `skipped`.
    pub fn extend(&self, metric: Metric, skipped: u64) {
        let now = self.clock.now();
        self.recorder.update(metric, |sample| {
            sample.ended = sample.ended.max(now);
            sample.skipped += skipped;
        });
    }
}
