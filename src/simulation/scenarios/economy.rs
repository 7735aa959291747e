//! How much of the disk's work an append or a seek takes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_lite::future::poll_once;
use futures_util::future::join_all;

use super::rig::{Rig, append, is_on_journal, rigs, send, value};
use crate::io::Op;
use crate::io::sim::Fault;
use crate::{AckLevel, Record, WriteMode};

const LATENCY: Duration = Duration::from_micros(200);

fn roomy_rigs() -> impl Iterator<Item = Rig> {
    rigs(0..3).map(|mut rig| {
        rig.topic = rig.topic.segment_bytes(1 << 30).index_interval_bytes(4096);
        rig
    })
}

/// Gives every operation the same latency, and counts those on the journal.
fn watch(rig: &Rig) -> Arc<AtomicU32> {
    let seen = Arc::new(AtomicU32::new(0));
    let count = Arc::clone(&seen);
    rig.plan(move |op| {
        count.fetch_add(is_on_journal(op).into(), Ordering::Relaxed);
        Some(Fault::Delay(LATENCY))
    });
    seen
}

#[test]
fn a_lone_append_is_one_durable_write_and_is_never_held_back() {
    for rig in roomy_rigs() {
        let (engine, partition) = rig.open();
        let first = rig.start_journal(&partition);
        let (seen, started) = (watch(&rig), rig.machine().now);
        rig.run(append(&partition, first..first + 60)).unwrap();
        let each = if engine.report().write_mode == WriteMode::Direct { 1 } else { 2 };
        assert_eq!(seen.load(Ordering::Relaxed), 60 * each);
        assert_eq!(rig.machine().now - started, 60 * each * LATENCY);
        assert_eq!(rig.survivors(), first + 60);
    }
}

#[test]
fn a_synced_append_makes_the_written_ones_before_it_durable_on_either_route() {
    for (written, rig) in [1, 30].into_iter().flat_map(|n| roomy_rigs().map(move |rig| (n, rig))) {
        let (_engine, partition) = rig.open();
        let first = rig.start_journal(&partition);
        let mut unsynced = partition.producer().ack_level(AckLevel::Written);
        for n in first..first + written {
            rig.run(send(&mut unsynced, n..n + 1).remove(0)).unwrap();
        }
        rig.run(append(&partition, first + written..first + written + 1)).unwrap();
        assert_eq!(rig.survivors(), first + written + 1);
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
fn callers_that_come_straight_back_share_one_commit_on_any_partitions_however_they_started() {
    for (count, mut rig) in [1, 16].into_iter().flat_map(|n| roomy_rigs().map(move |rig| (n, rig)))
    {
        rig.topic = rig.topic.partitions(count);
        let (engine, partition) = rig.open();
        let partitions = partition.topic().partitions();
        partitions.iter().for_each(|partition| _ = rig.start_journal(partition));
        watch(&rig);
        let caller = async |n: u32| {
            rig.sleep(n * LATENCY / 7).await;
            for _ in 0..50 {
                partitions[(n % count) as usize].append(Record::new("x")).await.unwrap();
                rig.sleep(n * LATENCY / 50).await;
            }
        };
        let before = engine.stats().syncs;
        rig.run(join_all((0..16).map(caller)));
        assert!(engine.stats().syncs - before < 56, "{}", engine.stats().syncs - before);
    }
}

#[test]
fn commits_soon_stop_waiting_for_callers_that_do_not_come_back() {
    for mut rig in roomy_rigs() {
        rig.config = rig.config.journal_bytes(64 << 20);
        let (_engine, partition) = rig.open();
        let first = rig.start_journal(&partition);
        let (seen, mut producer) = (watch(&rig), partition.producer());
        for n in first..first + 4000 {
            drop(send(&mut producer, n..n + 1));
            rig.run(rig.sleep(LATENCY / 10));
        }
        // Back to back, there is time for 400.
        assert!(seen.load(Ordering::Relaxed) > 390, "{seen:?}");
    }
}

#[test]
fn a_stream_of_large_appends_is_written_once_and_small_ones_then_return_to_the_journal() {
    for rig in roomy_rigs() {
        let (_engine, partition) = rig.open();
        let (first, seen) = (rig.start_journal(&partition), watch(&rig));
        let mut producer = partition.producer();
        for n in (first..).step_by(2000).take(5) {
            rig.run(send(&mut producer, n..n + 2000).pop().unwrap()).unwrap();
        }
        assert_eq!(seen.load(Ordering::Relaxed), 0);
        rig.run(append(&partition, first + 10_000..first + 10_040)).unwrap();
        assert!(seen.load(Ordering::Relaxed) >= 20, "{seen:?}");
        assert_eq!(rig.survivors(), first + 10_040);
    }
}

#[test]
fn beside_small_commits_a_bulk_stream_has_one_small_write_in_flight_and_still_finishes() {
    // The lengths leave every size of remainder.
    for (count, mut rig) in (20_000..).step_by(170).zip(roomy_rigs().chain(roomy_rigs())) {
        rig.topic = rig.topic.partitions(2);
        let (_engine, partition) = rig.open();
        let (first, largest) = (rig.start_journal(&partition), Arc::new(AtomicU32::new(0)));
        let noted = Arc::clone(&largest);
        rig.plan(move |op| {
            let Op::Write { range, .. } = op else { return None };
            noted.fetch_max(
                if is_on_journal(op) { 0 } else { range.len() as u32 },
                Ordering::Relaxed,
            );
            Some(Fault::Delay(LATENCY))
        });
        let bulk =
            send(&mut partition.topic().partition(1).unwrap().producer(), 0..count).pop().unwrap();
        let mut next = first;
        while !bulk.is_finished() {
            assert!(next < first + 200, "the stream has stopped");
            rig.run(append(&partition, next..next + 1)).unwrap();
            next += 1;
        }
        assert!(rig.run(bulk).is_ok() && next - first >= 20, "{next}");
        assert!((256 << 10..300 << 10).contains(&largest.load(Ordering::Relaxed)), "{largest:?}");
    }
}

#[test]
fn a_send_waits_once_its_partition_has_enough_queued_and_one_that_cannot_wait_uses_the_budget() {
    for rig in roomy_rigs() {
        let (engine, partition) = rig.open();
        let (mut producer, value) = (partition.producer(), [7; 10_000]);
        rig.plan(|_| Some(Fault::Delay(Duration::from_secs(1))));
        let mut sends = || rig.run(poll_once(producer.send(Record::new(&value)))).is_some();
        assert!((200..250).contains(&(0..1000).take_while(|_| sends()).count()));
        (0..500).for_each(|_| drop(producer.try_send(Record::new(&value)).unwrap()));
        rig.heal();
        rig.run(async { producer.send(Record::new(&value)).await?.await }).unwrap();
        assert_eq!(engine.stats().queue_depth, 0);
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

#[test]
fn readers_that_keep_up_with_more_partitions_than_can_be_open_read_no_file() {
    for mut rig in super::rig::journal_rigs(0..1, 40) {
        rig.config = rig.config.journal_bytes(1 << 20).max_open_files(64);
        let partitions = rig.open().1.topic().partitions();
        let follow = |partition: &crate::Partition| {
            rig.start_journal(partition);
            rig.run(partition.reader(crate::Seek::Latest)).unwrap()
        };
        let mut readers = Vec::from_iter(partitions.iter().map(follow));
        let mut opened_for_reading = |round| {
            let opened = Arc::new(AtomicU32::new(0));
            let count = Arc::clone(&opened);
            rig.plan(move |op| {
                let is_for_reading =
                    matches!(op, Op::Open { mode: crate::io::OpenMode::ReadRandom, .. });
                count.fetch_add(is_for_reading.into(), Ordering::Relaxed);
                None
            });
            for (partition, reader) in partitions.iter().zip(&mut readers) {
                rig.run(append(partition, round..round + 1)).unwrap();
                assert_eq!(rig.run(reader.next()).unwrap().unwrap().records().count(), 1);
            }
            opened.load(Ordering::Relaxed)
        };
        // The first read finds its place through the index. A later one may just miss a checkpoint.
        assert!(opened_for_reading(0) >= 40);
        assert!((1..6).map(opened_for_reading).sum::<u32>() < 10);
    }
}
