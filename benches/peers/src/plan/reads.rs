//! The rows that read.

use super::contenders::{buffered, job, mapped, syscall};
use super::rows::{GIBIBYTE, LARGE, PARTITIONS, Plan, SMALL};
use super::{Calibration, Row};
use crate::job::Subject::{self, *};
use crate::job::{Job, Shape, Work};
use crate::measure::Figure::{self, *};

/// A count of `LARGE` records.
const GIGABYTE: u64 = 1_000_000_000 / LARGE as u64;
const PEERS: [Subject; 4] = [Commitlog, Okaywal, RaftEngine, Kafka];
const WRITERS: [Subject; 3] = [Commonware, Fjall, WalDb];
const FOR_WRITING: &str = "not run; their drivers neither reopen nor replay a log";
const BY_THE_RECORD: &str = "as in seek-1, since they read one record however it was written";
const SEEK_COLUMNS: &[Figure] = &[Rate, P50, P99, P999, Cores, CachedPercent];
/// Bytes a second, for the loads that are not flat out.
const ORDINARY_RATE: Option<f64> = Some(50e6);

#[derive(Clone, Copy)]
pub enum Dataset {
    /// `LARGE` records, in batches of this many.
    Batches(u64),
    /// `SMALL` records, which uringlog merges itself. The peers are given calls of 100.
    Merged,
}

impl Plan {
    /// With the length of its values.
    fn shape_of(&self, dataset: Dataset) -> (Shape, usize) {
        match dataset {
            Dataset::Batches(batch) => (self.shape(GIGABYTE, batch), LARGE),
            Dataset::Merged => {
                (Shape { is_sent_singly: true, ..self.shape(2_500_000, 100) }, SMALL)
            }
        }
    }

    pub fn seek(&self, name: &'static str, title: &'static str, dataset: Dataset) -> Row {
        let ((shape, value_len), seconds) = (self.shape_of(dataset), self.seconds(1.0));
        let job = job(PARTITIONS, value_len, Work::Seek { shape, seconds });
        let row = Row::new(name, title, SEEK_COLUMNS, job).variants([mapped()]).peers(&PEERS);
        let loading = Work::LoadAndSeek { shape, seconds };
        match dataset {
            Dataset::Batches(2..) => row.without(&WRITERS, BY_THE_RECORD),
            _ => row.peers_doing(&[Fjall, WalDb], loading).commonware_doing(loading),
        }
    }

    pub fn seek_time(&self, name: &'static str, title: &'static str, dataset: Dataset) -> Row {
        let (shape, value_len) = self.shape_of(dataset);
        let work = Work::SeekTime { shape, seconds: self.seconds(1.0) };
        Row::new(name, title, SEEK_COLUMNS, job(PARTITIONS, value_len, work))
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
        let (shape, seconds) = (self.shape(GIBIBYTE / 2, 16), self.seconds(2.0));
        let work = |bytes_per_second| Work::FreshSeek { shape, bytes_per_second, seconds };
        let title = "Random seeks for 2 s, straight after writing 512 MiB in batches of 16";
        Row::new(
            "fresh-seek",
            title,
            &[Rate, P50, P99, P999, Cores],
            job(PARTITIONS, LARGE, work(None)),
        )
        .ours_doing("50-mb-s", work(ORDINARY_RATE))
        .ours_doing("cached", Work::Seek { shape, seconds })
        .peers(&PEERS)
        .without(&WRITERS, FOR_WRITING)
    }

    pub fn fresh_replay(&self) -> Row {
        let shape = self.shape(GIBIBYTE / 2, 16);
        let work = |bytes_per_second| Work::FreshReplay { shape, bytes_per_second };
        let title = "Replay straight after writing 512 MiB in batches of 16, not warmed";
        Row::new("fresh-replay", title, &[Megabytes, Cores], job(PARTITIONS, LARGE, work(None)))
            .ours_doing("50-mb-s", work(ORDINARY_RATE))
            .variants([buffered()])
            .peers(&PEERS)
            .without(&WRITERS, FOR_WRITING)
    }

    pub fn two_readers(&self) -> Row {
        let (shape, seconds) = (self.shape(GIBIBYTE / 8, 16), self.seconds(2.0));
        let work = |readers| Work::SeeksBesideWriter { shape, readers, seconds };
        let title = "Random seeks in 128 MiB of one partition, beside a durable append every 2 ms";
        Row::new("two-readers", title, &[Rate, Cores], job(1, LARGE, work(1)))
            .ours_doing("2-readers", work(2))
    }

    pub fn followers(&self) -> Row {
        let work = Work::Followers { rate: 5000.0, seconds: self.seconds(3.0) };
        let title = "Durable 100 B, 5,000 a second on 1,024 partitions that each have a follower";
        let columns = &[DeliveryP99, P99, AddedP99, P50, P999, DeviceReads, Rate, Cores];
        Row::new("followers-1024", title, columns, job(1024, SMALL, work))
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
