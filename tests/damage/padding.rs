//! Reserved space that a crash left behind the last batch.

use std::fs;

use uringlog::TopicConfig;

use crate::observe::{assert_intact, cut_of, cuts};
use crate::stage::{BATCH, batches, closed_log, log_file, set_len, small_segments, write_at};
use crate::support::entry::{append_each, numbered};
use crate::support::site::{Site, close, on_every_setup};

const RESERVED: u64 = 1 << 20;

fn config() -> TopicConfig {
    TopicConfig::default().segment_bytes(105 * BATCH)
}

/// Appends across a roll, and expects files that are the batches back to back and nothing else.
fn expect_seamless_appends(site: &Site, case: &str) {
    let (engine, partition) = site.reopen_log();
    append_each(&partition, &numbered(100..110));
    assert_intact(&partition, 110, case);
    close(&engine);
    let logs: Vec<_> = site.segments().into_iter().map(|segment| segment.log).collect();
    assert!(logs == [batches(0..105), batches(105..110)], "{case}");
}

#[test]
fn the_space_that_a_running_engine_reserved_is_not_taken_for_data() {
    on_every_setup(|site| {
        let empty = closed_log(site, config(), 0);
        let (engine, partition) = site.reopen_log();
        append_each(&partition, &numbered(0..100));
        let at_crash = fs::read(log_file(site, 0)).unwrap();
        assert!(at_crash.len() as u64 > 100 * BATCH, "there is no padding to test");
        close(&engine);
        empty.restore();
        fs::write(log_file(site, 0), at_crash).unwrap();
        assert_eq!(cuts(&site.open()), []);
        expect_seamless_appends(site, "clean padding");
    });
}

#[test]
fn a_stray_bit_in_the_padding_costs_no_record() {
    on_every_setup(|site| {
        let marked = closed_log(site, config(), 60);
        let path = log_file(site, 0);
        // The fields of what would be the next header, and the very end.
        for distance in [0, 7, 8, 11, 16, 60, 61, 4096, RESERVED - 100 * BATCH - 1] {
            marked.restore();
            write_at(&path, 60 * BATCH, &batches(60..100));
            set_len(&path, RESERVED);
            write_at(&path, 100 * BATCH + distance, &[2]);
            let padding = fs::read(&path).unwrap().split_off(100 * BATCH as usize);
            let case = format!("a bit {distance} bytes behind the end");
            assert!(cuts(&site.open()) == cut_of(path.clone(), 100 * BATCH, &padding), "{case}");
            expect_seamless_appends(site, &case);
        }
    });
}

#[test]
fn a_rolled_segment_that_was_never_trimmed_does_not_end_the_log() {
    on_every_setup(|site| {
        let marked = closed_log(site, small_segments(), 5);
        for stray_byte in [0, 1] {
            marked.restore();
            write_at(&log_file(site, 0), 5 * BATCH, &batches(5..10));
            write_at(&log_file(site, 10), 0, &batches(10..20));
            for base_offset in [0, 10, 20] {
                write_at(&log_file(site, base_offset), 8191, &[stray_byte]);
            }
            let (engine, partition) = site.reopen_log();
            append_each(&partition, &numbered(20..22));
            assert_intact(&partition, 22, &format!("stray byte {stray_byte}"));
            close(&engine);
            let logs: Vec<_> = site.segments().into_iter().map(|segment| segment.log).collect();
            assert_eq!(logs, [batches(0..10), batches(10..20), batches(20..22)]);
        }
    });
}

#[test]
fn the_padding_of_a_kafka_log_is_not_damage() {
    on_every_setup(|site| {
        site.vacant_log_dir(small_segments());
        for (base_offset, end) in [(0, 10), (10, 13)] {
            write_at(&log_file(site, base_offset), 0, &batches(base_offset..end));
            set_len(&log_file(site, base_offset), 8192);
        }
        let (engine, partition) = site.reopen_log();
        append_each(&partition, &numbered(13..15));
        assert_intact(&partition, 15, "after appending");
        close(&engine);
        assert_eq!(fs::read(log_file(site, 10)).unwrap(), batches(10..15));
    });
}
