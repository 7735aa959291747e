//! When things that can hold up a call went on: the engine's background work, which `tracing` spans
//! mark, and the host's interference. All times are monotonic nanoseconds.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::span::{Attributes, Id};
use tracing::{Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::clock::monotonic;

/// A stall is explained within a second or so of its end, so older periods are not needed.
const PERIODS_KEPT: usize = 4096;

static ACTIVITIES: Mutex<BTreeMap<&'static str, Activity>> = Mutex::new(BTreeMap::new());

/// One kind of activity. Instances that overlap make one period.
#[derive(Default)]
struct Activity {
    running: usize,
    running_since: u64,
    periods: VecDeque<Range<u64>>,
    total_nanos: u64,
}

impl Activity {
    fn begin(&mut self, now: u64) {
        if self.running == 0 {
            self.running_since = now;
        }
        self.running += 1;
    }

    fn end(&mut self, now: u64) {
        self.running -= 1;
        if self.running == 0 {
            self.add(self.running_since..now, u64::MAX);
        }
    }

    fn add(&mut self, period: Range<u64>, most_nanos: u64) {
        if self.periods.len() == PERIODS_KEPT {
            self.periods.pop_front();
        }
        self.total_nanos += period.end.saturating_sub(period.start).min(most_nanos);
        self.periods.push_back(period);
    }

    fn overlaps(&self, time: &Range<u64>) -> bool {
        let first = self.periods.partition_point(|period| period.end <= time.start);
        self.periods.get(first).is_some_and(|period| period.start < time.end)
            || self.running > 0 && self.running_since < time.end
    }

    fn nanos_until(&self, now: u64) -> u64 {
        self.total_nanos + if self.running > 0 { now.saturating_sub(self.running_since) } else { 0 }
    }
}

fn activities() -> MutexGuard<'static, BTreeMap<&'static str, Activity>> {
    ACTIVITIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Notes something that took `nanos` somewhere within `period`.
pub(super) fn note(kind: &'static str, period: Range<u64>, nanos: u64) {
    activities().entry(kind).or_default().add(period, nanos);
}

/// The kinds that went on at some point of `time`.
pub(super) fn during(time: &Range<u64>) -> Vec<String> {
    activities().iter().filter(|(_, it)| it.overlaps(time)).map(|(&kind, _)| kind.into()).collect()
}

/// For how long each kind has gone on since the program began.
pub(super) fn totals() -> BTreeMap<&'static str, u64> {
    let now = monotonic();
    activities().iter().map(|(&kind, activity)| (kind, activity.nanos_until(now))).collect()
}

/// Notes the engine's spans.
pub fn span_layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    let is_wanted = |it: &Metadata<'_>| it.is_span() && it.target().starts_with("uringlog::");
    SpanLayer.with_filter(filter_fn(is_wanted))
}

struct SpanLayer;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanLayer {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        activities().entry(span.metadata().name()).or_default().begin(monotonic());
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(span) = context.metadata(&id) {
            activities().entry(span.name()).or_default().end(monotonic());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_overlaps_a_stall_coincides_with_it() {
        let mut activity = Activity::default();
        activity.begin(10);
        activity.begin(15);
        activity.end(18);
        activity.end(20);
        activity.begin(50);
        let coincides = [0..10, 5..11, 18..19, 20..50, 40..51].map(|it| activity.overlaps(&it));
        assert_eq!(coincides, [false, true, true, false, true]);
        assert_eq!(activity.nanos_until(55), 15);
    }

    #[test]
    fn old_periods_are_forgotten_but_still_counted() {
        let mut activity = Activity::default();
        for start in (0..100_000).step_by(2) {
            activity.begin(start);
            activity.end(start + 1);
        }
        assert_eq!((activity.periods.len(), activity.nanos_until(0)), (PERIODS_KEPT, 50_000));
    }
}
