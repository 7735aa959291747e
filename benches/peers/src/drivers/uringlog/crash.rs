//! A process that is killed while it appends, and the check of what the next open finds.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Signal, getpid, kill_process};
use uringlog::Wait;

use super::Log;
use crate::drivers::phases::as_tasks;
use crate::drivers::this_program_doing;
use crate::drivers::writer::Writer;
use crate::job::{Crash, Job, Work};
use crate::measure::{Figure, Sample};

/// The kernel tears down a killed process's rings later, and its lock lasts until then.
const TEARDOWN: Duration = Duration::from_millis(250);

/// Returns the end of each partition's acknowledged appends.
pub fn run_until_killed(job: &Job, crash: Crash) -> Result<Vec<u64>> {
    let output =
        this_program_doing(&Job { work: Work::UntilKilled(crash), ..job.clone() })?.output()?;
    let (status, stderr) = (output.status, String::from_utf8_lossy(&output.stderr));
    ensure!(status.signal() == Some(libc::SIGKILL), "the writer ended with {status}:\n{stderr}");
    sleep(TEARDOWN);
    serde_json::from_slice(&output.stdout).context("the writer was killed before its time")
}

impl Log<'_> {
    /// Prints each partition's acknowledged end and at once kills this process, with appends still
    /// in flight. It returns only if something fails.
    pub fn append_until_killed(&self, crash: Crash) -> Result<Sample> {
        ensure!(crash.writers <= self.job.partitions, "a partition would have several writers");
        let mut writers = Writer::all(crash.writers, self.job.partitions);
        if let Some(shape) = crash.earlier {
            self.load(shape, None)?;
            let records = shape.per_partition(self.job.partitions);
            writers.iter_mut().for_each(|writer| writer.skip_in_each_lane(records));
        }
        let ends = Arc::<[_]>::from_iter(self.partitions.iter().map(|_| AtomicU64::new(0)));
        let reported = ends.clone();
        thread::spawn(move || {
            sleep(Duration::from_secs_f64(crash.seconds));
            println!("{:?}", Vec::from_iter(reported.iter().map(|end| end.load(Relaxed))));
            kill_process(getpid(), Signal::KILL).expect("a process can kill itself");
        });
        let ends = &ends;
        as_tasks::<()>(writers.iter_mut().map(|writer| async move {
            loop {
                let (partition, index) = writer.next_place();
                self.append((partition, index)).await?;
                ends[partition].store(index + 1, Relaxed);
            }
        }))?;
        bail!("there are no writers")
    }

    /// Reads every record, and requires all those that were acknowledged.
    pub fn check_survivors(&self, crash: Crash, acknowledged: &[u64]) -> Result<Sample> {
        ensure!(
            acknowledged.iter().any(|&end| end > 0),
            "nothing was acknowledged before the kill"
        );
        let earlier = crash.earlier.map_or(0, |shape| shape.per_partition(self.job.partitions));
        for (partition, &end) in self.partitions.iter().zip(acknowledged) {
            let (number, found, end) = (partition.index(), partition.offsets()?, end.max(earlier));
            ensure!(found.end >= end, "partition {number} has {found:?}; {end} were acknowledged");
        }
        let records = self.replay().wait()?;
        self.expect_records(records)?;
        let sample = Sample::default().counting(records, self.job.value_len);
        let megabytes = sample.bytes as f64 / 1e6;
        Ok(sample.with(Figure::StoredMegabytes, megabytes))
    }
}
