//! Progress on standard error: a bar on a terminal, and elsewhere a line for each interval.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Point;
use crate::units::{count, micros};

const STEPS: u64 = 1_000;

/// A phase ends when it reaches either.
#[derive(Clone, Copy)]
pub struct Goal {
    pub records: Option<u64>,
    pub duration: Option<Duration>,
}

pub struct Progress {
    bar: ProgressBar,
    goal: Goal,
    is_quiet: bool,
}

impl Progress {
    pub fn new(title: &str, goal: Goal, is_quiet: bool) -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:20}] {wide_msg}")
            .expect("the template is a valid constant")
            .progress_chars("=> ");
        let bar = if is_quiet { ProgressBar::hidden() } else { ProgressBar::new(STEPS) };
        let bar = bar
            .with_style(style)
            .with_prefix(title.to_owned())
            .with_finish(ProgressFinish::AndClear);
        Self { bar, goal, is_quiet }
    }

    pub fn say(&self, message: &'static str) {
        self.bar.set_message(message);
    }

    pub fn update(&self, measured: Duration, records: impl FnOnce() -> u64) {
        if self.bar.is_hidden() {
            return;
        }
        let records = records();
        let by_records = self.goal.records.map_or(0.0, |goal| records as f64 / goal as f64);
        let by_time = self.goal.duration.map_or(0.0, |goal| measured.div_duration_f64(goal));
        self.bar.set_position((by_records.max(by_time).min(1.0) * STEPS as f64) as u64);
        let seconds = measured.as_secs_f64();
        self.bar.set_message(format!(
            "{seconds:.1} s, {} records, {}/s",
            count(records),
            count((records as f64 / seconds) as u64),
        ));
    }

    pub fn prints_lines(&self) -> bool {
        !self.is_quiet && self.bar.is_hidden()
    }

    pub fn print_line(&self, row: &str, interval: &Point) {
        let at = |latency| if interval.records == 0 { "-".into() } else { micros(latency) };
        let line = format!(
            "{row:<16} {:>9.2} s {:>11} records/s  p50 {:>7}  p99 {:>7}  max {:>7}\n",
            interval.start_seconds + interval.seconds,
            count((interval.records as f64 / interval.seconds).round() as u64),
            at(interval.p50_us),
            at(interval.p99_us),
            at(interval.max_us),
        );
        // A closed standard error is no reason to end the run.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
