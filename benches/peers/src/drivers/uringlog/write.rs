//! Writes, all at the default acknowledgement level, `Synced`.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use uringlog::{Partition, Producer, Record, Wait};

use super::{Log, on_this_thread};
use crate::drivers::phases::{durable_on_threads, warmed};
use crate::job::Shape;
use crate::measure::{Figure, Laps, Latencies, Sample, Stopwatch, heap, on_threads};
use crate::payload::{KEY_LEN, key, timestamp};

const BURST: Shape = Shape { records: 100_000, batch: 1 };
/// Covers the work that follows a burst, such as moving the durable mark.
const SETTLING: Duration = Duration::from_secs(1);
/// The most records in a call. It lets a call be built on the stack.
const LARGEST_CALL: usize = 100;

struct Writer {
    partition: Partition,
    sent: u64,
}

impl Log<'_> {
    pub fn write(&self, shape: Shape, threads: usize) -> Result<Sample> {
        let producers_of = |thread| -> Vec<_> {
            self.partitions.iter().skip(thread).step_by(threads).map(Partition::producer).collect()
        };
        let mut shares: Vec<_> = (0..threads).map(producers_of).collect();
        heap::start_counting();
        let (timed, _) = on_threads(&mut shares, |producers| {
            match shape.batch {
                1 => self.send_records(producers, shape).wait()?,
                _ => self.send_batches(producers, shape, false).wait()?,
            }
            Ok(self.topic.flush().wait()?)
        })?;
        let allocations = heap::allocations() as f64 / shape.records as f64;
        self.expect_records(shape.records)?;
        Ok(timed
            .counting(shape.records, self.job.value_len)
            .with(Figure::AllocationsPerRecord, allocations))
    }

    /// Stores batches of exactly the shape's size, with the datasets' timestamps.
    pub fn load(&self, shape: Shape) -> Result<Sample> {
        let mut producers: Vec<_> = self.partitions.iter().map(Partition::producer).collect();
        let stopwatch = Stopwatch::start();
        self.send_batches(&mut producers, shape, true).wait()?;
        self.topic.flush().wait()?;
        self.expect_records(shape.records)?;
        Ok(stopwatch.stop().counting(shape.records, self.job.value_len))
    }

    async fn send_records(&self, producers: &mut [Producer], shape: Shape) -> Result<()> {
        for index in 0..shape.per_partition(self.job.partitions) {
            for producer in &mut *producers {
                producer.send(Record::new(self.payload.value(index)).key(&key(index))).await?;
            }
        }
        Ok(())
    }

    async fn send_batches(
        &self,
        producers: &mut [Producer],
        shape: Shape,
        stamped: bool,
    ) -> Result<()> {
        let mut keys = vec![[0; KEY_LEN]; shape.batch as usize];
        for indexes in shape.calls(self.job.partitions) {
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
                producer.send_batch(&records[..shape.batch as usize]).await?;
            }
        }
        Ok(())
    }

    pub fn durable(&self, writers: usize, as_tasks: bool, seconds: f64) -> Result<Sample> {
        let partitions = self.partitions.iter().cloned().cycle().take(writers);
        let mut writers: Vec<_> =
            partitions.map(|partition| Writer { partition, sent: 0 }).collect();
        let sample = warmed(seconds, |seconds| match as_tasks {
            true => self.durable_as_tasks(&mut writers, seconds),
            false => durable_on_threads(self.job, &mut writers, seconds, |writer| {
                self.append(writer).wait()
            }),
        })?;
        self.expect_records(writers.iter().map(|writer| writer.sent).sum())?;
        Ok(sample.with(Figure::RecordsPerSync, self.engine.stats().records_per_sync()))
    }

    fn durable_as_tasks(&self, writers: &mut [Writer], seconds: f64) -> Result<Sample> {
        let stopwatch = Stopwatch::start();
        let latencies = on_this_thread(writers.iter_mut().map(|writer| async move {
            let mut laps = Laps::lasting(seconds);
            while laps.running() {
                self.append(writer).await?;
                laps.lap();
            }
            Ok(laps.latencies)
        }))?;
        let timed = stopwatch.stop();
        Ok(Latencies::merged(latencies).into_sample(timed, self.job.value_len))
    }

    async fn append(&self, writer: &mut Writer) -> Result<()> {
        let index = writer.sent;
        writer.partition.append(Record::new(self.payload.value(index)).key(&key(index))).await?;
        writer.sent += 1;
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
