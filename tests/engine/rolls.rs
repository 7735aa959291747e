//! Each cause of a new segment.

use std::{fs, thread, time::Duration};

use uringlog::{Seek, TopicConfig};

use crate::support::disk::{self, segment_file};
use crate::support::encode::encode_batch;
use crate::support::entry::{EPOCH, Entry, append, append_each, drain, numbered, reader, replay};
use crate::support::site::{Site, close, on_every_setup, topic};
use crate::support::waiting::{HOUR, eventually};

const HOUR_MS: i64 = HOUR.as_millis() as i64;

/// The names of the segments that these entries end up in, a batch each.
fn segments_after(site: &Site, config: TopicConfig, entries: &[Entry]) -> Vec<u64> {
    let (engine, partition) = site.open_log(config);
    append_each(&partition, entries);
    assert!(replay(&partition).ends_with(entries));
    close(&engine);
    site.base_offsets()
}

fn after_epoch(milliseconds: impl IntoIterator<Item = i64>) -> Vec<Entry> {
    let stamp = |elapsed| Entry::numbered(0).at(EPOCH + elapsed);
    milliseconds.into_iter().map(stamp).collect()
}

#[test]
fn a_batch_that_fits_exactly_stays_and_one_byte_more_rolls() {
    on_every_setup(|site| {
        let with_segment_bytes = |bytes: u64| {
            let config = TopicConfig::default().segment_bytes(bytes);
            segments_after(&site.beside(&bytes.to_string()), config, &numbered(0..9))
        };
        assert_eq!(with_segment_bytes(4 * Entry::BATCH_BYTES), [0, 4, 8]);
        assert_eq!(with_segment_bytes(4 * Entry::BATCH_BYTES - 1), [0, 3, 6]);
    });
}

#[test]
fn a_reopened_segment_is_filled_before_it_rolls() {
    on_every_setup(|site| {
        let config = TopicConfig::default().segment_bytes(4 * Entry::BATCH_BYTES);
        assert_eq!(segments_after(site, config.clone(), &numbered(0..2)), [0]);
        assert_eq!(segments_after(site, config, &numbered(2..6)), [0, 4]);
    });
}

/// Room for six offset entries or four time entries, and an entry for all but the first batch.
fn tiny_indexes() -> TopicConfig {
    let config = TopicConfig::default().segment_index_bytes(48);
    config.index_interval_bytes(0)
}

#[test]
fn a_full_offset_index_rolls() {
    on_every_setup(|site| {
        let same_time = after_epoch([0; 15]);
        assert_eq!(segments_after(site, tiny_indexes(), &same_time), [0, 7, 14]);
        assert_eq!(site.segments()[0].index.len(), 48);
    });
}

#[test]
fn a_time_index_with_only_its_closing_slot_left_rolls() {
    on_every_setup(|site| {
        let rising = after_epoch(0..9);
        assert_eq!(segments_after(site, tiny_indexes(), &rising), [0, 4, 8]);
        assert_eq!(site.segments()[0].time_index.len(), 36);
    });
}

#[test]
fn an_offset_too_far_above_the_segments_name_rolls() {
    const LAST_THAT_FITS: u64 = i32::MAX as u64;
    on_every_setup(|site| {
        let entries = numbered(0..3);
        let dir = site.vacant_log_dir(TopicConfig::default().index_interval_bytes(0));
        let far_out = encode_batch(LAST_THAT_FITS - 1, &entries[..1]);
        fs::write(segment_file(&dir, 0, "log"), far_out).unwrap();

        let (engine, partition) = site.reopen_log();
        append_each(&partition, &entries[1..]);
        let expected = Vec::from_iter((LAST_THAT_FITS - 1..).zip(entries));
        assert_eq!(drain(&mut reader(&partition, Seek::Earliest)), expected);
        close(&engine);
        assert_eq!(site.base_offsets(), [0, LAST_THAT_FITS + 1]);
    });
}

#[test]
fn a_batch_stamped_more_than_segment_ms_after_the_segments_first_rolls() {
    on_every_setup(|site| {
        let config = TopicConfig::default().segment_age(HOUR);
        // The earlier second batch must not become the reference, before or after a restart.
        let within = after_epoch([0, -5, HOUR_MS]);
        assert_eq!(segments_after(site, config.clone(), &within), [0]);
        let beyond = after_epoch([HOUR_MS, HOUR_MS + 1, 2 * HOUR_MS + 1, 2 * HOUR_MS + 2]);
        assert_eq!(segments_after(site, config, &beyond), [0, 4, 6]);
    });
}

#[test]
fn jitter_shortens_segments_by_differing_amounts() {
    on_every_setup(|site| {
        let config = TopicConfig::default().segment_age(20 * HOUR);
        let hourly = after_epoch((0..250).map(|hour| hour * HOUR_MS));
        let names = segments_after(site, config.segment_jitter(10 * HOUR), &hourly);
        let spans = Vec::from_iter(names.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(spans.iter().all(|it| (11..=21).contains(it)), "{spans:?}");
        assert!(spans.iter().any(|it| *it != spans[0]), "{spans:?}");
    });
}

#[test]
fn the_timer_rolls_an_old_segment_without_an_append_but_never_an_empty_one() {
    on_every_setup(|site| {
        let engine = site.open();
        let config = TopicConfig::default().segment_age(Duration::from_millis(30));
        let partitions = topic(&engine, config.partitions(3)).partitions();
        let [once, often, never] = &partitions[..] else {
            panic!("three partitions were asked for");
        };

        // The rolls of `often` show that the others' empty segments outlived several timers.
        for (partition, offset) in [(once, 0), (often, 0), (often, 1), (often, 2)] {
            append(partition, &Entry::numbered(offset));
            eventually("the timer rolls", || {
                disk::base_offsets(partition.path()).contains(&(offset + 1))
            });
        }
        close(&engine);
        assert_eq!(engine.stats().rolls, 4);
        assert_eq!(disk::base_offsets(once.path()), [0, 1]);
        assert_eq!(disk::base_offsets(never.path()), [0]);
    });
}

#[test]
fn the_timer_counts_from_the_segments_creation_across_restarts() {
    on_every_setup(|site| {
        let config = TopicConfig::default().segment_age(Duration::from_secs(1));
        segments_after(site, config, &numbered(0..1));
        // No run lasts near a second, so a timer that started afresh in each would never fire.
        eventually("a short run rolls the segment", || {
            let engine = site.open();
            thread::sleep(Duration::from_millis(50));
            close(&engine);
            site.base_offsets() == [0, 1]
        });
    });
}

#[test]
fn a_restart_does_not_age_a_segment_by_its_records_timestamps() {
    on_every_setup(|site| {
        let config = TopicConfig::default().segment_age(HOUR);
        assert_eq!(segments_after(site, config.clone(), &numbered(0..2)), [0]);
        assert_eq!(segments_after(site, config, &numbered(2..4)), [0]);
    });
}
