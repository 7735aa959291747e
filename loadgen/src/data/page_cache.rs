//! Measures, fills and empties the page cache's share of the `.log` files. Indexes are left alone.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memmap2::MmapOptions;
use rustix::fs::{Advice, fadvise};

use super::TOPIC;

/// Eviction skips pages that are being read or sit on another CPU's list, so it may need repeating.
const EVICTION_ATTEMPTS: usize = 4;

/// The topic's `.log` files.
pub struct LogFiles {
    files: Vec<LogFile>,
    dir: PathBuf,
}

struct LogFile {
    path: PathBuf,
    length: usize,
}

impl LogFiles {
    /// Call this while the engine is closed, when no file has a preallocated tail.
    pub fn list(dir: &Path, partitions: u32) -> Result<Self> {
        let mut files = Vec::new();
        for index in 0..partitions {
            let partition = dir.join(format!("{TOPIC}-{index}"));
            let failed = || format!("cannot list {}", partition.display());
            for entry in fs::read_dir(&partition).with_context(failed)? {
                let path = entry.with_context(failed)?.path();
                let length = fs::metadata(&path).with_context(failed)?.len() as usize;
                if length > 0 && path.extension().is_some_and(|ending| ending == "log") {
                    files.push(LogFile { path, length });
                }
            }
        }
        Ok(Self { files, dir: dir.into() })
    }

    /// The path and length of each.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.files.iter().map(|file| (file.path.as_path(), file.length as u64))
    }

    /// The share of the files' pages that `mincore` finds cached, from 0 to 1.
    pub fn residency(&self) -> Result<f64> {
        let (mut cached, mut total) = (0, 0);
        self.for_each("measure the cached part of", |file, length| {
            let pages = page_flags(&file, length)?;
            cached += pages.iter().filter(|&&flags| flags & 1 == 1).count();
            total += pages.len();
            Ok(())
        })?;
        Ok(cached as f64 / total.max(1) as f64)
    }

    /// Reads everything, unless `stopped` says to give up, and returns the residency.
    pub fn read_in(&self, stopped: impl Fn() -> bool) -> Result<f64> {
        let mut buffer = vec![0; 1 << 20];
        self.for_each("read", |file, length| {
            let mut data = file.take(length as u64);
            while !stopped() && data.read(&mut buffer)? > 0 {}
            Ok(())
        })?;
        self.residency()
    }

    /// Evicts all it can, and returns the residency.
    pub fn evict(&self) -> Result<f64> {
        let mut residency = 1.0;
        for _ in 0..EVICTION_ATTEMPTS {
            self.page_out_mappings()?;
            self.for_each("evict", |file, _| Ok(fadvise(file, 0, None, Advice::DontNeed)?))?;
            residency = self.residency()?;
            if residency == 0.0 {
                break;
            }
        }
        Ok(residency)
    }

    /// `fadvise` skips mapped pages, so those of the engine's mappings are reclaimed first.
    fn page_out_mappings(&self) -> Result<()> {
        let maps = fs::read("/proc/self/maps").context("cannot list this process's mappings")?;
        let dir = self.dir.to_string_lossy();
        for line in String::from_utf8_lossy(&maps).lines() {
            if line.ends_with(".log")
                && line.contains(&*dir)
                && let Some((start, end)) = address_range(line)
            {
                page_out(start, end - start);
            }
        }
        Ok(())
    }

    /// Opens one file at a time, since there may be more segments than descriptors.
    fn for_each(
        &self,
        verb: &str,
        mut action: impl FnMut(File, usize) -> io::Result<()>,
    ) -> Result<()> {
        self.files.iter().try_for_each(|LogFile { path, length }| {
            File::open(path)
                .and_then(|file| action(file, *length))
                .with_context(|| format!("cannot {verb} {}", path.display()))
        })
    }
}

fn address_range(maps_line: &str) -> Option<(usize, usize)> {
    let (start, end) = maps_line.split(' ').next()?.split_once('-')?;
    let address = |hex| usize::from_str_radix(hex, 16).ok();
    Some((address(start)?, address(end)?))
}

/// One byte per page, whose lowest bit says that the page is cached.
#[allow(unsafe_code)]
fn page_flags(file: &File, length: usize) -> io::Result<Vec<u8>> {
    let mapping = MmapOptions::new().len(length).map_raw_read_only(file)?;
    let mut pages = vec![0; length.div_ceil(rustix::param::page_size())];
    // SAFETY: the range is a live mapping, which `mincore` does not touch, and `pages` has the one
    // byte for each page that it writes.
    match unsafe { libc::mincore(mapping.as_mut_ptr().cast(), length, pages.as_mut_ptr()) } {
        0 => Ok(pages),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Best effort: the caller measures what is left.
#[allow(unsafe_code)]
fn page_out(address: usize, length: usize) {
    // SAFETY: unlike MADV_DONTNEED, MADV_PAGEOUT never changes what memory reads as, so it is
    // harmless even if the engine has unmapped the range and something else now lives there.
    unsafe { libc::madvise(address as *mut libc::c_void, length, libc::MADV_PAGEOUT) };
}
