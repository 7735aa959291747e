//! Taking all that is ready, commits on an interval, and reading the last records.

use std::thread;
use std::time::Duration;

use uringlog::{ConsumerConfig, Delivery, Engine, Error, Seek, Wait};

use crate::assert_fails;
use crate::kit::{compacted, keyed, maintain, offsets_read, small};
use crate::support::entry::{append_batches, append_each, drain, numbered, reader};
use crate::support::site::{TOPIC, close, on_every_setup};
use crate::support::waiting::{HOUR, eventually};

fn committed(engine: &Engine) -> Vec<u64> {
    engine.group("g").unwrap().committed().wait().unwrap().iter().map(|it| it.offset).collect()
}

fn places(deliveries: &[Delivery]) -> Vec<(u32, u64)> {
    deliveries
        .iter()
        .flat_map(|it| it.records().map(|record| (it.partition(), record.offset())))
        .collect()
}

#[test]
fn one_poll_takes_many_batches_up_to_its_limit_and_loses_none() {
    on_every_setup(|site| {
        let (engine, first) = site.open_log(small().segment_bytes(1 << 20).partitions(2));
        first.topic().partitions().iter().for_each(|it| append_each(it, &numbered(0..100)));
        let mut consumer =
            engine.consumer(&[TOPIC], ConsumerConfig::default().group("g")).wait().unwrap();
        let (mut all, mut polls) = (Vec::new(), 0);
        while all.len() < 200 {
            let taken = places(&consumer.poll_many_or_wait(50).wait().unwrap());
            assert!((1..=50).contains(&taken.len()));
            all.extend(taken);
            polls += 1;
        }
        assert!(polls <= 40 && consumer.poll_many(50).wait().unwrap().is_empty(), "{polls}");
        all.sort_by_key(|&(partition, _)| partition);
        assert!(all.into_iter().eq((0..2).flat_map(|it| (0..100).map(move |offset| (it, offset)))));
        assert!(committed(&engine).is_empty());
    });
}

#[test]
fn an_interval_commits_within_a_later_poll_even_one_that_waits() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..3));
        let join = |config: ConsumerConfig, interval| {
            engine.consumer(&[TOPIC], config.commit_interval(interval)).wait()
        };
        assert_fails!(
            join(ConsumerConfig::default(), HOUR),
            Error::InvalidSetting { name: "group.id", .. }
        );
        let in_group = || ConsumerConfig::default().group("g");
        let mut consumer = join(in_group(), HOUR).unwrap();
        while consumer.poll().wait().unwrap().is_some() {}
        drop(consumer);

        let mut consumer = join(in_group(), Duration::from_millis(1)).unwrap();
        assert_eq!(places(&[consumer.poll().wait().unwrap().unwrap()]), [(0, 0)]);
        thread::sleep(Duration::from_millis(50));
        assert!(committed(&engine).is_empty(), "the caller may still be working on it");
        thread::scope(|scope| {
            let rest = scope.spawn(|| consumer.into_blocking_iter().count());
            eventually("all is committed", || committed(&engine) == [3]);
            close(&engine);
            assert_eq!(rest.join().unwrap(), 2);
        });
    });
}

#[test]
fn the_last_records_are_found_across_gaps_and_within_batches() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(compacted());
        let last = |count| {
            Vec::from_iter(drain(&mut reader(&partition, Seek::Last(count))).iter().map(|it| it.0))
        };
        assert!(last(3).is_empty());
        let entries =
            Vec::from_iter((0..120).map(|it| keyed(it, if it % 17 < 2 { it } else { 999 })));
        append_batches(&partition, entries.chunks(3));
        maintain(&partition);
        append_batches(&partition, entries[..4].chunks(2));
        partition.truncate_before(1).wait().unwrap();
        let all = offsets_read(&partition);
        assert_eq!(all.len(), 19);
        for count in (0..22).chain([u64::MAX]) {
            assert_eq!(last(count), all[all.len().saturating_sub(count as usize)..], "{count}");
        }
    });
}
