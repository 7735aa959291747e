//! The process's resident memory.

use std::fs;

use anyhow::{Context, Result};

/// The most so far. It counts mapped pages that have been touched, but no other cached page.
pub fn peak_mebibytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let kibibytes: f64 = peak.context("/proc/self/status gives no VmHWM")?.trim().parse()?;
    Ok(kibibytes / 1024.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_counts_memory_that_has_been_freed() {
        drop(std::hint::black_box(vec![1_u8; 96 << 20]));
        assert!((90.0..1024.0).contains(&peak_mebibytes().unwrap()));
    }
}
