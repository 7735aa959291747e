//! One durable writer, while another topic of the same engine is busy.

use std::path::Path;

use anyhow::Result;
use uringlog::{Partition, Wait};

use super::Log;
use crate::drivers::neighbour::{Stop, beside, cold_data};
use crate::drivers::phases::as_tasks;
use crate::drivers::writer::Writer;
use crate::job::{Activity, Job, Neighbour};
use crate::measure::Sample;
use crate::measure::page_cache::Files;

impl Log<'_> {
    pub fn beside(&self, neighbour: Neighbour, seconds: f64) -> Result<Sample> {
        let Neighbour { partitions, value_len, activity } = neighbour;
        let others_job = Job { partitions, value_len, ..self.job.clone() };
        let other = Log::in_topic(self.engine.clone(), "neighbour", &others_job)?;
        let mut writer = Writer::all(1, self.job.partitions);
        let write = |seconds| self.durable_on_threads(&mut writer, seconds);
        let sample = match activity {
            Activity::Bulk { batch } => {
                let mut calls = 0;
                let stream = |stop: &Stop| other.stream(batch, &mut calls, stop);
                let sample = beside(self.job, neighbour, None, seconds, stream, write)?;
                other.expect_records(calls * batch * partitions as u64)?;
                sample
            }
            Activity::ColdReads { shape } => {
                other.load(shape, None)?;
                let cold = cold_data(&other.segments()?, neighbour, shape)?;
                let seed =
                    |partition| fastrand::Rng::with_seed((self.job.partitions + partition) as u64);
                let mut readers: Vec<_> = (0..partitions).map(seed).collect();
                let records = shape.per_partition(partitions);
                let read = |stop: &Stop| other.seek_in_each(&mut readers, records, stop);
                beside(self.job, neighbour, Some(cold), seconds, read, write)?
            }
        };
        self.expect_records(Writer::total(&writer))?;
        Ok(sample)
    }

    /// `calls` counts those that each partition has had.
    fn stream(&self, batch: u64, calls: &mut u64, stop: &Stop) -> Result<u64> {
        let mut producers: Vec<_> = self.partitions.iter().map(Partition::producer).collect();
        let before = *calls;
        let indexes = (before..).take_while(|_| !stop.is_asked()).map(|call| {
            *calls += 1;
            call * batch..(call + 1) * batch
        });
        self.send_batches(&mut producers, indexes, false).wait()?;
        self.topic.flush().wait()?;
        Ok((*calls - before) * batch * producers.len() as u64)
    }

    fn seek_in_each(
        &self,
        readers: &mut [fastrand::Rng],
        records: u64,
        stop: &Stop,
    ) -> Result<u64> {
        let seeks =
            as_tasks(readers.iter_mut().enumerate().map(|(partition, random)| async move {
                let mut seeks = 0;
                while !stop.is_asked() {
                    self.fetch(partition, random.u64(..records)).await?;
                    seeks += 1;
                }
                Ok(seeks)
            }))?;
        Ok(seeks.iter().sum())
    }

    fn segments(&self) -> Result<Files> {
        let names: Vec<_> = self.partitions.iter().map(|it| it.path().file_name()).collect();
        let is_ours = |path: &Path| names.contains(&path.parent().and_then(Path::file_name));
        Ok(Files::under(&self.job.dir)?.split_logs().0.only(is_ours))
    }
}
