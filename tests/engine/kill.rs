//! A writer is killed under load, again and again, on the same directory.

use std::collections::VecDeque;
use std::thread;

use uringlog::{AckLevel, Partition, TopicConfig, Wait};

use crate::support::child::{Child, tell_parent, with_children};
use crate::support::disk::{self, Segment};
use crate::support::entry::{Entry, append, replay, send, send_batch};
use crate::support::site::{Site, TOPIC, close, topic};

/// One partition for each.
const LEVELS: [AckLevel; 2] = [AckLevel::Synced, AckLevel::Written];
const ROUNDS: usize = 4;
const IN_FLIGHT: usize = 24;

/// Of every eight offsets, the first three are sent singly and the rest as one batch.
const CYCLE: u64 = 8;
const SINGLES: u64 = 3;

fn entry_at(offset: u64) -> Entry {
    Entry::numbered(offset).sized(32 + (offset * 131 % 900) as usize)
}

/// Appends for ever, and reports the end found at open and each one acknowledged after it.
fn keep_appending(partition: &Partition, level: AckLevel) {
    let report = |end: u64| tell_parent(&format!("{} {end}", partition.index()));
    let mut producer = partition.producer().ack_level(level);
    let mut next = partition.offsets().unwrap().end;
    report(next);
    let mut acks = VecDeque::new();
    loop {
        if next % CYCLE < SINGLES {
            acks.push_back(send(&mut producer, &entry_at(next)));
            next += 1;
        } else {
            let batch = Vec::from_iter((next..next + CYCLE - SINGLES).map(entry_at));
            acks.push_back(send_batch(&mut producer, &batch));
            next += CYCLE - SINGLES;
        }
        if acks.len() > IN_FLIGHT {
            let at = acks.pop_front().unwrap().wait().unwrap();
            report(at.offset + u64::from(at.count));
        }
    }
}

fn write_until_killed(site: &Site) {
    let engine = site.open_with(site.config().shards(2));
    let config = TopicConfig::default().partitions(2).segment_bytes(30_000);
    let partitions = topic(&engine, config.index_interval_bytes(1000)).partitions();
    thread::scope(|scope| {
        for (partition, level) in partitions.iter().zip(LEVELS) {
            scope.spawn(move || keep_appending(partition, level));
        }
    });
}

/// Lets a child acknowledge `progress` more records in each partition, then kills it.
fn run_and_kill(site: &Site, acknowledged: &mut [u64; 2], progress: u64) {
    let goals = acknowledged.map(|end| end + progress);
    let mut child = Child::start(site);
    let mut killed = false;
    while let Some(message) = child.next_message() {
        let (partition, end) = message.split_once(' ').unwrap();
        let (partition, end): (usize, u64) = (partition.parse().unwrap(), end.parse().unwrap());
        assert!(end >= acknowledged[partition], "the child lost records");
        acknowledged[partition] = end;
        if !killed && acknowledged.iter().zip(goals).all(|(&end, goal)| end >= goal) {
            child.kill();
            killed = true;
        }
    }
    assert!(killed, "the child ended by itself");
}

fn check_and_append(site: &Site, acknowledged: &mut [u64; 2]) {
    let engine = site.open();
    let partitions = engine.topic(TOPIC).unwrap().partitions();
    for (partition, acknowledged) in partitions.iter().zip(&mut *acknowledged) {
        let found = partition.offsets().unwrap().end;
        assert!(found >= *acknowledged, "{found} of {acknowledged} are left");
        assert!(found % CYCLE <= SINGLES, "part of a batch is left");
        // Completes the cycle, so that the next child starts on a boundary.
        let end = (found + 1).next_multiple_of(CYCLE);
        for offset in found..end {
            assert_eq!(append(partition, &entry_at(offset)).offset, offset);
        }
        assert!(replay(partition).into_iter().eq((0..end).map(entry_at)));
        *acknowledged = end;
    }
    close(&engine);

    for (partition, &end) in partitions.iter().zip(&*acknowledged) {
        let segments = disk::segments(partition.path());
        assert!(segments.len() > 1, "the load caused no roll");
        let batches = segments.iter().flat_map(Segment::batches);
        assert!(batches.flat_map(|batch| batch.offsets).eq(0..end));
    }
}

#[test]
fn reopening_after_a_kill_finds_every_acknowledged_record_and_only_whole_batches() {
    let parent = |site: &Site| {
        let mut acknowledged = [0; 2];
        for round in 0..ROUNDS {
            run_and_kill(site, &mut acknowledged, 100 + 37 * round as u64);
            // In the other rounds the next child recovers, with no clean close between two kills.
            if round % 3 != 1 {
                check_and_append(site, &mut acknowledged);
            }
        }
    };
    with_children(parent, write_until_killed);
}
