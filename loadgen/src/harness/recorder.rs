//! What one client thread has measured lately. The thread adds to its [`Recorder`], and the main thread
//! empties that on time, even while the client is stuck in a call.

use std::ops::{AddAssign, Range};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Latencies in nanoseconds.
pub type Latencies = Histogram<u64>;

const LONGEST_LATENCY_NANOS: u64 = 3_600_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    /// From a call to its acknowledgement.
    Append,
    /// From an append's call until a tailing reader has the record.
    Delivery,
    /// The same for a member of a consumer group.
    Group,
    /// The same for a reader in another process.
    Follower,
    /// One seek, or one batch of a replay.
    Read,
    /// How long after it was due and free to go the generator made a paced append.
    AppendLateness,
    /// The same for a paced seek.
    ReadLateness,
}

impl Metric {
    const COUNT: usize = Self::ReadLateness as usize + 1;
}

/// What some calls did.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Work {
    pub calls: u64,
    pub records: u64,
    /// Of values.
    pub bytes: u64,
}

impl Work {
    #[inline]
    pub fn call(records: u64, bytes: u64) -> Self {
        Self { calls: 1, records, bytes }
    }
}

impl AddAssign for Work {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

/// One metric over a stretch of time. It serialises compactly, for a follower to send.
#[derive(Clone, Deserialize, Serialize)]
pub struct Sample {
    #[serde(with = "buckets")]
    pub latencies: Latencies,
    pub work: Work,
    /// Records that a reader never saw, because retention or compaction had deleted them.
    pub skipped: u64,
    /// The clock's readings at the start and end of the slowest call.
    pub slowest: Range<u64>,
    /// Its readings at the latest start, and the latest end, of any call.
    pub last_call: [u64; 2],
    /// The clock's reading when the last work ended.
    pub ended: u64,
}

impl Default for Sample {
    fn default() -> Self {
        let latencies = Histogram::new_with_max(LONGEST_LATENCY_NANOS, 3)
            .expect("the bounds are valid constants");
        Self {
            latencies,
            work: Work::default(),
            skipped: 0,
            slowest: 0..0,
            last_call: [0; 2],
            ended: 0,
        }
    }
}

impl Sample {
    /// Notes calls that began and ended together.
    #[inline]
    pub fn record(&mut self, began: u64, ended: u64, work: Work) {
        let ended = ended.max(began);
        self.latencies.saturating_record_n(ended - began, work.calls);
        self.note(work, began..ended, [began, ended], ended);
    }

    pub fn add(&mut self, other: &Self) {
        if !other.latencies.is_empty() {
            self.latencies += &other.latencies;
        }
        self.skipped += other.skipped;
        self.note(other.work, other.slowest.clone(), other.last_call, other.ended);
    }

    #[inline]
    fn note(&mut self, work: Work, slowest: Range<u64>, last_call: [u64; 2], ended: u64) {
        self.last_call = [0, 1].map(|side| self.last_call[side].max(last_call[side]));
        self.work += work;
        self.ended = self.ended.max(ended);
        if slowest.end - slowest.start > self.slowest.end - self.slowest.start {
            self.slowest = slowest;
        }
    }

    pub fn clear(&mut self) {
        if !self.latencies.is_empty() {
            self.latencies.reset();
        }
        (self.work, self.skipped, self.slowest, self.ended) = (Work::default(), 0, 0..0, 0);
        self.last_call = [0; 2];
    }
}

mod buckets {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Latencies, Sample};

    pub fn serialize<S: Serializer>(latencies: &Latencies, out: S) -> Result<S::Ok, S::Error> {
        let buckets = latencies.iter_recorded();
        out.collect_seq(buckets.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Latencies, D::Error> {
        let mut latencies = Sample::default().latencies;
        for (value, count) in Vec::deserialize(input)? {
            latencies.saturating_record_n(value, count);
        }
        Ok(latencies)
    }
}

#[derive(Default)]
pub struct Recorder(Mutex<[Option<Sample>; Metric::COUNT]>);

impl Recorder {
    #[inline]
    fn samples(&self) -> MutexGuard<'_, [Option<Sample>; Metric::COUNT]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn update(&self, metric: Metric, change: impl FnOnce(&mut Sample)) {
        change(self.samples()[metric as usize].get_or_insert_with(Sample::default));
    }

    pub fn records(&self, metric: Metric) -> u64 {
        self.samples()[metric as usize].as_ref().map_or(0, |sample| sample.work.records)
    }

    /// Adds what has been recorded to `total`. The client gets `spare`, which must be clear, so the
    /// client is held up only for an exchange of pointers.
    pub fn drain(&self, metric: Metric, spare: &mut Sample, total: &mut Sample) {
        if let Some(sample) = &mut self.samples()[metric as usize] {
            std::mem::swap(sample, spare);
        }
        total.add(spare);
        spare.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_merge_and_each_call_is_drained_once() {
        let recorders = [Recorder::default(), Recorder::default()];
        recorders[0].update(Metric::Read, |sample| sample.record(100, 109, Work::call(2, 20)));
        recorders[1].update(Metric::Read, |sample| sample.record(50, 90, Work::call(1, 10)));
        recorders[1].update(Metric::Append, |sample| sample.record(0, 500, Work::call(1, 10)));
        let (mut spare, mut total) = (Sample::default(), Sample::default());
        for recorder in recorders.iter().cycle().take(4) {
            recorder.drain(Metric::Read, &mut spare, &mut total);
        }
        let total: Sample = serde_json::from_value(serde_json::json!(total)).unwrap();
        assert_eq!((total.latencies.len(), total.latencies.max()), (2, 40));
        assert_eq!((total.work.records, total.work.bytes), (3, 30));
        assert_eq!((total.slowest, total.ended), (50..90, 109));
    }
}
