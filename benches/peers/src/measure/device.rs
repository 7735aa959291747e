//! What the block device has been asked to read, by any process.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{major, minor, stat};

const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Copy, Default)]
pub struct DeviceReads {
    pub requests: u64,
    pub bytes: u64,
}

impl DeviceReads {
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
        Ok(Self { requests: field(0)?, bytes: field(2)? * SECTOR_BYTES })
    }
}
