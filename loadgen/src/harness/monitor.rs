//! The main thread's work during a phase. At each *tick* it collects what the clients have recorded, and
//! at each *interval*, a whole number of ticks, it writes that to the `.hlog` and the progress lines.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::clock::monotonic;
use super::history::{History, Point};
use super::progress::Progress;
use super::{Clock, Goal, IntervalLog, Metric, Recorder, Sample, activity, nanos};

/// A tick takes a tenth of a millisecond from some CPU, which must stay out of p99.9.
const SHORTEST_TICK: Duration = Duration::from_millis(100);
const TICKS_IN_RUN: u32 = 30;
const TICK_IN_RUN_OF_UNKNOWN_LENGTH: Duration = Duration::from_millis(250);

/// How the phases of a run are timed and shown.
#[derive(Clone)]
pub struct Timing {
    pub warmup_nanos: u64,
    pub interval_nanos: u64,
    /// How much of a wait for a due time is spun rather than slept.
    pub pace_spin_nanos: u64,
    pub is_quiet: bool,
    pub log: Option<Rc<RefCell<IntervalLog>>>,
}

/// One row's figures so far.
pub struct Series {
    pub name: String,
    metric: Metric,
    tick: Sample,
    interval: Sample,
    pub total: Sample,
    pub history: History,
}

pub(super) struct Monitor {
    timing: Timing,
    pub series: Vec<Series>,
    pub progress: Progress,
    spare: Sample,
    ticks_per_interval: u64,
    /// These two count from the end of the warm-up.
    tick_began: u64,
    interval_began: u64,
    /// The monotonic time at which the warm-up ended, and each activity's total by then.
    began: Option<(u64, BTreeMap<&'static str, u64>)>,
}

impl Monitor {
    pub fn new(rows: &[(&str, Metric)], goal: Goal, timing: Timing) -> Self {
        let series = |&(name, metric): &(&str, Metric)| Series {
            name: name.into(),
            metric,
            tick: Sample::default(),
            interval: Sample::default(),
            total: Sample::default(),
            history: History::default(),
        };
        let tick = goal.duration.map_or(TICK_IN_RUN_OF_UNKNOWN_LENGTH, |run| run / TICKS_IN_RUN);
        Self {
            series: rows.iter().map(series).collect(),
            progress: Progress::new(rows[0].0, goal, timing.is_quiet),
            spare: Sample::default(),
            ticks_per_interval: (timing.interval_nanos / nanos(tick.max(SHORTEST_TICK))).max(1),
            tick_began: 0,
            interval_began: 0,
            began: None,
            timing,
        }
    }

    /// The end of the tick that is `ahead` of the one which holds `time`, or with 0 that tick's start.
    fn tick_boundary(&self, time: u64, ahead: u128) -> u64 {
        let (ticks, interval) =
            (self.ticks_per_interval as u128, self.timing.interval_nanos as u128);
        ((time as u128 * ticks / interval + ahead) * interval).div_ceil(ticks) as u64
    }

    /// The clock's reading at which `look` next has work.
    pub fn next_due(&self) -> u64 {
        let measured =
            if self.began.is_some() { self.tick_boundary(self.tick_began, 1) } else { 0 };
        self.timing.warmup_nanos + measured
    }

    pub fn begin_measuring(&mut self, clock: Clock) {
        self.began = Some((clock.to_monotonic(self.timing.warmup_nanos), activity::totals()));
    }

    pub fn is_measuring(&self) -> bool {
        self.began.is_some()
    }

    /// `measured` is the time since the warm-up ended.
    pub fn look(&mut self, measured: u64, clock: Clock, recorders: &[Arc<Recorder>]) -> Result<()> {
        let Series { metric, tick, total, .. } = &self.series[0];
        self.progress.update(Duration::from_nanos(measured), || {
            let unseen = recorders.iter().map(|recorder| recorder.records(*metric));
            total.work.records + tick.work.records + unseen.sum::<u64>()
        });
        let (ended, interval) = (self.tick_boundary(measured, 0), self.timing.interval_nanos);
        // A round resumes from when the last one's clients ended, which a late look may have passed.
        if ended <= self.tick_began {
            return Ok(());
        }
        self.collect(clock, recorders);
        self.end_tick(ended);
        if ended / interval > self.interval_began / interval {
            self.end_interval(true)
        } else {
            Ok(())
        }
    }

    pub fn collect(&mut self, clock: Clock, recorders: &[Arc<Recorder>]) {
        let warmup = self.timing.warmup_nanos;
        for Series { metric, tick, history, .. } in &mut self.series {
            recorders.iter().for_each(|recorder| recorder.drain(*metric, &mut self.spare, tick));
            let call = std::mem::take(&mut tick.slowest);
            let measured = call.start.saturating_sub(warmup)..call.end.saturating_sub(warmup);
            let time = clock.to_monotonic(call.start)..clock.to_monotonic(call.end);
            history.offer_stall(measured, || activity::during(&time));
        }
    }

    fn end_tick(&mut self, ended: u64) {
        let time = std::mem::replace(&mut self.tick_began, ended)..ended;
        for Series { tick, interval, total, history, .. } in &mut self.series {
            history.add_point(Point::new(&time, tick));
            if self.timing.log.is_some() || self.progress.prints_lines() {
                interval.add(tick);
            }
            total.add(tick);
            tick.clear();
        }
    }

    fn end_interval(&mut self, is_whole: bool) -> Result<()> {
        let time = std::mem::replace(&mut self.interval_began, self.tick_began)..self.tick_began;
        if is_whole && self.progress.prints_lines() {
            for Series { name, interval, .. } in &self.series {
                self.progress.print_line(name, &Point::new(&time, interval));
            }
        }
        let mut written = Ok(());
        if let (Some(log), Some((began, _))) = (&self.timing.log, &self.began) {
            let rows = self.series.iter().map(|it| (it.name.as_str(), &it.interval.latencies));
            written = log.borrow_mut().write(began + time.start..began + time.end, rows);
        }
        self.series.iter_mut().for_each(|series| series.interval.clear());
        written
    }

    /// Ends the last tick and interval, which are short.
    pub fn finish(&mut self, measured: u64) -> Result<()> {
        self.end_tick(measured.max(self.tick_began));
        let has_calls = self.series.iter().any(|series| !series.total.latencies.is_empty());
        if has_calls { self.end_interval(false) } else { Ok(()) }
    }

    /// The share of the time since the warm-up for which each activity went on.
    pub fn activity_shares(&self) -> BTreeMap<String, f64> {
        let Some((began, before)) = &self.began else { return BTreeMap::new() };
        let (totals, elapsed) = (activity::totals(), monotonic() - began);
        let share = |(kind, total): (&str, u64)| {
            let nanos = total - before.get(kind).unwrap_or(&0);
            (nanos > 0).then(|| (kind.into(), (nanos as f64 / elapsed as f64).min(1.0)))
        };
        totals.into_iter().filter_map(share).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_that_resumes_before_the_last_look_ends_no_tick() {
        const SECOND: u64 = 1_000_000_000;
        let timing = Timing {
            warmup_nanos: 0,
            interval_nanos: SECOND,
            pace_spin_nanos: 0,
            is_quiet: true,
            log: None,
        };
        let goal = Goal { records: None, duration: None };
        let mut monitor = Monitor::new(&[("append", Metric::Append)], goal, timing);
        let clock = Clock::new(0, Duration::ZERO);
        monitor.begin_measuring(clock);
        monitor.look(3 * SECOND, clock, &[]).unwrap();
        let due = monitor.next_due();
        assert!(due > 3 * SECOND);
        monitor.look(SECOND, clock, &[]).unwrap();
        assert_eq!(monitor.next_due(), due);
    }
}
