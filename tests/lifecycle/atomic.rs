//! Atomic appends on real files. The simulation and `tests/kernel` add the crashes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use uringlog::{
    AtomicAppend, ConsumerConfig, Engine, Error, Partition, Record, TimestampType, TopicConfig,
    Wait,
};

use crate::assert_fails;
use crate::kit::{assert_sound, commit_at, compacted, read_all, small};
use crate::support::entry::{append_each, numbered};
use crate::support::site::{Site, close, on_every_setup};

/// The two partitions are on different shards.
fn open(site: &Site, config: TopicConfig) -> (Engine, [Partition; 2]) {
    let engine = site.open_with(site.config().shards(2));
    let first = |name| engine.topic_or_create(name, config.clone()).wait().unwrap().partition(0);
    let partitions = ["orders", "ledger"].map(|name| first(name).unwrap());
    (engine, partitions)
}

fn both<'a>(partitions: &[Partition; 2], value: &'a [u8]) -> AtomicAppend<'a> {
    let mut append = AtomicAppend::new();
    partitions.iter().for_each(|it| _ = append.append(it, Record::new(value)));
    append
}

fn ends(partitions: &[Partition; 2]) -> [u64; 2] {
    partitions.each_ref().map(|partition| partition.offsets().unwrap().end)
}

fn values(partition: &Partition) -> Vec<Vec<u8>> {
    read_all(partition).into_iter().map(|(_, entry)| entry.value.unwrap()).collect()
}

#[test]
fn concurrent_appends_keep_one_order_in_every_partition_across_rolls() {
    on_every_setup(|site| {
        let (engine, partitions) = open(site, small().segment_bytes(4000));
        thread::scope(|scope| {
            for writer in 0..4u8 {
                let (engine, partitions) = (&engine, &partitions);
                scope.spawn(move || {
                    for number in 0..40 {
                        let stored =
                            engine.append_atomic(&both(partitions, &[writer, number])).wait();
                        let [order, entry] = stored.unwrap()[..] else { panic!() };
                        assert_eq!((order.offset, order.count), (entry.offset, 1));
                        assert!(ends(partitions).iter().all(|&end| end > order.offset));
                    }
                });
            }
        });
        assert!(engine.stats().rolls >= 4);
        close(&engine);
        assert_sound(site);
        let (_engine, [orders, ledger]) = open(site, small().segment_bytes(4000));
        assert_eq!((values(&orders).len(), values(&orders)), (160, values(&ledger)));
    });
}

#[test]
fn a_refusal_by_one_partition_stores_nothing_in_any() {
    on_every_setup(|site| {
        let (engine, partitions) = open(site, TopicConfig::default());
        let store = |append: &AtomicAppend| engine.append_atomic(append).wait();
        let create = |name, config| engine.create_topic(name, config).wait().unwrap().partition(0);
        let with = |other: &Partition| {
            store(both(&partitions, b"v").append(other, Record::new(&[0; 200])))
        };
        assert_fails!(
            store(both(&partitions, b"v").expect_offset(&partitions[1], 1)),
            Error::UnexpectedOffset { expected: 1, next: 0, .. }
        );
        assert_fails!(
            store(&both(&partitions, &[0; 70_000])),
            Error::AtomicTooLarge { limit: 131_072, .. }
        );
        assert_fails!(store(&both(&partitions, &vec![0; 2 << 20])), Error::AtomicTooLarge { .. });
        let unnamed = store(AtomicAppend::new().expect_offset(&partitions[1], 0)).unwrap_err();
        assert!(unnamed.to_string().contains("ledger-0 has an expected offset"), "{unnamed}");
        assert_fails!(with(&create("keyed", compacted()).unwrap()), Error::InvalidRecord { .. });
        let narrow = create("narrow", small().max_message_bytes(128)).unwrap();
        assert_fails!(with(&narrow), Error::TooLarge { .. });
        let full = create("full", small().partition_max_bytes(Some(300))).unwrap();
        append_each(&full, &numbered(0..1));
        assert_fails!(with(&full), Error::PartitionFull { .. });
        engine.delete_topic("full").wait().unwrap();
        assert_fails!(with(&full), Error::UnknownTopic { .. });
        let (_other, foreign) = site.beside("other").open_log(small());
        assert_fails!(with(&foreign), Error::InvalidRecord { .. });
        assert_eq!((ends(&partitions), store(&AtomicAppend::new()).unwrap()), ([0, 0], vec![]));

        store(both(&partitions, &[0; 65_000]).expect_offset(&partitions[1], 0)).unwrap();
        close(&engine);
        assert_fails!(store(&both(&partitions, b"v")), Error::Closed);
        let engine = site.open_with(site.config().journal_bytes(0));
        let partitions =
            ["orders", "ledger"].map(|it| engine.topic(it).unwrap().partition(0).unwrap());
        assert_fails!(
            engine.append_atomic(&both(&partitions, b"v")).wait(),
            Error::InvalidSetting { name: "journal.bytes", .. }
        );
        assert_eq!(ends(&partitions), [1, 1]);
    });
}

#[test]
fn a_bulk_stream_to_one_of_its_partitions_neither_starves_it_nor_is_starved() {
    on_every_setup(|site| {
        let (engine, partitions) = open(site, TopicConfig::default());
        let is_done = AtomicBool::new(false);
        let streamed = thread::scope(|scope| {
            let stream = scope.spawn(|| {
                let (mut producer, mut sent) = (partitions[0].producer(), 0);
                while !is_done.load(Ordering::Relaxed) && sent < 20_000 {
                    producer.send(Record::new(&[0; 4000])).wait().unwrap();
                    sent += 1;
                }
                producer.flush().wait().map(|()| sent).unwrap()
            });
            (0..10)
                .for_each(|_| drop(engine.append_atomic(&both(&partitions, b"v")).wait().unwrap()));
            is_done.store(true, Ordering::Relaxed);
            stream.join().unwrap()
        });
        assert_eq!(ends(&partitions), [streamed + 10, 10]);
    });
}

#[test]
fn a_commit_is_stored_with_the_records_and_only_by_whoever_may_make_it() {
    on_every_setup(|site| {
        let (engine, [orders, ledger]) = open(site, small());
        append_each(&orders, &numbered(0..3));
        let (group, config) = (engine.group("g").unwrap(), ConsumerConfig::default().group("g"));
        let store = |add: &dyn Fn(&mut AtomicAppend)| {
            let mut append = AtomicAppend::new();
            add(append.append(&ledger, Record::new("made")));
            engine.append_atomic(&append).wait()
        };
        let state = || (group.committed().wait().unwrap()[0].offset, ledger.offsets().unwrap().end);
        let mut consumer = engine.consumer(&["orders"], config).wait().unwrap();
        let [first, second] = [(); 2].map(|()| consumer.poll().wait().unwrap().unwrap());
        store(&|it| _ = it.commit_delivery(&first)).unwrap();
        assert_eq!(state(), (1, 1));

        let from_outside =
            |it: &mut AtomicAppend| _ = it.commit_offset(&group, commit_at(&orders, 3));
        assert_fails!(store(&from_outside), Error::GroupInUse { .. });
        orders.truncate_from(1).wait().unwrap();
        assert_fails!(store(&|it| _ = it.commit_delivery(&second)), Error::Truncated { .. });
        drop(consumer);
        assert_fails!(store(&|it| _ = it.commit_delivery(&first)), Error::NotAssigned { .. });
        assert_fails!(store(&from_outside), Error::OffsetOutOfRange { .. });
        assert_eq!(state(), (1, 1));
        append_each(&orders, &numbered(1..3));
        store(&from_outside).unwrap();
        assert_eq!(state(), (3, 2));
    });
}

#[test]
fn of_two_commits_in_flight_for_one_partition_the_earlier_is_never_stored_last() {
    on_every_setup(|site| {
        let (engine, [orders, _]) = open(site, small());
        append_each(&orders, &numbered(0..40));
        let config = ConsumerConfig::default().group("g");
        let mut consumer = engine.consumer(&["orders"], config).wait().unwrap();
        let mut refusals = 0;
        for end in (2..=40).step_by(2) {
            let [first, second] = [(); 2].map(|()| {
                let mut append = AtomicAppend::new();
                append.commit_delivery(&consumer.poll().wait().unwrap().unwrap());
                append
            });
            let both = futures_util::future::join(
                engine.append_atomic(&first),
                engine.append_atomic(&second),
            );
            let (earlier, later) = both.wait();
            earlier.unwrap();
            if later.is_err() {
                assert_fails!(later, Error::InvalidRecord { .. });
                engine.append_atomic(&second).wait().unwrap();
                refusals += 1;
            }
            assert_eq!(engine.group("g").unwrap().committed().wait().unwrap()[0].offset, end);
        }
        assert!(refusals > 0);
    });
}

#[test]
fn every_kind_of_append_gives_the_timestamp_that_is_stored() {
    on_every_setup(|site| {
        let (engine, partitions) = open(site, TopicConfig::default());
        let by_log = |it: TopicConfig| Ok(it.timestamp_type(TimestampType::LogAppendTime));
        partitions[1].topic().alter(by_log).wait().unwrap();
        for (partition, keeps_ours) in partitions.iter().zip([true, false]) {
            let (mut producer, large) = (partition.producer(), [0; 40_000]);
            let records = [Record::new("v").timestamp(5), Record::new(&large).timestamp(5)];
            let mut acks =
                Vec::from_iter((0..3000).map(|_| producer.send(records[0]).wait().unwrap()));
            acks.push(producer.send_batch(&records).wait().unwrap());
            assert!(
                acks.iter()
                    .map(|ack| (ack.partition(), ack.offset()))
                    .eq((0..=3000).map(|it| (0, it)))
            );
            let mut stored = Vec::from_iter(acks.into_iter().map(|ack| ack.wait().unwrap()));
            stored.extend(
                engine
                    .append_atomic(AtomicAppend::new().append(partition, records[0]))
                    .wait()
                    .unwrap(),
            );
            let read = read_all(partition);
            for at in stored {
                assert_eq!(
                    (read[at.offset as usize].1.timestamp, at.timestamp == 5),
                    (at.timestamp, keeps_ours)
                );
            }
        }
    });
}
