//! Watches for the host taking the CPUs away: a hypervisor's steal, and a control group's throttling.
//! The kernel gives only running totals, so each is placed between two looks.

use std::fs;
use std::path::{Path, PathBuf};

use super::activity;
use super::clock::monotonic;

/// A wake-up this late is no ordinary wait for a busy CPU.
const PAUSE_NANOS: u64 = 20_000_000;

pub(super) struct Interference {
    /// The `cpu.stat` of this process's control group and of those above, any of which can have a quota.
    cpu_stats: Vec<PathBuf>,
    looked: u64,
    /// Nanoseconds stolen, and throttled.
    totals: [u64; 2],
}

impl Interference {
    pub fn new() -> Self {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut cpu_stats = cpu_stat_files(&groups);
        cpu_stats.retain(|file| read(file, throttled_time).is_some());
        let mut this = Self { cpu_stats, looked: monotonic(), totals: [0; 2] };
        this.totals = this.read_totals();
        this
    }

    fn read_totals(&self) -> [u64; 2] {
        let throttled = self.cpu_stats.iter().filter_map(|file| read(file, throttled_time));
        [read(Path::new("/proc/stat"), stolen_time).unwrap_or(0), throttled.sum()]
    }

    /// `due` is when this thread had asked to be woken.
    pub fn look(&mut self, due: u64) {
        let (totals, now) = (self.read_totals(), monotonic());
        for (kind, (before, after)) in
            ["cpu_steal", "cpu_throttling"].into_iter().zip(self.totals.into_iter().zip(totals))
        {
            if after > before {
                activity::note(kind, self.looked..now, after - before);
            }
        }
        if now > due + PAUSE_NANOS {
            activity::note("process_paused", due..now, now - due);
        }
        (self.looked, self.totals) = (now, totals);
    }
}

fn read(file: &Path, parse: fn(&str) -> Option<u64>) -> Option<u64> {
    parse(&fs::read_to_string(file).ok()?)
}

/// `groups` has lines such as `0::/a/b`, or in version 1 `3:cpu,cpuacct:/a/b`.
fn cpu_stat_files(groups: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for line in groups.lines() {
        if let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..]
            && (controllers.is_empty() || controllers.split(',').any(|name| name == "cpu"))
        {
            let root = Path::new("/sys/fs/cgroup").join(controllers);
            let groups = Path::new(group.trim_start_matches('/')).ancestors();
            files.extend(groups.map(|group| root.join(group).join("cpu.stat")));
        }
    }
    files
}

fn stolen_time(proc_stat: &str) -> Option<u64> {
    let ticks: u64 = proc_stat.split_whitespace().nth(8)?.parse().ok()?;
    ticks.checked_mul(1_000_000_000 / rustix::param::clock_ticks_per_second())
}

fn throttled_time(cpu_stat: &str) -> Option<u64> {
    let line = cpu_stat.lines().find(|line| line.starts_with("throttled_"))?;
    let (name, time) = line.split_once(' ')?;
    time.parse::<u64>().ok()?.checked_mul(if name == "throttled_usec" { 1_000 } else { 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_totals_are_found_under_both_versions_of_control_groups() {
        assert_eq!(stolen_time("cpu  11 12 13 14 15 16 17 18 19 20\ncpu0 1"), Some(180_000_000));
        assert_eq!(
            throttled_time("nr_throttled 2\nthrottled_usec 31\nnr_bursts 0\n"),
            Some(31_000)
        );
        assert_eq!(throttled_time("nr_throttled 2\nthrottled_time 32\n"), Some(32));
        let expected = ["cpu,cpuacct/", "a/b/", "a/", ""];
        assert_eq!(
            cpu_stat_files("4:cpuset:/x\n3:cpu,cpuacct:/\n0::/a/b\n"),
            expected.map(|group| PathBuf::from(format!("/sys/fs/cgroup/{group}cpu.stat")))
        );
    }
}
