//! Measures, fills and empties the page cache's share of a dataset.

use std::fs::{self, File};
use std::io::{self, Read};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use memmap2::MmapOptions;
use rustix::fs::{Advice, fadvise};

/// Reclaim undoes some reading, and eviction skips busy pages, so both may need repeating.
const ATTEMPTS: usize = 4;
const CACHED_ENOUGH: f64 = 0.995;
/// Mapped pages cannot be evicted, and a warm-up may have mapped a few.
const COLD_ENOUGH: f64 = 0.02;

pub struct Files(Vec<PathBuf>);

impl Files {
    pub fn under(dir: &Path) -> Result<Self> {
        let mut files = Vec::new();
        for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
            let path = entry?.path();
            match path.is_dir() {
                true => files.extend(Self::under(&path)?.0),
                false => files.push(path),
            }
        }
        Ok(Self(files))
    }

    /// The `.log` files, and the rest.
    pub fn split_logs(self) -> (Self, Self) {
        let is_log = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "log");
        let (logs, rest) = self.0.into_iter().partition(is_log);
        (Self(logs), Self(rest))
    }

    pub fn only(mut self, is_wanted: impl Fn(&Path) -> bool) -> Self {
        self.0.retain(|path| is_wanted(path));
        self
    }

    pub fn total_len(&self) -> Result<u64> {
        self.0.iter().map(|path| Ok(fs::metadata(path)?.len())).sum()
    }

    pub fn but_the_last_by_name(mut self) -> Self {
        self.0.sort();
        self.0.pop();
        self
    }

    /// The whole pages that each file now has within its first `most_bytes`.
    pub fn heads(&self, most_bytes: u64) -> Result<Heads> {
        let (mut heads, page) = (Vec::new(), rustix::param::page_size() as u64);
        self.for_each(|file| {
            let len = file.metadata()?.len().min(most_bytes) / page * page;
            heads.extend(NonZero::new(len).map(|len| (file, len)));
            Ok(())
        })?;
        ensure!(!heads.is_empty(), "no file holds data to evict");
        Ok(Heads(heads))
    }

    /// The share of pages that `mincore` finds cached, from 0 to 1.
    pub fn residency(&self) -> Result<f64> {
        let (mut cached, mut total) = (0, 0);
        self.for_each(|file| {
            let pages = cached_pages(&file)?;
            cached += pages.iter().filter(|&&cached| cached).count();
            total += pages.len();
            Ok(())
        })?;
        Ok(cached as f64 / total.max(1) as f64)
    }

    /// Always reads at least once, because pages that were only written are reclaimed first.
    pub fn read_in(&self) -> Result<()> {
        let mut buffer = vec![0; 1 << 20];
        for _ in 0..ATTEMPTS {
            self.for_each(|mut file| {
                while file.read(&mut buffer)? > 0 {}
                Ok(())
            })?;
            if self.residency()? >= CACHED_ENOUGH {
                return Ok(());
            }
        }
        let percent = 100.0 * self.residency()?;
        bail!("only {percent:.1}% of the dataset stays cached; free memory, or lower --scale")
    }

    pub fn evict(&self) -> Result<()> {
        for _ in 0..ATTEMPTS {
            self.for_each(|file| Ok(fadvise(file, 0, None, Advice::DontNeed)?))?;
            if self.residency()? <= COLD_ENOUGH {
                return Ok(());
            }
        }
        let percent = 100.0 * self.residency()?;
        bail!("{percent:.1}% of the dataset stays cached after eviction; is it mapped?")
    }

    fn for_each(&self, mut action: impl FnMut(File) -> io::Result<()>) -> Result<()> {
        self.0.iter().try_for_each(|path| {
            File::open(path).and_then(&mut action).with_context(|| path.display().to_string())
        })
    }
}

/// The starts of files, which can be evicted without touching the pages that appends go to.
pub struct Heads(Vec<(File, NonZero<u64>)>);

impl Heads {
    pub fn evict(&self) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|(file, len)| Ok(fadvise(file, 0, Some(*len), Advice::DontNeed)?))
    }
}

fn cached_pages(file: &File) -> io::Result<Vec<bool>> {
    let length = file.metadata()?.len() as usize;
    if length == 0 {
        return Ok(Vec::new());
    }
    let mapping = MmapOptions::new().len(length).map_raw_read_only(file)?;
    let mut flags = vec![0; length.div_ceil(rustix::param::page_size())];
    // SAFETY: the range is a live mapping, which `mincore` does not touch, and `flags` has the one
    // byte for each page that it writes.
    match unsafe { libc::mincore(mapping.as_mut_ptr().cast(), length, flags.as_mut_ptr()) } {
        0 => Ok(flags.into_iter().map(|flags| flags & 1 == 1).collect()),
        _ => Err(io::Error::last_os_error()),
    }
}
