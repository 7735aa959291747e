//! The rows that read.

use super::contenders::{buffered, job, mapped, syscall};
use super::rows::{GIBIBYTE, LARGE, PARTITIONS, Plan};
use super::{Calibration, Row};
use crate::job::Subject::{self, *};
use crate::job::{Job, Shape, Work};
use crate::measure::Figure::{self, *};

/// A count of `LARGE` records.
const GIGABYTE: u64 = 1_000_000_000 / LARGE as u64;
const PEERS: [Subject; 4] = [Commitlog, Okaywal, RaftEngine, Kafka];
const WRITERS: [Subject; 3] = [Commonware, Fjall, WalDb];
const FOR_WRITING: &str = "not run; their drivers neither reopen nor replay a log";
const SEEK_COLUMNS: &[Figure] = &[Rate, P50, P99, P999, Cores, CachedPercent];

impl Plan {
    pub fn seek(&self, name: &'static str, title: &'static str, batch: u64) -> Row {
        let work = Work::Seek { shape: self.shape(GIGABYTE, batch), seconds: self.seconds(1.0) };
        Row::new(name, title, SEEK_COLUMNS, job(PARTITIONS, LARGE, work))
            .variants([mapped()])
            .peers(&PEERS)
            .without(&WRITERS, FOR_WRITING)
    }

    pub fn seek_time(&self) -> Row {
        let work = Work::SeekTime { shape: self.shape(GIGABYTE, 1), seconds: self.seconds(1.0) };
        let title = "Cached random seek by time, 1 GB of one-record batches";
        Row::new("seek-time", title, SEEK_COLUMNS, job(PARTITIONS, LARGE, work))
            .variants([mapped()])
            .peers(&[Kafka])
            .without(&[Commitlog, Okaywal, RaftEngine], "they store no timestamps")
            .without(&WRITERS, "they store no timestamps")
    }

    pub fn replay(&self, name: &'static str, title: &'static str, batch: u64) -> Row {
        let work = Work::Replay { shape: self.shape(GIGABYTE, batch), seconds: self.seconds(0.5) };
        Row::new(name, title, &[Megabytes, Cores, CachedPercent], job(PARTITIONS, LARGE, work))
            .variants([mapped()])
            .peers(&PEERS)
            .without(&WRITERS, FOR_WRITING)
    }

    pub fn cold_seek(&self) -> Row {
        let (shape, seconds) = (self.shape(GIGABYTE, 1), self.seconds(1.0));
        let work = Work::ColdSeek { shape, depth: 32, read_bytes: 0, seconds };
        let title = "Cold random seek, 32 in flight; fio reads as much at a time as we do";
        let columns = &[Rate, P50, P99, P999, ReadsPerSeek, BytesPerSeek, Cores, CachedPercent];
        let row = Row::new("cold-seek", title, columns, job(PARTITIONS, LARGE, work))
            .variants([syscall()])
            .peers(&[Fio])
            .without(&PEERS, "their reads block, so one thread cannot keep 32 in flight")
            .without(&WRITERS, FOR_WRITING);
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

    pub fn fresh_seek(&self) -> Row {
        let (shape, seconds) = (self.shape(GIBIBYTE / 2, 16), self.seconds(1.0));
        let job = job(PARTITIONS, LARGE, Work::FreshSeek { shape, seconds });
        let title = "Random seek straight after writing 512 MiB in batches of 16, not warmed";
        Row::new("fresh-seek", title, &[Rate, P50, P99, P999, Cores], job)
            .variants([buffered()])
            .peers(&PEERS)
            .without(&WRITERS, FOR_WRITING)
    }

    pub fn fresh_replay(&self) -> Row {
        let job = job(PARTITIONS, LARGE, Work::FreshReplay { shape: self.shape(GIBIBYTE / 2, 16) });
        let title = "Replay straight after writing 512 MiB in batches of 16, not warmed";
        Row::new("fresh-replay", title, &[Megabytes, Cores], job)
            .variants([buffered()])
            .peers(&PEERS)
            .without(&WRITERS, FOR_WRITING)
    }

    pub fn growth(&self) -> Row {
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
}
