//! How much of the disk's work an append or a seek takes.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;

use super::rig::{Rig, append, is_on_segment, rigs, send, value};
use crate::io::Op;
use crate::io::sim::Fault;
use crate::{AckLevel, Record, WriteMode};

const LATENCY: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Write { len: usize },
    Sync,
}

fn roomy_rigs() -> impl Iterator<Item = Rig> {
    rigs(0..3).map(|mut rig| {
        rig.topic = rig.topic.segment_bytes(1 << 30).index_interval_bytes(4096);
        rig
    })
}

/// Gives every operation the same latency, and notes the segment's writes and syncs.
fn watch(rig: &Rig) -> Arc<Mutex<Vec<Seen>>> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let notes = Arc::clone(&seen);
    rig.plan(move |op| {
        notes.lock().unwrap().extend(match op {
            _ if !is_on_segment(op) => None,
            Op::Write { range, .. } => Some(Seen::Write { len: range.len() }),
            Op::SyncData { .. } => Some(Seen::Sync),
            _ => None,
        });
        Some(Fault::Delay(LATENCY))
    });
    seen
}

#[test]
fn a_lone_append_is_seldom_more_than_one_durable_write_and_is_never_held_back() {
    for rig in roomy_rigs() {
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 0..1)).unwrap();
        let (seen, started) = (watch(&rig), rig.machine().now);
        rig.run(append(&partition, 1..101)).unwrap();
        let operations = seen.lock().unwrap().len() as u32;
        assert_eq!(rig.machine().now - started, operations * LATENCY);
        assert!(operations < 105 || engine.report().write_mode == WriteMode::Buffered);
        assert_eq!(rig.survivors(), 101);
    }
}

#[test]
fn a_durable_write_never_stands_in_for_a_sync_of_earlier_writes() {
    for rig in roomy_rigs() {
        let (_engine, partition) = rig.open();
        rig.run(append(&partition, 0..40)).unwrap();
        let seen = watch(&rig);
        let mut unsynced = partition.producer().ack_level(AckLevel::Written);
        rig.run(send(&mut unsynced, 40..70).pop().unwrap()).unwrap();
        rig.run(append(&partition, 70..71)).unwrap();
        assert_eq!(seen.lock().unwrap().last(), Some(&Seen::Sync));
        assert_eq!(rig.survivors(), 71);
    }
}

#[test]
fn durable_writes_are_given_up_while_they_are_slow_and_taken_up_again() {
    let mut rig = roomy_rigs().next().unwrap();
    rig.config = rig.config.write_mode(WriteMode::Direct);
    let (_engine, partition) = rig.open();
    let mean_time = |numbers: Range<u64>| {
        let (count, started) = ((numbers.end - numbers.start) as u32, rig.machine().now);
        rig.run(append(&partition, numbers)).unwrap();
        (rig.machine().now - started) / count
    };
    let is_durable = |op: &Op| matches!(op, Op::Write { durable: true, .. });
    rig.plan(move |op| Some(Fault::Delay(if is_durable(op) { 20 * LATENCY } else { LATENCY })));
    assert!(mean_time(0..400) < 3 * LATENCY);
    watch(&rig);
    mean_time(400..800);
    assert!(mean_time(800..900) < 11 * LATENCY / 10);
}

#[test]
fn a_few_small_commits_carry_zeros_for_the_rest() {
    for mut rig in roomy_rigs() {
        rig.config = rig.config.write_mode(WriteMode::Direct);
        let (_engine, partition) = rig.open();
        let seen = watch(&rig);
        rig.run(append(&partition, 0..2000)).unwrap();
        let lens = seen.lock().unwrap().clone().into_iter().filter_map(|op| match op {
            Seen::Write { len } => Some(len).filter(|&len| len > 8192),
            Seen::Sync => None,
        });
        let padded: Vec<_> = lens.collect();
        assert!(
            padded.len() < 10 && padded.iter().sum::<usize>() > 2000 * 390 - 20_000,
            "{padded:?}"
        );
        rig.cut_power();
        assert!(rig.open().0.report().recovery.is_empty(), "zeros are no torn tail");
    }
}

#[test]
fn callers_that_come_straight_back_share_one_commit_however_they_started() {
    for rig in roomy_rigs() {
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 0..1)).unwrap();
        watch(&rig);
        let caller = async |n: u32| {
            rig.sleep(n * LATENCY / 7).await;
            for _ in 0..50 {
                partition.append(Record::new("x")).await.unwrap();
                rig.sleep(n * LATENCY / 50).await;
            }
        };
        rig.run(join_all((0..16).map(caller)));
        assert!(engine.stats().syncs < 56, "{}", engine.stats().syncs);
    }
}

#[test]
fn commits_soon_stop_waiting_for_callers_that_do_not_come_back() {
    for rig in roomy_rigs() {
        let (_engine, partition) = rig.open();
        rig.run(append(&partition, 0..1)).unwrap();
        let seen = watch(&rig);
        let mut producer = partition.producer();
        for n in 1..=4000 {
            drop(send(&mut producer, n..n + 1));
            rig.run(rig.sleep(LATENCY / 10));
        }
        // Back to back, there is time for 400.
        let operations = seen.lock().unwrap().len();
        assert!(operations > 390, "{operations}");
    }
}

#[test]
fn a_seek_reads_once_and_little_more_than_it_must() {
    // A batch of one is found from the entry below, up to eleven batches back.
    for (batch, most_bytes) in [(1, 2800), (50, 17_500)] {
        let rig = roomy_rigs().next().unwrap();
        let (engine, partition) = rig.open();
        let values: Vec<_> = (0..2000).map(value).collect();
        let records: Vec<_> = values.iter().map(Record::new).collect();
        for batch in records.chunks(batch) {
            rig.run(partition.append_batch(batch)).unwrap();
        }
        rig.run(engine.close()).unwrap();

        let (_engine, partition) = rig.open();
        rig.machine().cache_hit_chance = 1.0;
        rig.run(partition.fetch(0)).unwrap();
        let before = rig.machine().bytes_read;
        for offset in 100..1900 {
            let record = rig.run(partition.fetch(offset)).unwrap().unwrap();
            assert_eq!(record.value(), Some(&value(offset)[..]));
        }
        let mean = (rig.machine().bytes_read - before) / 1800;
        assert!(mean <= most_bytes, "{mean} bytes a seek in batches of {batch}");
    }
}

#[test]
fn a_seek_that_guesses_wrong_still_finds_its_record() {
    for rig in roomy_rigs() {
        let (engine, partition) = rig.open();
        let mut rng = rig.machine().rng.fork();
        let mut values: Vec<Vec<u8>> = Vec::new();
        while values.len() < 600 {
            let (count, len) =
                (rng.choice([1, 1, 2, 9]).unwrap(), rng.choice([2, 60, 4000]).unwrap());
            let batch: Vec<_> = (values.len()..)
                .take(count)
                .map(|n| (n as u16).to_be_bytes().repeat(rng.usize(1..len)))
                .collect();
            rig.run(partition.append_batch(&batch.iter().map(Record::new).collect::<Vec<_>>()))
                .unwrap();
            values.extend(batch);
        }
        rig.run(engine.close()).unwrap();
        let (_engine, partition) = rig.open();
        for (offset, value) in values.iter().enumerate().rev() {
            let record = rig.run(partition.fetch(offset as u64)).unwrap().unwrap();
            assert_eq!(record.value(), Some(&value[..]));
        }
    }
}
