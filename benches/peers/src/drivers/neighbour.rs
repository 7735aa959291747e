//! What surrounds a durable writer in the `beside` rows, so that every neighbour is treated alike.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::phases::warmed;
use crate::job::{Activity, Job, Neighbour, Shape};
use crate::measure::device::DeviceCounters;
use crate::measure::page_cache::{Files, Heads};
use crate::measure::{Figure, Sample};

/// A peer's bulk stream syncs after this much, or it would only fill the page cache. It is
/// uringlog's default budget, the most that uringlog holds back from the device.
const UNSYNCED_BYTES: u64 = 64 << 20;
/// Short enough that the seeks cache only a few percent of the data in between.
const EVICTION_INTERVAL: Duration = Duration::from_millis(50);

/// How many calls each partition gets between a peer's syncs.
pub fn calls_between_syncs(neighbour: Neighbour, batch: u64) -> u64 {
    UNSYNCED_BYTES / (batch * (neighbour.value_len * neighbour.partitions) as u64)
}

/// Where the neighbour's records lie in `files`, which may go on to hold the writer's.
pub fn cold_data(files: &Files, neighbour: Neighbour, shape: Shape) -> Result<Arc<Heads>> {
    // Dirty pages cannot be evicted.
    rustix::fs::sync();
    Ok(files.heads(shape.records * neighbour.value_len as u64)?.into())
}

/// Tells a neighbour how long to go on.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    #[inline]
    pub fn is_asked(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn ask(&self) {
        self.0.store(true, Relaxed);
    }
}

/// One phase of a neighbour's work. It keeps cold data cold, and measures the neighbour.
pub struct Phase {
    pub stop: Stop,
    neighbour: Neighbour,
    dir: PathBuf,
    started: Instant,
    /// The evicting thread, and the device's reads at the start.
    cold: Option<(JoinHandle<Result<()>>, u64)>,
}

impl Phase {
    pub fn start(job: &Job, neighbour: Neighbour, cold: Option<Arc<Heads>>) -> Result<Self> {
        let stop = Stop::default();
        let keep_cold = |data: Arc<Heads>| -> Result<_> {
            data.evict()?;
            let (stop, reads) = (stop.clone(), DeviceCounters::under(&job.dir)?.reads);
            let evictor = thread::spawn(move || {
                while !stop.is_asked() {
                    data.evict()?;
                    thread::park_timeout(EVICTION_INTERVAL);
                }
                Ok(())
            });
            Ok((evictor, reads))
        };
        let cold = cold.map(keep_cold).transpose()?;
        Ok(Self { stop, neighbour, dir: job.dir.clone(), started: Instant::now(), cold })
    }

    /// Adds the figures of a neighbour that has stopped, having written or read `records`.
    pub fn finish(self, mut sample: Sample, records: u64) -> Result<Sample> {
        let rate = records as f64 / self.started.elapsed().as_secs_f64();
        if let Some((evictor, reads_before)) = self.cold {
            let reads = DeviceCounters::under(&self.dir)?.reads - reads_before;
            sample = sample.with(Figure::ReadsPerSeek, reads as f64 / records.max(1) as f64);
            evictor.thread().unpark();
            evictor.join().expect("the evicting thread panicked")?;
        }
        Ok(match self.neighbour.activity {
            Activity::Bulk { .. } => sample
                .with(Figure::NeighbourMegabytes, rate * self.neighbour.value_len as f64 / 1e6),
            Activity::ColdReads { .. } => sample.with(Figure::NeighbourRate, rate),
        })
    }
}

/// Warms up, then times `write`, with `disturb` on another thread. That returns how many records
/// it read, or wrote and synced.
pub fn beside(
    job: &Job,
    neighbour: Neighbour,
    cold: Option<Arc<Heads>>,
    seconds: f64,
    mut disturb: impl FnMut(&Stop) -> Result<u64> + Send,
    mut write: impl FnMut(f64) -> Result<Sample>,
) -> Result<Sample> {
    warmed(seconds, |seconds| {
        let phase = Phase::start(job, neighbour, cold.clone())?;
        let (sample, records) = thread::scope(|scope| {
            let disturbing = scope.spawn(|| disturb(&phase.stop));
            let sample = write(seconds);
            phase.stop.ask();
            (sample, disturbing.join().expect("the neighbour panicked"))
        });
        phase.finish(sample?, records?)
    })
}
