//! Batches in the wrong place. The checksum leaves out the base offset, so they pass it.

use std::fs;

use uringlog::{Seek, Wait};

use crate::observe::{Loss, assert_intact, assert_no_offset_is_reused, cut_of, cuts, losses};
use crate::stage::{
    BATCH, END, INDEX_FILES, batches, five_segments, log_file, on_one_setup, place_of,
    remove_files, small_segments, write_at,
};
use crate::support::encode::{at, encode_batch};
use crate::support::entry::{Entry, append, contents, drain, fetch, numbered, reader};
use crate::support::site::{Site, close, on_every_setup};

const SHIFTS: [i64; 6] = [1, -1, 3, -10, 1000, 1 << 40];

fn shift(site: &Site, offset: u64, by: i64) {
    let (path, position) = place_of(site, offset);
    write_at(&path, position, &(offset as i64 + by).to_be_bytes());
}

#[test]
fn a_changed_base_offset_below_the_mark_is_damage_and_moves_no_other_offset() {
    on_one_setup(|site| {
        let intact = five_segments(site);
        for offset in [10, 14, 19, 40, 43, END - 1] {
            for (by, lost) in SHIFTS.into_iter().flat_map(|by| [(by, &[][..]), (by, &INDEX_FILES)])
            {
                intact.restore();
                shift(site, offset, by);
                remove_files(site, offset - offset % 10, lost);
                let case = format!("{offset} moved by {by}, without {lost:?}");
                let (_engine, partition) = site.reopen_log();
                let expected = Loss::at(place_of(site, offset), offset..offset + 1);
                assert_eq!(losses(&partition, END, &case), [expected], "{case}");
                assert_no_offset_is_reused(&partition, END, &case);
            }
        }
    });
}

#[test]
fn a_batch_above_the_mark_that_repeats_or_skips_offsets_is_cut() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for offset in [0, 40, END - 1, END + 1, 1 << 40] {
            intact.restore();
            let tail = batches([offset, offset + 1]);
            write_at(&log_file(site, 40), 7 * BATCH, &tail);
            let (engine, partition) = site.reopen_log();
            assert_eq!(cuts(&engine), cut_of(log_file(site, 40), 7 * BATCH, &tail));
            assert_eq!(append(&partition, &Entry::numbered(END)).offset, END);
            assert_intact(&partition, END + 1, &format!("a batch at {offset}"));
        }
    });
}

#[test]
fn an_old_batch_written_over_a_newer_one_is_damage() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for (old, offset) in [(3, 14), (13, 14), (42, END - 1)] {
            intact.restore();
            let (path, position) = place_of(site, offset);
            write_at(&path, position, &batches([old]));
            let expected = Loss::at((path, position), offset..offset + 1);
            assert_eq!(losses(&site.reopen_log().1, END, "overwritten"), [expected]);
        }
    });
}

#[test]
fn a_segment_under_anothers_name_is_damage() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for source in [10, 30] {
            intact.restore();
            fs::copy(log_file(site, source), log_file(site, 20)).unwrap();
            let expected = Loss::at(place_of(site, 20), 20..30);
            assert_eq!(losses(&site.reopen_log().1, END, "copied"), [expected]);
        }
    });
}

/// What is left after compaction, by segment.
const SURVIVORS: [(u64, &[u64]); 3] = [(0, &[2, 3, 7]), (10, &[11, 14, 15, 18]), (20, &[20, 23])];

fn compacted_kafka_log(site: &Site) -> Vec<u64> {
    // With no index entries, every seek steps over the batches before its own.
    site.vacant_log_dir(small_segments().index_interval_bytes(4096));
    for (base_offset, offsets) in SURVIVORS {
        write_at(&log_file(site, base_offset), 0, &batches(offsets.iter().copied()));
    }
    SURVIVORS.iter().flat_map(|(_, offsets)| offsets.iter().copied()).collect()
}

#[test]
fn gaps_that_kafka_left_pass_but_none_may_follow_them() {
    on_every_setup(|site| {
        let mut offsets = compacted_kafka_log(site);
        let (engine, partition) = site.reopen_log();
        assert_eq!(append(&partition, &Entry::numbered(24)).offset, 24);
        offsets.push(24);
        close(&engine);

        write_at(&log_file(site, 20), 3 * BATCH, &batches([26]));
        let (engine, partition) = site.reopen_log();
        assert_eq!(cuts(&engine), cut_of(log_file(site, 20), 3 * BATCH, &batches([26])));
        let expected: Vec<_> = offsets.into_iter().map(|at| (at, Entry::numbered(at))).collect();
        assert_eq!(drain(&mut reader(&partition, Seek::Earliest)), expected);
        assert_eq!(fetch(&partition, 12), None);
    });
}

#[test]
fn a_shrunken_last_offset_in_a_kafka_log_is_damage_to_a_seek_and_not_a_gap() {
    on_every_setup(|site| {
        for indexed_first in [false, true] {
            site.vacant_log_dir(small_segments().index_interval_bytes(4096));
            let wide = encode_batch(1, &numbered(1..6));
            write_at(&log_file(site, 0), 0, &[batches([0]), wide, batches(6..10)].concat());
            write_at(&log_file(site, 10), 0, &batches(10..12));
            if indexed_first {
                close(&site.open());
            }
            let delta = BATCH + at::LAST_OFFSET_DELTA as u64;
            write_at(&log_file(site, 0), delta, &1i32.to_be_bytes());

            let (_engine, partition) = site.reopen_log();
            for offset in 1..6 {
                let loss = partition.fetch(offset).wait().map_err(Loss::of).err();
                assert_eq!(loss, Some(Loss::at((log_file(site, 0), BATCH), 1..6)), "{offset}");
            }
            assert_eq!(fetch(&partition, 6), Some(Entry::numbered(6)));
        }
    });
}

#[test]
fn a_base_offset_beyond_its_kafka_segment_is_damage_and_not_a_gap() {
    on_every_setup(|site| {
        // Into the next segment, to the end of the log, and far beyond it.
        for wrong in [21u64, 24, 1000] {
            compacted_kafka_log(site);
            write_at(&log_file(site, 10), BATCH, &wrong.to_be_bytes());
            let (_engine, partition) = site.reopen_log();
            let mut reader = reader(&partition, Seek::Offset(12));
            let found = reader.next().wait().map(|batch| batch.as_ref().map(contents));
            let expected = Loss::at((log_file(site, 10), BATCH), 12..15);
            assert_eq!(found.map_err(Loss::of), Err(expected), "14 changed to {wrong}");
        }
    });
}
