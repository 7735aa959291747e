//! The data directory: an empty place for each job that writes, and the datasets that reads share.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::drivers::run_in_child;
use crate::job::{Job, Shape, Work};
use crate::measure::page_cache::Files;
use crate::measure::{Figure, Sample};
use crate::settings::{configure, default_topic};

const RAMFS_MAGIC: u32 = 0x8584_58f6;
/// Lets the device finish the discards that follow a removal.
const SETTLING: Duration = Duration::from_millis(250);

pub struct Workspace {
    root: PathBuf,
    keep_datasets: bool,
    _lock: File,
}

impl Workspace {
    /// Only a subdirectory of `dir` is ever written to or removed.
    pub fn open(dir: &Path, keep_datasets: bool) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let kind = rustix::fs::statfs(dir)?.f_type as u32;
        ensure!(
            kind != libc::TMPFS_MAGIC as u32 && kind != RAMFS_MAGIC,
            "{} is in memory, where a sync does nothing; give --dir a directory on a disk",
            dir.display()
        );
        let root = dir.canonicalize()?.join("uringlog-peers-data");
        fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
        let lock = File::open(&root)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another run is using {}", root.display()),
            locked => locked?,
        }
        Ok(Self { root, keep_datasets, _lock: lock })
    }

    /// Prepares the disk and the page cache for the job, and has a child process do it.
    pub fn measure(&self, job: &Job) -> Result<Sample> {
        let Some(dir) = self.dataset_for(job)? else {
            let job = Job { dir: self.scratch(), ..job.clone() };
            make_empty(&job.dir)?;
            let sample = run_in_child(&job)?;
            fs::remove_dir_all(&job.dir)?;
            settle();
            return Ok(sample);
        };
        let job = Job { dir, ..job.clone() };
        if matches!(job.work, Work::ColdSeek { .. }) {
            return run_in_child(&job);
        }
        Files::under(&job.dir)?.read_in()?;
        let sample = run_in_child(&job)?;
        Ok(sample.with(Figure::CachedPercent, 100.0 * Files::under(&job.dir)?.residency()?))
    }

    /// The directory of the job's dataset, if it reads one. It is built if it is not there.
    pub fn dataset_for(&self, job: &Job) -> Result<Option<PathBuf>> {
        let Some(shape) = job.work.dataset() else { return Ok(None) };
        let name = dataset_name(job, shape.as_stored_by(job.subject))?;
        let dir = self.root.join(&name);
        if !dir.exists() {
            eprintln!("building the dataset {name}");
            // It takes its name only when complete, so an interrupted build is never reused.
            let load = Job { dir: self.scratch(), work: Work::Load { shape }, ..job.clone() };
            make_empty(&load.dir)?;
            run_in_child(&load)?;
            fs::rename(&load.dir, &dir)?;
            settle();
        }
        Ok(Some(dir))
    }

    fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let unwanted = if self.keep_datasets { self.scratch() } else { self.root.clone() };
        if unwanted.exists()
            && let Err(error) = fs::remove_dir_all(&unwanted)
        {
            eprintln!("cannot remove {}: {error}", unwanted.display());
        }
    }
}

/// Topic settings shape the files, so they are part of the name. Engine settings do not.
fn dataset_name(job: &Job, Shape { records, batch, .. }: Shape) -> Result<String> {
    let mut name = format!("{}-{records}-of-{}-by-{batch}", job.subject.name(), job.value_len);
    for (setting, value) in configure(&job.settings)?.1.settings() {
        if default_topic().get(setting).as_ref() != Some(&value) {
            name += &format!("-{setting}-{value}");
        }
    }
    Ok(name)
}

fn make_empty(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
        settle();
    }
    Ok(fs::create_dir(dir)?)
}

fn settle() {
    rustix::fs::sync();
    sleep(SETTLING);
}
