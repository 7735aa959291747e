//! One timed stretch of a run, made of one or more rounds. The clock stands still between rounds.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Error, anyhow};
use futures_util::FutureExt;
use uringlog::{Engine, Stats};

use super::interference::Interference;
use super::monitor::Monitor;
use super::task::{Outcome, prepare_thread, run_together};
use super::{
    Clients, Clock, Context, Goal, Metric, Recorder, Sample, Series, Task, Timing, interrupted,
};
use crate::host;

/// Lets the client threads wake and spawn their tasks before the clock runs.
const HEAD_START: Duration = Duration::from_micros(300);
const HEAD_START_PER_THREAD: Duration = Duration::from_micros(30);
/// Also how closely steal and throttling are placed in time.
const LOOK_PERIOD_NANOS: u64 = 100_000_000;

pub struct Phase {
    warmup_nanos: u64,
    pace_spin_nanos: u64,
    engine: Engine,
    stats_at_start: Stats,
    stats_after_warmup: Option<Stats>,
    monitor: Monitor,
    interference: Interference,
    lateness: [(Metric, Sample); 2],
    errors: Vec<Error>,
    cpu_time: Duration,
    client_cpu_time: Duration,
    elapsed: u64,
    failed: Arc<AtomicBool>,
}

/// What a phase found.
pub struct Findings {
    pub warmup_nanos: u64,
    /// In the order of the phase's rows.
    pub series: Vec<Series>,
    pub append_lateness: Sample,
    pub read_lateness: Sample,
    /// The share of the time for which each activity went on.
    pub activity: BTreeMap<String, f64>,
    pub engine_with_warmup: Stats,
    pub engine: Stats,
    /// Of the whole process while the clock ran, warm-up included.
    pub cpu_time: Duration,
    /// The client threads' part of `cpu_time`.
    pub client_cpu_time: Duration,
    pub errors: Vec<Error>,
}

impl Phase {
    /// `rows` names the metrics to report. The first is the one that `goal` counts.
    pub fn new(rows: &[(&str, Metric)], goal: Goal, timing: Timing, engine: &Engine) -> Self {
        let stats_at_start = engine.stats();
        Self {
            warmup_nanos: timing.warmup_nanos,
            pace_spin_nanos: timing.pace_spin_nanos,
            engine: engine.clone(),
            stats_after_warmup: (timing.warmup_nanos == 0).then(|| stats_at_start.clone()),
            stats_at_start,
            monitor: Monitor::new(rows, goal, timing),
            interference: Interference::new(),
            lateness: [Metric::AppendLateness, Metric::ReadLateness]
                .map(|it| (it, Sample::default())),
            errors: Vec::new(),
            cpu_time: Duration::ZERO,
            client_cpu_time: Duration::ZERO,
            elapsed: 0,
            failed: Arc::default(),
        }
    }

    /// Shows what is being done off the clock.
    pub fn say(&self, message: &'static str) {
        self.monitor.progress.say(message);
    }

    pub fn stopped(&self) -> bool {
        interrupted() || !self.errors.is_empty()
    }

    /// Ends the phase, which clears its progress line.
    pub fn finish(mut self) -> Findings {
        self.errors
            .extend(self.monitor.finish(self.elapsed.saturating_sub(self.warmup_nanos)).err());
        let (stats, [(_, append_lateness), (_, read_lateness)]) =
            (self.engine.stats(), self.lateness);
        Findings {
            warmup_nanos: self.warmup_nanos,
            activity: self.monitor.activity_shares(),
            series: self.monitor.series,
            append_lateness,
            read_lateness,
            engine_with_warmup: stats.since(&self.stats_at_start),
            engine: stats.since(self.stats_after_warmup.as_ref().unwrap_or(&stats)),
            cpu_time: self.cpu_time,
            client_cpu_time: self.client_cpu_time,
            errors: self.errors,
        }
    }

    /// Runs `tasks` to their end, and returns the results of those that did not fail.
    pub fn run_round<T: Send + 'static>(
        &mut self,
        clients: &Clients,
        tasks: Vec<Task<T>>,
    ) -> Vec<T> {
        let (mut unfinished, (sender, outcomes)) = (tasks.len(), mpsc::channel());
        let cpu_before = host::process_cpu_time();
        let (clock, recorders) = self.start(clients, tasks, sender);
        let outcomes = self.watch(clock, &recorders, &outcomes);
        self.cpu_time += host::process_cpu_time() - cpu_before;

        self.monitor.collect(clock, &recorders);
        let mut spare = Sample::default();
        for (metric, total) in &mut self.lateness {
            recorders.iter().for_each(|recorder| recorder.drain(*metric, &mut spare, total));
        }
        let mut values = Vec::new();
        for outcome in outcomes {
            self.elapsed = self.elapsed.max(outcome.ended);
            self.client_cpu_time += outcome.cpu_time;
            unfinished -= outcome.results.len();
            for result in outcome.results {
                match result {
                    Ok(value) => values.push(value),
                    Err(error) => self.errors.push(error),
                }
            }
        }
        if unfinished > 0 {
            self.errors.push(anyhow!("a client thread died"));
        }
        values
    }

    /// Hands the tasks to their threads. Gives the clock, and a recorder for each thread.
    fn start<T: Send + 'static>(
        &mut self,
        clients: &Clients,
        tasks: Vec<Task<T>>,
        outcomes: mpsc::Sender<Outcome<T>>,
    ) -> (Clock, Vec<Arc<Recorder>>) {
        let mut by_client: Vec<Vec<Task<T>>> = clients.setups.iter().map(|_| Vec::new()).collect();
        for task in tasks {
            by_client[task.placement % clients.count()].push(task);
        }
        let (mut recorders, mut jobs) = (Vec::new(), Vec::new());
        // Starting threads takes a while, so the clock is set afterwards.
        let clock = Arc::new(OnceLock::new());
        for (client, (tasks, setup)) in by_client.into_iter().zip(&clients.setups).enumerate() {
            let (alone, together): (Vec<_>, Vec<_>) =
                tasks.into_iter().partition(|it| it.has_own_thread);
            // Spinning would take time from the very threads being measured.
            let may_spin = !setup.shares_cpu && alone.len() + together.len().min(1) == 1;
            let spin_nanos = if may_spin { self.pace_spin_nanos } else { 0 };
            let mut new_context = || {
                let (recorder, clock) = (Arc::<Recorder>::default(), Arc::clone(&clock));
                let (failed, warmup) = (Arc::clone(&self.failed), self.warmup_nanos);
                recorders.push(Arc::clone(&recorder));
                move || Context {
                    spin_nanos,
                    failed,
                    ..Context::new(*clock.wait(), warmup, recorder)
                }
            };
            for task in alone {
                let (context, outcomes, cpu) = (new_context(), outcomes.clone(), setup.cpu);
                let spawned =
                    thread::Builder::new().name("client-blocking".into()).spawn(move || {
                        prepare_thread(cpu);
                        drop(outcomes.send(task.run_alone(context())));
                    });
                self.failed.fetch_or(spawned.is_err(), Ordering::Relaxed);
                self.errors.extend(spawned.context("cannot start a blocking thread").err());
            }
            if !together.is_empty() {
                let (context, outcomes) = (new_context(), outcomes.clone());
                jobs.push((client, move || {
                    run_together(context(), together)
                        .map(move |it| drop(outcomes.send(it)))
                        .boxed_local()
                }));
            }
        }
        let head_start = HEAD_START + HEAD_START_PER_THREAD * recorders.len() as u32;
        let clock = *clock.get_or_init(|| Clock::new(self.elapsed, head_start));
        jobs.into_iter().for_each(|(client, job)| clients.submit(client, Box::new(job)));
        (clock, recorders)
    }

    /// Returns once every thread has finished.
    fn watch<T>(
        &mut self,
        clock: Clock,
        recorders: &[Arc<Recorder>],
        outcomes: &mpsc::Receiver<Outcome<T>>,
    ) -> Vec<Outcome<T>> {
        let (mut finished, mut is_over) = (Vec::new(), false);
        loop {
            let now = clock.now();
            match now.checked_sub(self.warmup_nanos) {
                None => self.say("warming up"),
                Some(_) if !self.monitor.is_measuring() => {
                    self.stats_after_warmup.get_or_insert_with(|| self.engine.stats());
                    self.monitor.begin_measuring(clock);
                }
                Some(measured) if !is_over => {
                    let looked = self.monitor.look(measured, clock, recorders);
                    self.failed.fetch_or(looked.is_err(), Ordering::Relaxed);
                    self.errors.extend(looked.err());
                }
                Some(_) => {}
            }
            if is_over {
                return finished;
            }
            let due = self.monitor.next_due().clamp(now, now + LOOK_PERIOD_NANOS);
            is_over = loop {
                let left = Duration::from_nanos(due.saturating_sub(clock.now()));
                match outcomes.recv_timeout(left + clock.until_running()) {
                    Ok(outcome) => finished.push(outcome),
                    Err(ended) => break ended == RecvTimeoutError::Disconnected,
                }
            };
            self.interference.look(clock.to_monotonic(due));
        }
    }
}
