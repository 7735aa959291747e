//! Threads that make blocking system calls for one shard. They start on demand, up to a limit.
//! If the host allows not even one, the shard makes the calls itself.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Resource, getrlimit};

use super::blocking::execute;
use super::cpus::spread_this_thread;
use super::root::Root;
use crate::io::{Completion, Op};
use crate::sync::{Doorbell, unpoisoned};

const STACK_LEN: usize = 256 * 1024;
/// The address space that glibc reserves for a thread's allocations, on a host with many CPUs.
const ARENA_LEN: u64 = 64 << 20;

/// The workers of every engine in the process.
static RUNNING: AtomicU64 = AtomicU64::new(0);

/// Whether one more worker leaves three quarters of the process's address space to others.
fn has_address_space() -> bool {
    let needed = (RUNNING.load(Ordering::Relaxed) + 1) * ARENA_LEN;
    getrlimit(Resource::As).current.is_none_or(|limit| needed <= limit / 4)
}

pub(super) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    max_threads: usize,
}

struct Shared {
    state: Mutex<State>,
    work_arrived: Condvar,
    doorbell: Arc<Doorbell>,
    cpus: Option<Vec<usize>>,
    root: Arc<Root>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(usize, Op)>,
    done: Vec<Completion>,
    busy: usize,
    stopping: bool,
}

impl Workers {
    pub fn new(
        max_threads: usize,
        root: Arc<Root>,
        cpus: Option<&[usize]>,
        doorbell: Arc<Doorbell>,
    ) -> Self {
        let (state, work_arrived) = (Mutex::default(), Condvar::new());
        let shared =
            Arc::new(Shared { state, work_arrived, doorbell, cpus: cpus.map(Vec::from), root });
        Self { shared, threads: Vec::new(), max_threads }
    }

    pub fn submit(&mut self, token: usize, op: Op) {
        let state = unpoisoned(self.shared.state.lock());
        let all_taken = state.busy + state.queue.len() >= self.threads.len();
        drop(state);
        let may_grow = all_taken && self.threads.len() < self.max_threads;
        if may_grow && (self.threads.is_empty() || has_address_space()) {
            let shared = Arc::clone(&self.shared);
            let builder = thread::Builder::new().name("uringlog-io".into()).stack_size(STACK_LEN);
            match builder.spawn(move || shared.work()) {
                Ok(thread) => {
                    RUNNING.fetch_add(1, Ordering::Relaxed);
                    self.threads.push(thread);
                }
                Err(_) if self.threads.is_empty() => return self.run_here(token, op),
                // The threads that exist will get to it.
                Err(_) => {}
            }
        }
        unpoisoned(self.shared.state.lock()).queue.push_back((token, op));
        self.shared.work_arrived.notify_one();
    }

    /// Blocks the calling thread until `op` is done.
    pub fn run_here(&self, token: usize, mut op: Op) {
        let result = execute(&self.shared.root, &mut op);
        unpoisoned(self.shared.state.lock()).done.push(Completion { token, op, result });
    }

    pub fn collect(&self, done: &mut Vec<Completion>) {
        done.append(&mut unpoisoned(self.shared.state.lock()).done);
    }
}

impl Shared {
    fn work(&self) {
        if let Some(cpus) = &self.cpus {
            spread_this_thread(cpus);
        }
        loop {
            let idle = |state: &mut State| state.queue.is_empty() && !state.stopping;
            let mut state =
                unpoisoned(self.work_arrived.wait_while(unpoisoned(self.state.lock()), idle));
            let Some((token, mut op)) = state.queue.pop_front() else { return };
            state.busy += 1;
            drop(state);

            let result = execute(&self.root, &mut op);

            let mut state = unpoisoned(self.state.lock());
            state.busy -= 1;
            state.done.push(Completion { token, op, result });
            drop(state);
            self.doorbell.ring();
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        unpoisoned(self.shared.state.lock()).stopping = true;
        self.shared.work_arrived.notify_all();
        for thread in self.threads.drain(..) {
            // A worker that panicked has nothing in flight either.
            let _ = thread.join();
            RUNNING.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
