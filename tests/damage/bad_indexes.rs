//! Index files that are missing or wrong. The log is the truth, so none of it may show.

use std::fs;
use std::path::Path;

use uringlog::{Partition, RecoveryEvent, Seek};

use crate::observe::{assert_intact, log_files};
use crate::stage::{
    END, INDEX_FILES, Snapshot, five_segments, log_file, noise, on_one_setup, remove_files, set_len,
};
use crate::support::disk::{damage, file_names, segment_file};
use crate::support::entry::{Entry, append, fetch, first_offset};
use crate::support::site::{Site, close, on_every_setup};

type Fault = fn(&Path, usize);

/// Each is given the file and the size of its entries, whose last four bytes say where to look.
const FAULTS: [(&str, Fault); 10] = [
    ("removed", |path, _| fs::remove_file(path).unwrap()),
    ("emptied", |path, _| set_len(path, 0)),
    ("noise", |path, _| edit(path, |bytes| *bytes = noise(bytes.len()))),
    ("zeros", |path, _| edit(path, |bytes| bytes.fill(0))),
    ("cut inside an entry", |path, entry| set_len(path, entry as u64 + 3)),
    ("cut between entries", |path, entry| edit(path, |it| it.truncate(it.len() - entry))),
    ("padded", |path, _| set_len(path, 10 << 20)),
    ("pointing past the end", |path, entry| edit(path, |bytes| bytes[2 * entry - 3] = 0x7f)),
    ("pointing a little off", |path, entry| edit(path, |bytes| bytes[2 * entry - 1] += 1)),
    ("out of order", |path, entry| edit(path, |bytes| bytes.rotate_left(entry))),
];

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn assert_lookups(partition: &Partition, end: u64, case: &str) {
    for offset in 0..end {
        let entry = Entry::numbered(offset);
        let by_time = first_offset(partition, Seek::Timestamp(entry.timestamp));
        assert_eq!((by_time, fetch(partition, offset)), (Some(offset), Some(entry)), "{case}");
    }
}

fn each_fault(site: &Site, mut check: impl FnMut(&str)) {
    let intact = Snapshot::of(&site.dir);
    for base_offset in [10, 40] {
        for (extension, entry_len) in [("index", 8), ("timeindex", 12)] {
            for (name, fault) in FAULTS {
                intact.restore();
                fault(&segment_file(&site.log_dir(), base_offset, extension), entry_len);
                check(&format!("{base_offset}.{extension} {name}"));
            }
        }
    }
}

#[test]
fn lookups_are_right_and_the_index_is_rebuilt_with_no_log_byte_changed() {
    on_one_setup(|site| {
        five_segments(site);
        let (segments, names) = (site.segments(), file_names(&site.log_dir()));
        each_fault(site, |case| {
            let (engine, partition) = site.reopen_log();
            assert_lookups(&partition, END, case);
            close(&engine);
            assert!(site.segments() == segments, "{case}");
            assert_eq!(file_names(&site.log_dir()), names, "{case}");
        });
    });
}

#[test]
fn an_append_before_any_lookup_builds_on_no_bad_entry() {
    on_one_setup(|site| {
        let append_and_restart = |case: &str| {
            let (engine, partition) = site.reopen_log();
            for offset in END..END + 2 {
                assert_eq!(append(&partition, &Entry::numbered(offset)).offset, offset, "{case}");
            }
            close(&engine);
            assert_lookups(&site.reopen_log().1, END + 2, case);
            site.segments()
        };
        let intact = five_segments(site);
        let expected = append_and_restart("intact");
        intact.restore();
        each_fault(site, |case| assert!(append_and_restart(case) == expected, "{case}"));
    });
}

#[test]
fn no_wrong_byte_of_an_index_changes_a_lookup() {
    on_one_setup(|site| {
        let intact = five_segments(site);
        for extension in ["index", "timeindex"] {
            let path = segment_file(&site.log_dir(), 10, extension);
            for byte in 0..intact.file(&path).len() as u64 {
                damage(&path, byte..byte + 1);
                assert_lookups(&site.reopen_log().1, 21, &format!("{extension}, byte {byte}"));
                assert_eq!(fs::read(&path).unwrap(), intact.file(&path));
            }
        }
    });
}

#[test]
fn another_segments_indexes_and_summary_are_not_believed() {
    on_every_setup(|site| {
        five_segments(site);
        let before = log_files(site);
        for extension in INDEX_FILES {
            let path = |base_offset| segment_file(&site.log_dir(), base_offset, extension);
            fs::copy(path(0), path(20)).unwrap();
            fs::copy(path(10), path(40)).unwrap();
        }
        let (_engine, partition) = site.reopen_log();
        assert_lookups(&partition, END, "copied");
        assert_intact(&partition, END, "copied");
        assert_eq!(log_files(site), before);
    });
}

#[test]
fn a_missing_index_of_a_sealed_segment_is_rebuilt_by_the_open_and_reported() {
    on_every_setup(|site| {
        five_segments(site);
        let segments = site.segments();
        remove_files(site, 20, &["timeindex"]);
        let engine = site.open();
        match &engine.report().recovery[..] {
            [RecoveryEvent::IndexesRebuilt { path, .. }] => assert_eq!(*path, log_file(site, 20)),
            other => panic!("{other:?}"),
        }
        assert_eq!(site.segments(), segments);
    });
}
