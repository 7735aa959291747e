//! The rows in which each record is durable before it is acknowledged.

use super::contenders::{buffered, job, syscall, two_shards};
use super::rows::{GIBIBYTE, LARGE, PARTITIONS, Plan, SMALL};
use super::{Calibration, Row};
use crate::job::Subject::{self, *};
use crate::job::{Activity, Crash, Neighbour, Rolling, Shape, Work};
use crate::measure::Figure::{self, *};

const COLUMNS: &[Figure] = &[Rate, P50, P99, P999, RecordsPerSync, Cores, PeakMebibytes];
/// The blocking peers whose partitions all share one log and its syncs.
const SHARED_LOGS: &[Subject] = &[Okaywal, RaftEngine, Fjall, WalDb];
const SEPARATE_LOGS: &[Subject] = &[Commitlog, Kafka];
const SYNC_FOR_EACH: &str = "not run; they need a sync for each partition";
const MANY_PARTITIONS: usize = 1024;

impl Plan {
    fn tasks(&self, writers: usize) -> Work {
        Work::Durable { writers, as_tasks: true, seconds: self.seconds(1.5) }
    }

    fn threads(&self, writers: usize) -> Work {
        Work::Durable { writers, as_tasks: false, seconds: self.seconds(1.5) }
    }

    pub fn durable_1(&self) -> Row {
        let title = "Durable 100 B, one writer, one in flight, one partition";
        Row::new("durable-1", title, COLUMNS, job(1, SMALL, self.threads(1)))
            .ours_doing("task", self.tasks(1))
            .variants([self.latency(), buffered(), syscall(), two_shards()])
            .peers(SHARED_LOGS)
            .peers(SEPARATE_LOGS)
            .commonware_doing(self.tasks(1))
    }

    pub fn durable_64(&self) -> Row {
        let title = "Durable 100 B, 64 writers, one in flight each; ours are tasks unless named";
        Row::new("durable-64", title, COLUMNS, job(PARTITIONS, SMALL, self.tasks(64)))
            .ours_doing("threads", self.threads(64))
            .variants([self.latency(), syscall(), two_shards()])
            .peers_doing(SHARED_LOGS, self.threads(64))
            .commonware_doing(self.tasks(64))
            .peer_variant(Commonware, ("threads", Vec::new()), self.threads(64))
            .peers_doing(SEPARATE_LOGS, self.threads(64))
    }

    pub fn partitions_64(&self) -> Row {
        let title = "Durable 100 B, 64 writers on 64 partitions; fio writes 4 KiB to 64 files";
        Row::new("partitions-64", title, COLUMNS, job(64, SMALL, self.tasks(64)))
            .ours_doing("threads", self.threads(64))
            .variants([syscall(), two_shards()])
            .peers_doing(SHARED_LOGS, self.threads(64))
            .commonware_doing(self.tasks(64))
            .peer_variant(Commonware, ("threads", Vec::new()), self.threads(64))
            .peers_doing(&[Fio], self.threads(64))
            .fio_with("overwriting", &[("OVERWRITE", "1"), ("SIZE", "2m")])
            .without(SEPARATE_LOGS, "not run; fio stands for a sync on each of 64 files")
    }

    pub fn partitions_1024(&self) -> Row {
        let title = "Durable 100 B, 64 writers on 1,024 partitions, each taking 16 in turn";
        Row::new("partitions-1024", title, COLUMNS, job(MANY_PARTITIONS, SMALL, self.tasks(64)))
            .variants([syscall(), two_shards()])
            .peers_doing(SHARED_LOGS, self.threads(64))
            .commonware_doing(self.tasks(64))
            .without(SEPARATE_LOGS, SYNC_FOR_EACH)
    }

    pub fn atomic_64(&self) -> Row {
        let title =
            "Atomic groups of three 100 B records, 64 writers on 64 partitions; ours are tasks";
        let work = Work::Atomic { writers: 64, width: 3, seconds: self.seconds(1.5) };
        Row::new("atomic-64", title, COLUMNS, job(64, SMALL, work))
            .variants([two_shards()])
            .peers(&[RaftEngine, Fjall])
    }

    pub fn raft(&self, name: &'static str, title: &'static str, groups: usize) -> Row {
        let work = |as_json| Work::Raft { as_json, seconds: self.seconds(1.5) };
        Row::new(name, title, COLUMNS, job(groups, SMALL, work(false)))
            .ours_doing("json", work(true))
            .peers_doing(&[RaftEngine], self.threads(groups))
            .peer_variant(RaftEngine, ("mailbox", Vec::new()), work(false))
    }

    pub fn paced_64(&self) -> Row {
        let seconds = self.seconds(5.0);
        let (rate, rolling) = (20_000.0, Rolling::AsConfigured);
        let paced = |is_pipelined| Work::Paced { is_pipelined, rate, seconds, rolling };
        let work = paced(false);
        let title = "Durable 100 B, 20,000 a second on 64 partitions, timed from when each was due";
        let columns = &[P99, P999, P50, Rate, Cores, PeakMebibytes];
        Row::new("paced-64", title, columns, job(64, SMALL, work))
            .ours_doing("pipelined", paced(true))
            .peers(SHARED_LOGS)
            .commonware_doing(work)
            .without(SEPARATE_LOGS, SYNC_FOR_EACH)
    }

    pub fn beside_bulk(&self) -> Row {
        let title = "One durable writer of 100 B, beside a bulk stream of 1 KiB to another topic";
        let columns = &[P99, P999, P50, Rate, NeighbourMegabytes, Cores, PeakMebibytes];
        self.beside("beside-bulk", title, columns, PARTITIONS, Activity::Bulk { batch: 100 })
    }

    pub fn beside_cold_reads(&self) -> Row {
        let title = "One durable writer of 100 B, beside 16 cold seeks at a time in another topic";
        let columns = &[P99, P999, P50, Rate, NeighbourRate, ReadsPerSeek, Cores, PeakMebibytes];
        let activity = Activity::ColdReads { shape: self.shape(GIBIBYTE / 2, 1) };
        self.beside("beside-cold-reads", title, columns, 16, activity)
    }

    fn beside(
        &self,
        name: &'static str,
        title: &'static str,
        columns: &'static [Figure],
        partitions: usize,
        activity: Activity,
    ) -> Row {
        let neighbour = Neighbour { partitions, value_len: LARGE, activity };
        let work = Work::Beside { neighbour, seconds: self.seconds(1.5) };
        Row::new(name, title, columns, job(1, SMALL, work))
            .peers(SHARED_LOGS)
            .peers(&[Commitlog])
            .commonware_doing(work)
            .without(&[Kafka], "not run; its driver does one kind of work at a time")
    }

    pub fn open_after_kill(&self) -> Row {
        // At any scale, long enough that some appends are acknowledged.
        let seconds = self.seconds(3.0).max(0.5);
        let work = |earlier| Work::OpenAfterKill(Crash { earlier, writers: 64, seconds });
        let title = "Opening 1,024 partitions after a kill amid durable appends by 64 tasks";
        let columns = &[OpenMillis, StoredMegabytes];
        let row =
            Row::new("open-after-kill", title, columns, job(MANY_PARTITIONS, SMALL, work(None)))
                .ours_doing("10x", work(Some(Shape::new(0, 100))));
        let calibration = Calibration {
            job: row.base(),
            apply: |little, work| {
                if let Work::OpenAfterKill(Crash { earlier: Some(shape), .. }) = work {
                    let whole_calls = shape.batch * MANY_PARTITIONS as u64;
                    shape.records = (10 * little.operations).next_multiple_of(whole_calls);
                }
            },
        };
        Row { calibration: Some(calibration), ..row }
    }

    pub fn rolls(&self) -> Row {
        let seconds = self.seconds(5.0);
        let paced = |rolling| Work::Paced { is_pipelined: true, rate: 0.0, seconds, rolling };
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
        let row = Row::new("rolls", title, columns, job(PARTITIONS, LARGE, paced(Rolling::Never)))
            .ours_doing("rolling", paced(Rolling::EverySeconds(self.seconds(1.0))));
        Row { calibration: Some(calibration), ..row }
    }
}
