//! Logs that a Kafka broker wrote: their transactions, and what the broker had not synced.

use std::fs;

use uringlog::{CleanupPolicy, Engine, Isolation, Record, Seek, Wait};

use crate::kit::small;
use crate::support::disk::segment_file;
use crate::support::encode::{at, encode_batch, overwrite, seal};
use crate::support::entry::{Entry, drain, reader};
use crate::support::site::{TOPIC, on_every_setup};

/// A producer's record, or with `commits` its marker.
fn batch(offset: u64, producer: i64, commits: Option<bool>) -> Vec<u8> {
    // Markers' keys look like this too, and must not be taken for its later values.
    let key = Some(vec![0, 0, 0, commits.unwrap_or(true).into()]);
    let mut batch = encode_batch(offset, &[Entry { key, ..Entry::numbered(offset) }]);
    batch[at::ATTRIBUTES + 1] = if commits.is_some() { 0x30 } else { 0x10 };
    overwrite(&mut batch, 43, &producer.to_be_bytes());
    seal(&mut batch);
    batch
}

#[test]
fn a_long_transaction_among_many_short_ones_is_decided_and_so_are_they() {
    const SHORT: u64 = 70_000;
    on_every_setup(|site| {
        let short = (0..SHORT)
            .flat_map(|n| [batch(2 * n + 1, 2, None), batch(2 * n + 2, 2, Some(n % 3 == 0))]);
        let log = [batch(0, 1, None)].into_iter().chain(short).chain([batch(
            2 * SHORT + 1,
            1,
            Some(true),
        )]);
        fs::write(
            segment_file(&site.vacant_log_dir(small()), 0, "log"),
            Vec::from_iter(log).concat(),
        )
        .unwrap();
        let (_engine, partition) = site.reopen_log();
        let read = drain(&mut reader(&partition, Seek::Earliest).isolation(Isolation::Committed));
        assert!(
            read.into_iter()
                .map(|(offset, _)| offset)
                .eq([0].into_iter().chain((1..2 * SHORT).step_by(6)))
        );
    });
}

fn offsets_read(partition: &uringlog::Partition, isolation: Isolation) -> Vec<u64> {
    let read = drain(&mut reader(partition, Seek::Earliest).isolation(isolation));
    read.into_iter().map(|(offset, _)| offset).collect()
}

/// Two committed values of one key, an aborted one, and one that is still open.
fn mixed_log() -> Vec<u8> {
    let entries = [(1, None), (1, None), (1, Some(true)), (2, None), (2, Some(false)), (3, None)];
    (0..)
        .zip(entries)
        .flat_map(|(offset, (producer, commits))| batch(offset, producer, commits))
        .collect()
}

#[test]
fn a_transaction_that_was_open_when_the_log_was_taken_over_hides_no_later_record() {
    on_every_setup(|site| {
        fs::write(segment_file(&site.vacant_log_dir(small()), 0, "log"), mixed_log()).unwrap();
        let (engine, partition) = site.reopen_log();
        partition.append(Record::new("ours")).wait().unwrap();
        assert_eq!(offsets_read(&partition, Isolation::Committed), [0, 1, 6]);
        assert_eq!(offsets_read(&partition, Isolation::Uncommitted), [0, 1, 3, 5, 6]);
        engine.close().wait().unwrap();

        let follower =
            Engine::open_read_only(partition.path().parent().unwrap(), site.config()).unwrap();
        assert_eq!(
            offsets_read(&follower.topics()[0].partitions()[0], Isolation::Committed),
            [0, 1, 6]
        );
    });
}

#[test]
fn compaction_keeps_the_last_committed_value_and_drops_what_was_aborted() {
    on_every_setup(|site| {
        let dir = site.vacant_log_dir(small().cleanup_policy(CleanupPolicy::Compact));
        fs::write(segment_file(&dir, 0, "log"), mixed_log()).unwrap();
        let later = Entry { key: Some(b"another".into()), ..Entry::numbered(6) };
        fs::write(segment_file(&dir, 6, "log"), encode_batch(6, &[later])).unwrap();
        let (_engine, partition) = site.reopen_log();
        partition.maintain().wait().unwrap();
        for isolation in [Isolation::Committed, Isolation::Uncommitted] {
            assert_eq!(offsets_read(&partition, isolation), [1, 6]);
        }
    });
}

#[test]
fn a_torn_segment_past_the_brokers_recovery_point_ends_the_log() {
    for (recovery_point, was_shut_down, end) in [(2, false, 3), (4, false, 6), (2, true, 6)] {
        on_every_setup(move |site| {
            let dir = site.vacant_log_dir(small());
            for base in [0, 2, 4] {
                let mut bytes =
                    [base, base + 1].map(|it| encode_batch(it, &[Entry::numbered(it)])).concat();
                bytes.truncate(bytes.len() - if base == 2 { 9 } else { 0 });
                fs::write(segment_file(&dir, base, "log"), bytes).unwrap();
            }
            let checkpoint = format!("0\n1\n{TOPIC} 0 {recovery_point}\n");
            fs::write(dir.with_file_name("recovery-point-offset-checkpoint"), checkpoint).unwrap();
            if was_shut_down {
                fs::write(dir.with_file_name(".kafka_cleanshutdown"), "").unwrap();
            }
            let (engine, partition) = site.reopen_log();
            assert_eq!(partition.append(Record::new("ours")).wait().unwrap().offset, end);
            assert!(
                end == 6
                    || !engine.report().recovery.is_empty()
                        && offsets_read(&partition, Isolation::Uncommitted) == [0, 1, 2, 3]
            );
        });
    }
}

#[test]
fn a_gap_that_compaction_left_past_the_brokers_recovery_point_does_not_end_the_log() {
    on_every_setup(|site| {
        let dir = site.vacant_log_dir(small());
        for base in [0, 4, 9] {
            let batch = encode_batch(base, &[Entry::numbered(base)]);
            fs::write(segment_file(&dir, base, "log"), batch).unwrap();
        }
        let checkpoint = format!("0\n1\n{TOPIC} 0 0\n");
        fs::write(dir.with_file_name("recovery-point-offset-checkpoint"), checkpoint).unwrap();
        for end in [10, 11] {
            let (engine, partition) = site.reopen_log();
            assert_eq!(partition.append(Record::new("ours")).wait().unwrap().offset, end);
            assert_eq!(offsets_read(&partition, Isolation::Uncommitted)[..4], [0, 4, 9, 10]);
            engine.close().wait().unwrap();
        }
    });
}
