//! The progress line, which is drawn only when standard error is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::units;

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
}

impl Progress {
    pub fn new(title: &str, goal: Goal) -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:20}] {wide_msg}")
            .expect("the template is a valid constant")
            .progress_chars("=> ");
        let bar = ProgressBar::new(STEPS)
            .with_style(style)
            .with_prefix(title.to_owned())
            .with_finish(ProgressFinish::AndClear);
        Self { bar, goal }
    }

    pub fn say(&self, message: &'static str) {
        self.bar.set_message(message);
    }

    pub fn update(&self, measured: Duration, records: u64) {
        if self.bar.is_hidden() {
            return;
        }
        let by_records = self.goal.records.map_or(0.0, |goal| records as f64 / goal as f64);
        let by_time = self.goal.duration.map_or(0.0, |goal| measured.div_duration_f64(goal));
        self.bar.set_position((by_records.max(by_time).min(1.0) * STEPS as f64) as u64);
        let seconds = measured.as_secs_f64();
        self.bar.set_message(format!(
            "{seconds:.1} s, {} records, {}/s",
            units::count(records),
            units::count((records as f64 / seconds) as u64),
        ));
    }
}
