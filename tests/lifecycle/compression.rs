//! The four codecs, and batches that abuse them.

use std::fs;

use uringlog::{Compression, Error, Partition, Seek, TopicConfig, Wait};

use crate::assert_fails;
use crate::kit::{assert_sound, compacted, keyed, maintain, offsets_read, reconfigure, small};
use crate::support::disk::segment_file;
use crate::support::encode::{at, encode_batch, overwrite, seal};
use crate::support::entry::{
    Entry, append, fetch, first_offset, numbered, reader, replay, send, send_batch, with_records,
};
use crate::support::site::{close, on_every_setup};

/// Each with its number in a batch's attributes, and whether this build has it.
const CODECS: [(Compression, u8, bool); 4] = [
    (Compression::Gzip, 1, cfg!(feature = "gzip")),
    (Compression::Snappy, 2, cfg!(feature = "snappy")),
    (Compression::Lz4, 3, cfg!(feature = "lz4")),
    (Compression::Zstd, 4, cfg!(feature = "zstd")),
];

fn built_in() -> impl Iterator<Item = (Compression, u8)> {
    CODECS
        .into_iter()
        .filter(|(.., is_built_in)| *is_built_in)
        .map(|(codec, number, _)| (codec, number))
}

fn roomy() -> TopicConfig {
    TopicConfig::default().retention(None)
}

fn stored_at(partition: &Partition, offset: u64) -> Vec<u8> {
    reader(partition, Seek::Offset(offset)).next_encoded().wait().unwrap().unwrap().to_vec()
}

fn codec_number(batch: &[u8]) -> u8 {
    batch[at::ATTRIBUTES + 1] & 0b111
}

fn send_compressed(partition: &Partition, codec: Compression, entries: &[Entry]) -> u64 {
    send_batch(&mut partition.producer().compression(codec), entries).wait().unwrap().offset
}

#[test]
fn each_codec_stores_less_and_gives_the_records_back() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(roomy());
        // Several blocks of every framing.
        let (entries, mut expected) = (numbered(0..5000), Vec::new());
        for (codec, number) in built_in() {
            let offset = send_compressed(&partition, codec, &entries);
            let stored = stored_at(&partition, offset + 1);
            assert_eq!(codec_number(&stored), number);
            assert!(stored.len() < encode_batch(0, &entries).len() / 2, "{codec}");
            assert_eq!(fetch(&partition, offset + 4321).unwrap(), entries[4321]);

            let again = partition.producer().send_encoded(&stored).wait().unwrap().wait().unwrap();
            assert!(stored_at(&partition, again.offset)[8..] == stored[8..]);
            expected.extend([&entries[..], &entries].concat());
        }
        close(&engine);
        assert_sound(site);
        assert!(replay(&site.reopen_log().1) == expected);
    });
}

#[test]
fn the_topics_codec_overrides_the_producers_from_the_moment_it_is_set() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(roomy());
        let entry = Entry::numbered(0);
        let (mut plain, mut packing) =
            (partition.producer(), partition.producer().compression(Compression::Lz4));
        for (codec, number) in built_in().chain([(Compression::None, 0)]) {
            reconfigure(&partition, |config| config.compression(Some(codec)));
            let encoded = plain.send_encoded(&encode_batch(0, &numbered(0..1))).wait().unwrap();
            let acks = [encoded, send(&mut plain, &entry), send(&mut packing, &entry)];
            for at in
                acks.map(|ack| ack.wait().unwrap()).into_iter().chain([append(&partition, &entry)])
            {
                assert_eq!(codec_number(&stored_at(&partition, at.offset)), number);
                assert_eq!(fetch(&partition, at.offset).unwrap(), entry);
            }
        }
    });
}

#[test]
fn a_codec_that_cannot_be_read_is_named() {
    on_every_setup(|site| {
        let missing = CODECS.into_iter().filter(|(.., is_built_in)| !is_built_in);
        let names = missing.clone().map(|(codec, number, _)| (codec.to_string(), number));
        for (name, number) in names.chain([("unknown codec".into(), 7)]) {
            let site = site.beside(&number.to_string());
            let mut batch = encode_batch(0, &numbered(0..2));
            batch[at::ATTRIBUTES + 1] = number;
            seal(&mut batch);
            fs::write(segment_file(&site.vacant_log_dir(roomy()), 0, "log"), &batch).unwrap();
            let (_engine, partition) = site.reopen_log();
            assert_fails!(partition.fetch(0).wait(), Error::Unsupported { what, .. } if what.contains(&name));
            let sent = partition.producer().send_encoded(&batch).wait();
            assert_fails!(sent, Error::InvalidRecord { reason, .. } if reason.contains(&name));
        }
        let (_engine, partition) = site.open_log(roomy());
        for (codec, ..) in missing {
            let sent = Entry::numbered(0)
                .with_record(|it| partition.producer().compression(codec).try_send(it));
            assert!(sent.unwrap_err().to_string().contains(&codec.to_string()));
            let changed = partition.topic().reconfigure(roomy().compression(Some(codec))).wait();
            assert_fails!(changed, Error::InvalidSetting { value, .. } if *value == codec.to_string());
        }
    });
}

#[test]
fn a_bomb_or_a_false_count_gets_a_typed_error_on_every_path() {
    on_every_setup(|site| {
        for (codec, number) in built_in() {
            let site = site.beside(&number.to_string());
            let (_engine, partition) = site.open_log(compacted().segment_bytes(1 << 20));
            let bomb = [Entry { value: Some(vec![0; 4 << 20]), ..keyed(0, 0) }];
            send_compressed(&partition, codec, &bomb);
            let (stored, limit) = (stored_at(&partition, 0), 1 << 20);
            reconfigure(&partition, |config| config.max_uncompressed_bytes(limit));

            let mut producer = partition.producer().compression(codec);
            assert_fails!(
                with_records(&bomb, |it| producer.try_send_batch(it)),
                Error::ExpandsTooFar { .. }
            );
            assert_fails!(producer.send_encoded(&stored).wait(), Error::ExpandsTooFar { .. });
            assert_fails!(partition.fetch(0).wait(), Error::ExpandsTooFar { limit: 1_048_576, .. });
            assert_fails!(partition.reader(Seek::Timestamp(0)).wait(), Error::ExpandsTooFar { .. });
            assert_fails!(partition.maintain().wait(), Error::ExpandsTooFar { .. });

            reconfigure(&partition, |config| config.max_uncompressed_bytes(8 * limit));
            let mut inflated = stored.clone();
            overwrite(&mut inflated, at::COUNT, &i32::MAX.to_be_bytes());
            let cut_short = stored[..stored.len() - 9].to_vec();
            for mut batch in [inflated, cut_short] {
                seal(&mut batch);
                assert_fails!(producer.send_encoded(&batch).wait(), Error::InvalidRecord { .. });
            }
            maintain(&partition);
            assert_eq!(offsets_read(&partition), [0]);
        }
    });
}

#[test]
fn compaction_and_truncation_keep_a_batchs_codec() {
    on_every_setup(|site| {
        for (codec, number) in built_in() {
            let (_engine, partition) = site.beside(&number.to_string()).open_log(compacted());
            send_compressed(&partition, codec, &Vec::from_iter((0..12).map(|n| keyed(n, n % 4))));
            maintain(&partition);
            partition.truncate_from(11).wait().unwrap();
            assert_eq!(offsets_read(&partition), [8, 9, 10]);
            assert_eq!(codec_number(&stored_at(&partition, 0)), number);
        }
    });
}

#[test]
fn time_seeks_agree_with_a_scan_among_compressed_and_unordered_batches() {
    const DAY: i64 = 86_400_000;
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        let times = Vec::from_iter(
            [0, 60 * DAY, 5].into_iter().flat_map(|base| [50, 10, 90, 90, 20].map(|it| base + it)),
        );
        let entries =
            Vec::from_iter(times.iter().cycle().take(60).map(|&it| Entry::numbered(0).at(it)));
        let codecs = Vec::from_iter(built_in().map(|(codec, _)| codec).chain([Compression::None]));
        for (batch, &codec) in entries.chunks(3).zip(codecs.iter().cycle()) {
            send_compressed(&partition, codec, batch);
        }
        let check = |partition: &Partition| {
            for query in times.iter().flat_map(|time| time - 1..=time + 1) {
                let expected = entries.iter().position(|entry| entry.timestamp >= query);
                assert_eq!(
                    first_offset(partition, Seek::Timestamp(query)),
                    expected.map(|it| it as u64)
                );
            }
        };
        check(&partition);
        close(&engine);
        check(&site.reopen_log().1);
    });
}

#[test]
fn a_batch_that_its_delete_horizon_grows_past_the_limit_stays_readable() {
    on_every_setup(|site| {
        for (codec, number) in built_in() {
            let entries = Vec::from_iter((0..50).map(|n| Entry { value: None, ..keyed(n, n) }));
            let config = compacted().max_uncompressed_bytes(encode_batch(0, &entries).len() as u64);
            let (_engine, partition) = site.beside(&number.to_string()).open_log(config);
            send_compressed(&partition, codec, &entries);
            maintain(&partition);
            assert_eq!(replay(&partition), entries);
        }
    });
}
