//! A delay shows in the stage of an append that it belongs to, and in no other.

use std::time::Duration;

use futures_lite::future::poll_once;

use super::rig::{append, is_data_sync, is_on_journal, is_on_segment, journal_rigs, rigs, send};
use crate::io::Op;
use crate::io::sim::Fault;
use crate::{Stages, Stats};

const DELAY: Duration = Duration::from_millis(500);

/// Whether queueing, writing, syncing and waking each had an append wait for about `DELAY`.
fn delayed(stats: &Stats) -> [bool; 4] {
    let Stages { queue, write, sync, wake } = &stats.stages;
    assert_eq!(queue.sum() + write.sum() + sync.sum(), stats.append_latency.sum());
    assert_eq!([queue, write, sync].map(|stage| stage.count()), [stats.records; 3]);
    [queue, write, sync, wake].map(|stage| stage.max() > DELAY / 2)
}

#[test]
fn a_slow_write_and_a_slow_sync_of_a_segment_are_told_apart() {
    for mut rig in rigs(0..3) {
        rig.config = rig.config.journal_bytes(0);
        let (engine, partition) = rig.open();
        rig.once(Fault::Delay(DELAY), |op| matches!(op, Op::Write { .. }) && is_on_segment(op));
        rig.run(append(&partition, 0..1)).unwrap();
        let first = engine.stats();
        assert_eq!(delayed(&first), [false, true, false, false]);

        rig.once(Fault::Delay(DELAY), is_data_sync);
        rig.run(append(&partition, 1..2)).unwrap();
        assert_eq!(delayed(&engine.stats().since(&first)), [false, false, true, false]);
    }
}

#[test]
fn an_append_behind_a_slow_commit_of_the_journal_counts_as_queueing() {
    for rig in journal_rigs(0..3, 1) {
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 0..40)).unwrap();
        rig.run(rig.sleep(DELAY));
        let (before, mut producer) = (engine.stats(), partition.producer());
        rig.once(Fault::Delay(DELAY), |op| op.is_sync() && is_on_journal(op));
        drop(send(&mut producer, 40..41));
        rig.run(rig.sleep(DELAY / 10));
        rig.run(send(&mut producer, 41..42).remove(0)).unwrap();
        assert_eq!(delayed(&engine.stats().since(&before)), [true, false, true, false]);
    }
}

#[test]
fn a_caller_that_is_slow_to_run_counts_as_waking_though_later_appends_were_acknowledged() {
    for rig in rigs(0..3) {
        let (engine, partition) = rig.open();
        let mut producer = partition.producer();
        // Enough rounds for a wait to be sampled, before and after the journal starts.
        for round in 0..4 {
            let before = engine.stats();
            for n in 14 * round..14 * round + 7 {
                let mut ack = send(&mut producer, n..n + 1).remove(0);
                assert!(rig.run(poll_once(&mut ack)).is_none());
                rig.run(rig.sleep(DELAY));
                let later = send(&mut producer, n + 7..n + 8).remove(0);
                while !later.is_finished() {
                    rig.run(rig.sleep(DELAY / 100));
                }
                rig.run(ack).unwrap();
            }
            assert_eq!(delayed(&engine.stats().since(&before)), [false, false, false, true]);
        }
    }
}
