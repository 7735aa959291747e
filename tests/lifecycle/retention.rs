//! Retention by age and by size, and the readers that it overtakes.

use std::time::Duration;
use std::{fs, thread};

use uringlog::{CleanupPolicy, Error, Mapping, Seek, TopicConfig, Wait};

use crate::assert_fails;
use crate::kit::{assert_sound, eager, keyed, maintain, now, offsets_read, reconfigure, small};
use crate::support::disk::file_names;
use crate::support::entry::{Entry, append, append_each, contents, drain, numbered, reader};
use crate::support::site::{close, on_every_setup};
use crate::support::waiting::{HOUR, eventually};

#[test]
fn the_defaults_are_kafkas() {
    for (name, value) in [
        ("cleanup.policy", "delete"),
        ("retention.ms", "604800000"),
        ("retention.bytes", "-1"),
        ("delete.retention.ms", "86400000"),
        ("min.cleanable.dirty.ratio", "0.5"),
        ("min.compaction.lag.ms", "0"),
        ("max.compaction.lag.ms", "9223372036854775807"),
        ("compression.type", "producer"),
    ] {
        assert_eq!(TopicConfig::default().get(name).as_deref(), Some(value));
    }
}

#[test]
fn expired_segments_go_in_the_background_up_to_the_first_that_is_kept() {
    on_every_setup(|site| {
        let (engine, partition) =
            site.open_log_with(eager(site), small().segment_age(Duration::MAX));
        let mut entries = numbered(0..50);
        entries[25].timestamp = now();
        append_each(&partition, &entries);
        reconfigure(&partition, |config| config.retention(Some(HOUR)));
        eventually("two segments go", || engine.stats().segments_deleted == 2);
        maintain(&partition);
        assert_eq!(offsets_read(&partition), Vec::from_iter(20..50));
        assert!(file_names(&site.log_dir()).iter().all(|name| **name >= *"00000000000000000020"));
        assert_sound(site);
    });
}

#[test]
fn a_log_stays_at_or_above_its_size_limit_and_never_restarts_its_offsets() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..45));
        for (limit, start) in [(4501, 0), (3501, 0), (3500, 10), (501, 30), (500, 40), (0, 45)] {
            reconfigure(&partition, |config| config.retention_bytes(Some(limit)));
            maintain(&partition);
            assert_eq!(partition.offsets().unwrap(), start..45, "{limit}");
        }
        close(&engine);
        assert_eq!(site.base_offsets(), [45]);
        assert_eq!(append(&site.reopen_log().1, &Entry::numbered(45)).offset, 45);
    });
}

#[test]
fn only_a_policy_with_delete_has_retention() {
    on_every_setup(|site| {
        let config = small().retention(Some(HOUR)).retention_bytes(Some(0));
        let (_engine, partition) = site.open_log(config.cleanup_policy(CleanupPolicy::Compact));
        append_each(&partition, &Vec::from_iter((0..20).map(|n| keyed(n, n))));
        maintain(&partition);
        assert_eq!(offsets_read(&partition).len(), 20);
        reconfigure(&partition, |config| config.set("cleanup.policy", "delete, compact").unwrap());
        maintain(&partition);
        assert_eq!(partition.offsets().unwrap(), 20..20);
    });
}

#[test]
fn a_topic_whose_settings_are_lost_or_damaged_is_never_trimmed() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..30));
        close(&engine);
        let file = site.dir.join("events.topic");
        for damage in
            [|file: &_| fs::write(file, "retention.ms=0"), |file: &_| fs::remove_file(file)]
        {
            damage(&file).unwrap();
            let (_engine, partition) = site.reopen_log();
            maintain(&partition);
            assert_eq!(partition.offsets().unwrap(), 0..30);
        }
    });
}

#[test]
fn an_overtaken_reader_is_told_the_valid_range_or_skips_and_keeps_what_it_holds() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log_with(site.config().mapping(Mapping::All), small());
        append_each(&partition, &numbered(0..45));
        let (mut strict, mut skipping) = (
            reader(&partition, Seek::Earliest),
            reader(&partition, Seek::Earliest).skip_deleted(true),
        );
        let (mut ahead, held) =
            (reader(&partition, Seek::Offset(35)), strict.next().wait().unwrap().unwrap());
        reconfigure(&partition, |config| config.retention_bytes(Some(1500)));
        maintain(&partition);

        for _ in 0..2 {
            assert_fails!(strict.next().wait(), Error::OffsetOutOfRange { offset: 1, valid, .. } if *valid == (30..45));
        }
        assert_eq!(contents(&held), [(0, Entry::numbered(0))]);
        strict.seek(Seek::Earliest).wait().unwrap();
        assert_eq!([&mut strict, &mut skipping, &mut ahead].map(|it| drain(it)[0].0), [30, 30, 35]);
    });
}

#[test]
fn readers_racing_with_retention_get_only_the_right_records() {
    on_every_setup(|site| {
        let config = eager(site).mapping(Mapping::All);
        let (engine, partition) = site.open_log_with(config, small().retention_bytes(Some(3000)));
        thread::scope(|scope| {
            let writer = scope.spawn(|| append_each(&partition, &numbered(0..1000)));
            while !writer.is_finished() {
                let read = drain(&mut reader(&partition, Seek::Earliest).skip_deleted(true));
                assert!(read.iter().all(|(offset, entry)| *entry == Entry::numbered(*offset)));
                thread::sleep(Duration::from_millis(1));
            }
        });
        eventually("it is trimmed", || partition.offsets().unwrap() == (970..1000));
        assert_eq!(engine.stats().maintenance_failures, 0);
    });
}

#[test]
fn with_background_maintenance_off_nothing_goes_until_that_is_asked_for() {
    on_every_setup(|site| {
        let expiring = small().retention(Some(HOUR));
        let (_idle, kept) =
            site.open_log_with(eager(site).background_maintenance(false), expiring.clone());
        let (_busy, trimmed) = site.beside("busy").open_log_with(eager(site), expiring);
        [&kept, &trimmed].into_iter().for_each(|it| append_each(it, &numbered(0..30)));
        eventually("the other log expires", || trimmed.offsets().unwrap() == (30..30));
        assert_eq!(kept.offsets().unwrap(), 0..30);
        maintain(&kept);
        assert_eq!(kept.offsets().unwrap(), 30..30);
    });
}
