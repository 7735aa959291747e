//! A read-only engine that shows only acknowledged records.

use std::os::unix::fs::FileExt;
use std::{fs, thread};

use uringlog::{ConsumerConfig, Engine, Error, Partition, Seek, TopicConfig, Wait};

use crate::assert_fails;
use crate::kit::{offsets_read, small};
use crate::support::disk::segment_file;
use crate::support::encode::encode_batch;
use crate::support::entry::{Entry, append, append_each, contents, numbered, reader};
use crate::support::site::{Site, TOPIC, append_into_journal, close, on_every_setup};
use crate::support::waiting::eventually;

fn follow(site: &Site, acknowledged_only: bool) -> (Engine, Partition) {
    let config = site.config().acknowledged_only(acknowledged_only);
    let engine = Engine::open_read_only(&site.dir, config).unwrap();
    let partition = engine.topic(TOPIC).unwrap().partition(0).unwrap();
    (engine, partition)
}

#[test]
fn a_batch_that_is_written_and_not_acknowledged_is_shown_only_once_a_writer_has_recovered_it() {
    on_every_setup(|site| {
        let (writer, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..3));
        close(&writer);
        let writer = site.open();
        let log = fs::File::options().write(true).open(segment_file(&site.log_dir(), 0, "log"));
        log.unwrap().write_all_at(&encode_batch(3, &numbered(3..4)), 300).unwrap();

        assert_eq!(offsets_read(&follow(site, false).1), [0, 1, 2, 3]);
        let (_engine, sidecar) = follow(site, true);
        assert_eq!(offsets_read(&sidecar), [0, 1, 2]);
        assert_fails!(sidecar.fetch(3).wait(), Error::OffsetOutOfRange { .. });
        close(&writer);
        assert_eq!(offsets_read(&sidecar), [0, 1, 2]);
        close(&site.open());
        assert_eq!(offsets_read(&sidecar), [0, 1, 2, 3]);
    });
}

#[test]
fn a_sidecar_that_starts_late_has_all_that_was_acknowledged_and_the_writer_publishes_only_for_it() {
    on_every_setup(|site| {
        let (_writer, partition) = site.open_log(TopicConfig::default());
        let end = append_into_journal(&partition, 20, Entry::numbered);
        let published = site.dir.join("uringlog.acknowledged");
        assert!(!published.exists());
        let (engine, sidecar) = follow(site, true);
        eventually("it has them all", || offsets_read(&sidecar) == Vec::from_iter(0..end));
        eventually("the writer publishes", || {
            append(&partition, &Entry::numbered(0)).count == 1 && published.exists()
        });
        close(&engine);
        eventually("the writer stops", || {
            append(&partition, &Entry::numbered(0)).count == 1 && !published.exists()
        });
    });
}

#[test]
fn a_waiting_consumer_gets_each_record_across_rolls_large_batches_and_a_new_writer() {
    on_every_setup(|site| {
        let config = TopicConfig::default().retention(None).segment_bytes(600_000);
        let (mut writer, mut partition) = site.open_log(config);
        let (engine, _) = follow(site, true);
        let mut consumer = engine.consumer(&[TOPIC], ConsumerConfig::default()).wait().unwrap();
        for offset in 0..200 {
            if offset == 150 {
                close(&writer);
                (writer, partition) = site.reopen_log();
            }
            let entry =
                Entry::numbered(offset).sized(if offset % 40 == 39 { 200_000 } else { 9000 });
            let delivery = thread::scope(|scope| {
                scope.spawn(|| append(&partition, &entry));
                consumer.poll_or_wait().wait().unwrap()
            });
            assert!(contents(delivery.batch()) == [(offset, entry)], "at {offset}");
        }
        assert_eq!(offsets_read(&engine.topic(TOPIC).unwrap().partition(0).unwrap()).len(), 200);
    });
}

#[test]
fn a_waiting_reader_hears_of_a_truncation_a_deletion_and_its_own_close() {
    on_every_setup(|site| {
        let (writer, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..8));
        let (engine, sidecar) = follow(site, true);
        let error_from = |sidecar: &Partition, event: &dyn Fn()| {
            let mut waiting = reader(sidecar, Seek::Latest);
            thread::scope(|scope| {
                let waited = scope.spawn(|| waiting.next_or_wait().wait());
                event();
                waited.join().unwrap()
            })
        };
        eventually("it has them all", || offsets_read(&sidecar).len() == 8);
        let truncate = || partition.truncate_from(5).wait().unwrap();
        assert_fails!(error_from(&sidecar, &truncate), Error::Truncated { offset: 5, .. });
        assert_fails!(error_from(&sidecar, &|| close(&engine)), Error::Closed);
        let delete = || writer.delete_topic(TOPIC).wait().unwrap();
        assert_fails!(error_from(&follow(site, true).1, &delete), Error::UnknownTopic { .. });
    });
}
