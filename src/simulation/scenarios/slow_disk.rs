//! Operations that are held up while other things happen.

use std::time::Duration;

use futures_lite::future::poll_once;
use futures_util::future::join;

use super::rig::{append, is_data_sync, is_on_segment, read_all, rigs, send, value};
use crate::io::Op;
use crate::io::sim::Fault;
use crate::{AckLevel, Error, Record};

const HELD: Fault = Fault::Delay(Duration::from_secs(5));
const MEANWHILE: Duration = Duration::from_secs(1);

/// The simulated driver also panics if two writes to the block overlap.
#[test]
fn appends_into_a_block_whose_write_is_held_change_neither_it_nor_their_order() {
    for rig in rigs(0..10) {
        let (_engine, partition) = rig.open();
        rig.once(HELD, |op| matches!(op, Op::Write { .. }) && is_on_segment(op));
        assert!(rig.run(poll_once(append(&partition, 0..1))).is_none());
        rig.run(rig.sleep(MEANWHILE));
        let mut acks = send(&mut partition.producer(), 1..5);
        rig.run(rig.sleep(MEANWHILE));
        assert!(!acks.iter().any(|ack| ack.is_finished()));
        rig.run(acks.pop().unwrap()).unwrap();
        assert_eq!(rig.survivors(), 5);
    }
}

#[test]
fn writes_that_finish_behind_a_held_one_are_not_acknowledged() {
    for (level, mut rig) in [AckLevel::Synced, AckLevel::Written]
        .into_iter()
        .flat_map(|level| rigs(0..3).map(move |rig| (level, rig)))
    {
        rig.topic = rig.topic.segment_bytes(1 << 30);
        let (engine, partition) = rig.open();
        rig.once(HELD, |op| matches!(op, Op::Write { .. }) && is_on_segment(op));
        let acks = send(&mut partition.producer().ack_level(level), 0..24_000);
        rig.run(rig.sleep(MEANWHILE));
        assert!(engine.stats().writes > 2, "the writes overlap");
        assert!(!acks.iter().any(|ack| ack.is_finished()));
        assert_eq!(rig.numbers(&partition), []);
        // The held write may land as the power goes. This checks that nothing behind a hole counts.
        rig.survivors();
    }
}

#[test]
fn appends_during_a_commit_share_the_next() {
    for rig in rigs(0..5) {
        let (engine, partition) = rig.open();
        rig.once(HELD, is_data_sync);
        let (mut producer, mut acks) = (partition.producer(), Vec::new());
        for n in 0..4 {
            acks.extend(send(&mut producer, n..n + 1));
            rig.run(rig.sleep(MEANWHILE));
        }
        assert_eq!(engine.stats().records, 0);
        rig.run(acks.pop().unwrap()).unwrap();
        assert_eq!((engine.stats().writes, engine.stats().syncs), (2, 2));
    }
}

#[test]
fn large_writes_go_on_during_a_sync_and_share_the_next() {
    for mut rig in rigs(0..3) {
        rig.topic = rig.topic.segment_bytes(1 << 30);
        let (engine, partition) = rig.open();
        rig.once(HELD, |op| matches!(op, Op::SyncData { .. }) && is_on_segment(op));
        let (mut producer, mut acks) = (partition.producer(), Vec::new());
        for n in 0..3 {
            let writes = engine.stats().writes;
            acks.extend(send(&mut producer, 10_000 * n..10_000 * (n + 1)));
            rig.run(rig.sleep(MEANWHILE));
            assert!(engine.stats().writes > writes && engine.stats().records == 0);
        }
        rig.run(acks.swap_remove(25_000)).unwrap();
        assert_eq!(engine.stats().syncs, 2);
    }
}

#[test]
fn a_timed_sync_holds_up_no_append_that_asks_only_to_be_written() {
    for rig in rigs(0..3) {
        let (engine, partition) = rig.open();
        rig.once(HELD, is_data_sync);
        let mut producer = partition.producer().ack_level(AckLevel::Written);
        for n in 0..4 {
            let ack = send(&mut producer, n..n + 1).pop().unwrap();
            rig.run(rig.sleep(MEANWHILE));
            assert!(ack.is_finished() && engine.stats().syncs == 0);
        }
    }
}

#[test]
fn a_slow_seal_holds_up_no_append() {
    for rig in rigs(0..5) {
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 0..10)).unwrap();
        rig.run(rig.sleep(MEANWHILE / 10));
        rig.once(HELD, |op| matches!(op, Op::Truncate { .. }));
        let started = rig.machine().now;
        rig.run(append(&partition, 10..20)).unwrap();
        assert!(engine.stats().rolls == 1 && rig.machine().now - started < MEANWHILE);
    }
}

#[test]
fn a_read_held_at_any_step_across_rolls_and_a_close_gives_the_right_bytes_or_says_closed() {
    for step in 0..12 {
        for rig in rigs(0..3) {
            rig.machine().cache_hit_chance = 0.0;
            rig.fill(15);
            let (engine, partition) = rig.open();
            let mut seen = 0;
            rig.plan(move |_| {
                seen += 1;
                (seen == step + 1).then_some(HELD)
            });
            let disturb = async {
                rig.sleep(MEANWHILE).await;
                append(&partition, 15..45).await.unwrap();
                if step % 2 == 0 {
                    engine.close().await.unwrap();
                }
            };
            let read = async {
                let record = partition.fetch(12).await?.unwrap();
                assert_eq!(record.value(), Some(&value(12)[..]));
                read_all(&partition).await
            };
            match rig.run(join(read, disturb)).0 {
                Ok(found) => {
                    assert!(found.len() >= 15 && found.iter().all(|(offset, n)| offset == n))
                }
                Err(error) => assert!(matches!(error, Error::Closed) && step % 2 == 0, "{error}"),
            }
        }
    }
}

#[test]
fn a_stalled_sync_ends_in_back_pressure() {
    for level in [AckLevel::Synced, AckLevel::Written] {
        let mut rig = rigs(0..1).next().unwrap();
        (rig.config, rig.topic) =
            (rig.config.memory_budget(1 << 20), rig.topic.segment_bytes(1 << 30));
        let (_engine, partition) = rig.open();
        rig.once(Fault::Delay(Duration::from_secs(3600)), is_data_sync);
        drop(send(&mut partition.producer().ack_level(level), 0..1));
        let mut producer = partition.producer();
        let is_refused = (0..10_000).any(|_| {
            rig.run(rig.sleep(Duration::from_millis(50)));
            matches!(producer.try_send(Record::new(&[1; 9000])), Err(Error::BudgetFull))
        });
        assert!(is_refused);
    }
}
