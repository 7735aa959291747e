//! Atomic appends, exactly-once projectors, a sidecar and backups, through random faults and crashes.

mod actors;
mod audit;

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::or;
use futures_util::FutureExt;
use futures_util::future::join_all;

use self::actors::Actor;
use self::audit::Promises;
use super::seeds::{self, pick};
use super::world::{BACKUP_DIR, World};
use crate::{Engine, EngineConfig, Error, Partition, Result, TopicConfig};

/// Each has two partitions. The projectors read the first topic.
const TOPICS: [&str; 2] = ["orders", "ledger"];
const COPIES: &str = "copies";
const GROUP: &str = "projector";

struct Simulation {
    world: World,
    rng: RefCell<Rng>,
    topic: TopicConfig,
    promises: RefCell<Promises>,
}

fn partitions_of(engine: &Engine) -> Vec<Partition> {
    TOPICS.iter().flat_map(|name| engine.topic(name).unwrap().partitions()).collect()
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let topic = TopicConfig::default()
            .retention(None)
            .segment_bytes(pick(rng, &[12_000, 12_000, 1 << 20]))
            .segment_age(Duration::from_millis(pick(rng, &[40, 1 << 30, 1 << 30])))
            .preallocate(rng.u8(..4) > 0);
        Self {
            world: World::new(seed),
            rng: rng.fork().into(),
            topic,
            promises: RefCell::default(),
        }
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        pick(&mut self.rng.borrow_mut(), choices)
    }

    async fn open(&self) -> Result<Engine> {
        let shards = self.pick(&[1, 2, 3]);
        let mut config = EngineConfig::default()
            .memory_budget(shards << 20)
            .journal_bytes(self.pick(&[64 << 10, 256 << 10]))
            .max_open_files(shards * self.pick(&[32, 512]))
            .quiet_after(Duration::from_millis(self.pick(&[0, 300, 30_000, 30_000])));
        if self.pick(&[true, false]) {
            config = config.write_mode(crate::WriteMode::Buffered);
        }
        self.world.launch(&config, shards).open().await
    }

    async fn create_topics(&self) {
        let engine = self.open().await.unwrap();
        for (name, partitions) in [(TOPICS[0], 2), (TOPICS[1], 2), (COPIES, 1)] {
            engine.create_topic(name, self.topic.clone().partitions(partitions)).await.unwrap();
        }
        engine.close().await.unwrap();
    }

    /// One process: recover, perhaps audit, work and close.
    async fn live(&self, is_last: bool) {
        let audits = is_last || self.pick(&[true, false]);
        self.world.set_fault_chance(if audits { 0.0 } else { self.pick(&[0.0, 0.02]) });
        let engine = match self.open().await {
            Err(Error::Io { .. }) if !audits => return,
            opened => opened.unwrap(),
        };
        if audits {
            audit::check_source(&engine, &self.promises).await;
            self.audit_backup().await;
        }
        let fault_chance = if is_last { 0.0 } else { self.pick(&[0.0, 0.0, 0.002, 0.02]) };
        self.world.set_fault_chance(fault_chance);
        let actor = || Actor {
            world: &self.world,
            engine: &engine,
            promises: &self.promises,
            rng: self.rng.borrow_mut().fork(),
            expects_errors: !audits || fault_chance > 0.0,
        };
        let mut work = Vec::new();
        work.extend((0..self.pick(&[1, 3, 6])).map(|_| actor().append_groups().boxed_local()));
        work.extend((0..self.pick(&[0, 1, 2])).map(|_| actor().append_plainly().boxed_local()));
        work.extend((0..self.pick(&[1, 2])).map(|_| actor().project().boxed_local()));
        work.extend(self.pick(&[true, false]).then(|| actor().back_up().boxed_local()));
        work.extend(self.pick(&[true, false]).then(|| actor().follow().boxed_local()));
        let (work, closes_early) =
            (join_all(work).map(drop), self.pick(&[true, false, false, false]));
        let early = self.world.sleep(Duration::from_millis(self.pick(&[30, 300])));
        // Closing under the actors shows whatever would wait for ever.
        let close_early = async {
            if closes_early {
                early.await;
                self.promises.borrow_mut().is_closing = true;
                drop(engine.close().await);
            }
            std::future::pending().await
        };
        or(work, close_early).await;
        let closed = engine.close().await;
        assert!(closed.is_ok() || !is_last, "{closed:?}");
    }

    async fn audit_backup(&self) {
        let Some(covers) = self.promises.borrow().backed_up.clone() else { return };
        let (world, config) = (&self.world, EngineConfig::default().journal_bytes(0));
        let engine = world.launch_in(BACKUP_DIR, &config, 1).open().await.unwrap();
        assert!(engine.report().recovery.is_empty(), "{:?}", engine.report().recovery);
        audit::check_backup(&engine, &covers).await;
        engine.close().await.unwrap();
        let report = world.launch_in(BACKUP_DIR, &config, 1).verify().await.unwrap();
        assert!(report.findings.is_empty(), "{report:?}");
    }

    fn run(&self) -> u64 {
        self.world.run_for(u64::MAX, self.create_topics());
        for _ in 0..self.pick(&[2, 4]) {
            let (frames, longest) = (self.pick(&[0, 1, 5, 20, 40]), self.pick(&[30, 300, 2_000]));
            let operations = self.rng.borrow_mut().u64(..longest);
            self.world.run_for_after_frames(frames, operations, self.live(false));
            self.crash();
            // Some crashes fall in the replay of the journal.
            if self.pick(&[true, false]) {
                let operations = self.rng.borrow_mut().u64(..150);
                self.world.run_for(operations, self.open());
                self.crash();
            }
        }
        for _ in 0..2 {
            self.world.run_for(u64::MAX, self.live(true));
            self.crash();
        }
        self.world.machine().trace()
    }

    fn crash(&self) {
        if self.pick(&[true, false]) {
            self.world.kill()
        } else {
            self.world.cut_power()
        }
        let promises = &mut *self.promises.borrow_mut();
        (promises.is_closing, promises.has_crashed_since_backup) = (false, true);
    }
}

#[test]
fn no_fault_or_crash_splits_an_atomic_append() {
    seeds::run_first(300, |seed| Simulation::new(seed).run());
}

#[test]
fn a_seed_replays_exactly_and_another_does_not() {
    seeds::check_replay(|seed| Simulation::new(seed).run());
}
