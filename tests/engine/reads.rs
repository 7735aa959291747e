//! Where a reader starts, and what it makes of gaps and damage.

use std::fs;

use uringlog::{Error, Seek, TopicConfig, Wait};

use crate::support::disk::{damage, segment_file};
use crate::support::encode::encode_batch;
use crate::support::entry::{EPOCH, Entry, append, append_batches, append_each, contents, drain};
use crate::support::entry::{fetch, first_offset, numbered, reader};
use crate::support::site::{close, on_every_setup};

#[test]
fn a_seek_into_a_batch_skips_its_earlier_records_but_keeps_its_bytes() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        append_batches(&partition, numbered(0..8).chunks(4));
        let mut reader = reader(&partition, Seek::Latest);
        for seek in [Seek::Offset(6), Seek::Timestamp(EPOCH + 6)] {
            reader.seek(seek).wait().unwrap();
            assert_eq!(reader.position(), 6);
            let batch = reader.next().wait().unwrap().unwrap();
            assert_eq!(contents(&batch), Vec::from_iter((6..).zip(numbered(6..8))));
            assert_eq!((batch.next_offset(), reader.position()), (8, 8));
            reader.seek(seek).wait().unwrap();
            let encoded = reader.next_encoded().wait().unwrap().unwrap();
            assert_eq!(
                (encoded.to_vec(), reader.position()),
                (encode_batch(4, &numbered(4..8)), 8)
            );
        }
    });
}

#[test]
fn a_reader_started_at_the_end_gets_only_what_comes_later() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        for end in 0..2 {
            let seeks = [Seek::Latest, Seek::Offset(end), Seek::Timestamp(i64::MAX)];
            let mut readers = seeks.map(|seek| reader(&partition, seek));
            assert!(readers.iter_mut().all(|reader| drain(reader).is_empty()));
            append(&partition, &Entry::numbered(end));
            for reader in &mut readers {
                assert_eq!(drain(reader), [(end, Entry::numbered(end))]);
            }
        }
    });
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it_when_timestamps_are_out_of_order() {
    on_every_setup(|site| {
        let entries = [50, 10, -1, 20, 90, 90, 20, 70, 95].map(|it| Entry::numbered(0).at(it));
        for batch_length in [1, 2, 3] {
            let site = site.beside(&batch_length.to_string());
            let config = TopicConfig::default().segment_bytes(200);
            let (_engine, partition) = site.open_log(config.index_interval_bytes(0));
            append_batches(&partition, entries.chunks(batch_length));
            let times = [0, 20, 50, 51, 70, 90, 91, 95, 96];
            let found = times.map(|time| first_offset(&partition, Seek::Timestamp(time)));
            assert_eq!(found[..8], [0, 0, 0, 4, 4, 4, 8, 8].map(Some));
            assert_eq!(found[8], None);
        }
    });
}

#[test]
fn in_a_gap_fetch_finds_nothing_and_a_reader_moves_on() {
    on_every_setup(|site| {
        let dir = site.vacant_log_dir(TopicConfig::default());
        let log = [100, 110].map(|offset| encode_batch(offset, &[Entry::numbered(offset)]));
        fs::write(segment_file(&dir, 100, "log"), log.concat()).unwrap();

        let (_engine, partition) = site.reopen_log();
        assert_eq!(partition.offsets().unwrap(), 100..111);
        assert_eq!(fetch(&partition, 105), None);
        assert_eq!(first_offset(&partition, Seek::Offset(105)), Some(110));
        let below_start = partition.fetch(99).wait();
        assert!(matches!(below_start, Err(Error::OffsetOutOfRange { .. })));
    });
}

#[test]
fn a_damaged_batch_is_reported_with_its_place_and_never_skipped() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default().segment_bytes(1000));
        append_each(&partition, &numbered(0..25));
        close(&engine);
        let damaged = segment_file(&site.log_dir(), 10, "log");
        damage(&damaged, 290..291);

        let (_engine, partition) = site.reopen_log();
        let mut reader = reader(&partition, Seek::Earliest);
        for offset in 0..12 {
            assert_eq!(contents(&reader.next().wait().unwrap().unwrap())[0].0, offset);
        }
        let errors = [
            reader.next().wait().err(),
            reader.next().wait().err(),
            partition.fetch(12).wait().err(),
        ];
        for error in errors {
            let Some(Error::Corrupt { path, position, .. }) = &error else {
                panic!("{error:?}");
            };
            assert_eq!((path.as_path(), *position), (damaged.as_path(), 200));
        }
        assert_eq!(fetch(&partition, 20), Some(Entry::numbered(20)));
    });
}
