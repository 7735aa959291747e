//! Segments, and whole partitions, that were removed or shortened from outside.

use std::fs;

use uringlog::{Error, Seek, Wait};

use crate::observe::{
    Loss, assert_intact, assert_no_offset_is_reused, impaired, log_files, losses, refusal,
};
use crate::stage::{
    BATCH, END, INDEX_FILES, batches, five_segments, log_file, mark_file, on_one_setup,
    remove_files, set_len, small_segments, write_at,
};
use crate::support::disk::damage;
use crate::support::entry::{Entry, append};
use crate::support::site::{Site, on_every_setup};

const ONLY_THE_LOG: &[&str] = &["log"];
const EVERY_FILE: &[&str] = &["log", "index", "timeindex", "summary"];

fn expect_missing(site: &Site, base_offset: u64, case: &str) {
    let (_engine, partition) = site.reopen_log();
    let missing = Loss::Missing(base_offset..base_offset + 10);
    assert_eq!(losses(&partition, END, case), std::slice::from_ref(&missing), "{case}");
    let by_time = Seek::Timestamp(Entry::numbered(base_offset + 5).timestamp);
    let errors =
        [partition.fetch(base_offset + 5).wait().err(), partition.reader(by_time).wait().err()];
    for error in errors {
        assert_eq!(error.map(Loss::of).as_ref(), Some(&missing), "{case}");
    }
    assert_eq!(append(&partition, &Entry::numbered(END)).offset, END, "{case}");
}

#[test]
fn a_missing_sealed_segment_is_an_error_to_every_kind_of_read() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for base_offset in [0, 20, 30] {
            for lost in [ONLY_THE_LOG, EVERY_FILE] {
                intact.restore();
                remove_files(site, base_offset, lost);
                expect_missing(site, base_offset, &format!("{lost:?} of {base_offset}"));
            }
        }
    });
}

#[test]
fn a_missing_first_or_middle_segment_is_reported_with_the_mark_lost_too() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for (base_offset, lost) in [(0, ONLY_THE_LOG), (20, ONLY_THE_LOG), (20, EVERY_FILE)] {
            intact.restore();
            remove_files(site, base_offset, lost);
            fs::remove_file(mark_file(site)).unwrap();
            let case = format!("{lost:?} of {base_offset}");
            // The first open writes a new mark, which must not forget the loss.
            drop(site.open());
            expect_missing(site, base_offset, &case);
        }
    });
}

#[test]
fn a_segment_shortened_to_any_batch_boundary_or_between_two_names_the_offsets_it_lost() {
    on_one_setup(|site| {
        let intact = five_segments(site);
        for offsets in [20..30, 40..END] {
            for len in (0..(offsets.end - offsets.start) * BATCH).step_by(BATCH as usize / 2) {
                for lost in [&[][..], &INDEX_FILES] {
                    intact.restore();
                    set_len(&log_file(site, offsets.start), len);
                    remove_files(site, offsets.start, lost);
                    let case = format!("{offsets:?} cut to {len} bytes, without {lost:?}");
                    let before = log_files(site);
                    let (_engine, partition) = site.reopen_log();
                    let found = losses(&partition, END, &case);
                    let found: Vec<_> = found.iter().map(Loss::offsets).collect();
                    let expected = offsets.start + len / BATCH..offsets.end;
                    assert_eq!(found, [expected], "{case}");
                    assert_eq!(log_files(site), before, "{case}");
                    assert_no_offset_is_reused(&partition, END, &case);
                }
            }
        }
    });
}

#[test]
fn a_missing_last_segment_fences_the_partition_until_it_is_put_back() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for lost in [ONLY_THE_LOG, EVERY_FILE] {
            intact.restore();
            remove_files(site, 40, lost);
            for _ in 0..2 {
                let (engine, partition) = site.reopen_log();
                assert_eq!(impaired(&engine), [site.log_dir()]);
                assert_eq!(losses(&partition, END, "removed"), [Loss::Missing(40..END)]);
                assert!(matches!(refusal(&partition), Error::Fenced { .. }));
            }
            fs::write(log_file(site, 40), intact.file(&log_file(site, 40))).unwrap();
            let (_engine, partition) = site.reopen_log();
            append(&partition, &Entry::numbered(END));
            assert_intact(&partition, END + 1, "put back");
        }
    });
}

#[test]
fn with_the_mark_lost_a_summary_still_keeps_a_shortened_last_segments_offsets() {
    on_every_setup(|site| {
        five_segments(site);
        fs::remove_file(mark_file(site)).unwrap();
        set_len(&log_file(site, 40), 3 * BATCH);
        assert_no_offset_is_reused(&site.reopen_log().1, END, "shortened");
    });
}

#[test]
fn with_the_mark_lost_a_summary_still_keeps_a_missing_last_segments_offsets() {
    on_every_setup(|site| {
        five_segments(site);
        fs::remove_file(mark_file(site)).unwrap();
        remove_files(site, 40, ONLY_THE_LOG);
        assert_no_offset_is_reused(&site.reopen_log().1, END, "removed");
    });
}

#[test]
fn damage_before_a_distant_missing_segment_is_not_reported_one_offset_at_a_time() {
    const FAR: u64 = 1 << 40;
    on_every_setup(|site| {
        site.vacant_log_dir(small_segments());
        write_at(&log_file(site, 0), 0, &batches([0]));
        write_at(&log_file(site, FAR), 0, &batches([FAR]));
        drop(site.open());
        remove_files(site, FAR, EVERY_FILE);
        remove_files(site, 0, &INDEX_FILES);
        damage(&log_file(site, 0), 80..81);

        let (_engine, partition) = site.reopen_log();
        let after_error = |offset| match offset {
            0..=FAR => Loss::of(partition.fetch(offset).wait().unwrap_err()).offsets().end,
            _ => offset,
        };
        assert_eq!(after_error(after_error(0)), FAR + 1);
    });
}

#[test]
fn a_partition_that_lost_its_segments_never_restarts_at_offset_0() {
    type Fault = fn(&Site);
    let faults: [(&str, Fault); 4] = [
        ("no directory", |site| fs::remove_dir_all(site.log_dir()).unwrap()),
        ("an empty directory", |site| {
            fs::remove_dir_all(site.log_dir()).unwrap();
            fs::create_dir(site.log_dir()).unwrap();
        }),
        ("only the mark", |site| {
            site.base_offsets().into_iter().for_each(|base| remove_files(site, base, EVERY_FILE));
        }),
        ("only indexes", |site| {
            site.base_offsets().into_iter().for_each(|base| remove_files(site, base, &["log"]));
            fs::remove_file(mark_file(site)).unwrap();
        }),
    ];
    on_every_setup(move |site| {
        let intact = five_segments(site);
        for (case, fault) in faults {
            intact.restore();
            fault(site);
            // Neither a second open nor asking for the topic anew may make it look fresh.
            for _ in 0..2 {
                let (engine, partition) = site.open_log(Default::default());
                assert_eq!(impaired(&engine), [site.log_dir()], "{case}");
                assert!(!matches!(refusal(&partition), Error::OutcomeUnknown { .. }), "{case}");
                let offsets = partition.offsets();
                assert!(offsets.is_err() || offsets.unwrap() == (0..END), "{case}");
                assert!(partition.fetch(0).wait().is_err(), "{case}");
            }
            assert_eq!(log_files(site).len(), 0, "{case}");
        }
    });
}
