//! Random work, faults and crashes, checked against a model.

use std::cell::{Ref, RefCell};
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};

use super::clients::{Client, Ledger};
use super::point_reads::{OldIndexes, random_config};
use super::seeds::{self, pick};
use super::world::{DATA_DIR, World};
use crate::format::batch::BatchHeader;
use crate::format::extent::{Extent, IndexRule};
use crate::format::names::{FORMAT_FILE, JOURNAL_DIR, SegmentFile};
use crate::format::text_file;
use crate::format::version::FormatVersion;
use crate::{
    Engine, EngineConfig, Error, Partition, RecoveryEvent, Result, Seek, Topic, TopicConfig,
};

const TOPIC: &str = "events";
const INDEX_RULE: IndexRule = IndexRule { interval_bytes: 300, interval_ms: 40 };

/// The life of one data directory, through several processes.
struct Simulation {
    world: World,
    rng: RefCell<Rng>,
    topic: TopicConfig,
    largest_append: usize,
    is_steady: bool,
    ledgers: Vec<RefCell<Ledger>>,
}

/// How one process's life was cut short, if it was.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Crashed,
    Failed,
    Closed,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        // Only the largest appends fill write buffers, so that writes overlap and memory runs out.
        let (segment_bytes, largest_append) = pick(
            rng,
            &[
                (1_000, 400),
                (6_000, 2_000),
                (6_000, 2_000),
                (40_000, 9_000),
                (1 << 20, 3_000),
                (700_000, 90_000),
            ],
        );
        // A third of the seeds have what the journal is for, and enough of it to reuse its files.
        let is_steady = rng.u8(..3) == 0;
        let (segment_bytes, largest_append) = if is_steady {
            (pick(rng, &[12_000, 1 << 20]), 600)
        } else {
            (segment_bytes, largest_append)
        };
        let partitions = pick(rng, if is_steady { &[1, 2, 3, 6] } else { &[1, 1, 2, 3] });
        let topic = TopicConfig::default()
            .partitions(partitions)
            .retention(None)
            .segment_bytes(segment_bytes)
            .segment_age(Duration::from_millis(pick(rng, &[700, 1 << 30, 1 << 30])))
            .segment_index_bytes(if is_steady { 4096 } else { pick(rng, &[60, 4096, 4096]) })
            .index_interval_bytes(INDEX_RULE.interval_bytes)
            .index_interval(Duration::from_millis(INDEX_RULE.interval_ms))
            .flush_messages(pick(rng, &[5, 1 << 30]))
            .flush_interval(Duration::from_millis(pick(rng, &[0, 20, 5_000])))
            .preallocate(rng.u8(..4) > 0);
        let ledgers = (0..partitions).map(|_| RefCell::default()).collect();
        Self {
            world: World::new(seed),
            rng: rng.fork().into(),
            topic,
            largest_append,
            is_steady,
            ledgers,
        }
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        pick(&mut self.rng.borrow_mut(), choices)
    }

    async fn open(&self) -> Result<(Engine, Topic)> {
        let shards = self.pick(&[1, 2]);
        let config = random_config(&mut self.rng.borrow_mut());
        let config = config
            .merge_bytes(self.pick(&[0, 500, 16 << 10]))
            .memory_budget(shards << 20)
            .journal_bytes(self.pick(&[0, 64 << 10, 64 << 10, 64 << 10, 256 << 10]))
            .max_open_files(shards * self.pick(&[32, 32, 512]))
            .quiet_after(Duration::from_millis(self.pick(&[0, 300, 30_000, 30_000])));
        let engine = self.world.launch(&config, shards).open().await?;
        let topic = engine.topic_or_create(TOPIC, self.topic.clone()).await?;
        assert_eq!(topic.config(), self.topic);
        Ok((engine, topic))
    }

    fn client(&self, partition: &Partition, expects_errors: bool) -> Client<'_> {
        Client {
            world: &self.world,
            partition: partition.clone(),
            ledger: &self.ledgers[partition.index() as usize],
            rng: self.rng.borrow_mut().fork(),
            largest_append: self.largest_append,
            expects_errors,
        }
    }

    /// Before any recovery, a read-only engine has every record that is durable.
    async fn audit_read_only(&self) {
        self.world.set_fault_chance(0.0);
        let Ok(engine) = self.world.launch(&EngineConfig::default(), 1).open_read_only().await
        else {
            return;
        };
        for partition in engine.topics().iter().flat_map(Topic::partitions) {
            let mut reader = partition.reader(Seek::Earliest).await.unwrap();
            let model =
                || Ref::map(self.ledgers[partition.index() as usize].borrow(), |it| &it.model);
            while let Some(batch) = reader.next().await.unwrap() {
                batch.records().for_each(|record| model().check_if_durable(&record));
            }
            model().check_reaches_durable_end(reader.position());
        }
        engine.close().await.unwrap();
    }

    /// One process: recover, perhaps audit, work and close.
    async fn live(&self, faulty_open: bool, audit: bool, was_closed: bool) -> Outcome {
        let fault_chance = self.pick(&[0.0, 0.0, 0.003, 0.01, 0.05]);
        if self.pick(&[true, false, false]) {
            self.audit_read_only().await;
        }
        self.world.set_fault_chance(if faulty_open { 0.02 } else { 0.0 });
        let (engine, topic) = match self.open().await {
            Ok(opened) => opened,
            Err(Error::Io { .. }) if faulty_open => return Outcome::Failed,
            Err(error) => panic!("{error}"),
        };
        for event in &engine.report().recovery {
            let is_expected = match event {
                RecoveryEvent::TornTailCut { .. } | RecoveryEvent::IndexesRebuilt { .. } => {
                    !was_closed
                }
                RecoveryEvent::PartitionImpaired { cause: Error::Io { .. }, .. } => faulty_open,
                _ => false,
            };
            assert!(is_expected, "{event}");
        }

        let mut partitions = Vec::new();
        for partition in topic.partitions() {
            if !faulty_open || partition.offsets().is_ok() {
                self.ledgers[partition.index() as usize]
                    .borrow_mut()
                    .model
                    .reopened(partition.offsets().unwrap().end);
                partitions.push(partition);
            }
        }
        if audit {
            self.world.set_fault_chance(0.0);
            for partition in &partitions {
                self.client(partition, false)
                    .audit()
                    .await
                    .unwrap_or_else(|error| panic!("{error}"));
            }
        }

        self.world.set_fault_chance(fault_chance);
        let expects_errors = faulty_open || fault_chance > 0.0;
        let (mut workers, mut followers) = (Vec::new(), Vec::new());
        for partition in &partitions {
            let client = || self.client(partition, expects_errors);
            workers.extend((0..self.pick(&[1, 2, 4])).map(|_| {
                match self.is_steady && self.pick(&[true, true, true, false]) {
                    true => client().append_steadily(self.pick(&[10, 40])).boxed_local(),
                    false => client().write(self.pick(&[2, 8])).boxed_local(),
                }
            }));
            workers.push(client().seek_around(self.pick(&[0, 4])).boxed_local());
            followers.extend(self.pick(&[true, false]).then(|| client().follow()));
        }
        let work_then_close = async {
            join_all(workers).await;
            engine.close().await
        };
        match join(work_then_close, join_all(followers)).await.0 {
            Ok(()) => {
                self.check_closed(&partitions);
                Outcome::Closed
            }
            Err(Error::Io { .. } | Error::Fenced { .. } | Error::OutcomeUnknown { .. })
                if expects_errors =>
            {
                Outcome::Failed
            }
            Err(error) => panic!("{error}"),
        }
    }

    /// A clean close leaves everything durable, no descriptor open, and Kafka's files.
    fn check_closed(&self, partitions: &[Partition]) {
        assert_eq!(self.world.machine().descriptors(), 0);
        if self.world.machine().failed_operations == 0 {
            let (mut machine, dir) = (self.world.machine(), Path::new(DATA_DIR));
            assert!(machine.list(&dir.join(JOURNAL_DIR)).is_err(), "the journal remains");
            let format = machine.contents(&dir.join(FORMAT_FILE));
            assert_eq!(format, Some(text_file::encode(FormatVersion::V1, [])));
        }
        for partition in partitions {
            self.ledgers[partition.index() as usize]
                .borrow_mut()
                .model
                .promise_durable(partition.offsets().unwrap().end);
            self.check_segments(partition.path());
        }
    }

    fn check_segments(&self, dir: &Path) {
        let mut machine = self.world.machine();
        let entries = machine.list(dir).unwrap();
        let files = entries.iter().filter_map(|entry| SegmentFile::parse(&entry.name));
        for (base, _) in files.filter(|(_, kind)| *kind == SegmentFile::Log) {
            let log = machine.contents(&SegmentFile::Log.path(dir, base)).unwrap();
            let (mut extent, mut offsets, mut times) =
                (Extent::empty(base), Vec::new(), Vec::new());
            while let rest @ [_, ..] = &log[extent.end.position.index()..] {
                let batch = BatchHeader::parse(rest).expect("a closed segment ends on a batch");
                if let Some(entries) = extent.add(&batch, INDEX_RULE) {
                    offsets.extend(entries.offset.encode(base));
                    times.extend(entries.time);
                }
            }
            let times = times
                .into_iter()
                .chain(extent.closing_entry())
                .flat_map(|entry| entry.encode(base));
            // Where writing an index failed, the first read of the segment mends it.
            if machine.failed_operations == 0 {
                assert_eq!(
                    machine.contents(&SegmentFile::OffsetIndex.path(dir, base)),
                    Some(offsets)
                );
                assert_eq!(
                    machine.contents(&SegmentFile::TimeIndex.path(dir, base)),
                    Some(times.collect())
                );
            }
        }
    }

    fn run(&self) -> u64 {
        let lives = self.pick(&[3, 5, 7]);
        let (mut was_closed, mut old_indexes) = (false, OldIndexes::default());
        for life in 1..=lives {
            let is_last = life == lives;
            let faulty_open = !is_last && self.pick(&[true, false, false, false, false]);
            let audit = is_last || self.pick(&[true, false]);
            let longest = self.pick(&[40, 150, 400, 1_500]);
            let operations = if is_last { u64::MAX } else { self.rng.borrow_mut().u64(..longest) };
            let (failures, failed_syncs) = {
                let machine = self.world.machine();
                (machine.failed_operations, machine.failed_syncs)
            };
            // Most steady lives end while the journal is in use, which chance alone seldom brings about.
            let frames = if self.is_steady && !is_last { self.pick(&[0, 1, 5, 20, 60]) } else { 0 };
            let operations = if frames > 0 { operations % 40 } else { operations };
            let outcome = self
                .world
                .run_for_after_frames(frames, operations, self.live(faulty_open, audit, was_closed))
                .unwrap_or(Outcome::Crashed);

            self.world.kill();
            let loses_power = self.pick(&[true, true, false]);
            if loses_power {
                self.world.cut_power();
            }
            old_indexes.tamper(&self.world, &mut self.rng.borrow_mut());
            was_closed = outcome == Outcome::Closed
                && failures == 0
                && self.world.machine().failed_operations == 0;
            for ledger in &self.ledgers {
                let mut ledger = ledger.borrow_mut();
                ledger.collect_now();
                assert!(ledger.unresolved.is_empty(), "an append outlived its shard");
                if loses_power || self.world.machine().failed_syncs > failed_syncs {
                    ledger.model.forget_unsynced();
                }
            }
        }
        self.world.machine().trace()
    }
}

#[test]
fn no_fault_or_crash_breaks_a_promise() {
    seeds::run_all(|seed| Simulation::new(seed).run());
}

#[test]
fn a_seed_replays_exactly_and_another_does_not() {
    seeds::check_replay(|seed| Simulation::new(seed).run());
}
