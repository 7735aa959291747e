//! Writers that wait for each record to be durable.

use anyhow::Result;
use futures_executor::block_on;
use uringlog::{AtomicAppend, Record, Wait};

use super::Log;
use crate::drivers::phases::{durable_in_tasks, durable_on_threads, warmed};
use crate::drivers::writer::{Place, Writer, widen};
use crate::measure::{Figure, Sample};
use crate::payload::key;

impl Log<'_> {
    pub fn durable(&self, writers: usize, as_tasks: bool, seconds: f64) -> Result<Sample> {
        let mut writers = Writer::all(writers, self.job.partitions);
        let sample = warmed(seconds, |seconds| match as_tasks {
            true => {
                let append = async |place| self.append(place).await;
                block_on(durable_in_tasks(self.job, &mut writers, seconds, append))
            }
            false => self.durable_on_threads(&mut writers, seconds),
        })?;
        self.expect_records(Writer::total(&writers))?;
        Ok(sample.with(Figure::RecordsPerSync, self.engine.stats().records_per_sync()))
    }

    pub fn atomic(&self, writers: usize, width: usize, seconds: f64) -> Result<Sample> {
        let mut writers = Writer::all(writers, self.job.partitions);
        let append = async |place: Place| {
            let (key, mut group) = (key(place.1), AtomicAppend::new());
            for (lane, index) in widen(place, width) {
                let record = Record::new(self.payload.value(index)).key(&key);
                group.append(&self.partitions[lane % self.partitions.len()], record);
            }
            Ok(self.engine.append_atomic(&group).await.map(drop)?)
        };
        let sample = warmed(seconds, |seconds| {
            block_on(durable_in_tasks(self.job, &mut writers, seconds, append))
        })?;
        self.expect_records(Writer::total(&writers) * width as u64)?;
        Ok(sample.with(Figure::RecordsPerSync, self.engine.stats().records_per_sync()))
    }

    pub fn durable_on_threads(&self, writers: &mut [Writer], seconds: f64) -> Result<Sample> {
        durable_on_threads(self.job, writers, seconds, |writer| {
            let (lane, index) = writer.next_place();
            let partition = &self.partitions[lane % self.partitions.len()];
            partition.append(Record::new(self.payload.value(index)).key(&key(index))).wait()?;
            Ok(())
        })
    }

    pub async fn append(&self, (lane, index): Place) -> Result<()> {
        let partition = &self.partitions[lane % self.partitions.len()];
        partition.append(Record::new(self.payload.value(index)).key(&key(index))).await?;
        Ok(())
    }
}
