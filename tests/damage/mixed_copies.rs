//! A lost last segment that someone has replaced from a copy of the log which rolled elsewhere.

use std::fs;
use std::ops::Range;

use uringlog::{Error, Finding, Seek, repair, verify};

use crate::observe::{impaired, losses, refusal};
use crate::stage::{
    BATCH, END, INDEX_FILES, batches, five_segments, log_file, on_one_setup, remove_files, set_len,
    small_segments, write_at,
};
use crate::support::disk::segment_file;
use crate::support::entry::{Entry, append, drain, reader};
use crate::support::site::Site;

/// Adds a segment with these offsets, and those of its index files that are named.
fn copy_in(site: &Site, offsets: Range<u64>, indexes: &[&str]) {
    let (copy, base) = (site.beside("copy"), offsets.start);
    copy.vacant_log_dir(small_segments());
    write_at(&log_file(&copy, base), 0, &batches(offsets.clone().take(1)));
    let (engine, partition) = copy.reopen_log();
    offsets.skip(1).for_each(|at| assert_eq!(append(&partition, &Entry::numbered(at)).offset, at));
    drop((engine, partition));
    for extension in indexes.iter().chain(&["log"]) {
        let [from, to] = [&copy, site].map(|it| segment_file(&it.log_dir(), base, extension));
        fs::copy(from, to).unwrap();
    }
    fs::remove_dir_all(copy.dir).unwrap();
}

/// The log ends at `end`, with only the records that are `kept`, before a repair and after it.
fn expect_log(site: &Site, kept: &[u64], end: u64, is_fenced: bool, case: &str) {
    {
        let (engine, partition) = site.reopen_log();
        assert_eq!(!impaired(&engine).is_empty(), is_fenced, "{case}");
        let lost = losses(&partition, end, case);
        let is_read = |at: &u64| !lost.iter().any(|it| it.offsets().contains(at));
        assert_eq!(Vec::from_iter((0..end).filter(is_read)), kept, "{case}");
        assert!(!is_fenced || matches!(refusal(&partition), Error::Fenced { .. }), "{case}");
    }
    repair(&site.dir, site.config()).unwrap();
    let report = verify(&site.dir, site.config()).unwrap();
    assert!(report.findings.is_empty(), "{case}: {report:?}");
    let (_engine, partition) = site.reopen_log();
    let records = drain(&mut reader(&partition, Seek::Earliest));
    assert_eq!(Vec::from_iter(records.iter().map(|it| it.0)), kept, "{case}");
    assert_eq!(append(&partition, &Entry::numbered(end)).offset, end, "{case}");
}

#[test]
fn the_copy_lifts_the_fence_only_if_it_reaches_the_logs_end() {
    type Fault = fn(&Site);
    const FAULTS: [(&str, u64, Fault); 3] = [
        ("no files", 40, |site| remove_files(site, 40, &["log", "index", "timeindex", "summary"])),
        ("no log", 40, |site| remove_files(site, 40, &["log"])),
        ("cut short", 42, |site| set_len(&log_file(site, 40), 2 * BATCH)),
    ];
    on_one_setup(|site| {
        let intact = five_segments(site);
        for (fault_name, lost_from, fault) in FAULTS {
            for copy_end in [END - 1, END, END + 2] {
                for indexes in [&[][..], &INDEX_FILES] {
                    intact.restore();
                    fault(site);
                    copy_in(site, 43..copy_end, indexes);
                    let case = format!("{fault_name}, a copy to {copy_end} with {indexes:?}");
                    let kept = Vec::from_iter((0..lost_from).chain(43..copy_end));
                    expect_log(site, &kept, copy_end.max(END), copy_end < END, &case);
                }
            }
        }
    });
}

#[test]
fn a_copy_that_ends_sooner_hides_nothing_of_a_segment_that_is_whole() {
    on_one_setup(|site| {
        five_segments(site);
        copy_in(site, 43..45, &INDEX_FILES);
        expect_log(site, &Vec::from_iter(0..END), END, false, "whole");
    });
}

#[test]
fn verify_names_the_lost_end_even_where_gaps_are_legal() {
    on_one_setup(|site| {
        site.vacant_log_dir(small_segments());
        write_at(&log_file(site, 0), 0, &batches(0..4));
        write_at(&log_file(site, 4), 0, &batches(4..8));
        drop(site.open());
        remove_files(site, 4, &["log", "index", "timeindex", "summary"]);
        write_at(&log_file(site, 0), 0, &batches(0..5));
        remove_files(site, 0, &INDEX_FILES);
        write_at(&log_file(site, 5), 0, &batches([5]));

        let report = verify(&site.dir, site.config()).unwrap();
        let is_it = |it: &Finding| matches!(it, Finding::Damage { cause: Error::MissingOffsets { offsets, .. }, .. } if *offsets == (6..8));
        assert!(report.findings.iter().any(is_it), "{report:?}");
    });
}
