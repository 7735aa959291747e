//! One timed stretch of a run, made of one or more rounds. The clock stands still between rounds.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, select};
use tokio::task::spawn_local;

use super::context::Shared;
use super::meter::Sample;
use super::progress::Progress;
use super::{Clients, Clock, Context, Goal, Metric, Tally, interrupted};
use crate::host;

/// Lets the client threads wake and spawn their tasks before the clock runs.
const HEAD_START: Duration = Duration::from_micros(300);
const REDRAW_PERIOD: Duration = Duration::from_millis(200);

type Start<T> = Box<dyn FnOnce(Rc<Context>) -> LocalBoxFuture<'static, Result<T>> + Send>;

pub struct Task<T> {
    placement: usize,
    start: Start<T>,
}

impl<T> Task<T> {
    /// Tasks with the same `placement` run on the same thread.
    pub fn new<F>(placement: usize, start: impl FnOnce(Rc<Context>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T>> + 'static,
    {
        Self { placement, start: Box::new(|context| start(context).boxed_local()) }
    }
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub warmup_nanos: u64,
    pub interval_nanos: u64,
    pub keep_intervals: bool,
    /// How much of a wait for a due time is spun rather than slept.
    pub pace_spin_nanos: u64,
}

pub struct Phase {
    pub timing: Timing,
    pub began: SystemTime,
    pub errors: Vec<anyhow::Error>,
    /// Of the whole process while the clock ran, warm-up included.
    pub cpu_time: Duration,
    /// The client threads' part of `cpu_time`.
    pub client_cpu_time: Duration,
    tallies: [Tally; Metric::COUNT],
    elapsed: u64,
    shared: Arc<Shared>,
    progress: Progress,
}

/// How a round went on one thread.
struct Outcome<T> {
    results: Vec<Result<T>>,
    ended: u64,
    cpu_time: Duration,
}

impl Phase {
    pub fn new(title: &str, goal: Goal, timing: Timing) -> Self {
        Self {
            timing,
            began: SystemTime::now(),
            errors: Vec::new(),
            cpu_time: Duration::ZERO,
            client_cpu_time: Duration::ZERO,
            tallies: Default::default(),
            elapsed: 0,
            shared: Arc::default(),
            progress: Progress::new(title, goal),
        }
    }

    /// Shows what is being done off the clock.
    pub fn say(&self, message: &'static str) {
        self.progress.say(message);
    }

    pub fn stopped(&self) -> bool {
        interrupted() || !self.errors.is_empty()
    }

    /// Ends the phase, which clears its progress line.
    pub fn into_errors(self) -> Vec<anyhow::Error> {
        self.errors
    }

    pub fn take_tally(&mut self, metric: Metric) -> Tally {
        std::mem::take(&mut self.tallies[metric as usize])
    }

    /// Runs `tasks` to their end, and returns the results of those that did not fail.
    pub fn run_round<T: Send + 'static>(
        &mut self,
        clients: &Clients,
        tasks: Vec<Task<T>>,
    ) -> Vec<T> {
        let mut by_thread: Vec<Vec<Start<T>>> = clients.setups.iter().map(|_| Vec::new()).collect();
        let mut unfinished = tasks.len();
        for task in tasks {
            by_thread[task.placement % clients.count()].push(task.start);
        }
        if self.elapsed == 0 {
            self.began = SystemTime::now();
        }

        let (sample_sender, samples) = mpsc::channel();
        let (outcome_sender, outcomes) = mpsc::channel();
        let cpu_before = host::process_cpu_time();
        let clock = Clock::new(self.elapsed, Instant::now() + HEAD_START);
        for (thread, starts) in by_thread.into_iter().enumerate() {
            if starts.is_empty() {
                continue;
            }
            let (mut timing, shared) = (self.timing, Arc::clone(&self.shared));
            let (samples, outcomes) = (sample_sender.clone(), outcome_sender.clone());
            if clients.setups[thread].shares_cpu {
                // Spinning would take time from the very thread being measured.
                timing.pace_spin_nanos = 0;
            }
            let job = move || {
                let context = Context::new(clock, timing, starts.len(), shared, samples);
                let outcome = run_tasks(Rc::new(context), starts);
                outcome.map(move |outcome| drop(outcomes.send(outcome))).boxed_local()
            };
            clients.submit(thread, Box::new(job));
        }
        drop((sample_sender, outcome_sender));
        self.gather(&samples, clock);
        self.cpu_time += host::process_cpu_time() - cpu_before;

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

    /// Returns once every thread has dropped its context.
    fn gather(&mut self, samples: &mpsc::Receiver<(Metric, Sample)>, clock: Clock) {
        loop {
            match samples.recv_timeout(REDRAW_PERIOD) {
                Ok((metric, sample)) => {
                    let tally = &mut self.tallies[metric as usize];
                    self.errors.extend(tally.add(&sample, self.timing.keep_intervals).err());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            match clock.now().checked_sub(self.timing.warmup_nanos) {
                None => self.say("warming up"),
                Some(measured) => {
                    let records = self.shared.progress.load(Ordering::Relaxed);
                    self.progress.update(Duration::from_nanos(measured), records);
                }
            }
        }
    }
}

async fn run_tasks<T: 'static>(context: Rc<Context>, starts: Vec<Start<T>>) -> Outcome<T> {
    let cpu_before = host::thread_cpu_time();
    let spawn = |start: Start<T>| {
        let shared = Arc::clone(&context.shared);
        let task = std::panic::AssertUnwindSafe(start(Rc::clone(&context))).catch_unwind();
        spawn_local(async move {
            let result = task.await.unwrap_or_else(|_| Err(anyhow!("a client task panicked")));
            shared.failed.fetch_or(result.is_err(), Ordering::Relaxed);
            result
        })
    };
    let handles: Vec<_> = starts.into_iter().map(spawn).collect();
    context.clock.spin_until_running();

    let mut results = Vec::new();
    let join = async {
        for handle in handles {
            results.push(handle.await.unwrap_or_else(|error| Err(error.into())));
        }
    };
    select(pin!(join), pin!(context.timer.drive())).await;
    let ended = context.clock.now();
    let cpu_time = host::thread_cpu_time() - cpu_before;
    context.finish();
    Outcome { results, ended, cpu_time }
}
