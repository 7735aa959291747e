//! uringlog, through its public API. Every batch that it reads has its CRC checked.

mod beside;
mod cold;
mod concurrent;
mod crash;
mod durable;
mod paced;
mod raft;
mod read;
mod write;

use std::path::Path;

use anyhow::{Result, bail, ensure};
use uringlog::{Engine, Partition, Topic, Wait};

use super::phases::{RandomRecords, WARM_UP, expect_records, replays, seeks, warmed};
use crate::job::{Job, Shape, Work};
use crate::measure::page_cache::Files;
use crate::measure::{Figure, Sample, Stopwatch, heap};
use crate::payload::Payload;
use crate::settings::configure;

/// The index of a partition that is being written never stops growing.
const MOST_WARM_UPS: usize = 40;
/// Over many segments, it takes this many before any has had enough seeks to be indexed.
const STEADY_WARM_UPS: usize = 4;

struct Log<'a> {
    job: &'a Job,
    engine: Engine,
    topic: Topic,
    partitions: Vec<Partition>,
    payload: Payload,
}

pub fn run(job: &Job) -> Result<Sample> {
    // The first use makes the values, which is no part of opening.
    Payload::new(job.value_len);
    let acknowledged = match job.work {
        Work::OpenAfterKill(crash) => crash::run_until_killed(job, crash)?,
        _ => Vec::new(),
    };
    if matches!(job.work, Work::OpenAndSeek { .. }) {
        heap::start_counting();
    }
    let opening = Stopwatch::start();
    let log = Log::open(job)?;
    let open_millis = 1e3 * opening.seconds();

    let sample = match job.work {
        Work::Write { shape, threads } => log.write_and_close(shape, threads)?,
        Work::Durable { writers, as_tasks, seconds } => log.durable(writers, as_tasks, seconds)?,
        Work::Atomic { writers, width, seconds } => log.atomic(writers, width, seconds)?,
        Work::Raft { as_json, seconds } => log.raft(as_json, seconds)?,
        Work::Paced { is_pipelined: true, rate, seconds, .. } => log.paced(rate, seconds)?,
        Work::Paced { rate, seconds, .. } => log.paced_in_groups(rate, seconds)?,
        Work::Beside { neighbour, seconds } => log.beside(neighbour, seconds)?,
        Work::UntilKilled(crash) => log.append_until_killed(crash)?,
        Work::OpenAfterKill(crash) => {
            log.check_survivors(crash, &acknowledged)?.with(Figure::OpenMillis, open_millis)
        }
        Work::Idle { seconds } => log.idle(seconds)?,
        Work::Load { shape } => log.load(shape, None)?,
        Work::Seek { shape, seconds } => log.warm_seeks(shape, seconds, Log::fetch)?,
        Work::SeekTime { shape, seconds } => log.warm_seeks(shape, seconds, Log::fetch_by_time)?,
        Work::OpenAndSeek { shape, seconds } => log
            .warm_seeks(shape, seconds, Log::fetch)?
            .with(Figure::HeapKibibytes, heap::live_bytes() as f64 / 1024.0)
            .with(Figure::OpenMillis, open_millis),
        Work::ColdSeek { shape, depth, seconds, .. } => log.cold_seeks(shape, depth, seconds)?,
        Work::Replay { shape, seconds } => {
            warmed(seconds, |seconds| replays(job, shape, seconds, || log.replay().wait()))?
        }
        Work::FreshSeek { shape, bytes_per_second, seconds } => {
            log.load(shape, bytes_per_second)?;
            let mut records = RandomRecords::new(job, shape, 0);
            seeks(job, &mut records, seconds, |partition, index| {
                log.fetch(partition, index).wait()
            })?
        }
        Work::FreshReplay { shape, bytes_per_second } => {
            log.load(shape, bytes_per_second)?;
            replays(job, shape, 0.0, || log.replay().wait())?
        }
        Work::SeeksBesideWriter { shape, readers, seconds } => {
            log.seeks_beside_writer(shape, readers, seconds)?
        }
        Work::Followers { rate, seconds } => log.followers(rate, seconds)?,
        Work::LoadAndSeek { .. } => bail!("uringlog reopens its datasets"),
    };
    log.engine.close().wait()?;
    Ok(sample)
}

impl<'a> Log<'a> {
    fn open(job: &'a Job) -> Result<Self> {
        let engine = Engine::open(&job.dir, configure(&job.settings)?.0)?;
        // The figures would be those of other settings than the table names.
        let fallbacks = &engine.report().fallbacks;
        ensure!(fallbacks.is_empty(), "the engine fell back: {fallbacks:?}");
        Self::in_topic(engine, "peers", job)
    }

    fn in_topic(engine: Engine, name: &str, job: &'a Job) -> Result<Self> {
        let mut config = configure(&job.settings)?.1.partitions(job.partitions as u32);
        if let Some(bytes) = paced::segment_bytes(job) {
            config = config.segment_bytes(bytes);
        }
        let topic = engine.topic_or_create(name, config).wait()?;
        let payload = Payload::new(job.value_len);
        Ok(Self { job, engine, partitions: topic.partitions(), topic, payload })
    }

    fn warm_seeks(
        &self,
        shape: Shape,
        seconds: f64,
        fetch: impl AsyncFn(&Self, usize, u64) -> Result<()>,
    ) -> Result<Sample> {
        let mut records = RandomRecords::new(self.job, shape, 0);
        self.once_indexed(seconds, |seconds| {
            seeks(self.job, &mut records, seconds, |partition, index| {
                fetch(self, partition, index).wait()
            })
        })
    }

    /// Warms up until the record indexes stop growing, since the peers' indexes are made before their
    /// seeks are timed too. `fresh-seek` times the making.
    fn once_indexed(
        &self,
        seconds: f64,
        mut phase: impl FnMut(f64) -> Result<Sample>,
    ) -> Result<Sample> {
        let is_index = |path: &Path| path.extension().is_some_and(|it| it == "recordindex");
        let indexed = || Files::under(&self.job.dir)?.only(is_index).total_len();
        let mut sizes = vec![indexed()?];
        while sizes.len() <= MOST_WARM_UPS && sizes.iter().nth_back(STEADY_WARM_UPS) != sizes.last()
        {
            phase(seconds * WARM_UP)?;
            sizes.push(indexed()?);
        }
        phase(seconds)
    }

    fn expect_records(&self, expected: u64) -> Result<()> {
        let ends = self.partitions.iter().map(|partition| Ok(partition.offsets()?.end));
        expect_records(ends.sum::<Result<_>>()?, expected)
    }
}
