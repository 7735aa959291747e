//! Latency and record counts. A client thread fills a [`Meter`] without locks, and hands each
//! finished interval to the main thread, which adds it to a [`Tally`].

use std::collections::BTreeMap;

use anyhow::Result;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};

/// Latencies in nanoseconds.
pub type Latencies = Histogram<u64>;

const LONGEST_LATENCY_NANOS: u64 = 3_600_000_000_000;

pub fn new_latencies() -> Latencies {
    Histogram::new_with_max(LONGEST_LATENCY_NANOS, 3).expect("the bounds are valid constants")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    /// From a call to its acknowledgement.
    Append,
    /// From an append's call until a tailing reader has the record.
    Delivery,
    /// One seek, or one batch of a replay.
    Read,
    /// How long after it was due and free to go the generator made a paced append.
    AppendLateness,
    /// The same for a paced seek.
    ReadLateness,
}

impl Metric {
    pub const ALL: [Self; 5] =
        [Self::Append, Self::Delivery, Self::Read, Self::AppendLateness, Self::ReadLateness];
    pub const COUNT: usize = Self::ALL.len();
}

/// What one thread saw of one metric in one interval.
pub struct Sample {
    interval: u64,
    latencies: Latencies,
    records: u64,
    ended: u64,
}

pub struct Meter {
    measure_from: u64,
    interval_nanos: u64,
    interval_ends: u64,
    sample: Option<Sample>,
}

impl Meter {
    pub fn new(measure_from: u64, interval_nanos: u64) -> Self {
        Self { measure_from, interval_nanos, interval_ends: 0, sample: None }
    }

    /// Notes calls that ended at `now`. Returns the previous interval once it is over.
    #[inline]
    pub fn record(&mut self, now: u64, latency: u64, calls: u64, records: u64) -> Option<Sample> {
        let finished = self.advance(now);
        if let Some(sample) = &mut self.sample {
            sample.latencies.saturating_record_n(latency, calls);
            sample.records += records;
        }
        finished
    }

    /// Keeps the metric's clock running until `now`.
    #[inline]
    pub fn advance(&mut self, now: u64) -> Option<Sample> {
        match &mut self.sample {
            Some(sample) if now < self.interval_ends => {
                sample.ended = sample.ended.max(now);
                None
            }
            _ => self.begin_interval(now),
        }
    }

    #[cold]
    fn begin_interval(&mut self, now: u64) -> Option<Sample> {
        let interval = now.saturating_sub(self.measure_from) / self.interval_nanos;
        self.interval_ends = self.measure_from + (interval + 1) * self.interval_nanos;
        self.sample.replace(Sample { interval, latencies: new_latencies(), records: 0, ended: now })
    }

    pub fn take(&mut self) -> Option<Sample> {
        self.sample.take()
    }
}

/// One metric over all threads and intervals.
pub struct Tally {
    pub latencies: Latencies,
    pub records: u64,
    /// The clock's reading when the last work ended.
    pub ended: u64,
    /// Each interval's samples, encoded so that a long run stays small.
    intervals: BTreeMap<u64, Vec<u8>>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { latencies: new_latencies(), records: 0, ended: 0, intervals: BTreeMap::new() }
    }
}

impl Tally {
    pub fn add(&mut self, sample: &Sample, keep_interval: bool) -> Result<()> {
        self.latencies.add(&sample.latencies)?;
        self.records += sample.records;
        self.ended = self.ended.max(sample.ended);
        if keep_interval && !sample.latencies.is_empty() {
            let encoded = self.intervals.entry(sample.interval).or_default();
            V2Serializer::new().serialize(&sample.latencies, encoded)?;
        }
        Ok(())
    }

    /// The number and the latencies of each interval in which a call ended.
    pub fn intervals(&self) -> impl Iterator<Item = Result<(u64, Latencies)>> {
        self.intervals.iter().map(|(&interval, encoded)| {
            let mut merged = new_latencies();
            let mut rest = encoded.as_slice();
            while !rest.is_empty() {
                merged.add(Deserializer::new().deserialize::<u64, _>(&mut rest)?)?;
            }
            Ok((interval, merged))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_from_several_threads_merge_by_interval() {
        let mut tally = Tally::default();
        for ends in [[100, 1_099, 1_100], [500, 3_200, 3_300]] {
            let mut meter = Meter::new(100, 1_000);
            let mut samples: Vec<_> =
                ends.iter().flat_map(|&now| meter.record(now, 9, 1, 2)).collect();
            samples.extend(meter.take());
            samples.iter().for_each(|sample| tally.add(sample, true).unwrap());
        }
        let calls =
            tally.intervals().flatten().map(|(number, latencies)| (number, latencies.len()));
        assert_eq!(calls.collect::<Vec<_>>(), [(0, 3), (1, 1), (3, 2)]);
        assert_eq!((tally.records, tally.latencies.len(), tally.ended), (12, 6, 3_300));
    }
}
