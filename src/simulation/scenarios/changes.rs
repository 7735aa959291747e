//! Truncations, commits and changes to topics, under power cuts and faults.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join;
use libc::ENOSPC;

use super::rig::{HOUR, Rig, append, cut_at_each_step, read_all, rigs, send};
use crate::format::names::SegmentFile;
use crate::io::Op;
use crate::io::sim::Fault;
use crate::simulation::world::DATA_DIR;
use crate::units::Offset;
use crate::{AckLevel, ConsumerConfig, Error, Mapping, Partition};

fn commit_at(partition: &crate::Partition, offset: u64) -> crate::Commit {
    crate::Commit::new(partition.topic().name(), partition.index(), offset)
}

#[test]
fn a_cut_at_any_step_of_a_truncation_leaves_all_or_nothing_and_no_commit_beyond_the_end() {
    let prepare = |rig: &mut Rig| {
        let (engine, partition) = rig.open();
        rig.run(send(&mut partition.producer(), 0..30).pop().unwrap()).unwrap();
        rig.run(append(&partition, 30..45)).unwrap();
        rig.run(
            engine
                .group("g")
                .unwrap()
                .commit(&[commit_at(&partition, partition.offsets().unwrap().end)]),
        )
        .unwrap();
        rig.run(engine.close()).unwrap();
    };
    cut_at_each_step(
        prepare,
        async |_, log| log.truncate_from(17).await.unwrap(),
        |rig, finished| {
            let (engine, partition) = rig.open();
            let end = partition.offsets().unwrap().end;
            assert!(end == 17 || (end == 45 && !finished), "{end}");
            let committed = rig.run(engine.group("g").unwrap().lag()).unwrap()[0].offset;
            assert!(committed == 17 || committed == end);
            rig.run(append(&partition, end..end + 2)).unwrap();
            assert_eq!(rig.survivors(), end + 2);
        },
    );
}

#[test]
fn a_commit_first_makes_the_records_below_it_durable() {
    for mut rig in rigs(0..10) {
        rig.topic = rig.topic.flush_interval(HOUR);
        let (engine, partition) = rig.open();
        rig.run(send(&mut partition.producer().ack_level(AckLevel::Written), 0..5).pop().unwrap())
            .unwrap();
        let mut consumer =
            rig.run(engine.consumer(&["events"], ConsumerConfig::default().group("g"))).unwrap();
        while rig.run(consumer.poll()).unwrap().is_some() {}
        rig.run(consumer.commit()).unwrap();
        assert_eq!(rig.survivors(), 5);
        rig.kill();
        assert_eq!(rig.run(rig.open().0.group("g").unwrap().lag()).unwrap()[0].offset, 5);
    }
}

#[test]
fn the_committed_offsets_are_compacted_even_if_their_topic_file_is_lost() {
    let mut rig = rigs(0..1).next().unwrap();
    let usual = rig.config.clone();
    rig.config = rig.config.cleaner_backoff(HOUR);
    let (engine, partition) = rig.open();
    rig.config = usual;
    rig.run(append(&partition, 0..3)).unwrap();
    let group = engine.group(&"g".repeat(255)).unwrap();
    for commit in 0..12_000 {
        rig.run(group.commit(&[commit_at(&partition, commit % 3)])).unwrap();
    }
    rig.kill();
    rig.machine().tamper(&Path::new(DATA_DIR).join("__uringlog_offsets.topic"), None);
    let _reopened = rig.open();
    rig.run(rig.sleep(HOUR / 60));
    let first = SegmentFile::Log.path(&Path::new(DATA_DIR).join("__uringlog_offsets-0"), Offset(0));
    assert!(rig.machine().contents(&first).unwrap().len() < 1000);
    rig.cut_power();
    assert_eq!(rig.run(rig.open().0.group(group.name()).unwrap().lag()).unwrap()[0].offset, 2);
}

#[test]
fn a_cut_at_any_step_of_deleting_a_topic_leaves_it_whole_or_gone_with_its_commits() {
    let prepare = |rig: &mut Rig| {
        rig.topic = rig.topic.clone().partitions(2);
        rig.fill(25);
        let (engine, partition) = rig.open();
        rig.run(
            engine
                .group("g")
                .unwrap()
                .commit(&[commit_at(&partition, partition.offsets().unwrap().end)]),
        )
        .unwrap();
        rig.run(engine.close()).unwrap();
    };
    cut_at_each_step(
        prepare,
        async |engine, _| engine.delete_topic("events").await.unwrap(),
        |rig, finished| {
            let (engine, partition) = rig.open();
            let (count, groups) =
                (rig.numbers(&partition).len(), rig.run(engine.groups()).unwrap().len());
            assert!((count, groups) == (0, 0) || ((count, groups) == (25, 1) && !finished));
            assert!(engine.report().recovery.is_empty(), "{:?}", engine.report().recovery);
            rig.run(append(&partition, count as u64..26)).unwrap();
            assert_eq!(rig.survivors(), 26);
        },
    );
}

#[test]
fn a_cut_at_any_step_of_adding_partitions_leaves_the_old_topic_or_the_new() {
    let grow = async |_: &_, log: &Partition| {
        log.topic().reconfigure(log.topic().config().partitions(3).retention(None)).await.unwrap()
    };
    cut_at_each_step(
        |rig| rig.fill(3),
        grow,
        |rig, finished| {
            let (engine, partition) = rig.open();
            let (topic, new) = (partition.topic(), rig.topic.clone().partitions(3).retention(None));
            assert!(topic.config() == new || (topic.config() == rig.topic && !finished));
            assert!(engine.report().recovery.is_empty(), "{:?}", engine.report().recovery);
            rig.run(topic.reconfigure(new)).unwrap();
            assert_eq!(
                Vec::from_iter(topic.partitions().iter().map(|it| rig.numbers(it).len())),
                [3, 0, 0]
            );
        },
    );
}

#[test]
fn a_read_or_a_roll_held_at_any_wait_survives_retention_and_a_new_topic_of_the_same_name() {
    for (held, deletes) in (0..60).flat_map(|held| [(held, false), (held, true)]) {
        for rig in rigs(held..held + 1) {
            rig.fill(30);
            rig.machine().cache_hit_chance = 0.0;
            let (engine, partition) = rig.open();
            let mut countdown = Some(held);
            rig.plan(move |_| {
                let is_due = countdown == Some(0);
                countdown = countdown.and_then(|left| left.checked_sub(1));
                is_due.then_some(Fault::Delay(Duration::from_secs(5)))
            });
            let meanwhile = async {
                rig.sleep(Duration::from_secs(1)).await;
                if !deletes {
                    return partition.truncate_before(20).await.unwrap();
                }
                engine.delete_topic("events").await.unwrap();
                let new = engine.create_topic("events", rig.topic.clone()).await.unwrap();
                append(&new.partition(0).unwrap(), 100..130).await.unwrap();
            };
            let ((read, rolled), ()) =
                rig.run(join(join(read_all(&partition), append(&partition, 30..32)), meanwhile));
            match read {
                Ok(records) => {
                    assert!(records.len() >= 30 && records.iter().all(|(at, n)| at == n))
                }
                Err(error) => assert!(
                    matches!(error, Error::OffsetOutOfRange { .. } | Error::UnknownTopic { .. }),
                    "{error}"
                ),
            }
            assert!(rolled.is_ok() || deletes);
            rig.run(engine.close()).unwrap();
            assert_eq!(rig.machine().descriptors(), 0);
            assert_eq!(
                rig.numbers(&rig.open().1),
                Vec::from_iter(if deletes { 100..130 } else { 20..32 })
            );
        }
    }
}

#[test]
fn a_truncation_with_no_room_for_its_copy_leaves_the_log_whole_and_usable() {
    for mut rig in rigs(0..3) {
        rig.config = rig.config.mapping(Mapping::All);
        rig.fill(25);
        let (_engine, partition) = rig.open();
        let _mapped = rig.run(partition.fetch(15)).unwrap();
        let is_copy = |op: &Op| matches!(op, Op::Write { buffer, .. } if buffer.len() > 1000);
        rig.plan(move |op| is_copy(op).then_some(Fault::Fail(ENOSPC)));
        assert!(matches!(rig.run(partition.truncate_from(15)), Err(Error::Io { .. })));
        rig.heal();
        rig.run(append(&partition, 25..26)).unwrap();
        assert_eq!(rig.survivors(), 26);
    }
}
