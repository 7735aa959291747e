//! Which entries the sparse indexes get, and that look-ups use them.

use std::{fs, time::Duration};

use uringlog::{Backend, Seek, TopicConfig};

use crate::support::child::on_every_setup_in_own_process;
use crate::support::disk::{Segment, damage, segment_file};
use crate::support::entry::{
    EPOCH, Entry, append_batches, append_each, fetch, first_offset, numbered,
};
use crate::support::site::{Site, close, on_every_setup};
use crate::support::waiting::eventually;

fn write(site: &Site, config: TopicConfig, entries: &[Entry]) -> Vec<Segment> {
    let (engine, partition) = site.open_log(config);
    append_each(&partition, entries);
    close(&engine);
    site.segments()
}

fn every(bytes: u64) -> TopicConfig {
    TopicConfig::default().index_interval_bytes(bytes)
}

fn stamped(timestamps: impl IntoIterator<Item = i64>) -> Vec<Entry> {
    let stamp = |timestamp| Entry::numbered(0).at(timestamp);
    timestamps.into_iter().map(stamp).collect()
}

#[test]
fn an_entry_is_added_once_strictly_more_than_the_interval_has_been_written() {
    on_every_setup(|site| {
        let segments = write(site, every(2 * Entry::BATCH_BYTES), &numbered(0..8));
        assert_eq!(segments[0].index_entries(), [(3, 300), (6, 600)]);
        let with_closing_entry = [(EPOCH + 3, 3), (EPOCH + 6, 6), (EPOCH + 7, 7)];
        assert_eq!(segments[0].time_entries(), with_closing_entry);
    });
}

#[test]
fn entries_name_a_batchs_last_offset_relative_to_its_segment() {
    on_every_setup(|site| {
        // Two batches of two records fill a segment.
        let (engine, partition) = site.open_log(every(0).segment_bytes(2 * 139));
        append_batches(&partition, numbered(0..8).chunks(2));
        close(&engine);

        let second = &site.segments()[1];
        assert_eq!(second.base_offset, 4);
        assert_eq!(second.index, [0, 0, 0, 3, 0, 0, 0, 139]);
        let time_entry = [&(EPOCH + 7).to_be_bytes()[..], &[0, 0, 0, 3]].concat();
        assert_eq!(second.time_index, time_entry);
    });
}

#[test]
fn the_time_index_records_only_new_maxima() {
    on_every_setup(|site| {
        let segments = write(site, every(0), &stamped([50, 10, 90, 90, -1, 20, 91]));
        assert_eq!(segments[0].index_entries().len(), 6);
        assert_eq!(segments[0].time_entries(), [(50, 0), (90, 2), (91, 6)]);
    });
}

#[test]
fn records_without_timestamps_leave_the_time_index_empty() {
    on_every_setup(|site| {
        let segments = write(site, every(0), &stamped([-1; 3]));
        assert_eq!(segments[0].index_entries(), [(1, 100), (2, 200)]);
        assert_eq!(segments[0].time_entries(), []);
    });
}

#[test]
fn index_interval_ms_adds_entries_as_timestamps_advance_and_is_off_by_default() {
    on_every_setup(|site| {
        let entries = stamped((0..14).map(|step| EPOCH + 30 * step));
        let by_default = write(&site.beside("default"), TopicConfig::default(), &entries);
        assert_eq!(by_default[0].index_entries(), []);

        let config = TopicConfig::default().index_interval(Duration::from_millis(100));
        let timed = &write(site, config, &entries)[0];
        assert_eq!(timed.index_entries(), [(4, 400), (8, 800), (12, 1200)]);
        let expected = [4, 8, 12, 13].map(|offset| (EPOCH + 30 * offset as i64, offset));
        assert_eq!(timed.time_entries(), expected);
    });
}

fn bytes_read_by_this_process() -> u64 {
    let counters = fs::read_to_string("/proc/self/io").unwrap();
    let count = counters.lines().find_map(|line| line.strip_prefix("rchar: "));
    count.unwrap().parse().unwrap()
}

/// Where a scan starts shows in how much it reads. The kernel counts only plain system calls.
#[test]
fn with_an_entry_for_offset_3_and_none_for_5_a_read_of_5_scans_from_3() {
    const BATCH: u64 = 5000;
    on_every_setup_in_own_process(|site| {
        let entries = Vec::from_iter((0..7).map(|number| Entry::numbered(number).sized(4930)));
        let config = every(2 * BATCH).segment_bytes(6 * BATCH);
        let segments = write(site, config.clone(), &entries);
        assert_eq!(segments[0].index_entries(), [(3, 3 * BATCH)]);

        let counted = site.config().backend(Backend::Syscall);
        let (_engine, partition) = site.open_log_with(counted, config);
        // The first fetch also loads the segment, and one that misses the cache may read twice.
        eventually("a fetch reads batches 3, 4 and 5 and no other", || {
            let before = bytes_read_by_this_process();
            assert_eq!(fetch(&partition, 5).as_ref(), Some(&entries[5]));
            (bytes_read_by_this_process() - before) / BATCH == 3
        });
    });
}

#[test]
fn lost_shortened_or_garbled_indexes_are_rebuilt() {
    on_every_setup(|site| {
        let entries = numbered(0..45);
        let original = write(site, every(150).segment_bytes(1000), &entries);
        let file = |base_offset, extension| segment_file(&site.log_dir(), base_offset, extension);
        fs::remove_file(file(0, "index")).unwrap();
        fs::remove_file(file(10, "timeindex")).unwrap();
        fs::write(file(20, "timeindex"), &original[2].time_index[..12]).unwrap();
        damage(&file(30, "index"), 7..8);

        let (engine, partition) = site.reopen_log();
        for (offset, entry) in (0..).zip(entries) {
            let seek = Seek::Timestamp(entry.timestamp);
            let found = first_offset(&partition, seek);
            assert_eq!(found, Some(offset));
            assert_eq!(fetch(&partition, offset), Some(entry));
        }
        close(&engine);
        assert!(site.segments() == original);
    });
}
