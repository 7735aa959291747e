//! Every row of the comparison.

use std::path::PathBuf;

use anyhow::Result;

use super::{Calibration, Contender, Row};
use crate::job::Subject::{self, Commitlog, Fio, Kafka, Okaywal, RaftEngine, Uringlog};
use crate::job::{Job, Shape, Work};
use crate::measure::Figure::{self, *};
use crate::settings::{Setting, profile};

const PARTITIONS: usize = 4;
const LARGE: usize = 1024;
const SMALL: usize = 100;
/// Counts of `LARGE` records.
const GIBIBYTE: u64 = 1 << 20;
const GIGABYTE: u64 = 1_000_000_000 / LARGE as u64;
const PEERS: [Subject; 4] = [Commitlog, Okaywal, RaftEngine, Kafka];
const DURABLE_COLUMNS: &[Figure] = &[Rate, P50, P99, P999, RecordsPerSync, Cores];
const SEEK_COLUMNS: &[Figure] = &[Rate, P50, P99, Cores, CachedPercent];

pub fn all(scale: f64) -> Result<Vec<Row>> {
    let plan = Plan { scale, latency: profile("latency")?, throughput: profile("throughput")? };
    Ok(vec![
        plan.bulk(),
        plan.per_record(),
        plan.durable_1(),
        plan.durable_64(),
        plan.partitions_64(),
        plan.rolls(),
        plan.seek("seek-1", "Cached random seek by offset, 1 GB of one-record batches", 1),
        plan.seek("seek-16", "Cached random seek by offset, 1 GB in batches of 16", 16),
        plan.seek("seek-100", "Cached random seek by offset, 1 GB in batches of 100", 100),
        plan.seek_time(),
        plan.replay("replay-100", "Cached replay, 1 GB in batches of 100", 100),
        plan.replay("replay-1", "Cached replay, 1 GB of one-record batches", 1),
        plan.cold_seek(),
        plan.fresh_seek(),
        plan.fresh_replay(),
        plan.growth(),
        plan.idle(),
    ])
}

/// A contender's suffix, and its settings.
type Variant = (&'static str, Vec<Setting>);

fn variant(suffix: &'static str, name: &str, value: &str) -> Variant {
    (suffix, vec![(name.into(), value.into())])
}

fn buffered() -> Variant {
    variant("buffered", "write.mode", "buffered")
}

fn mapped() -> Variant {
    variant("mapped", "mapping", "all")
}

fn syscall() -> Variant {
    variant("syscall", "backend", "syscall")
}

fn two_shards() -> Variant {
    variant("2-shards", "shards", "2")
}

/// uringlog with its defaults.
fn job(partitions: usize, value_len: usize, work: Work) -> Job {
    Job {
        subject: Uringlog,
        settings: Vec::new(),
        dir: PathBuf::new(),
        partitions,
        value_len,
        work,
    }
}

impl Row {
    /// Its first contender is `uringlog`, whose job the others' are made from.
    fn new(name: &'static str, title: &'static str, columns: &'static [Figure], job: Job) -> Self {
        let contenders = vec![Contender { name: Uringlog.name().into(), job }];
        Self { name, title, columns, contenders, absent: Vec::new(), calibration: None }
    }

    fn base(&self) -> Job {
        self.contenders[0].job.clone()
    }

    fn variants(mut self, variants: impl IntoIterator<Item = Variant>) -> Self {
        for (suffix, settings) in variants {
            let job = Job { settings, ..self.base() };
            self.contenders.push(Contender { name: format!("uringlog-{suffix}"), job });
        }
        self
    }

    fn ours_doing(mut self, suffix: &str, work: Work) -> Self {
        let job = Job { work, ..self.base() };
        self.contenders.push(Contender { name: format!("uringlog-{suffix}"), job });
        self
    }

    fn peers(self, peers: &[Subject]) -> Self {
        let work = self.base().work;
        self.peers_doing(peers, work)
    }

    fn peers_doing(mut self, peers: &[Subject], work: Work) -> Self {
        for &subject in peers {
            let job = Job { subject, work, ..self.base() };
            self.contenders.push(Contender { name: subject.name().into(), job });
        }
        self
    }

    /// The last contender again, with these variables in its environment.
    fn fio_with(mut self, suffix: &str, variables: &[(&str, &str)]) -> Self {
        let settings = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let job = Job { settings, ..self.contenders[self.contenders.len() - 1].job.clone() };
        self.contenders.push(Contender { name: format!("fio-{suffix}"), job });
        self
    }

    fn without(mut self, peers: &[Subject], reason: &'static str) -> Self {
        self.absent.extend(peers.iter().map(|&peer| (peer, reason)));
        self
    }
}

struct Plan {
    scale: f64,
    latency: Vec<Setting>,
    throughput: Vec<Setting>,
}

impl Plan {
    fn latency(&self) -> Variant {
        ("latency", self.latency.clone())
    }

    fn throughput(&self) -> Variant {
        ("throughput", self.throughput.clone())
    }

    fn seconds(&self, seconds: f64) -> f64 {
        seconds * self.scale
    }

    /// Rounded up to whole calls of 16 and of 100 for every partition.
    fn shape(&self, records: u64, batch: u64) -> Shape {
        let records = (records as f64 * self.scale) as u64;
        Shape { records: records.next_multiple_of(400 * PARTITIONS as u64), batch }
    }

    fn durable(&self, writers: usize, as_tasks: bool) -> Work {
        Work::Durable { writers, as_tasks, seconds: self.seconds(1.5) }
    }

    fn bulk(&self) -> Row {
        let write = |threads| Work::Write { shape: self.shape(GIBIBYTE, 100), threads };
        let title = "Bulk write, 1 GiB of 1 KiB records in calls of 100, synced by the end";
        let columns = &[Megabytes, CpuPerGigabyte, Cores];
        Row::new("bulk", title, columns, job(PARTITIONS, LARGE, write(1)))
            .variants([self.throughput(), buffered(), syscall(), two_shards()])
            .peers_doing(&PEERS, write(PARTITIONS))
            .peers(&[Fio])
            .fio_with("huge-pages", &[("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")])
    }

    fn per_record(&self) -> Row {
        // The counts differ so that each runs for about as long.
        let write = |records| Work::Write { shape: self.shape(records, 1), threads: 1 };
        let title = "100 B records, a call for each from one thread, pipelined, final sync";
        let columns = &[Rate, AllocationsPerRecord, Cores];
        Row::new("per-record", title, columns, job(PARTITIONS, SMALL, write(5_000_000)))
            .variants([self.throughput(), buffered(), syscall(), two_shards()])
            .peers_doing(&[Commitlog, RaftEngine, Kafka], write(600_000))
            .without(&[Okaywal], "every append syncs, so it cannot pipeline")
    }

    fn durable_1(&self) -> Row {
        let title = "Durable 100 B, one writer, one in flight, one partition";
        Row::new("durable-1", title, DURABLE_COLUMNS, job(1, SMALL, self.durable(1, false)))
            .variants([self.latency(), buffered(), syscall(), two_shards()])
            .peers(&PEERS)
    }

    fn durable_64(&self) -> Row {
        let title = "Durable 100 B, 64 writers, one in flight each; ours are tasks unless named";
        let tasks = job(PARTITIONS, SMALL, self.durable(64, true));
        Row::new("durable-64", title, DURABLE_COLUMNS, tasks)
            .ours_doing("threads", self.durable(64, false))
            .variants([self.latency(), syscall(), two_shards()])
            .peers_doing(&PEERS, self.durable(64, false))
    }

    fn partitions_64(&self) -> Row {
        let title = "Durable 100 B, 64 writers on 64 partitions; fio writes 4 KiB to 64 files";
        Row::new("partitions-64", title, DURABLE_COLUMNS, job(64, SMALL, self.durable(64, true)))
            .variants([syscall(), two_shards()])
            .peers_doing(&[RaftEngine, Fio], self.durable(64, false))
            .fio_with("overwriting", &[("OVERWRITE", "1"), ("SIZE", "2m")])
            .without(&[Okaywal], "it has no partitions, so its figure is that of durable-64")
            .without(&[Commitlog, Kafka], "not run; fio stands for a sync on each of 64 files")
    }

    fn rolls(&self) -> Row {
        let seconds = self.seconds(5.0);
        let paced = |roll_every_seconds| Work::Paced { rate: 0.0, seconds, roll_every_seconds };
        let top_rate = Work::Write { shape: self.shape(GIBIBYTE, 1), threads: 1 };
        let calibration = Calibration {
            job: job(PARTITIONS, LARGE, top_rate),
            apply: |top, work| {
                if let (Work::Paced { rate, .. }, Some(top)) = (work, top.figure(Rate)) {
                    *rate = top / 2.0;
                }
            },
        };
        let title = "Durable 1 KiB at half the top rate, without rolls and with one a second";
        let columns = &[P999, P99, P50, Rate, Rolls, Cores];
        let row = Row::new("rolls", title, columns, job(PARTITIONS, LARGE, paced(None)))
            .ours_doing("rolling", paced(Some(self.seconds(1.0))));
        Row { calibration: Some(calibration), ..row }
    }

    fn seek(&self, name: &'static str, title: &'static str, batch: u64) -> Row {
        let work = Work::Seek { shape: self.shape(GIGABYTE, batch), seconds: self.seconds(1.0) };
        Row::new(name, title, SEEK_COLUMNS, job(PARTITIONS, LARGE, work))
            .variants([mapped()])
            .peers(&PEERS)
    }

    fn seek_time(&self) -> Row {
        let work = Work::SeekTime { shape: self.shape(GIGABYTE, 1), seconds: self.seconds(1.0) };
        let title = "Cached random seek by time, 1 GB of one-record batches";
        Row::new("seek-time", title, SEEK_COLUMNS, job(PARTITIONS, LARGE, work))
            .variants([mapped()])
            .peers(&[Kafka])
            .without(&[Commitlog, Okaywal, RaftEngine], "they store no timestamps")
    }

    fn replay(&self, name: &'static str, title: &'static str, batch: u64) -> Row {
        let work = Work::Replay { shape: self.shape(GIGABYTE, batch), seconds: self.seconds(0.5) };
        Row::new(name, title, &[Megabytes, Cores, CachedPercent], job(PARTITIONS, LARGE, work))
            .variants([mapped()])
            .peers(&PEERS)
    }

    fn cold_seek(&self) -> Row {
        let (shape, seconds) = (self.shape(GIGABYTE, 1), self.seconds(1.0));
        let work = Work::ColdSeek { shape, depth: 32, read_bytes: 0, seconds };
        let title = "Cold random seek, 32 in flight; fio reads as much at a time as we do";
        let columns = &[Rate, P50, P99, ReadsPerSeek, BytesPerSeek, Cores, CachedPercent];
        let row = Row::new("cold-seek", title, columns, job(PARTITIONS, LARGE, work))
            .variants([syscall()])
            .peers(&[Fio])
            .without(&PEERS, "their reads block, so one thread cannot keep 32 in flight");
        let calibration = Calibration {
            job: row.base(),
            apply: |ours, work| {
                if let Work::ColdSeek { read_bytes, .. } = work {
                    *read_bytes = ours.figure(BytesPerSeek).unwrap_or_default() as u64;
                }
            },
        };
        Row { calibration: Some(calibration), ..row }
    }

    fn fresh_seek(&self) -> Row {
        let (shape, seconds) = (self.shape(GIBIBYTE / 2, 16), self.seconds(1.0));
        let job = job(PARTITIONS, LARGE, Work::FreshSeek { shape, seconds });
        let title = "Random seek straight after writing 512 MiB in batches of 16, not warmed";
        Row::new("fresh-seek", title, &[Rate, P50, P99, Cores], job)
            .variants([buffered()])
            .peers(&PEERS)
    }

    fn fresh_replay(&self) -> Row {
        let job = job(PARTITIONS, LARGE, Work::FreshReplay { shape: self.shape(GIBIBYTE / 2, 16) });
        let title = "Replay straight after writing 512 MiB in batches of 16, not warmed";
        Row::new("fresh-replay", title, &[Megabytes, Cores], job)
            .variants([buffered()])
            .peers(&PEERS)
    }

    fn growth(&self) -> Row {
        let small = self.shape(GIGABYTE / 2, 1);
        let large = Shape { records: 10 * small.records, ..small };
        let work = |shape| Work::OpenAndSeek { shape, seconds: self.seconds(1.0) };
        let segment_bytes = (f64::from(128 << 20) * self.scale) as u64;
        let settings = vec![("segment.bytes".into(), segment_bytes.to_string())];
        let job = Job { settings, ..job(PARTITIONS, LARGE, work(small)) };
        let title = "Ten times the data: cached seeks in 0.5 GB and in 5 GB";
        let columns = &[MeanMicros, OpenMillis, HeapKibibytes, Cores, CachedPercent];
        Row::new("growth", title, columns, job).ours_doing("10x", work(large))
    }

    fn idle(&self) -> Row {
        let job = job(PARTITIONS, SMALL, Work::Idle { seconds: self.seconds(3.0) });
        Row::new("idle", "Idle, from a second after a burst of writes", &[CorePercent], job)
            .variants([self.latency()])
    }
}
