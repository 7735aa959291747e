//! Compaction: what stays, what it costs, and what stops it.

use std::fs;
use std::time::Duration;

use uringlog::{Error, Mapping, Record, Seek, Wait};

use crate::assert_fails;
use crate::kit::{
    assert_sound, compacted, eager, keyed, maintain, now, offsets_read, read_all, reconfigure,
};
use crate::support::disk::{damage, fingerprint, segment_file};
use crate::support::encode::encode_batch;
use crate::support::entry::{
    Entry, append, append_batches, append_each, contents, drain, fetch, first_offset, reader,
};
use crate::support::site::{close, on_every_setup, topic};
use crate::support::waiting::{HOUR, eventually};

fn cycling(count: u64, keys: u64) -> Vec<Entry> {
    (0..count).map(|n| keyed(n, n % keys)).collect()
}

#[test]
fn the_newest_record_of_each_key_stays_as_it_was_and_gaps_lead_to_the_next() {
    on_every_setup(|site| {
        let (engine, partition) =
            site.open_log_with(site.config().mapping(Mapping::All), compacted());
        let mut entries = cycling(100, 7);
        (entries[3], entries[41]) = (keyed(3, 1000), keyed(41, 1001));
        entries[41].headers.push(("name".into(), None));
        append_batches(&partition, entries.chunks(4));
        let mut early = reader(&partition, Seek::Earliest);
        let held = early.next().wait().unwrap().unwrap();
        let expected = Vec::from_iter(
            [3, 41].into_iter().chain(93..100).map(|n| (n, entries[n as usize].clone())),
        );

        for _ in 0..2 {
            maintain(&partition);
            assert_eq!(
                (partition.offsets().unwrap(), read_all(&partition)),
                (0..100, expected.clone())
            );
            for offset in 0..100 {
                let next = expected.iter().find(|(at, _)| *at >= offset).unwrap();
                assert_eq!(first_offset(&partition, Seek::Offset(offset)), Some(next.0));
                assert_eq!(
                    first_offset(&partition, Seek::Timestamp(entries[offset as usize].timestamp)),
                    Some(next.0)
                );
                assert_eq!(fetch(&partition, offset).is_some(), next.0 == offset);
            }
        }
        assert_eq!((drain(&mut early), contents(&held).len()), (expected[1..].to_vec(), 4));
        close(&engine);
        assert_sound(site);
        assert!(site.base_offsets().len() <= 3, "small neighbours are merged");
        assert_eq!(read_all(&site.reopen_log().1), expected);
    });
}

#[test]
fn a_compacted_topic_refuses_records_without_keys() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(compacted());
        let (mut producer, keyed, keyless) =
            (partition.producer(), Record::new("v").key(""), Record::new("v"));
        producer.try_send(keyed).unwrap();
        assert_fails!(producer.try_send(keyless), Error::InvalidRecord { .. });
        assert_fails!(
            partition.append_batch(&[keyed, keyless]).wait(),
            Error::InvalidRecord { .. }
        );
        assert_fails!(partition.topic().append(keyless).wait(), Error::InvalidRecord { .. });
        let encoded = encode_batch(0, &[Entry::numbered(0)]);
        assert_fails!(producer.send_encoded(&encoded).wait(), Error::InvalidRecord { .. });
        assert_eq!(partition.append(keyed).wait().unwrap().offset, 1);
    });
}

#[test]
fn a_tombstone_stays_for_its_delay_and_an_empty_value_for_ever() {
    on_every_setup(|site| {
        for (delay, left) in [(HOUR, &[2, 3][..]), (Duration::ZERO, &[3])] {
            let site = site.beside(&left.len().to_string());
            let (_engine, partition) = site.open_log(compacted().tombstone_retention(delay));
            let entries = [
                keyed(0, 0),
                keyed(1, 1),
                Entry { value: None, ..keyed(2, 0) },
                Entry { value: Some(Vec::new()), ..keyed(3, 1) },
            ];
            append_batches(&partition, [&entries[..]]);
            maintain(&partition);
            assert_eq!(read_all(&partition), [(2, entries[2].clone()), (3, entries[3].clone())]);
            maintain(&partition);
            assert_eq!(offsets_read(&partition), left);
        }
    });
}

#[test]
fn more_keys_than_the_map_holds_take_more_passes_and_then_it_is_idle() {
    on_every_setup(|site| {
        let config = compacted()
            .segment_bytes(1 << 20)
            .min_cleanable_dirty_ratio(0.0)
            .segment_age(Duration::from_millis(1500));
        let (engine, partition) =
            site.open_log_with(eager(site).cleaner_buffer_bytes(1024), config);
        append_batches(&partition, [&cycling(200, 100)[..]]);
        eventually("it is compacted", || offsets_read(&partition) == Vec::from_iter(100..200));
        // The map holds 14 keys.
        eventually("the last pass ends", || engine.stats().compactions == 15);
        close(&engine);

        let (before, engine) = (fingerprint(&site.log_dir()), site.open_with(eager(site)));
        let other = engine.create_topic("other", compacted()).wait().unwrap().partition(0).unwrap();
        append_each(&other, &cycling(10, 1));
        eventually("the cleaner has been round", || offsets_read(&other).len() < 10);
        assert_eq!(fingerprint(&site.log_dir()), before);
    });
}

#[test]
fn the_lags_hold_compaction_back_and_force_it() {
    on_every_setup(|site| {
        let config = compacted()
            .min_cleanable_dirty_ratio(1.0)
            .min_compaction_lag(HOUR)
            .segment_age(Duration::MAX);
        let (_engine, partition) = site.open_log_with(eager(site), config);
        append_each(&partition, &cycling(9, 1));
        append_each(&partition, &[keyed(9, 0).at(now()), keyed(10, 0).at(now())]);
        maintain(&partition);
        assert_eq!(offsets_read(&partition), [8, 9, 10]);

        append(&partition, &keyed(11, 0).at(now()));
        let soon = Duration::from_millis(20);
        reconfigure(&partition, |config| {
            config.min_compaction_lag(Duration::ZERO).max_compaction_lag(soon)
        });
        eventually("it rolls and is compacted", || offsets_read(&partition) == [11]);
    });
}

#[test]
fn damage_stops_one_partitions_compaction_visibly_and_is_not_papered_over() {
    on_every_setup(|site| {
        let config = compacted().partitions(3).min_cleanable_dirty_ratio(1.0);
        let engine = site.open();
        for partition in topic(&engine, config).partitions() {
            append_each(&partition, &cycling(40, 2));
        }
        close(&engine);
        damage(&segment_file(&site.log_dir(), 9, "log"), 170..171);
        fs::remove_file(segment_file(&site.dir.join("events-1"), 9, "log")).unwrap();
        let before = fs::read(segment_file(&site.log_dir(), 0, "log")).unwrap();

        let engine = site.open_with(eager(site));
        let [flipped, holed, sound] = &engine.topic("events").unwrap().partitions()[..] else {
            panic!()
        };
        reconfigure(sound, |config| config.min_cleanable_dirty_ratio(0.1));
        eventually("all three are tried", || {
            engine.stats().maintenance_failures >= 2 && offsets_read(sound).len() < 10
        });
        assert!(matches!(flipped.maintenance_error(), Some(Error::Corrupt { .. })));
        assert!(matches!(holed.maintenance_error(), Some(Error::MissingOffsets { .. })));
        assert!(sound.maintenance_error().is_none());
        assert_eq!(fs::read(segment_file(&site.log_dir(), 0, "log")).unwrap(), before);
        assert_eq!(append(flipped, &keyed(40, 0)).offset, 40);

        flipped.truncate_before(18).wait().unwrap();
        maintain(flipped);
        assert!(flipped.maintenance_error().is_none());
    });
}

#[test]
fn neighbours_whose_offsets_span_more_than_31_bits_stay_apart() {
    on_every_setup(|site| {
        let (dir, bases) = (site.vacant_log_dir(compacted()), [0, 1 << 30, 1 << 31, 1 << 33]);
        for base in bases {
            let batch = encode_batch(base, &[keyed(0, 0), keyed(1, base + 1)]);
            fs::write(segment_file(&dir, base, "log"), batch).unwrap();
        }
        let (engine, partition) = site.reopen_log();
        maintain(&partition);
        assert_eq!(
            offsets_read(&partition),
            [1, (1 << 30) + 1, (1 << 31) + 1, 1 << 33, (1 << 33) + 1]
        );
        close(&engine);
        assert_eq!(site.base_offsets(), [0, 1 << 31, 1 << 33, (1 << 33) + 2]);
        assert_sound(site);
    });
}
