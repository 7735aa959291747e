//! The CPU time of each step of a run.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy)]
pub struct Cost {
    pub step: &'static str,
    /// Of every thread of the process, in the kernel too.
    pub cpu: Duration,
}

#[derive(Default)]
pub struct Meter {
    pub costs: Vec<Cost>,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is not negative")
}

impl Meter {
    pub fn step<T>(&mut self, step: &'static str, work: impl FnOnce() -> T) -> T {
        let before = cpu_time();
        let outcome = work();
        self.costs.push(Cost { step, cpu: cpu_time() - before });
        outcome
    }
}
