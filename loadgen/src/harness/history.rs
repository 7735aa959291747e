//! What is kept of how one row went over time, in the same memory however long the run.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Sample;

const MOST_POINTS: usize = 256;
pub const STALLS_KEPT: usize = 5;

/// A stretch of the run. Where stretches were joined, each latency is the worst of theirs.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Point {
    pub start_seconds: f64,
    pub seconds: f64,
    pub records: u64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub max_us: f64,
}

impl Point {
    /// `time` is in nanoseconds since the warm-up ended.
    pub fn new(time: &Range<u64>, sample: &Sample) -> Self {
        let at = |percentile| sample.latencies.value_at_percentile(percentile) as f64 / 1e3;
        let [p50_us, p99_us] =
            if sample.latencies.is_empty() { [0.0; 2] } else { [50.0, 99.0].map(at) };
        Self {
            start_seconds: time.start as f64 / 1e9,
            seconds: (time.end - time.start) as f64 / 1e9,
            records: sample.work.records,
            p50_us,
            p99_us,
            max_us: sample.latencies.max() as f64 / 1e3,
        }
    }

    fn join(self, later: Self) -> Self {
        Self {
            start_seconds: self.start_seconds,
            seconds: self.seconds + later.seconds,
            records: self.records + later.records,
            p50_us: self.p50_us.max(later.p50_us),
            p99_us: self.p99_us.max(later.p99_us),
            max_us: self.max_us.max(later.max_us),
        }
    }
}

/// A call that was the slowest of its time.
#[derive(Clone, Deserialize, Serialize)]
pub struct Stall {
    /// When the call began, from the end of the warm-up.
    pub at_seconds: f64,
    pub latency_us: f64,
    /// What else went on during the call.
    pub coincided: Vec<String>,
    /// Which of several rounds had the stall, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<usize>,
}

#[derive(Default)]
pub struct History {
    pub timeline: Vec<Point>,
    /// How often the timeline's points have been joined in pairs.
    halvings: u32,
    points_added: u64,
    /// Longest first, each with its time. No two overlap.
    stalls: Vec<(Range<u64>, Stall)>,
}

impl History {
    pub fn add_point(&mut self, point: Point) {
        if self.points_added == (MOST_POINTS as u64) << self.halvings {
            self.timeline = self.timeline.chunks(2).map(|pair| pair[0].join(pair[1])).collect();
            self.halvings += 1;
        }
        match self.timeline.last_mut() {
            Some(last) if !self.points_added.is_multiple_of(1 << self.halvings) => {
                *last = last.join(point);
            }
            _ => self.timeline.push(point),
        }
        self.points_added += 1;
    }

    /// Keeps `call` if it is among the longest. Calls that overlap were held up by one stall.
    pub fn offer_stall(&mut self, call: Range<u64>, explain: impl FnOnce() -> Vec<String>) {
        let length = |time: &Range<u64>| time.end - time.start;
        let overlaps = |time: &Range<u64>| time.start < call.end && call.start < time.end;
        let rank = self.stalls.partition_point(|(time, _)| length(time) >= length(&call));
        let is_known = self.stalls[..rank].iter().any(|(time, _)| overlaps(time));
        if call.is_empty() || rank == STALLS_KEPT || is_known {
            return;
        }
        self.stalls.retain(|(time, _)| !overlaps(time));
        let (at_seconds, latency_us) = (call.start as f64 / 1e9, length(&call) as f64 / 1e3);
        let stall = Stall { at_seconds, latency_us, coincided: explain(), round: None };
        self.stalls.insert(rank, (call, stall));
        self.stalls.truncate(STALLS_KEPT);
    }

    pub fn stalls(&self) -> Vec<Stall> {
        self.stalls.iter().map(|(_, stall)| stall.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_timeline_stays_short_and_keeps_every_record_and_the_worst_latency() {
        let mut history = History::default();
        for second in 0..36_000 {
            let (start_seconds, latency) =
                (f64::from(second), if second == 777 { 9.0 } else { 1.0 });
            let (p50_us, p99_us, max_us) = (1.0, latency, latency);
            history.add_point(Point {
                start_seconds,
                seconds: 1.0,
                records: 3,
                p50_us,
                p99_us,
                max_us,
            });
        }
        let points = &history.timeline;
        assert!((MOST_POINTS / 2..=MOST_POINTS).contains(&points.len()));
        assert!(points.windows(2).all(|it| it[0].start_seconds + 256.0 == it[1].start_seconds));
        assert_eq!(points.iter().map(|point| point.records).sum::<u64>(), 108_000);
        let worst = points.iter().filter(|point| point.p99_us == 9.0 && point.max_us == 9.0);
        assert_eq!(Vec::from_iter(worst.map(|point| point.start_seconds)), [768.0]);
    }

    #[test]
    fn the_longest_stalls_are_kept_and_one_stall_counts_once() {
        let mut history = History::default();
        let calls = [0..10, 5..35, 30..40, 50..51, 60..62, 70..73, 80..84, 90..95, 99..100];
        for call in calls {
            history.offer_stall(call.clone(), || vec![call.start.to_string()]);
        }
        let starts = history.stalls().into_iter().flat_map(|stall| stall.coincided);
        assert_eq!(Vec::from_iter(starts), ["5", "90", "80", "70", "60"]);
    }
}
