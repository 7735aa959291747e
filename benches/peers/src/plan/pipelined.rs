//! The rows that write without waiting, and sync at the end.

use super::Row;
use super::contenders::{Variant, buffered, job, syscall, two_shards, variant};
use super::rows::{GIBIBYTE, LARGE, PARTITIONS, Plan, SMALL};
use crate::job::Subject::*;
use crate::job::{Shape, Work};
use crate::measure::Figure::*;

/// `SMALL` records that come to a little over the 16 KiB into which uringlog merges them.
const MERGED: u64 = 160;

/// Each partition's records in `calls` calls, for a peer that syncs at the end of every call.
fn in_long_calls(shape: Shape, calls: u64, threads: usize) -> Work {
    Work::Write {
        shape: Shape { batch: shape.per_partition(PARTITIONS) / calls, ..shape },
        threads,
    }
}

fn ingestion() -> Variant {
    variant("ingestion", "write", "ingestion")
}

impl Plan {
    pub fn bulk(&self) -> Row {
        let shape = self.shape(GIBIBYTE, 100);
        let write = |threads| Work::Write { shape, threads };
        let title = "Bulk write, 1 GiB of 1 KiB records in calls of 100, synced by the end";
        let columns = &[Megabytes, CpuPerGigabyte, Cores, WrittenPerStored];
        Row::new("bulk", title, columns, job(PARTITIONS, LARGE, write(1)))
            .variants([self.throughput(), buffered(), syscall()])
            .variants([
                variant("1-shard", "shards", "1"),
                two_shards(),
                variant("4-shards", "shards", "4"),
            ])
            .peers_doing(&[Commitlog, Okaywal, RaftEngine, Kafka, Fjall, WalDb], write(PARTITIONS))
            .commonware_doing(write(PARTITIONS))
            .peer_variant(Fjall, ingestion(), in_long_calls(shape, 1, PARTITIONS))
            .peer_variant(
                Okaywal,
                ("long-entries", Vec::new()),
                in_long_calls(shape, 16, PARTITIONS),
            )
            .peers(&[Fio])
            .fio_with("huge-pages", &[("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")])
    }

    pub fn per_record(&self) -> Row {
        let shape = self.shape(5_000_000, 1);
        let merged = |Shape { records, .. }| {
            let records = records.next_multiple_of(MERGED * PARTITIONS as u64);
            Work::Write { shape: Shape::new(records, MERGED), threads: 1 }
        };
        let title = "100 B records from one thread, final sync; a call for each, which peers batch";
        let columns = &[Rate, AllocationsPerRecord, Cores];
        Row::new(
            "per-record",
            title,
            columns,
            job(PARTITIONS, SMALL, Work::Write { shape, threads: 1 }),
        )
        .variants([self.throughput(), buffered(), syscall(), two_shards()])
        .peers_doing(&[Commitlog, RaftEngine, Kafka, WalDb], merged(shape))
        .commonware_doing(merged(shape))
        // Fewer, so that it runs for about as long.
        .peers_doing(&[Fjall], merged(self.shape(2_000_000, 1)))
        .peer_variant(Fjall, ingestion(), in_long_calls(shape, 1, 1))
        .peers_doing(&[Okaywal], in_long_calls(shape, 1, 1))
    }
}
