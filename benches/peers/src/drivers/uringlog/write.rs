//! Pipelined writes, all at the default acknowledgement level, `Synced`.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use uringlog::{Partition, Producer, Record, Wait};

use super::Log;
use crate::job::Shape;
use crate::measure::device::DeviceCounters;
use crate::measure::{Figure, Sample, Stopwatch, heap, on_threads};
use crate::payload::{KEY_LEN, key, timestamp};

const BURST: Shape = Shape::new(100_000, 1);
/// Covers the work that follows a burst, such as moving the durable mark.
const SETTLING: Duration = Duration::from_secs(1);
/// The most records in a call. It lets a call be built on the stack.
const LARGEST_CALL: usize = 100;

impl Log<'_> {
    /// Counts the device's writes until the engine has closed, so that none can be put off.
    pub fn write_and_close(&self, shape: Shape, threads: usize) -> Result<Sample> {
        let bytes_written = || {
            rustix::fs::sync();
            // A file system that is not on one block device loses only this figure.
            DeviceCounters::under(&self.job.dir).ok().map(|device| device.bytes_written)
        };
        let before = bytes_written();
        let sample = self.write(shape, threads)?;
        self.engine.close().wait()?;
        let stored = self.engine.stats().bytes as f64;
        Ok(match before.zip(bytes_written()) {
            Some((before, after)) => {
                sample.with(Figure::WrittenPerStored, (after - before) as f64 / stored)
            }
            None => sample,
        })
    }

    fn write(&self, shape: Shape, threads: usize) -> Result<Sample> {
        let producers_of = |thread| -> Vec<_> {
            self.partitions.iter().skip(thread).step_by(threads).map(Partition::producer).collect()
        };
        let mut shares: Vec<_> = (0..threads).map(producers_of).collect();
        heap::start_counting();
        let (timed, _) = on_threads(&mut shares, |producers| {
            match shape.batch {
                1 => self.send_records(producers, shape, false).wait()?,
                _ => {
                    self.send_batches(producers, shape.calls(self.job.partitions), false).wait()?
                }
            }
            Ok(self.topic.flush().wait()?)
        })?;
        let allocations = heap::allocations() as f64 / shape.records as f64;
        self.expect_records(shape.records)?;
        Ok(timed
            .counting(shape.records, self.job.value_len)
            .with(Figure::AllocationsPerRecord, allocations))
    }

    /// Stores a dataset, with its timestamps.
    pub fn load(&self, shape: Shape, bytes_per_second: Option<f64>) -> Result<Sample> {
        let mut producers: Vec<_> = self.partitions.iter().map(Partition::producer).collect();
        let stopwatch = Stopwatch::start();
        let wait_until_due = |indexes: &Range<u64>| {
            let sent = indexes.start as f64 * (self.job.partitions * self.job.value_len) as f64;
            if let Some(rate) = bytes_per_second {
                sleep(Duration::from_secs_f64((sent / rate - stopwatch.seconds()).max(0.0)));
            }
        };
        let calls = shape.calls(self.job.partitions).inspect(wait_until_due);
        match shape.is_sent_singly {
            true => self.send_records(&mut producers, shape, true).wait()?,
            false => self.send_batches(&mut producers, calls, true).wait()?,
        }
        self.topic.flush().wait()?;
        self.expect_records(shape.records)?;
        Ok(stopwatch.stop().counting(shape.records, self.job.value_len))
    }

    async fn send_records(
        &self,
        producers: &mut [Producer],
        shape: Shape,
        stamped: bool,
    ) -> Result<()> {
        for index in 0..shape.per_partition(self.job.partitions) {
            for producer in &mut *producers {
                let key = key(index);
                let record = Record::new(self.payload.value(index)).key(&key);
                producer
                    .send(if stamped { record.timestamp(timestamp(index)) } else { record })
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn send_batches(
        &self,
        producers: &mut [Producer],
        calls: impl Iterator<Item = Range<u64>>,
        stamped: bool,
    ) -> Result<()> {
        let mut keys = [[0; KEY_LEN]; LARGEST_CALL];
        for indexes in calls {
            // Each call is built anew, as it is for the peers.
            for producer in &mut *producers {
                let mut records = [Record::null(); LARGEST_CALL];
                for ((record, slot), index) in
                    records.iter_mut().zip(&mut keys).zip(indexes.clone())
                {
                    *slot = key(index);
                    *record = Record::new(self.payload.value(index)).key(slot);
                    if stamped {
                        *record = record.timestamp(timestamp(index));
                    }
                }
                producer.send_batch(&records[..(indexes.end - indexes.start) as usize]).await?;
            }
        }
        Ok(())
    }

    pub fn idle(&self, seconds: f64) -> Result<Sample> {
        self.write(BURST, 1)?;
        sleep(SETTLING);
        let stopwatch = Stopwatch::start();
        sleep(Duration::from_secs_f64(seconds));
        Ok(stopwatch.stop())
    }
}
