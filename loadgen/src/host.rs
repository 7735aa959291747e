//! Facts about the machine and this process.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Host {
    pub kernel: String,
    pub architecture: String,
    pub cpu_model: Option<String>,
    /// How many CPUs this process may use.
    pub cpus: usize,
    pub memory_bytes: Option<u64>,
    pub file_system: String,
}

impl Host {
    pub fn describe(data_dir: &Path) -> Self {
        Self {
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            architecture: std::env::consts::ARCH.into(),
            cpu_model: proc_field("/proc/cpuinfo", "model name"),
            cpus: allowed_cpus().len(),
            memory_bytes: proc_bytes("/proc/meminfo", "MemTotal"),
            file_system: file_system(data_dir),
        }
    }
}

/// Only right on a thread that is not pinned.
pub fn allowed_cpus() -> Vec<usize> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    cores.into_iter().map(|core| core.id).collect()
}

pub fn file_system(path: &Path) -> String {
    let Ok(status) = rustix::fs::statfs(path) else {
        return "unknown".into();
    };
    let name = match status.f_type as u32 {
        0xEF53 => "ext4",
        0x5846_5342 => "xfs",
        0x9123_683E => "btrfs",
        0xF2F5_2010 => "f2fs",
        0x2FC1_2FC1 => "zfs",
        0x794C_7630 => "overlayfs",
        0x6969 => "nfs",
        0x0102_1994 => "tmpfs",
        0x8584_58F6 => "ramfs",
        magic => return format!("type {magic:#x}"),
    };
    name.into()
}

pub fn is_in_memory(path: &Path) -> bool {
    matches!(file_system(path).as_str(), "tmpfs" | "ramfs")
}

/// Not `getrusage`, whose peak includes that of the program which started this one.
pub fn peak_resident_bytes() -> Option<u64> {
    proc_bytes("/proc/self/status", "VmHWM")
}

/// User and system time of all threads, the kernel's io_uring workers among them.
pub fn process_cpu_time() -> Duration {
    cpu_time(ClockId::ProcessCPUTime)
}

pub fn thread_cpu_time() -> Duration {
    cpu_time(ClockId::ThreadCPUTime)
}

fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

fn proc_field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().into())
}

fn proc_bytes(file: &str, name: &str) -> Option<u64> {
    let kibibytes: u64 = proc_field(file, name)?.strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes * 1024)
}
