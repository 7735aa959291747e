//! Retention, compaction, truncation, groups and read-only followers, under faults and crashes.

mod actors;
mod history;

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};

use super::point_reads::{OldIndexes, random_config};
use super::seeds::{self, pick};
use super::world::World;
use crate::{
    CleanupPolicy, Engine, EngineConfig, Partition, RecoveryEvent, Result, Seek, Topic, TopicConfig,
};
use actors::{Actor, GROUP};
use history::History;

const TOPIC: &str = "events";

struct Simulation {
    world: World,
    rng: RefCell<Rng>,
    topic: TopicConfig,
    compacts: bool,
    retention_ms: Option<u64>,
    histories: Vec<RefCell<History>>,
    old_indexes: RefCell<OldIndexes>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let policies =
            [CleanupPolicy::Delete, CleanupPolicy::Compact, CleanupPolicy::CompactAndDelete];
        let (policy, partitions) = (pick(rng, &policies), pick(rng, &[1, 1, 2]));
        let retention_ms = pick(rng, &[None, Some(300), Some(2_000)]);
        let topic = TopicConfig::default()
            .partitions(partitions)
            .segment_bytes(pick(rng, &[1_100, 3_000, 1 << 20]))
            .segment_age(Duration::from_millis(pick(rng, &[700, 1 << 30])))
            .index_interval_bytes(300)
            .cleanup_policy(policy)
            .retention(retention_ms.map(Duration::from_millis))
            .tombstone_retention(Duration::from_millis(pick(rng, &[0, 500, 1 << 30])))
            .min_cleanable_dirty_ratio(pick(rng, &[0.0, 0.5]));
        Self {
            world: World::new(seed),
            rng: rng.fork().into(),
            topic,
            compacts: policy != CleanupPolicy::Delete,
            retention_ms: retention_ms.filter(|_| policy != CleanupPolicy::Compact),
            histories: (0..partitions).map(|_| RefCell::default()).collect(),
            old_indexes: RefCell::default(),
        }
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        pick(&mut self.rng.borrow_mut(), choices)
    }

    fn actor(&self, expects_errors: bool) -> Actor<'_> {
        let (rng, compacts) = (self.rng.borrow_mut().fork(), self.compacts);
        Actor { world: &self.world, histories: &self.histories, rng, expects_errors, compacts }
    }

    async fn open(&self, config: EngineConfig) -> Result<(Engine, Topic)> {
        let engine = self.world.launch(&config, 1).open().await?;
        let topic = engine.topic_or_create(TOPIC, self.topic.clone()).await?;
        Ok((engine, topic))
    }

    fn reopened(&self, partition: &Partition) {
        let now = self.world.machine().wall_clock();
        let expired_before = self.retention_ms.map_or(0, |ms| now - ms as i64);
        let mut history = self.histories[partition.index() as usize].borrow_mut();
        history.reopened(partition.offsets().unwrap(), expired_before);
    }

    async fn read_all(&self, partition: &Partition) -> Vec<usize> {
        let (mut reader, mut read) = (partition.reader(Seek::Earliest).await.unwrap(), Vec::new());
        while let Some(batch) = reader.next().await.unwrap() {
            let history = self.histories[partition.index() as usize].borrow();
            read.extend(batch.records().map(|record| history.identify(&record)));
        }
        read
    }

    /// Checks all that a crash has left: first as it is, then recovered, and then closed.
    async fn audit(&self) {
        self.world.set_fault_chance(0.0);
        let mut idle = EngineConfig::default().background_maintenance(false);
        idle.least_overread = 0;
        let mut as_found = Vec::new();
        if let Ok(engine) = self.world.launch(&idle, 1).open_read_only().await {
            for partition in engine.topics().iter().flat_map(Topic::partitions) {
                as_found.push((partition.offsets().unwrap(), self.read_all(&partition).await));
            }
        }
        let (engine, topic) = self.open(idle.clone()).await.unwrap();
        let lags = engine.group(GROUP).unwrap().lag().await.unwrap();
        for partition in topic.partitions() {
            self.reopened(&partition);
            let (offsets, read) = (partition.offsets().unwrap(), self.read_all(&partition).await);
            let index = partition.index();
            for timestamp in (0..4).map(|back| self.world.machine().wall_clock() - 400 * back) {
                let found = partition.reader(Seek::Timestamp(timestamp)).await.unwrap().position();
                let history = self.histories[index as usize].borrow();
                let first =
                    read.iter().map(|&id| &history.sent[id]).find(|it| it.timestamp >= timestamp);
                assert_eq!(found, first.map_or(offsets.end, |record| record.offset));
            }
            let mut fetched = Vec::new();
            for offset in offsets.clone() {
                let record = partition.fetch(offset).await.unwrap();
                let history = self.histories[index as usize].borrow();
                fetched.extend(record.map(|record| history.identify(&record.borrowed())));
            }
            assert_eq!(fetched, read, "point reads find other records");
            let history = self.histories[index as usize].borrow();
            history.check_whole(offsets.start, &read, self.compacts);
            if let Some((_, found)) = as_found.get(index as usize).filter(|(it, _)| *it == offsets)
            {
                assert_eq!(*found, read, "a read-only open sees other records");
            }
            let committed =
                lags.iter().find(|lag| lag.partition == index).map_or(0, |lag| lag.offset);
            assert!(
                (history.commit_floor..=offsets.end).contains(&committed),
                "{committed} is committed"
            );
            let mut passed =
                read.iter().map(|&id| &history.sent[id]).filter(|it| it.offset < committed);
            assert!(passed.all(|record| record.is_delivered), "a commit skips a record");
        }
        engine.close().await.unwrap();
        let verified = self.world.launch(&idle, 1).verify().await.unwrap();
        assert!(verified.is_sound() || self.world.machine().failed_operations > 0, "{verified:?}");
    }

    fn has_had_failure(&self) -> bool {
        let machine = self.world.machine();
        machine.failed_operations + machine.short_journal_writes > 0
    }

    async fn live(&self) {
        let fault_chance = self.pick(&[0.0, 0.0, 0.002, 0.01]);
        let actor = || self.actor(fault_chance > 0.0);
        self.world.set_fault_chance(fault_chance);
        let config = random_config(&mut self.rng.borrow_mut());
        let config = config
            .max_open_files(self.pick(&[32, 512]))
            .journal_bytes(self.pick(&[0, 64 << 10, 64 << 10, 256 << 10]))
            .quiet_after(Duration::from_millis(self.pick(&[0, 300, 30_000])))
            .retention_check_interval(Duration::from_millis(self.pick(&[20, 400])))
            .cleaner_backoff(Duration::from_millis(self.pick(&[20, 400])))
            .cleaner_buffer_bytes(self.pick(&[1024, 1 << 20]))
            .cleaner_bytes_per_second(self.pick(&[50_000, 1 << 30]));
        let (engine, topic) = match self.open(config.clone()).await {
            Ok(opened) => opened,
            Err(error) => return actor().excuse(&error),
        };
        for event in &engine.report().recovery {
            match event {
                RecoveryEvent::TornTailCut { .. } | RecoveryEvent::IndexesRebuilt { .. } => {}
                RecoveryEvent::PartitionImpaired { cause, .. } => actor().excuse(cause),
                // A truncation goes ahead even if the commits that it lowers cannot be stored.
                RecoveryEvent::CommitLowered { .. } if self.has_had_failure() => {}
                _ => panic!("{event}"),
            }
        }
        let mut partitions = topic.partitions();
        partitions.retain(|partition| partition.offsets().is_ok());
        partitions.iter().for_each(|partition| self.reopened(partition));

        let outside = self
            .world
            .launch(&config, 1)
            .open_read_only()
            .await
            .inspect_err(|error| actor().excuse(error))
            .ok();
        let owners = partitions.iter().map(|it| actor().own(it.clone(), self.pick(&[10, 40, 80])));
        let mut readers: Vec<_> =
            partitions.iter().map(|it| actor().follow(it.clone(), true).boxed_local()).collect();
        let seen_outside =
            outside.iter().flat_map(Engine::topics).flat_map(|topic| topic.partitions());
        readers.extend(seen_outside.map(|it| actor().follow(it, false).boxed_local()));
        readers.extend((0..self.pick(&[0, 1, 2])).map(|_| actor().consume(&engine).boxed_local()));
        let work_then_close = async {
            join_all(owners).await;
            partitions
                .iter()
                .filter_map(Partition::maintenance_error)
                .for_each(|it| actor().excuse(&it));
            for engine in [&engine].into_iter().chain(&outside) {
                engine.close().await.unwrap_or_else(|error| actor().excuse(&error));
            }
        };
        join(work_then_close, join_all(readers)).await;
    }

    fn crash(&self) {
        self.world.kill();
        if self.pick(&[true, true, false]) {
            self.world.cut_power();
        }
        self.old_indexes.borrow_mut().tamper(&self.world, &mut self.rng.borrow_mut());
    }

    fn run(&self) -> u64 {
        for _ in 0..self.pick(&[2, 4]) {
            let longest = self.pick(&[60, 600, 2_000, 5_000]);
            let operations = self.rng.borrow_mut().u64(..longest);
            match self.pick(&[0, 0, 0, 2, 10]) {
                0 => self.world.run_for(operations, self.live()),
                frames => self.world.run_for_after_frames(frames, operations % 100, self.live()),
            };
            self.crash();
            if self.pick(&[true, false]) {
                self.world.run_for(self.pick(&[20, 40, u64::MAX]), self.audit());
                self.crash();
            }
        }
        self.world.run_for(u64::MAX, self.audit());
        self.world.machine().trace()
    }
}

#[test]
fn no_fault_or_crash_in_a_logs_maintenance_breaks_a_promise() {
    seeds::run_all(|seed| Simulation::new(seed).run());
}

#[test]
fn a_seed_replays_exactly_and_another_does_not() {
    seeds::check_replay(|seed| Simulation::new(seed).run());
}
