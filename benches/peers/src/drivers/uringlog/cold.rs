//! Seeks that go to the device, with the indexes cached.

use std::time::Instant;

use anyhow::Result;
use uringlog::Wait;

use super::Log;
use crate::drivers::phases::{RandomRecords, as_tasks};
use crate::job::Shape;
use crate::measure::device::DeviceCounters;
use crate::measure::page_cache::Files;
use crate::measure::{Figure, Latencies, Sample, Stopwatch};

/// A pass makes one seek for this many records. At 12 KiB a seek, that caches under a tenth.
const RECORDS_PER_SEEK: u64 = 128;

impl Log<'_> {
    /// Short passes, with an untimed eviction before each, until `seconds` have been timed.
    pub fn cold_seeks(&self, shape: Shape, depth: usize, seconds: f64) -> Result<Sample> {
        let (logs, indexes) = Files::under(&self.job.dir)?.split_logs();
        // Opens each partition's first and last segment.
        for partition in 0..self.job.partitions {
            self.fetch(partition, 0).wait()?;
            self.fetch(partition, shape.per_partition(self.job.partitions) - 1).wait()?;
        }
        indexes.read_in()?;

        let seeks_per_task = (shape.records / RECORDS_PER_SEEK / depth as u64).max(1);
        let mut tasks: Vec<_> = (0..depth as u64)
            .map(|seed| (RandomRecords::new(self.job, shape, seed), Latencies::default()))
            .collect();
        let (mut timed, mut device) = (Sample::default(), DeviceCounters::default());
        while timed.seconds < seconds {
            logs.evict()?;
            let before = DeviceCounters::under(&self.job.dir)?;
            let stopwatch = Stopwatch::start();
            as_tasks(tasks.iter_mut().map(|(records, latencies)| async move {
                for _ in 0..seeks_per_task {
                    let ((partition, index), started) = (records.pick(), Instant::now());
                    self.fetch(partition, index).await?;
                    latencies.record(started.elapsed());
                }
                Ok(())
            }))?;
            let (pass, after) = (stopwatch.stop(), DeviceCounters::under(&self.job.dir)?);
            timed.seconds += pass.seconds;
            timed.cpu_seconds += pass.cpu_seconds;
            device.reads += after.reads - before.reads;
            device.bytes_read += after.bytes_read - before.bytes_read;
        }

        let latencies = Latencies::merged(tasks.into_iter().map(|(_, latencies)| latencies));
        let sample = latencies.into_sample(timed, self.job.value_len);
        let seeks = sample.operations as f64;
        Ok(sample
            .with(Figure::ReadsPerSeek, device.reads as f64 / seeks)
            .with(Figure::BytesPerSeek, device.bytes_read as f64 / seeks)
            .with(Figure::CachedPercent, 100.0 * logs.residency()?))
    }
}
