//! Lag at its edges: deleted records, and members that have never committed.

use std::time::Duration;

use uringlog::{ConsumerConfig, Engine, Lag, Wait};

use crate::kit::{commit_at, maintain, small};
use crate::support::entry::{append_each, numbered};
use crate::support::site::{TOPIC, on_every_setup, topic};

/// Each partition's records that are still to be read, and those that are lost.
fn figures(lags: Vec<Lag>) -> Vec<(u64, u64)> {
    lags.iter().map(|lag| (lag.behind(), lag.lost())).collect()
}

fn of_group(engine: &Engine) -> Vec<(u64, u64)> {
    figures(engine.group("g").unwrap().lag().wait().unwrap())
}

#[test]
fn deleted_records_are_lost_and_no_longer_behind() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..25));
        engine.group("g").unwrap().commit(&[commit_at(&partition, 2)]).wait().unwrap();
        for (start, expected) in [(1, (23, 0)), (2, (23, 0)), (3, (22, 1)), (12, (13, 10))] {
            partition.truncate_before(start).wait().unwrap();
            assert_eq!(of_group(&engine), [expected], "from {start}");
        }

        let expire = |config: uringlog::TopicConfig| Ok(config.retention(Some(Duration::ZERO)));
        partition.topic().alter(expire).wait().unwrap();
        maintain(&partition);
        let lag = engine.group("g").unwrap().lag().wait().unwrap().remove(0);
        assert_eq!((lag.offset, lag.start_offset, lag.end_offset), (2, 25, 25));
        let follower = Engine::open_read_only(&site.dir, site.config()).unwrap();
        assert_eq!([of_group(&engine), of_group(&follower)], [[(0, 23)]; 2]);
    });
}

#[test]
fn a_members_partition_with_no_commit_counts_from_its_start() {
    on_every_setup(|site| {
        let engine = site.open();
        let partitions = topic(&engine, small().partitions(2)).partitions();
        partitions.iter().for_each(|it| append_each(it, &numbered(0..5)));
        partitions[1].truncate_before(2).wait().unwrap();
        engine.group("g").unwrap().commit(&[commit_at(&partitions[0], 4)]).wait().unwrap();

        let member =
            engine.consumer(&[TOPIC], ConsumerConfig::default().group("g")).wait().unwrap();
        assert_eq!(of_group(&engine), [(1, 0), (3, 0)]);
        drop(member);
        assert_eq!(of_group(&engine), [(1, 0)]);
    });
}

#[test]
fn a_consumer_that_was_overtaken_sees_what_it_lost() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..5));
        let mut consumer = engine.consumer(&[TOPIC], ConsumerConfig::default()).wait().unwrap();
        consumer.poll().wait().unwrap().unwrap();
        partition.truncate_before(3).wait().unwrap();
        assert_eq!(figures(consumer.lag().wait().unwrap()), [(2, 2)]);
    });
}
