//! One partition in a simulated world.

use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::format::names::{JOURNAL_DIR, SegmentFile};
use crate::io::Op;
use crate::io::sim::Fault;
use crate::simulation::world::{DATA_DIR, World};
use crate::units::Offset;
use crate::{
    Ack, Engine, EngineConfig, Partition, Producer, Record, Result, Seek, TopicConfig, WriteMode,
};

pub const SMALL_JOURNAL: u64 = 64 << 10;
pub const HOUR: Duration = Duration::from_secs(3600);

pub struct Rig {
    world: World,
    pub config: EngineConfig,
    pub topic: TopicConfig,
}

impl Deref for Rig {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// One for each seed in each write mode, with about ten single records to a segment.
pub fn rigs(seeds: Range<u64>) -> impl Iterator<Item = Rig> {
    let rig = |seed, mode| Rig {
        world: World::new(seed),
        config: EngineConfig::default().write_mode(mode).journal_bytes(1 << 20),
        topic: TopicConfig::default().segment_bytes(4000).index_interval_bytes(500),
    };
    seeds.flat_map(move |seed| [WriteMode::Direct, WriteMode::Buffered].map(|mode| rig(seed, mode)))
}

/// Like `rigs`, with large segments, and a journal whose files hold about eight commits each.
pub fn journal_rigs(seeds: Range<u64>, partitions: u32) -> impl Iterator<Item = Rig> {
    rigs(seeds).map(move |mut rig| {
        rig.config = rig.config.journal_bytes(SMALL_JOURNAL);
        rig.topic = rig.topic.segment_bytes(1 << 20).partitions(partitions);
        rig
    })
}

/// Empty if there is no journal.
pub fn journal_files(rig: &Rig) -> Vec<PathBuf> {
    let dir = Path::new(DATA_DIR).join(JOURNAL_DIR);
    rig.machine().list(&dir).into_iter().flatten().map(|entry| dir.join(entry.name)).collect()
}

/// The value of record number `n`.
pub fn value(n: u64) -> Vec<u8> {
    (!n).to_be_bytes().repeat(40)
}

pub fn log_dir() -> PathBuf {
    Path::new(DATA_DIR).join("events-0")
}

pub fn segment_file(kind: SegmentFile, base_offset: u64) -> PathBuf {
    kind.path(&log_dir(), Offset(base_offset))
}

/// Whether it is about the `.log` file of a segment of the first partition.
pub fn is_on_segment(op: &Op) -> bool {
    let path = op.describe().1;
    path.starts_with(log_dir()) && path.extension().is_some_and(|extension| extension == "log")
}

pub fn is_on_journal(op: &Op) -> bool {
    op.describe().1.extension().is_some_and(|extension| extension == "journal")
}

/// A sync of such a file or of the journal, by itself or as part of a write.
pub fn is_data_sync(op: &Op) -> bool {
    op.is_sync() && (is_on_segment(op) || is_on_journal(op))
}

/// Appends the records one by one, each synced.
pub async fn append(partition: &Partition, numbers: Range<u64>) -> Result<()> {
    for n in numbers {
        partition.append(Record::new(&value(n))).await?;
    }
    Ok(())
}

pub fn send(producer: &mut Producer, numbers: Range<u64>) -> Vec<Ack> {
    numbers.map(|n| producer.try_send(Record::new(&value(n))).unwrap()).collect()
}

/// The offset and number of every record, each checked.
pub async fn read_all(partition: &Partition) -> Result<Vec<(u64, u64)>> {
    let (mut reader, mut found) = (partition.reader(Seek::Earliest).await?, Vec::new());
    while let Some(batch) = reader.next().await? {
        for record in batch.records() {
            let bytes = record.value().unwrap();
            let n = !u64::from_be_bytes(bytes[..8].try_into().unwrap());
            assert_eq!(bytes, value(n));
            found.push((record.offset(), n));
        }
    }
    Ok(found)
}

impl Rig {
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.run_for(u64::MAX, future).expect("there is no limit")
    }

    pub async fn start(&self) -> Result<(Engine, Partition)> {
        let engine = self.launch(&self.config, 1).open().await?;
        let partition = engine.topic_or_create("events", self.topic.clone()).await?.partition(0)?;
        Ok((engine, partition))
    }

    #[track_caller]
    pub fn open(&self) -> (Engine, Partition) {
        self.run(self.start()).unwrap()
    }

    /// A cleanly closed partition of `count` records.
    pub fn fill(&self, count: u64) {
        let (engine, partition) = self.open();
        self.run(append(&partition, 0..count)).unwrap();
        self.run(engine.close()).unwrap();
    }

    /// Appends numbered records until one goes through the journal. Gives the next number.
    pub fn start_journal(&self, partition: &Partition) -> u64 {
        let first = partition.offsets().unwrap().end;
        for n in first..first + 500 {
            self.run(append(partition, n..n + 1)).unwrap();
            let mut machine = self.machine();
            let mut entries = machine.list(partition.path()).unwrap().into_iter();
            let last =
                partition.path().join(entries.rfind(|it| it.name.ends_with(".log")).unwrap().name);
            let wanted = value(n);
            if !machine.contents(&last).unwrap().windows(wanted.len()).any(|it| it == wanted) {
                return n + 1;
            }
        }
        panic!("the journal is not used");
    }

    pub fn plan(&self, mut plan: impl FnMut(&Op) -> Option<Fault> + Send + 'static) {
        self.machine().plan = Some(Box::new(move |op, _| plan(op)));
    }

    /// Does this to the next operation that `matches`, and to no other.
    pub fn once(&self, fault: Fault, matches: impl Fn(&Op) -> bool + Send + 'static) {
        let mut fault = Some(fault);
        self.plan(move |op| fault.take_if(|_| matches(op)));
    }

    pub fn heal(&self) {
        self.machine().plan = None;
    }

    /// The numbers of the records, which are at offsets from 0 on.
    #[track_caller]
    pub fn numbers(&self, partition: &Partition) -> Vec<u64> {
        let (offsets, numbers): (Vec<_>, _) =
            self.run(read_all(partition)).unwrap().into_iter().unzip();
        assert!(offsets.into_iter().eq(partition.offsets().unwrap()));
        numbers
    }

    /// How many records there are after a power cut. They are the first that were sent.
    #[track_caller]
    pub fn survivors(&self) -> u64 {
        self.cut_power();
        self.heal();
        let numbers = self.numbers(&self.open().1);
        assert!(numbers.iter().copied().eq(0..numbers.len() as u64), "{numbers:?}");
        numbers.len() as u64
    }
}

/// Cuts the power after each number of operations of `work`, and again during the next open.
/// `check` is told whether the work had finished.
pub fn cut_at_each_step(
    prepare: impl Fn(&mut Rig),
    work: impl AsyncFn(&Engine, &Partition),
    check: impl Fn(&Rig, bool),
) {
    for operations in 0.. {
        let mut all_finished = true;
        for mut rig in rigs(2 * operations..2 * operations + 2) {
            prepare(&mut rig);
            let (engine, partition) = rig.open();
            let finished = rig.run_for(operations, work(&engine, &partition)).is_some();
            rig.cut_power();
            let steps = rig.machine().rng.u64(..80);
            rig.run_for(steps, rig.launch(&rig.config, 1).open());
            rig.cut_power();
            check(&rig, finished);
            all_finished &= finished;
        }
        if all_finished {
            return assert!(operations > 10);
        }
    }
}

pub fn file_names(rig: &Rig, dir: &Path) -> Vec<String> {
    rig.machine().list(dir).unwrap().into_iter().map(|entry| entry.name).collect()
}

/// Copies the first partition's files. Calling the result puts the copy in their place.
pub fn back_up(rig: &Rig) -> impl FnOnce() {
    let paths = || Vec::from_iter(file_names(rig, &log_dir()).iter().map(|it| log_dir().join(it)));
    let copy = Vec::from_iter(paths().into_iter().map(|it| (rig.machine().contents(&it), it)));
    move || {
        paths().iter().for_each(|path| rig.machine().tamper(path, None));
        copy.into_iter().for_each(|(contents, path)| rig.machine().tamper(&path, contents));
    }
}

pub fn segment_count(rig: &Rig) -> usize {
    file_names(rig, &log_dir()).iter().filter(|name| name.ends_with(".log")).count()
}

/// Each record's key, and whether it has a value.
pub fn keys(rig: &Rig, partition: &Partition) -> Vec<(u8, bool)> {
    let (mut reader, mut found) = (rig.run(partition.reader(Seek::Earliest)).unwrap(), Vec::new());
    while let Some(batch) = rig.run(reader.next()).unwrap() {
        found.extend(batch.records().map(|it| (it.key().unwrap()[0], it.value().is_some())));
    }
    found
}
