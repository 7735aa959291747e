//! Timestamps that are out of order, far off, missing or contradicted by their batch's header.

use std::fs;

use uringlog::{Partition, Seek, TopicConfig, Wait};

use crate::stage::{INDEX_FILES, mark_file, on_one_setup, remove_files, small_segments};
use crate::support::encode::{at, encode_batch, overwrite, seal};
use crate::support::entry::{EPOCH, Entry, append_batches, first_offset, replay};
use crate::support::site::{Site, close, on_every_setup};

const DAY: i64 = 24 * 60 * 60 * 1000;

fn stamped(timestamps: impl IntoIterator<Item = i64>) -> Vec<Entry> {
    (0..).zip(timestamps).map(|(number, timestamp)| Entry::numbered(number).at(timestamp)).collect()
}

fn assert_seeks_match_a_scan(partition: &Partition, entries: &[Entry], case: &str) {
    assert_eq!(replay(partition), entries, "{case}");
    let near = |entry: &Entry| [-1, 0, 1].map(|step| entry.timestamp.saturating_add(step).max(0));
    for query in entries.iter().flat_map(near).chain([0, i64::MAX]) {
        let scanned = entries.iter().position(|entry| entry.timestamp >= query);
        let sought = first_offset(partition, Seek::Timestamp(query));
        assert_eq!(sought, scanned.map(|offset| offset as u64), "{case}: seeking {query}");
    }
}

/// As written, after a restart, and with nothing left but the `.log` files.
fn check_at_every_stage(site: &Site, config: TopicConfig, entries: &[Entry], per_batch: usize) {
    let case = format!("{per_batch} to a batch, {config:?}");
    let (engine, partition) = site.open_log(config);
    append_batches(&partition, entries.chunks(per_batch));
    assert_seeks_match_a_scan(&partition, entries, &format!("live, {case}"));
    close(&engine);
    assert_seeks_match_a_scan(&site.reopen_log().1, entries, &format!("reopened, {case}"));
    site.base_offsets().into_iter().for_each(|base| remove_files(site, base, &INDEX_FILES));
    fs::remove_file(mark_file(site)).unwrap();
    assert_seeks_match_a_scan(&site.reopen_log().1, entries, &format!("rebuilt, {case}"));
    fs::remove_dir_all(&site.dir).unwrap();
}

fn check_in_every_layout(site: &Site, entries: &[Entry]) {
    let one_segment = TopicConfig::default().set("segment.ms", &i64::MAX.to_string()).unwrap();
    let configs = [one_segment.index_interval_bytes(0), small_segments().segment_bytes(450)];
    for config in configs {
        for per_batch in [1, 2, 5] {
            check_at_every_stage(site, config.clone(), entries, per_batch);
        }
    }
}

#[test]
fn a_time_seek_matches_a_scan_when_timestamps_repeat_and_go_back() {
    on_one_setup(|site| {
        let starts = [0, 5, -60 * DAY, 60 * DAY, 0, 60 * DAY + 45];
        let rounds = starts.map(|start| [50, 10, 90, 90, 20].map(|step| EPOCH + start + step));
        check_in_every_layout(site, &stamped(rounds.concat()));
    });
}

#[test]
fn a_time_seek_matches_a_scan_among_missing_ancient_and_future_timestamps() {
    on_one_setup(|site| {
        let (seconds, micros) = (EPOCH / 1000, EPOCH * 1000);
        let timestamps = [
            [-1, -1, -1, -1, -1],
            [0, seconds, -1, EPOCH, seconds],
            [-1, EPOCH + 1, micros, EPOCH + 2, -1],
            [EPOCH + 3, i64::MAX, 0, micros + 1, -1],
        ];
        check_in_every_layout(site, &stamped(timestamps.concat()));
    });
}

#[test]
fn a_false_maximum_in_an_appended_header_is_replaced_by_the_records_own() {
    on_every_setup(|site| {
        let claims = [-1, 0, i64::MIN, i64::MAX];
        let entries = stamped((0..4).flat_map(|round| [2, 9, 4].map(|it| EPOCH + 10 * round + it)));
        let (engine, partition) = site.open_log(small_segments().index_interval_bytes(0));
        let mut producer = partition.producer();
        for (records, claim) in entries.chunks(3).zip(claims) {
            let mut batch = encode_batch(0, records);
            overwrite(&mut batch, at::MAX_TIMESTAMP, &claim.to_be_bytes());
            seal(&mut batch);
            producer.send_encoded(&batch).wait().unwrap().wait().unwrap();
        }
        assert_seeks_match_a_scan(&partition, &entries, "live");
        close(&engine);
        let [segment] = &site.segments()[..] else { panic!("a false maximum rolled the log") };
        let stored: Vec<_> = segment.batches().iter().map(|batch| batch.max_timestamp).collect();
        assert_eq!(stored, [9, 19, 29, 39].map(|step| EPOCH + step));
    });
}
