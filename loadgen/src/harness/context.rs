//! What the tasks on one client thread share during one round.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use super::meter::{Meter, Sample};
use super::timer::Timer;
use super::{Clock, Metric, Timing, interrupted};

/// Busy tasks on one thread all take a turn within about this long. It bounds how late an
/// acknowledgement is noticed, and costs one poll of the runtime's driver.
const ROTATION_NANOS: u64 = 20_000;
/// Below this, switching tasks would cost more than the work between switches.
const SHORTEST_TURN_NANOS: u64 = 4_000;
/// A sleeping task notices a stop within this long.
const LONGEST_SLEEP_NANOS: u64 = 50_000_000;
const PROGRESS_PERIOD_NANOS: u64 = 50_000_000;

/// What all threads of a phase share.
#[derive(Default)]
pub struct Shared {
    pub failed: AtomicBool,
    /// Records so far, a little out of date.
    pub progress: AtomicU64,
}

pub struct Context {
    pub clock: Clock,
    /// The clock's reading when the warm-up ends.
    pub measure_from: u64,
    /// How long a task may run before it yields. The engine's fast paths never yield for it.
    pub turn_nanos: u64,
    pub(super) timer: Timer,
    pub(super) shared: Arc<Shared>,
    meters: RefCell<[Meter; Metric::COUNT]>,
    samples: mpsc::Sender<(Metric, Sample)>,
    unpublished_records: Cell<u64>,
    publish_at: Cell<u64>,
}

impl Context {
    pub(super) fn new(
        clock: Clock,
        timing: Timing,
        tasks: usize,

        shared: Arc<Shared>,
        samples: mpsc::Sender<(Metric, Sample)>,
    ) -> Self {
        let meter = |_| Meter::new(timing.warmup_nanos, timing.interval_nanos);
        Self {
            clock,
            measure_from: timing.warmup_nanos,
            turn_nanos: (ROTATION_NANOS / tasks.max(1) as u64).max(SHORTEST_TURN_NANOS),
            timer: Timer::new(clock, timing.pace_spin_nanos),
            shared,
            meters: RefCell::new(std::array::from_fn(meter)),
            samples,
            unpublished_records: Cell::new(0),
            publish_at: Cell::new(0),
        }
    }

    /// True after a signal, or once any task has failed.
    #[inline]
    pub fn stopped(&self) -> bool {
        interrupted() || self.shared.failed.load(Ordering::Relaxed)
    }

    /// Returns the clock's reading at `due`, or sooner if the run is stopped or `give_up` says so.
    pub async fn wait_until(&self, due: u64, give_up: impl Fn() -> bool) -> u64 {
        loop {
            let now = self.clock.now();
            if now >= due || self.stopped() || give_up() {
                return now;
            }
            self.timer.sleep_until(due.min(now + LONGEST_SLEEP_NANOS)).await;
        }
    }

    /// Notes a call, unless it began during the warm-up.
    #[inline]
    pub fn record(&self, metric: Metric, began: u64, ended: u64, records: u64) {
        self.record_alike(metric, began, ended, 1, records);
    }

    /// Notes `calls` that began and ended together and had `records` between them.
    #[inline]
    pub fn record_alike(&self, metric: Metric, began: u64, ended: u64, calls: u64, records: u64) {
        if began < self.measure_from {
            return;
        }
        let latency = ended.saturating_sub(began);
        let finished =
            self.meters.borrow_mut()[metric as usize].record(ended, latency, calls, records);
        self.hand_over(metric, finished);
    }

    /// Counts records towards the progress line.
    #[inline]
    pub fn show_progress(&self, now: u64, records: u64) {
        if now < self.measure_from {
            return;
        }
        self.unpublished_records.set(self.unpublished_records.get() + records);
        if now >= self.publish_at.get() {
            self.publish_at.set(now + PROGRESS_PERIOD_NANOS);
            self.publish_progress();
        }
    }

    /// Counts the time until now towards `metric`, though no call ends now.
    pub fn extend(&self, metric: Metric) {
        let finished = self.meters.borrow_mut()[metric as usize].advance(self.clock.now());
        self.hand_over(metric, finished);
    }

    pub(super) fn finish(&self) {
        self.publish_progress();
        for metric in Metric::ALL {
            self.hand_over(metric, self.meters.borrow_mut()[metric as usize].take());
        }
    }

    fn publish_progress(&self) {
        self.shared.progress.fetch_add(self.unpublished_records.take(), Ordering::Relaxed);
    }

    #[inline]
    fn hand_over(&self, metric: Metric, sample: Option<Sample>) {
        if let Some(sample) = sample {
            // The phase listens until every context is gone.
            let _ = self.samples.send((metric, sample));
        }
    }
}
