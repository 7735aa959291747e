//! The engine's threads, as the kernel sees them.

use std::collections::BTreeSet;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::{fs, thread, time::Duration};

use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};
use uringlog::{Engine, EngineConfig, Seek, TopicConfig};

use crate::support::child::on_every_setup_in_own_process;
use crate::support::disk::file_names;
use crate::support::entry::{append_each, numbered, reader};
use crate::support::site::{Site, close};
use crate::support::waiting::{Bell, eventually};

fn task_file(thread: i32, name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/self/task/{thread}/{name}")).ok()
}

/// Leaves out the kernel's io_uring workers, which come and go as it pleases.
fn threads() -> BTreeSet<i32> {
    let ids = file_names(Path::new("/proc/self/task")).into_iter();
    ids.map(|id| id.parse().unwrap())
        .filter(|&id| task_file(id, "comm").is_some_and(|name| !name.starts_with("iou-")))
        .collect()
}

/// The engine and its shards' threads, which leaves out their unpinned helpers for blocking calls.
fn open_watched(site: &Site, config: EngineConfig) -> (Engine, BTreeSet<i32>) {
    let engine = site.open_with(config);
    let is_shard = |&id: &i32| {
        let name = task_file(id, "comm").unwrap_or_default();
        name.strip_prefix("uringlog-").is_some_and(|rest| rest.trim().parse::<u32>().is_ok())
    };
    (engine, threads().into_iter().filter(is_shard).collect())
}

/// `None` is the calling thread.
fn allowed_cpus(thread: Option<i32>) -> Vec<usize> {
    let set = sched_getaffinity(thread.and_then(Pid::from_raw)).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

fn affinities(threads: &BTreeSet<i32>) -> BTreeSet<Vec<usize>> {
    threads.iter().map(|&id| allowed_cpus(Some(id))).collect()
}

/// Context switches show wake-ups, and CPU time shows spinning.
fn activity(thread: i32) -> Vec<String> {
    let status = task_file(thread, "status").unwrap();
    let switches = status.lines().filter(|line| line.contains("ctxt_switches"));
    let stat = task_file(thread, "stat").unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    let user_and_system_time = after_name.split(' ').skip(11).take(2);
    let counters = Vec::from_iter(switches.chain(user_and_system_time).map(String::from));
    assert_eq!(counters.len(), 4);
    counters
}

#[test]
fn each_shard_is_one_thread_pinned_to_its_cpu_and_the_caller_is_left_alone() {
    on_every_setup_in_own_process(|site| {
        let allowed = allowed_cpus(None);
        let cpus = Vec::from_iter(allowed.iter().copied().take(2));
        let config = site.config().pin(true).shards(cpus.len()).cpus(cpus.clone());
        let (engine, shards) = open_watched(site, config);

        assert_eq!(shards.len(), cpus.len());
        assert_eq!(affinities(&shards), cpus.iter().map(|&cpu| vec![cpu]).collect());
        assert_eq!(engine.report().shard_cpus, Vec::from_iter(cpus.into_iter().map(Some)));
        assert_eq!(allowed_cpus(None), allowed);
    });
}

#[test]
fn by_default_shards_are_pinned_inside_the_cpus_that_the_process_is_allowed() {
    on_every_setup_in_own_process(|site| {
        let only = allowed_cpus(None)[0];
        let mut set = CpuSet::new();
        set.set(only);
        for thread in threads() {
            sched_setaffinity(Pid::from_raw(thread), &set).unwrap();
        }

        let (engine, shards) = open_watched(site, EngineConfig::default().backend(site.backend));
        assert_eq!(engine.report().shard_cpus, [Some(only)]);
        assert_eq!(affinities(&shards), BTreeSet::from([vec![only]]));
    });
}

#[test]
fn unpinned_shards_may_run_anywhere_and_end_with_the_engine() {
    on_every_setup_in_own_process(|site| {
        let before = threads();
        let (engine, shards) = open_watched(site, site.config().pin(false).shards(3));
        assert_eq!(engine.report().shard_cpus, [None; 3]);
        assert_eq!(shards.len(), 3);
        assert_eq!(affinities(&shards), BTreeSet::from([allowed_cpus(None)]));

        close(&engine);
        eventually("all its threads end", || threads() == before);
    });
}

#[test]
fn an_idle_engine_with_a_waiting_reader_never_wakes() {
    /// Longer than the period of `flush.ms` and of the durable mark.
    const STILL_FOR: Duration = Duration::from_millis(1500);
    on_every_setup_in_own_process(|site| {
        let not_ours = threads();
        let config = site.config().shards(2).spin(Duration::from_micros(50));
        let config = config.quiet_after(Duration::from_millis(50)).background_maintenance(true);
        let (_engine, partition) =
            site.open_log_with(config, TopicConfig::default().retention(None));
        append_each(&partition, &numbered(0..10));
        let mut reader = reader(&partition, Seek::Latest);
        let mut waiting = pin!(reader.next_or_wait());
        let bell = Arc::new(Bell::default());
        assert!(bell.poll(waiting.as_mut()).is_pending());

        // Work left over from the appends may spoil a window; a periodic tick spoils them all.
        let snapshot = || Vec::from_iter(threads().difference(&not_ours).copied().map(activity));
        assert!(snapshot().len() >= 2);
        eventually("all its threads stay asleep", || {
            let before = snapshot();
            thread::sleep(STILL_FOR);
            snapshot() == before
        });
        assert!(!bell.rang());
    });
}
