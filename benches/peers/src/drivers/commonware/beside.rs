//! One durable writer, while other journals of the same runtime are busy.

use std::path::Path;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::journal::Journal;
use super::lanes::Lanes;
use super::{Runtime, durable};
use crate::drivers::neighbour::{Phase, Stop, calls_between_syncs, cold_data};
use crate::drivers::phases::{WARM_UP, expect_records};
use crate::drivers::writer::Writer;
use crate::job::{Activity, Job, Neighbour};
use crate::measure::Sample;
use crate::measure::page_cache::Files;

pub async fn run<R: Runtime>(
    runtime: &R,
    journal: &mut Journal<R>,
    job: &Job,
    neighbour: Neighbour,
    seconds: f64,
) -> Result<Sample> {
    let mut lanes = Lanes::open(runtime, job, job.partitions..job.all_partitions()).await?;
    let mut cold = None;
    if let Activity::ColdReads { shape } = neighbour.activity {
        lanes.fill(shape.as_stored_by(job.subject).calls(neighbour.partitions).collect()).await?;
        cold = Some(cold_data(&data_files(&job.dir)?, neighbour, shape)?);
    }
    let (mut writer, mut sample) = (Writer::all(1, job.partitions).remove(0), Sample::default());
    for seconds in [seconds * WARM_UP, seconds] {
        let phase = Phase::start(job, neighbour, cold.clone())?;
        let stop = phase.stop.clone();
        // A thread of its own, so that its encoding and checksums never hold up the writer.
        let disturbing = runtime.child("neighbour").dedicated().spawn(move |_| async move {
            let records = match neighbour.activity {
                Activity::Bulk { batch } => stream(&mut lanes, neighbour, batch, &stop).await,
                Activity::ColdReads { .. } => seek_in_each(&lanes, &stop).await,
            };
            (lanes, records)
        });
        let written = durable::alone(journal, job, &mut writer, seconds).await;
        phase.stop.ask();
        let records;
        (lanes, records) = disturbing.await?;
        sample = phase.finish(written?, records?)?;
    }
    expect_records(journal.records(), writer.sent)?;
    Ok(sample)
}

/// Not those of the offsets, nor of the writer's journal.
fn data_files(dir: &Path) -> Result<Files> {
    let is_data = |name: &str| name.ends_with("_data") && name != "journal-0_data";
    let is_in_data =
        |path: &Path| path.parent().and_then(|dir| dir.file_name()?.to_str()).is_some_and(is_data);
    Ok(Files::under(dir)?.only(is_in_data))
}

async fn stream<R: Runtime>(
    lanes: &mut Lanes<R>,
    neighbour: Neighbour,
    batch: u64,
    stop: &Stop,
) -> Result<u64> {
    let (before, mut calls) = (lanes.records(), 0);
    while !stop.is_asked() {
        let first = lanes.records() / neighbour.partitions as u64;
        lanes.append_to_each(first..first + batch).await?;
        calls += 1;
        if calls % calls_between_syncs(neighbour, batch) == 0 {
            lanes.commit().await?;
        }
    }
    lanes.commit().await?;
    Ok(lanes.records() - before)
}

async fn seek_in_each<R: Runtime>(lanes: &Lanes<R>, stop: &Stop) -> Result<u64> {
    let mut readers = Vec::new();
    for (_, journal) in &lanes.0 {
        readers.push(seek(journal, stop));
    }
    Ok(try_join_all(readers).await?.iter().sum())
}

async fn seek<R: Runtime>(journal: &Journal<R>, stop: &Stop) -> Result<u64> {
    let (mut random, mut seeks) = (fastrand::Rng::new(), 0);
    while !stop.is_asked() {
        journal.fetch(random.u64(..journal.records())).await?;
        seeks += 1;
    }
    Ok(seeks)
}
