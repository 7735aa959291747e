//! What an idle partition adds to the process, with the engine's fixed costs shared out too.

use std::thread;
use std::time::{Duration, Instant};

use uringlog::{Engine, EngineConfig, TopicConfig, Wait};

use crate::rig::limits::{confine, own_figure};
use crate::rig::setups::{DEFAULT_SETUP, on_each_with_children, open_exactly, run_child};
use crate::support::child::tell_parent;
use crate::support::entry::{Entry, send};
use crate::support::site::{Site, close, topic};

const PARTITIONS: u32 = 2000;
const ALLOWANCE: u64 = 64 << 10;
/// Each partition is given more than its allowance, so that keeping it would show.
const RECORDS_EACH: u64 = 10;
const VALUE_BYTES: usize = 8 << 10;
/// Partitions go quiet after 30 seconds by default, and then all write their indexes.
const NEVER_QUIET: Duration = Duration::from_secs(180);

/// Resident pages and page tables.
fn memory() -> u64 {
    (own_figure("status", "VmRSS") + own_figure("status", "VmPTE")) * 1024
}

fn write_and_go_quiet(engine: &Engine) {
    let mut acks = Vec::new();
    let config = TopicConfig::default().partitions(PARTITIONS).retention(None);
    for partition in topic(engine, config).partitions() {
        let mut producer = partition.producer();
        let entries = (0..RECORDS_EACH).map(|number| Entry::numbered(number).sized(VALUE_BYTES));
        acks.extend(entries.map(|entry| send(&mut producer, &entry)));
    }
    for ack in acks {
        ack.wait().unwrap();
    }
    let start = Instant::now();
    loop {
        let stats = engine.stats();
        if stats.memory_used + stats.index_memory == 0 {
            return;
        }
        assert!(start.elapsed() < NEVER_QUIET, "the buffers were never given back: {stats:?}");
        thread::sleep(Duration::from_millis(250));
    }
}

/// The first child writes the partitions, and the second only opens them.
fn measure(site: &Site) {
    let site = confine(site);
    let (is_first, before) = (!site.dir.exists(), memory());
    let engine = open_exactly(&site, EngineConfig::default());
    if is_first {
        write_and_go_quiet(&engine);
    }
    let growth = memory() - before;
    let partitions = engine.topics()[0].partitions();
    let held = Vec::from_iter(partitions.iter().map(|it| it.offsets().unwrap()));
    assert_eq!(held, vec![0..RECORDS_EACH; PARTITIONS as usize]);
    tell_parent(&(growth / u64::from(PARTITIONS)).to_string());
    close(&engine);
}

#[test]
#[ignore = "slow"]
fn an_idle_partition_costs_under_64_kib() {
    let parent = |site: &Site| {
        for state in ["written and then quiet", "freshly opened"] {
            let bytes: u64 = run_child(site)[0].parse().unwrap();
            println!("a partition that is {state} costs {bytes} bytes");
            assert!(bytes < ALLOWANCE, "{state}: {bytes} bytes");
        }
    };
    on_each_with_children(&DEFAULT_SETUP, parent, measure);
}
