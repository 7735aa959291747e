//! What the block device has been asked to read and write, by any process.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{major, minor, stat};

const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Copy, Default)]
pub struct DeviceCounters {
    pub reads: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

impl DeviceCounters {
    /// The totals so far of the device that holds `dir`.
    pub fn under(dir: &Path) -> Result<Self> {
        let device = stat(dir)?.st_dev;
        let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
        let text = fs::read_to_string(&path)
            .with_context(|| format!("cannot read {path}; is the data on one block device?"))?;
        let field = |index| {
            let field = text.split_whitespace().nth(index).and_then(|field| field.parse().ok());
            field.with_context(|| format!("cannot parse {path}"))
        };
        Ok(Self {
            reads: field(0)?,
            bytes_read: field(2)? * SECTOR_BYTES,
            bytes_written: field(6)? * SECTOR_BYTES,
        })
    }
}
