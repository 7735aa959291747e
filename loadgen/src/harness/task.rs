//! A client's work, and how a thread runs its share of a round.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, anyhow};
use core_affinity::CoreId;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture, select};
use tokio::task::spawn_local;
use uringlog::Wait;

use super::Context;
use crate::host;

type Start<T> = Box<dyn FnOnce(Rc<Context>) -> LocalBoxFuture<'static, Result<T>> + Send>;

pub struct Task<T> {
    pub(super) placement: usize,
    pub(super) has_own_thread: bool,
    start: Start<T>,
}

/// How a round went on one thread.
pub(super) struct Outcome<T> {
    pub results: Vec<Result<T>>,
    pub ended: u64,
    pub cpu_time: Duration,
}

impl<T: 'static> Task<T> {
    /// Tasks with the same `placement` run on the same runtime.
    pub fn new<F>(placement: usize, start: impl FnOnce(Rc<Context>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T>> + 'static,
    {
        let start = Box::new(|context| start(context).boxed_local());
        Self { placement, has_own_thread: false, start }
    }

    /// If `blocks`, the task gets a thread with no runtime, on the CPU of its placement's runtime.
    pub fn blocking(self, blocks: bool) -> Self {
        Self { has_own_thread: blocks, ..self }
    }

    /// A failure stops the other tasks.
    fn run(self, context: &Rc<Context>) -> impl Future<Output = Result<T>> + use<T> {
        let failed = Arc::clone(&context.failed);
        AssertUnwindSafe((self.start)(Rc::clone(context))).catch_unwind().map(move |result| {
            let result = result.unwrap_or_else(|_| Err(anyhow!("a client task panicked")));
            failed.fetch_or(result.is_err(), Ordering::Relaxed);
            result
        })
    }

    /// On a thread that has just been started for it.
    pub(super) fn run_alone(self, context: Context) -> Outcome<T> {
        let (context, cpu_before) = (Rc::new(context), host::thread_cpu_time());
        std::thread::sleep(context.clock.until_running());
        let results = vec![self.run(&context).wait()];
        Outcome {
            results,
            ended: context.clock.now(),
            cpu_time: host::thread_cpu_time() - cpu_before,
        }
    }
}

/// Sets up a thread for [`Task::run_alone`]. What fails here shows in the report as lateness.
pub(super) fn prepare_thread(cpu: Option<usize>) {
    let _ = rustix::thread::set_current_timer_slack(1.try_into().ok());
    if let Some(id) = cpu {
        core_affinity::set_for_current(CoreId { id });
    }
}

pub(super) async fn run_together<T: 'static>(context: Context, tasks: Vec<Task<T>>) -> Outcome<T> {
    let (context, cpu_before) = (Rc::new(context.on_runtime(tasks.len())), host::thread_cpu_time());
    let handles: Vec<_> = tasks.into_iter().map(|task| spawn_local(task.run(&context))).collect();
    while !context.clock.until_running().is_zero() {
        std::hint::spin_loop();
    }

    let mut results = Vec::new();
    let join = async {
        for handle in handles {
            results.push(handle.await.unwrap_or_else(|error| Err(error.into())));
        }
    };
    let timer = OptionFuture::from(context.timer.as_ref().map(|timer| timer.drive()));
    select(pin!(join), pin!(timer)).await;
    Outcome { results, ended: context.clock.now(), cpu_time: host::thread_cpu_time() - cpu_before }
}
