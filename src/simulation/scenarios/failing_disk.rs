//! Operations that fail.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use libc::{EIO, EMFILE, ENOSPC};

use super::rig::{Rig, append, is_data_sync, is_on_segment, rigs, segment_file, send, value};
use crate::format::names::SegmentFile;
use crate::io::sim::Fault;
use crate::io::{Op, OpenMode};
use crate::{AckLevel, Error, Mapping, Partition, Record, Seek};

fn is_data_truncate(op: &Op) -> bool {
    matches!(op, Op::Truncate { .. }) && is_on_segment(op)
}

fn is_data_write(op: &Op) -> bool {
    matches!(op, Op::Write { .. }) && is_on_segment(op)
}

#[test]
fn a_failed_sync_fails_every_waiter_fences_only_its_partition_and_is_never_retried() {
    let levels = [AckLevel::Synced, AckLevel::Written].into_iter();
    for (level, mut rig) in levels.flat_map(|level| rigs(0..30).map(move |rig| (level, rig))) {
        (rig.config, rig.topic) = (rig.config.journal_bytes(0), rig.topic.partitions(2));
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 0..2)).unwrap();
        rig.run(send(&mut partition.producer().ack_level(level), 2..3).pop().unwrap()).unwrap();

        let syncs = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&syncs);
        rig.plan(move |op| {
            (is_data_sync(op) && counted.fetch_add(1, Ordering::Relaxed) == 0)
                .then_some(Fault::Fail(EIO))
        });
        let outcomes = rig.run(join_all(send(&mut partition.producer(), 3..8)));
        assert!(
            outcomes.iter().all(|outcome| matches!(outcome, Err(Error::OutcomeUnknown { .. })))
        );
        assert!(matches!(rig.run(append(&partition, 8..9)), Err(Error::Fenced { .. })));
        assert!(rig.run(partition.flush()).is_err());
        assert_eq!(rig.numbers(&partition), [0, 1, 2]);
        rig.run(append(&engine.topic("events").unwrap().partition(1).unwrap(), 0..1)).unwrap();
        assert!(matches!(rig.run(engine.close()), Err(Error::Fenced { .. })));
        assert_eq!(syncs.load(Ordering::Relaxed), 1);

        // The lost pages are still cached, and look like good records.
        let (_engine, partition) = rig.open();
        let end = partition.offsets().unwrap().end;
        rig.run(append(&partition, end..end + 1)).unwrap();
        assert!(end >= 2 + u64::from(level == AckLevel::Synced) && rig.survivors() == end + 1);
    }
}

#[test]
fn short_reads_and_writes_are_carried_on() {
    for rig in rigs(0..5) {
        rig.plan(|op| matches!(op, Op::Read { .. } | Op::Write { .. }).then_some(Fault::Shorten));
        let (engine, partition) = rig.open();
        rig.run(send(&mut partition.producer(), 0..50).pop().unwrap()).unwrap();
        rig.run(engine.close()).unwrap();
        assert!(rig.numbers(&rig.open().1).into_iter().eq(0..50));
    }
}

/// After the disk has room again, and after a power cut, the log is `0..stored` and one more.
fn assert_resumes(rig: &Rig, partition: &Partition, stored: u64) {
    assert!(rig.numbers(partition).into_iter().eq(0..stored));
    rig.heal();
    rig.run(append(partition, stored..stored + 1)).unwrap();
    assert_eq!(rig.survivors(), stored + 1);
}

#[test]
fn a_full_disk_in_the_middle_of_a_batch_stores_none_of_it_and_clears_with_room() {
    for mut rig in rigs(0..20) {
        rig.topic = rig.topic.segment_bytes(1 << 20);
        let (_engine, partition) = rig.open();
        rig.run(append(&partition, 0..3)).unwrap();

        let mut first = Some(Fault::Shorten);
        rig.plan(move |op| is_data_write(op).then(|| first.take().unwrap_or(Fault::Fail(ENOSPC))));
        let mut producer = partition.producer();
        let large = vec![7; 500_000];
        let failed = producer.try_send(Record::new(&large)).unwrap();
        let behind = send(&mut producer, 100..105);
        assert!(rig.run(failed).unwrap_err().is_io(ErrorKind::StorageFull));
        assert!(
            rig.run(join_all(behind))
                .iter()
                .all(|outcome| matches!(outcome, Err(Error::Io { .. })))
        );
        assert!(matches!(
            producer.try_send(Record::new("late")),
            Err(Error::EarlierAppendFailed { .. })
        ));
        assert_resumes(&rig, &partition, 3);
    }
}

#[test]
fn a_roll_that_fails_at_any_step_is_a_clear_error_and_can_be_tried_again() {
    let is_create = |op: &Op| matches!(op, Op::Open { mode: OpenMode::Create { .. }, .. });
    let is_write_to_second =
        |op: &Op| is_data_write(op) && op.describe().1.ends_with("00000000000000000010.log");
    type Step = (fn(&Op) -> bool, i32, &'static str);
    let steps: [Step; 4] = [
        (is_create, ENOSPC, "No space left"),
        (is_create, EMFILE, "ulimit -n"),
        (|op| matches!(op, Op::Rename { .. }), ENOSPC, "No space left"),
        (is_write_to_second, ENOSPC, "No space left"),
    ];
    for (matches, code, message) in steps {
        for rig in rigs(0..10) {
            let (_engine, partition) = rig.open();
            rig.plan(move |op| matches(op).then_some(Fault::Fail(code)));
            let error = rig.run(append(&partition, 0..11)).unwrap_err();
            assert!(
                matches!(error, Error::Io { .. }) && error.to_string().contains(message),
                "{error}"
            );
            assert_resumes(&rig, &partition, 10);
        }
    }
}

#[test]
fn a_loss_that_no_acknowledgement_reported_fails_the_next_flush_or_close_once() {
    for rig in rigs(0..3) {
        let (engine, partition) = rig.open();
        let lose_one = || {
            rig.once(Fault::Fail(ENOSPC), is_data_write);
            let ack = send(&mut partition.producer(), 0..1).pop().unwrap();
            rig.run(rig.sleep(Duration::from_secs(1)));
            ack
        };
        rig.run(lose_one()).unwrap_err();
        rig.run(partition.flush()).unwrap();

        drop(lose_one());
        assert!(rig.run(partition.flush()).unwrap_err().is_io(ErrorKind::StorageFull));
        rig.run(partition.flush()).unwrap();

        drop(lose_one());
        assert!(rig.run(engine.close()).unwrap_err().is_io(ErrorKind::StorageFull));
    }
}

#[test]
fn a_timed_roll_that_cannot_be_made_fails_no_append_and_happens_later() {
    for mut rig in rigs(0..3) {
        rig.topic = rig.topic.segment_age(Duration::from_secs(2));
        let (engine, partition) = rig.open();
        let append_at_zero =
            |n| rig.run(partition.append(Record::new(&value(n)).timestamp(0))).unwrap();
        append_at_zero(0);
        rig.plan(|op| {
            matches!(op, Op::Open { mode: OpenMode::Create { .. }, .. })
                .then_some(Fault::Fail(EMFILE))
        });
        rig.run(rig.sleep(Duration::from_secs(60)));
        append_at_zero(1);
        assert_eq!(engine.stats().rolls, 0);
        assert!(rig.machine().failed_operations < 200, "it retries about once a second");

        rig.heal();
        rig.run(rig.sleep(Duration::from_secs(3)));
        assert_eq!(engine.stats().rolls, 1);
    }
}

#[test]
fn a_dead_shard_fails_every_kind_of_waiter() {
    for mut rig in rigs(0..5) {
        rig.config = rig.config.memory_budget(1 << 20);
        rig.fill(30);
        let (engine, partition) = rig.open();
        rig.plan(|_| Some(Fault::Delay(Duration::from_secs(3600))));
        let mut producer = partition.producer();
        let acks: Vec<_> =
            std::iter::from_fn(|| producer.try_send(Record::new("x")).ok()).collect();
        let waiters: [futures_util::future::LocalBoxFuture<'_, _>; 6] = [
            Box::pin(async { producer.send(Record::new("x")).await.map(drop) }),
            Box::pin(partition.flush()),
            Box::pin(async { partition.fetch(5).await.map(drop) }),
            Box::pin(async {
                partition.reader(Seek::Latest).await?.next_or_wait().await.map(drop)
            }),
            Box::pin(async { engine.create_topic("other", rig.topic.clone()).await.map(drop) }),
            Box::pin(async {
                rig.sleep(Duration::from_secs(1)).await;
                rig.kill();
                engine.close().await
            }),
        ];
        let outcomes = rig.run(join_all(waiters)).into_iter();
        for outcome in
            outcomes.chain(acks.into_iter().step_by(1000).map(|ack| rig.run(ack).map(drop)))
        {
            let error = outcome.unwrap_err();
            assert!(error.to_string().ends_with(&Error::ShardFailed.to_string()), "{error}");
        }
    }
}

#[test]
fn a_segment_that_recovery_could_not_trim_is_trimmed_later_even_if_it_was_read_past() {
    for rig in rigs(0..10) {
        let (_engine, partition) = rig.open();
        rig.once(Fault::Delay(Duration::from_secs(60)), is_data_truncate);
        rig.run(append(&partition, 0..11)).unwrap();
        rig.plan(|op| is_data_truncate(op).then_some(Fault::Fail(libc::EPERM)));
        rig.kill();

        assert_eq!(rig.numbers(&rig.open().1).len(), 11);
        rig.kill();
        rig.heal();
        rig.run(rig.open().0.close()).unwrap();
        assert_eq!(rig.machine().contents(&segment_file(SegmentFile::Log, 0)).unwrap().len(), 3900);
    }
}

#[test]
fn a_mapping_that_outlives_its_engine_does_not_hide_what_a_failed_sync_lost() {
    for mut rig in rigs(0..10) {
        rig.config = rig.config.journal_bytes(0).mapping(Mapping::All);
        rig.machine().cache_hit_chance = 1.0;
        rig.fill(3);
        let (engine, partition) = rig.open();
        let _held = rig.run(partition.fetch(2)).unwrap();
        assert!(rig.machine().most_mappings > 0);
        rig.once(Fault::Fail(EIO), is_data_sync);
        rig.run(append(&partition, 3..4)).unwrap_err();
        rig.run(engine.close()).unwrap_err();

        let (engine, partition) = rig.open();
        let end = partition.synced_end();
        rig.run(engine.close()).unwrap();
        assert_eq!(rig.survivors(), end);
    }
}
