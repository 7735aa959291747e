//! What a closed data directory holds.

use std::fs;

use uringlog::{TopicConfig, Wait};

use crate::support::disk::{file_names, segment_file};
use crate::support::encode::{at, encode_batch, overwrite};
use crate::support::entry::{Entry, append_batches, append_each, numbered};
use crate::support::site::{close, on_every_setup};
use crate::support::waiting::eventually;

#[test]
fn files_have_kafkas_names_and_ours_have_names_that_kafka_ignores() {
    on_every_setup(|site| {
        let config = TopicConfig::default().partitions(2).segment_bytes(1000);
        let (engine, partition) = site.open_log(config);
        assert_eq!(partition.path(), site.log_dir());
        append_each(&partition, &numbered(0..15));
        close(&engine);

        // A broker refuses to start beside any other subdirectory.
        let mut subdirectories = file_names(&site.dir);
        subdirectories.retain(|name| site.dir.join(name).is_dir());
        assert_eq!(subdirectories, ["events-0", "events-1"]);

        let kafkas = ".log .index .timeindex .txnindex .snapshot .swap .cleaned .deleted";
        let mut names = file_names(&site.log_dir());
        names.retain(|name| kafkas.split(' ').any(|suffix| name.ends_with(suffix)));
        let expected = [
            "00000000000000000000.index",
            "00000000000000000000.log",
            "00000000000000000000.timeindex",
            "00000000000000000010.index",
            "00000000000000000010.log",
            "00000000000000000010.timeindex",
        ];
        assert_eq!(names, expected);
    });
}

#[test]
fn a_log_is_v2_batches_back_to_back_and_nothing_else() {
    let shapes = || {
        let mut entries = numbered(0..4);
        entries[0].key = Some(Vec::new());
        entries[1].value = None;
        entries[2].timestamp = -1;
        entries[3].headers = vec![("é".into(), None), ("é".into(), Some(vec![0xff; 64]))];
        entries.push(Entry::numbered(4).sized(10_000).at(5));
        entries
    };
    on_every_setup(move |site| {
        for preallocate in [true, false] {
            let site = site.beside(&format!("preallocate-{preallocate}"));
            let (engine, partition) =
                site.open_log(TopicConfig::default().preallocate(preallocate));
            let entries = shapes();
            append_batches(&partition, [&entries[..], &entries[2..]]);
            close(&engine);

            let expected = [encode_batch(0, &entries), encode_batch(5, &entries[2..])];
            assert!(site.segments()[0].log == expected.concat());
        }
    });
}

#[test]
fn an_encoded_batch_is_stored_as_it_is_but_for_its_offset_and_leader_epoch() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        append_each(&partition, &numbered(0..1));
        let mut foreign = encode_batch(777, &numbered(1..4));
        overwrite(&mut foreign, at::LEADER_EPOCH, &(-1i32).to_be_bytes());
        let ack = partition.producer().send_encoded(&foreign).wait().unwrap();
        let appended = ack.wait().unwrap();
        assert_eq!((appended.offset, appended.count), (1, 3));
        close(&engine);

        let expected = encode_batch(1, &numbered(1..4));
        assert_eq!(site.segments()[0].batches()[1].bytes, expected);
    });
}

#[test]
fn a_rolled_segment_is_trimmed_and_indexed_without_waiting_for_close() {
    on_every_setup(|site| {
        let config = TopicConfig::default().segment_bytes(1050);
        let (_engine, partition) = site.open_log(config.index_interval_bytes(250));
        append_each(&partition, &numbered(0..11));

        let length = |extension| {
            let path = segment_file(&site.log_dir(), 0, extension);
            fs::metadata(path).map_or(0, |file| file.len())
        };
        eventually("the first segment is sealed", || {
            ["log", "index", "timeindex"].map(length) == [1000, 3 * 8, 3 * 12]
        });
    });
}

#[test]
fn space_is_reserved_ahead_only_when_asked_and_never_a_whole_segment_at_once() {
    on_every_setup(|site| {
        let length_while_open = |preallocate: bool| {
            let site = site.beside(&format!("preallocate-{preallocate}"));
            let (_engine, partition) =
                site.open_log(TopicConfig::default().preallocate(preallocate));
            append_each(&partition, &numbered(0..3));
            let log = segment_file(&site.log_dir(), 0, "log");
            fs::metadata(log).unwrap().len()
        };
        // A direct write is padded to a whole block.
        let (plain, reserved) = (length_while_open(false), length_while_open(true));
        assert!(plain <= 4096, "{plain}");
        assert!((4097..64 << 20).contains(&reserved), "{reserved}");
    });
}
