//! How long callers take to learn of their acknowledgements. Callers' own threads measure that, so
//! only a sample of their waits is timed.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::counters::StageTimings;
use crate::io::Host;
use crate::sync::unpoisoned;
use crate::units::Offset;

/// Of each thread's waits, the first is timed, and then one in this many. The number is odd so that
/// tasks which take turns are all sampled in time.
const WAITS_PER_SAMPLE: u32 = 7;

/// Whether to time the wait that this thread is starting.
pub(crate) fn samples_wait() -> bool {
    thread_local!(static WAITS: Cell<u32> = const { Cell::new(0) });
    WAITS.replace((WAITS.get() + 1) % WAITS_PER_SAMPLE) == 0
}

/// One shard's samples.
pub(crate) struct WakeTimes {
    host: Arc<dyn Host>,
    timings: Mutex<StageTimings>,
}

impl WakeTimes {
    pub fn new(host: Arc<dyn Host>) -> Arc<Self> {
        Arc::new(Self { host, timings: Mutex::default() })
    }

    /// Notes that a caller has just learnt of an acknowledgement.
    pub fn record(&self, acknowledged: Duration) {
        let took = self.host.now().saturating_sub(acknowledged);
        unpoisoned(self.timings.lock()).record(took, 1);
    }

    pub fn timings(&self) -> StageTimings {
        unpoisoned(self.timings.lock()).clone()
    }
}

/// Times one wait of a partition at a time. The partition's latest acknowledgement would not do as the
/// start, since it would hide exactly those callers that are slow.
pub(crate) struct WakeProbe {
    times: Arc<WakeTimes>,
    /// The end that is awaited, and when the log reached that end.
    wait: Mutex<Option<(Offset, Option<Duration>)>>,
}

impl WakeProbe {
    pub fn new(times: &Arc<WakeTimes>) -> Self {
        Self { times: Arc::clone(times), wait: Mutex::new(None) }
    }

    pub fn times(&self) -> &Arc<WakeTimes> {
        &self.times
    }

    /// Whether the wait for `end` is timed. If so, `finish` or `abandon` must follow.
    pub fn begin(&self, end: Offset) -> bool {
        samples_wait() && {
            let mut wait = unpoisoned(self.wait.lock());
            let is_free = wait.is_none();
            wait.get_or_insert((end, None));
            is_free
        }
    }

    /// The log's end is about to move to `end`.
    pub fn note_acknowledged(&self, end: Offset, now: Duration) {
        if let Some((awaited, reached)) = &mut *unpoisoned(self.wait.lock())
            && *awaited <= end
        {
            reached.get_or_insert(now);
        }
    }

    pub fn finish(&self) {
        let wait = unpoisoned(self.wait.lock()).take();
        if let Some((_, Some(acknowledged))) = wait {
            self.times.record(acknowledged);
        }
    }

    pub fn abandon(&self) {
        *unpoisoned(self.wait.lock()) = None;
    }
}
