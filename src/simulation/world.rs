//! Steps shards and a caller's future in a seeded order, and moves the clock when all are waiting.

use std::cell::RefCell;
use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::io::Host;
use crate::io::sim::{Fault, Machine, SimDriver, SimHost, Wakeup};
use crate::runtime::Launch;
use crate::shard::Shard;
use crate::{Engine, EngineConfig, Inspection, Result, tools};

pub const DATA_DIR: &str = "/var/lib/data";
pub const BACKUP_DIR: &str = "/var/lib/backup";

/// One future that needs more than either of these has hung, or is spinning.
const PATIENCE: Duration = Duration::from_secs(6 * 60 * 60);
const MOST_STEPS_IN_AN_INSTANT: u64 = 1_000_000;

pub struct World {
    pub host: Arc<SimHost>,
    shards: RefCell<Vec<(Shard, Rc<Wakeup>)>>,
    sleepers: RefCell<Vec<(Duration, Waker)>>,
}

/// A process whose threads are running, and that has yet to touch the directory.
pub struct Process(pub Launch);

impl Process {
    pub async fn open(self) -> Result<Engine> {
        self.0.open().await.map(Engine::new)
    }

    pub async fn open_read_only(self) -> Result<Engine> {
        self.0.open_read_only().await.map(Engine::new)
    }

    pub async fn verify(self) -> Result<Inspection> {
        tools::verify(self.0).await
    }

    pub async fn repair(self) -> Result<Inspection> {
        tools::repair(self.0).await
    }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self { host: SimHost::new(seed), shards: RefCell::default(), sleepers: RefCell::default() }
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.host.machine()
    }

    /// Starts a process with this many shards. Only one at a time can write.
    pub fn launch(&self, config: &EngineConfig, shards: usize) -> Process {
        self.launch_in(DATA_DIR, config, shards)
    }

    pub fn launch_in(&self, dir: &str, config: &EngineConfig, shards: usize) -> Process {
        let host: Arc<dyn Host> = self.host.clone();
        let start = |_| {
            let (driver, wakeup) = SimDriver::new(&self.host);
            let shard = Shard::new(Arc::clone(&host), Box::new(driver), Duration::ZERO);
            let remote = Arc::clone(shard.remote());
            self.shards.borrow_mut().push((shard, wakeup));
            remote
        };
        let (remotes, maintenance_thread) = ((0..shards).map(start).collect(), start(shards));
        Process(Launch::stepped(Path::new(dir), config, host, remotes, maintenance_thread))
    }

    /// Has each operation fail, or fall short, with this chance.
    pub fn set_fault_chance(&self, chance: f64) {
        let mut machine = self.machine();
        machine.map_failure_chance = 5.0 * chance;
        machine.plan = Some(Box::new(move |op, rng| {
            (rng.f64() < chance).then(|| Fault::random(op, rng)).flatten()
        }));
    }

    /// Ends the process where it stands. The page cache survives.
    pub fn kill(&self) {
        self.shards.take();
    }

    pub fn cut_power(&self) {
        self.kill();
        self.machine().cut_power();
    }

    pub async fn sleep(&self, duration: Duration) {
        let deadline = self.host.now() + duration;
        let mut registered = None::<Waker>;
        poll_fn(|cx| {
            if self.host.now() >= deadline {
                return Poll::Ready(());
            }
            if !registered.as_ref().is_some_and(|it| it.will_wake(cx.waker())) {
                let waker = registered.insert(cx.waker().clone());
                self.sleepers.borrow_mut().push((deadline, waker.clone()));
            }
            Poll::Pending
        })
        .await
    }

    /// Gives up with `None` once the disk has done `operations` more.
    pub fn run_for<T>(&self, operations: u64, future: impl Future<Output = T>) -> Option<T> {
        let last_operation = self.machine().operations.saturating_add(operations);
        let woken = Arc::new(Woken(AtomicBool::new(true)));
        let (waker, mut future) = (Waker::from(Arc::clone(&woken)), pin!(future));
        let (started, mut steps_now) = (self.host.now(), 0);
        // The operation that reaches the limit is followed by a few steps, so that crashes also
        // fall just after what it acknowledges.
        let mut grace = self.machine().rng.u8(..6);
        let mut ready = Vec::new();
        loop {
            if self.machine().operations >= last_operation {
                grace = grace.checked_sub(1)?;
            }
            let now = self.host.now();
            for (shard, (_, wakeup)) in self.shards.borrow().iter().enumerate() {
                ready.extend(wakeup.at().is_some_and(|at| at <= now).then_some(Some(shard)));
            }
            ready.extend(woken.0.load(Ordering::Relaxed).then_some(None));
            let chosen = self.machine().rng.choice(ready.drain(..));
            match chosen {
                Some(Some(shard)) => self.step(shard),
                Some(None) => {
                    woken.0.store(false, Ordering::Relaxed);
                    if let Poll::Ready(output) =
                        future.as_mut().poll(&mut Context::from_waker(&waker))
                    {
                        return Some(output);
                    }
                }
                None => {
                    self.advance_clock(started + PATIENCE);
                    steps_now = 0;
                }
            }
            steps_now += 1;
            assert!(steps_now < MOST_STEPS_IN_AN_INSTANT, "something is spinning");
        }
    }

    /// Like `run_for`, but counts only from when the journal has written `frames` more.
    pub fn run_for_after_frames<T>(
        &self,
        frames: u64,
        operations: u64,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let (last_frame, mut future) = (self.machine().frames_written + frames, pin!(future));
        while self.machine().frames_written < last_frame {
            if let Some(output) = self.run_for(5, future.as_mut()) {
                return Some(output);
            }
        }
        self.run_for(operations, future)
    }

    fn step(&self, index: usize) {
        let mut shards = self.shards.borrow_mut();
        shards[index].0.step().expect("the simulated driver does not break");
        if shards[index].0.is_finished() {
            shards.remove(index);
        }
    }

    fn advance_clock(&self, limit: Duration) {
        let mut sleepers = self.sleepers.borrow_mut();
        let wakeup = self.shards.borrow().iter().filter_map(|(_, wakeup)| wakeup.at()).min();
        let next = sleepers.iter().map(|(at, _)| *at).chain(wakeup).min();
        let now = next.filter(|&next| next <= limit).expect("something has hung");
        self.machine().now = now;
        sleepers.extract_if(.., |(at, _)| *at <= now).for_each(|(_, waker)| waker.wake());
    }
}
