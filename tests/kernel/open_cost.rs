//! How much opening reads. The kernel counts only plain reads, so this is on the syscall back end.

use std::{fs, thread};

use uringlog::{AckLevel, Backend, Engine, EngineConfig, Partition, TopicConfig, Wait, WriteMode};

use crate::rig::limits::{confine, own_figure};
use crate::rig::setups::{Setup, label, on_each_with_children, open_exactly, run_child};
use crate::support::child::{Child, tell_parent};
use crate::support::disk::segment_file;
use crate::support::entry::{Entry, append, send};
use crate::support::site::{Site, TOPIC, close, topic};
use crate::support::waiting::{HANG, HOUR, eventually};

const SETUPS: [Setup; 2] =
    [(Backend::Syscall, WriteMode::Direct), (Backend::Syscall, WriteMode::Buffered)];

const VALUE_BYTES: u64 = 64 << 10;
const SEGMENT_BYTES: u64 = 16 << 20;
/// Three sealed segments, and half of the one that is open.
const SYNCED_BYTES: u64 = 56 << 20;
const TAIL_BYTES: u64 = 1 << 20;
/// For the mark, summaries, settings and the like.
const METADATA_BYTES: u64 = 64 << 10;
/// Recovery reads through a window, so it may see some bytes twice.
const OVERLAP_BYTES: u64 = 1 << 20;

fn open(site: &Site) -> Engine {
    open_exactly(site, EngineConfig::default().backend(site.backend).write_mode(site.write_mode))
}

fn write(partition: &Partition, level: AckLevel, bytes: u64) {
    let mut producer = partition.producer().ack_level(level);
    let entry = Entry::numbered(0).sized(VALUE_BYTES as usize);
    let acks = Vec::from_iter((0..bytes / VALUE_BYTES).map(|_| send(&mut producer, &entry)));
    for ack in acks {
        ack.wait().unwrap();
    }
}

/// Waits until the durable mark has passed everything that is synced now.
fn wait_for_mark(partition: &Partition) {
    let mark = || fs::read(partition.path().join("uringlog.mark")).unwrap();
    // The first change may have been under way already. The second cannot have been.
    for _ in 0..2 {
        let before = mark();
        append(partition, &Entry::numbered(0));
        eventually("the mark moves", || mark() != before);
    }
}

fn write_and_await_kill(site: &Site) {
    let engine = open(site);
    // The tail is never synced, so the mark cannot pass it.
    let config = TopicConfig::default().segment_bytes(SEGMENT_BYTES).flush_interval(HOUR);
    let partition = topic(&engine, config.retention(None)).partition(0).unwrap();
    write(&partition, AckLevel::Synced, SYNCED_BYTES);
    let marked = engine.stats().bytes;
    wait_for_mark(&partition);
    write(&partition, AckLevel::Written, TAIL_BYTES);
    tell_parent(&format!("{marked} {}", partition.offsets().unwrap().end));
    thread::sleep(HANG);
}

fn measure_open(site: &Site) {
    let before = own_figure("io", "rchar");
    let engine = open(site);
    let read = own_figure("io", "rchar") - before;
    let end = engine.topic(TOPIC).unwrap().partition(0).unwrap().offsets().unwrap().end;
    tell_parent(&format!("{read} {end}"));
    close(&engine);
}

fn two_numbers(message: &str) -> (u64, u64) {
    let (first, second) = message.split_once(' ').unwrap();
    (first.parse().unwrap(), second.parse().unwrap())
}

fn kill_and_open_twice(site: &Site) {
    let mut writer = Child::start(site);
    let (marked, end) = two_numbers(&writer.next_message().expect("see the child's stderr"));
    writer.kill();
    let len = |base| fs::metadata(segment_file(&site.log_dir(), base, "log")).unwrap().len();
    // This includes reserved space, which need not be read.
    let after_mark = site.base_offsets().into_iter().map(len).sum::<u64>() - marked;

    let (after_kill, end_after_kill) = two_numbers(&run_child(site)[0]);
    let (after_close, end_after_close) = two_numbers(&run_child(site)[0]);
    println!(
        "{}: {marked} bytes lie before the mark and {after_mark} after it, of which {TAIL_BYTES} \
         are records; opening read {after_kill} after a kill and {after_close} after a close",
        label(site)
    );
    assert_eq!((end_after_kill, end_after_close), (end, end));
    assert!(after_kill >= TAIL_BYTES, "the count misses reads");
    assert!(after_kill <= TAIL_BYTES + OVERLAP_BYTES, "{after_kill} bytes after a kill");
    assert!(after_close <= METADATA_BYTES, "{after_close} bytes after a close");
}

#[test]
#[ignore = "slow"]
fn opening_reads_what_follows_the_durable_mark_and_not_what_is_stored() {
    let child = |site: &Site| {
        let site = confine(site);
        if site.dir.exists() { measure_open(&site) } else { write_and_await_kill(&site) }
    };
    on_each_with_children(&SETUPS, kill_and_open_twice, child);
}
