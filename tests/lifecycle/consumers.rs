//! Consumers, their groups and their commits.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;

use futures_util::StreamExt;
use uringlog::{Assignor, Consumer, ConsumerConfig, Engine, Error, Seek, Topic, Wait};

use crate::assert_fails;
use crate::kit::{commit_at, maintain, small};
use crate::support::entry::{EPOCH, Entry, append_each, numbered, send};
use crate::support::site::{Site, TOPIC, close, on_every_setup, topic};
use crate::support::waiting::eventually;

fn filled(site: &Site, partitions: u32, records: u64) -> (Engine, Topic) {
    let engine = site.open();
    let topic = topic(&engine, small().partitions(partitions));
    topic.partitions().iter().for_each(|it| append_each(it, &numbered(0..records)));
    (engine, topic)
}

fn in_group() -> ConsumerConfig {
    ConsumerConfig::default().group("g")
}

#[track_caller]
fn join(engine: &Engine, config: ConsumerConfig) -> Consumer {
    engine.consumer(&[TOPIC], config).wait().unwrap()
}

/// The partition and offset of each record in the next `batches` batches, or up to the end.
#[track_caller]
fn take(consumer: &mut Consumer, batches: usize) -> Vec<(u32, u64)> {
    let deliveries = std::iter::from_fn(|| consumer.poll().wait().unwrap()).take(batches);
    deliveries
        .flat_map(|it| Vec::from_iter(it.records().map(|record| (it.partition(), record.offset()))))
        .collect()
}

fn assigned(consumer: &Consumer) -> Vec<u32> {
    consumer.assignment().iter().map(|partition| partition.index()).collect()
}

fn committed(engine: &Engine) -> Vec<(u32, u64)> {
    let commits = engine.group("g").unwrap().committed().wait().unwrap();
    commits.iter().map(|commit| (commit.partition, commit.offset)).collect()
}

#[test]
fn a_group_goes_on_from_its_last_commit_after_a_restart() {
    on_every_setup(|site| {
        let (engine, _) = filled(site, 2, 3);
        let mut consumer = join(&engine, in_group());
        assert_eq!(take(&mut consumer, 3), [(0, 0), (1, 0), (0, 1)]);
        consumer.commit().wait().unwrap();
        take(&mut consumer, 2);
        let behind = |lags: Vec<uringlog::Lag>| Vec::from_iter(lags.iter().map(|lag| lag.behind()));
        assert_eq!(behind(consumer.lag().wait().unwrap()), [0, 1]);
        assert_eq!(behind(engine.group("g").unwrap().lag().wait().unwrap()), [1, 2]);
        close(&engine);

        let engine = site.open();
        assert_eq!(take(&mut join(&engine, in_group()), 9), [(0, 2), (1, 1), (1, 2)]);
        assert_eq!(take(&mut join(&engine, in_group().group("other")), 9).len(), 6);
        assert_eq!(engine.topics().len(), 1);
        assert_fails!(engine.delete_topic("__uringlog_offsets").wait(), Error::UnknownTopic { .. });
        assert_fails!(
            engine.create_topic("__uringlog_offsets", small()).wait(),
            Error::InvalidTopicName { .. }
        );
    });
}

#[test]
fn a_consumer_alone_reads_several_topics_from_where_it_is_told_and_cannot_commit() {
    on_every_setup(|site| {
        let (engine, events) = filled(site, 1, 5);
        let other = engine.create_topic("other", small()).wait().unwrap().partition(0).unwrap();
        assert_fails!(engine.consumer(&["evnets"], in_group()).wait(), Error::UnknownTopic { .. });
        assert_fails!(
            engine.consumer(&[TOPIC], in_group().group("")).wait(),
            Error::InvalidSetting { .. }
        );
        let mut consumer = join(&engine, ConsumerConfig::default().start(Seek::Latest));
        consumer.subscribe(&[TOPIC, "other"]).wait().unwrap();
        append_each(&events.partition(0).unwrap(), &numbered(5..6));
        append_each(&other, &numbered(0..1));
        let read = (0..2).map(|_| consumer.poll_or_wait().wait().unwrap());
        let read = Vec::from_iter(read.map(|it| (it.topic().to_owned(), it.batch().next_offset())));
        assert_eq!(read, [(TOPIC.into(), 6), ("other".into(), 1)]);

        assert_eq!(consumer.seek(TOPIC, 0, Seek::Timestamp(EPOCH + 4)).wait().unwrap(), 4);
        assert_eq!(take(&mut consumer, 9), [(0, 4), (0, 5)]);
        assert_fails!(consumer.seek(TOPIC, 1, Seek::Earliest).wait(), Error::NotAssigned { .. });
        assert_fails!(consumer.commit().wait(), Error::InvalidSetting { name: "group.id", .. });
    });
}

#[test]
fn each_assignor_rebalances_as_members_come_and_go() {
    on_every_setup(|site| {
        let (engine, _) = filled(site, 6, 0);
        for (assignor, of_three, of_two) in [
            (Assignor::Range, [[0, 1], [2, 3], [4, 5]], [[0, 1, 2], [3, 4, 5]]),
            (Assignor::RoundRobin, [[0, 3], [1, 4], [2, 5]], [[0, 2, 4], [1, 3, 5]]),
            (Assignor::Sticky, [[0, 1], [3, 4], [2, 5]], [[1, 3, 4], [0, 2, 5]]),
        ] {
            let mut members =
                Vec::from_iter((0..3).map(|_| join(&engine, in_group().assignor(assignor))));
            assert_eq!(Vec::from_iter(members.iter().map(assigned)), of_three, "{assignor:?}");
            members.remove(0);
            assert_eq!(Vec::from_iter(members.iter().map(assigned)), of_two, "{assignor:?}");
        }
        let _first = join(&engine, in_group());
        let odd = engine.consumer(&[TOPIC], in_group().assignor(Assignor::Sticky)).wait();
        assert_fails!(odd, Error::InvalidSetting { name: "partition.assignment.strategy", .. });
    });
}

#[test]
fn a_commit_for_a_lost_partition_is_refused_even_if_it_has_come_back() {
    on_every_setup(|site| {
        let (engine, _) = filled(site, 2, 3);
        let mut first = join(&engine, in_group());
        take(&mut first, 1);
        let stale = first.poll().wait().unwrap().unwrap();
        let mut second = join(&engine, in_group());
        assert_fails!(first.commit().wait(), Error::NotAssigned { partition: 1, .. });
        assert_eq!(committed(&engine), [(0, 1)]);

        assert_eq!(take(&mut second, 2), [(1, 0), (1, 1)]);
        second.commit().wait().unwrap();
        drop(second);
        assert_fails!(stale.commit().wait(), Error::NotAssigned { partition: 1, .. });
        assert_eq!(BTreeSet::from_iter(take(&mut first, 9)), [(0, 1), (0, 2), (1, 2)].into());
        first.commit().wait().unwrap();
        assert_eq!(committed(&engine), [(0, 3), (1, 3)]);
    });
}

#[test]
fn waiting_members_are_woken_by_appends_rebalances_new_partitions_and_the_close() {
    on_every_setup(|site| {
        let (engine, topic) = filled(site, 1, 0);
        let (idle, seen) = (join(&engine, in_group()), Mutex::new(BTreeSet::new()));
        let (blocking, streaming) = (join(&engine, in_group()), join(&engine, in_group()));
        let note = |delivery: uringlog::Delivery| {
            seen.lock().unwrap().insert((delivery.partition(), delivery.batch().next_offset()));
        };
        thread::scope(|scope| {
            scope.spawn(|| blocking.into_blocking_iter().map(Result::unwrap).for_each(note));
            let streamed =
                streaming.into_stream().map(Result::unwrap).for_each(async |it| note(it));
            scope.spawn(|| futures_executor::block_on(streamed));
            append_each(&topic.partition(0).unwrap(), &numbered(0..5));
            drop(idle);
            eventually("one takes over", || seen.lock().unwrap().len() == 5);
            topic.reconfigure(small().partitions(3)).wait().unwrap();
            topic.partitions().iter().for_each(|it| append_each(it, &numbered(0..5)));
            eventually("all is delivered", || seen.lock().unwrap().len() == 20);
            close(&engine);
        });
    });
}

#[test]
fn a_partition_that_was_idle_takes_its_turn_as_soon_as_an_append_is_acknowledged() {
    on_every_setup(|site| {
        let (engine, topic) = filled(site, 5, 0);
        let (mut consumer, partitions) = (join(&engine, in_group()), topic.partitions());
        assert_eq!(take(&mut consumer, 1), []);
        append_each(&partitions[3], &numbered(0..3));
        assert_eq!(take(&mut consumer, 1), [(3, 0)]);
        append_each(&partitions[1], &numbered(0..1));
        append_each(&partitions[4], &numbered(0..1));
        assert_eq!(take(&mut consumer, 9), [(4, 0), (1, 0), (3, 1), (3, 2)]);

        // The acknowledgement is looked for and not slept on, so that it is seen at the earliest.
        let mut producer = partitions[0].producer();
        for offset in 0..100 {
            let ack = send(&mut producer, &Entry::numbered(offset));
            while !ack.is_finished() {
                thread::yield_now();
            }
            assert_eq!(take(&mut consumer, 9), [(0, offset)]);
        }
    });
}

#[test]
fn an_idle_partition_still_reports_a_truncation_follows_a_seek_and_ends_with_the_engine() {
    on_every_setup(|site| {
        let (engine, topic) = filled(site, 2, 3);
        let mut consumer = join(&engine, in_group());
        assert_eq!(take(&mut consumer, 9).len(), 6);
        topic.partition(1).unwrap().truncate_from(2).wait().unwrap();
        for _ in 0..2 {
            assert_fails!(consumer.poll().wait(), Error::Truncated { offset: 2, .. });
        }
        consumer.seek(TOPIC, 1, Seek::Latest).wait().unwrap();
        consumer.seek(TOPIC, 0, Seek::Offset(2)).wait().unwrap();
        assert_eq!(take(&mut consumer, 9), [(0, 2)]);
        close(&engine);
        assert_fails!(consumer.poll_or_wait().wait(), Error::Closed);
    });
}

#[test]
fn a_commit_raises_what_an_old_delivery_has_lowered() {
    on_every_setup(|site| {
        let (engine, _) = filled(site, 1, 3);
        let mut consumer = join(&engine, in_group());
        let old = consumer.poll().wait().unwrap().unwrap();
        take(&mut consumer, 9);
        (0..2).for_each(|_| consumer.commit().wait().unwrap());
        old.commit().wait().unwrap();
        drop(old);
        assert_eq!(committed(&engine), [(0, 1)]);
        consumer.commit().wait().unwrap();
        assert_eq!(committed(&engine), [(0, 3)]);
    });
}

#[test]
fn in_a_read_only_engine_a_busy_partition_starves_no_other_and_none_is_overlooked() {
    on_every_setup(|site| {
        let (_writer, topic) = filled(site, 4, 0);
        let (engine, partitions) =
            (Engine::open_read_only(&site.dir, site.config()).unwrap(), topic.partitions());
        let mut consumer = join(&engine, ConsumerConfig::default());
        assert_eq!(take(&mut consumer, 1), []);
        append_each(&partitions[0], &numbered(0..20));
        assert_eq!(take(&mut consumer, 2), [(0, 0), (0, 1)]);
        append_each(&partitions[2], &numbered(0..1));
        assert!(take(&mut consumer, 5).contains(&(2, 0)));
        assert_eq!(take(&mut consumer, 99).len(), 14);
        for (number, offset) in [(3, 0), (1, 0), (2, 1)] {
            append_each(&partitions[number as usize], &numbered(0..1));
            assert_eq!(take(&mut consumer, 9), [(number, offset)]);
        }
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(consumer.poll_or_wait().wait().unwrap().partition(), 3));
            append_each(&partitions[3], &numbered(0..1));
        });
    });
}

#[test]
fn truncation_lowers_commits_and_refuses_those_of_records_that_it_dropped() {
    on_every_setup(|site| {
        let (engine, topic) = filled(site, 2, 10);
        let (mut consumer, partition) = (join(&engine, in_group()), topic.partition(0).unwrap());
        take(&mut consumer, 16);
        consumer.commit().wait().unwrap();
        take(&mut consumer, 2);
        partition.truncate_from(4).wait().unwrap();
        append_each(&partition, &numbered(0..10));
        assert_fails!(consumer.commit().wait(), Error::Truncated { offset: 4, .. });
        assert_eq!(committed(&engine), [(0, 4), (1, 9)]);
        assert_fails!(consumer.poll().wait(), Error::Truncated { offset: 4, .. });
        assert_eq!(take(&mut consumer, 1), [(1, 9)]);
        consumer.seek(TOPIC, 0, Seek::Offset(8)).wait().unwrap();
        consumer.commit().wait().unwrap();
        assert_eq!(committed(&engine), [(0, 8), (1, 10)]);
    });
}

#[test]
fn a_commit_that_retention_has_overtaken_fails_or_skips_and_can_be_reset_or_deleted() {
    on_every_setup(|site| {
        let (engine, topic) = filled(site, 1, 30);
        let (group, partition) = (engine.group("g").unwrap(), topic.partition(0).unwrap());
        group.commit(&[commit_at(&partition, 2)]).wait().unwrap();
        topic.reconfigure(small().retention_bytes(Some(1000))).wait().unwrap();
        maintain(&partition);
        let mut strict = join(&engine, in_group());
        assert_fails!(strict.poll().wait(), Error::OffsetOutOfRange { offset: 2, valid, .. } if *valid == (20..30));
        assert_fails!(
            group.commit(&[commit_at(&partition, partition.offsets().unwrap().end)]).wait(),
            Error::GroupInUse { .. }
        );
        assert_fails!(group.delete().wait(), Error::GroupInUse { .. });
        assert_eq!(group.member_count(), 1);
        drop(strict);
        assert_eq!(take(&mut join(&engine, in_group().skip_deleted(true)), 1), [(0, 20)]);

        assert_eq!(engine.groups().wait().unwrap()[0].name(), "g");
        group.delete().wait().unwrap();
        close(&engine);
        assert!(site.open().groups().wait().unwrap().is_empty());
    });
}

#[test]
fn a_waiting_consumer_passes_over_a_deleted_topic_and_takes_up_its_successor() {
    on_every_setup(|site| {
        let (engine, _) = filled(site, 2, 0);
        let mut consumer = join(&engine, in_group());
        thread::scope(|scope| {
            scope.spawn(|| {
                assert_eq!(consumer.poll_or_wait().wait().unwrap().batch().next_offset(), 1)
            });
            engine.delete_topic(TOPIC).wait().unwrap();
            append_each(&topic(&engine, small()).partition(0).unwrap(), &numbered(0..1));
        });
    });
}

#[test]
fn commits_from_outside_keep_their_metadata_and_a_bad_one_spoils_its_call_alone() {
    on_every_setup(|site| {
        let (engine, topic) = filled(site, 2, 5);
        let group = engine.group("g").unwrap();
        let mut commits = Vec::from_iter(topic.partitions().iter().map(|it| commit_at(it, 3)));
        commits[1].metadata = "m".repeat(4096);
        group.commit(&commits).wait().unwrap();
        engine.group("g2").unwrap().commit(&commits[..1]).wait().unwrap();

        let mut refused = commits.clone();
        (refused[0].offset, refused[1].offset) = (4, 6);
        assert_fails!(group.commit(&refused).wait(), Error::OffsetOutOfRange { offset: 6, .. });
        refused[1].offset = 5;
        refused[1].metadata.push('m');
        assert_fails!(group.commit(&refused).wait(), Error::InvalidSetting { .. });
        close(&engine);
        assert_eq!(site.open().group("g").unwrap().committed().wait().unwrap(), commits);
    });
}

#[test]
fn a_group_with_the_longest_name_commits_and_drops_many_partitions_at_once() {
    on_every_setup(|site| {
        let (engine, _topic) = filled(site, 50, 0);
        let group = engine.group(&"g".repeat(32_767)).unwrap();
        let commits = Vec::from_iter((0..50).map(|it| uringlog::Commit::new(TOPIC, it, 0)));
        group.commit(&commits).wait().unwrap();
        assert_eq!(group.committed().wait().unwrap().len(), 50);
        engine.delete_topic(TOPIC).wait().unwrap();
        assert!(group.committed().wait().unwrap().is_empty());
    });
}
