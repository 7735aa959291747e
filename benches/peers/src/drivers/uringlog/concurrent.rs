//! Reads of partitions that are being written.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use uringlog::{Error, Partition, Record, Seek, Wait};

use super::Log;
use crate::drivers::phases::{RandomRecords, as_tasks, seeks};
use crate::drivers::schedule::Schedule;
use crate::job::Shape;
use crate::measure::device::DeviceCounters;
use crate::measure::{Figure, Latencies, Sample, Stopwatch, on_threads};
use crate::payload::key;

/// Between the appends beside the seeks. On two cores, the writer's time comes out of the readers'.
const PAUSE: Duration = Duration::from_millis(2);

impl Log<'_> {
    pub fn seeks_beside_writer(&self, shape: Shape, readers: u64, seconds: f64) -> Result<Sample> {
        self.load(shape, None)?;
        let mut readers =
            Vec::from_iter((0..readers).map(|seed| RandomRecords::new(self.job, shape, seed)));
        let read = |seconds| {
            let (timed, samples) = on_threads(&mut readers, |records| {
                seeks(self.job, records, seconds, |partition, index| {
                    self.fetch(partition, index).wait()
                })
            })?;
            Ok(timed.counting(samples.iter().map(|it| it.operations).sum(), self.job.value_len))
        };
        let has_read = AtomicBool::new(false);
        let write = || {
            for index in (shape.records..).take_while(|_| !has_read.load(Ordering::Relaxed)) {
                self.partitions[0]
                    .append(Record::new(self.payload.value(index)).key(&key(index)))
                    .wait()?;
                sleep(PAUSE);
            }
            anyhow::Ok(())
        };
        scope(|scope| {
            let (writer, sample) = (scope.spawn(write), self.once_indexed(seconds, read));
            has_read.store(true, Ordering::Relaxed);
            writer.join().expect("the writer panicked").and(sample)
        })
    }

    /// One thread makes durable appends at `rate`, and another runs a task that follows each partition.
    /// A record's timestamp says when its append began, in microseconds.
    pub fn followers(&self, rate: f64, seconds: f64) -> Result<Sample> {
        let (origin, warm_up) = (Instant::now(), Duration::from_millis((1e3 * seconds) as u64));
        let follow = async |partition: &Partition| {
            let (mut reader, mut delays) = (partition.reader(Seek::Earliest).await?, Vec::new());
            loop {
                let batch = match reader.next_or_wait().await {
                    Err(Error::Closed) => return Ok((reader.position(), delays)),
                    batch => batch?,
                };
                for record in batch.records() {
                    self.check(record.offset(), record.key(), record.value())?;
                    let began = Duration::from_micros(record.timestamp() as u64);
                    delays.extend((began >= warm_up).then(|| origin.elapsed() - began));
                }
            }
        };
        let (written, followed) = scope(|scope| {
            let following = scope.spawn(|| as_tasks(self.partitions.iter().map(follow)));
            let written = self.append_for_followers(origin, rate, warm_up);
            let closed = self.engine.close().wait();
            (
                closed.map_err(Into::into).and(written),
                following.join().expect("a follower panicked"),
            )
        });
        let (sample, followed) = (written?, followed?);
        self.expect_records(followed.iter().map(|(position, _)| position).sum())?;
        let mut delivery = Latencies::default();
        followed.iter().flat_map(|(_, delays)| delays).for_each(|&delay| delivery.record(delay));
        let delivery = delivery.into_sample(Sample::default(), 0);
        ensure!(delivery.operations == sample.operations, "a timed record was not delivered");
        let p99 = |sample: &Sample| sample.figure(Figure::P99).context("nothing was timed");
        let (append_p99, delivery_p99) = (p99(&sample)?, p99(&delivery)?);
        Ok(sample
            .with(Figure::DeliveryP99, delivery_p99)
            .with(Figure::AddedP99, delivery_p99 - append_p99))
    }

    /// Goes on for twice `warm_up`, and times the second half.
    fn append_for_followers(
        &self,
        origin: Instant,
        rate: f64,
        warm_up: Duration,
    ) -> Result<Sample> {
        let (mut schedule, mut latencies) = (Schedule::new(self.job, rate)?, Latencies::default());
        let mut before = None;
        schedule.start_phase(2.0 * warm_up.as_secs_f64());
        while let Some(due) = schedule.next_due() {
            sleep(due.saturating_duration_since(Instant::now()));
            if before.is_none() && origin.elapsed() >= warm_up {
                before = Some((DeviceCounters::under(&self.job.dir)?, Stopwatch::start()));
            }
            let now = Instant::now();
            let (began, due) = (now - origin, std::iter::from_fn(|| schedule.take_due_by(now)));
            let append = async |(_, (partition, index)): (Instant, (usize, u64))| {
                let (key, value) = (key(index), self.payload.value(index));
                let record = Record::new(value).key(&key).timestamp(began.as_micros() as i64);
                self.partitions[partition].append(record).await.map(|_| now.elapsed())
            };
            let took = try_join_all(due.map(append)).wait()?;
            took.into_iter().filter(|_| began >= warm_up).for_each(|took| latencies.record(took));
        }
        let (before, stopwatch) = before.context("nothing was timed")?;
        let sample = latencies.into_sample(stopwatch.stop(), self.job.value_len);
        // The last records reach their followers.
        sleep(Duration::from_millis(200));
        let reads = DeviceCounters::under(&self.job.dir)?.reads - before.reads;
        Ok(sample.with(Figure::DeviceReads, reads as f64))
    }
}
