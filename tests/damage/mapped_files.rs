//! Files that change while they are mapped. Each scenario has a process to itself, whose death by
//! `SIGBUS` would fail only that test.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use uringlog::{Mapping, Seek, Wait};

use crate::observe::{Loss, assert_intact, cuts};
use crate::stage::{
    BATCH, END, INDEX_FILES, closed_log, five_segments, log_file, remove_files, set_len,
    small_segments, write_at,
};
use crate::support::child::on_every_setup_in_own_process;
use crate::support::disk::segment_file;
use crate::support::entry::{Entry, append, contents, drain, fetch, reader};
use crate::support::site::close;
use crate::support::waiting::eventually;

fn is_mapped(path: &Path) -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains(path.to_str().unwrap())
}

#[test]
fn a_rebuilt_index_is_a_new_file_and_the_old_one_keeps_its_bytes() {
    on_every_setup_in_own_process(|site| {
        five_segments(site);
        for extension in ["index", "timeindex"] {
            let path = segment_file(&site.log_dir(), 10, extension);
            set_len(&path, 8192);
            // A second name sees what a mapping of the old file would.
            let witness = site.dir.with_file_name(extension);
            fs::hard_link(&path, &witness).unwrap();
            let before = fs::read(&witness).unwrap();
            assert_intact(&site.reopen_log().1, END, extension);
            assert!(fs::metadata(&path).unwrap().len() < 8192, "it was not rebuilt");
            assert_eq!(fs::read(&witness).unwrap(), before);
        }
    });
}

#[test]
fn a_reader_carries_on_while_the_index_it_has_mapped_is_rewritten() {
    on_every_setup_in_own_process(|site| {
        closed_log(site, small_segments().segment_bytes(1 << 20), 100);
        let config = site.config().mapping(Mapping::All);
        let config = config.quiet_after(Duration::from_millis(1));
        let (_engine, partition) = site.open_log_with(config, small_segments());
        let index = segment_file(&site.log_dir(), 0, "index");
        for end in 100..105 {
            let mut reader = reader(&partition, Seek::Offset(50));
            eventually("the resting segment is mapped", || {
                assert_eq!(fetch(&partition, 70), Some(Entry::numbered(70)));
                is_mapped(&index)
            });
            let held = reader.next().wait().unwrap().unwrap();
            // Open, so that its inode number cannot be used again.
            let old = fs::File::open(&index).unwrap();
            append(&partition, &Entry::numbered(end));
            eventually("the index is replaced", || old.metadata().unwrap().nlink() == 0);
            assert_eq!(contents(&held), [(50, Entry::numbered(50))]);
            let expected: Vec<_> = (51..=end).map(|at| (at, Entry::numbered(at))).collect();
            assert_eq!(drain(&mut reader), expected);
        }
    });
}

#[test]
fn a_mapped_batch_outlives_its_engine_and_the_next_ones_recovery() {
    on_every_setup_in_own_process(|site| {
        five_segments(site);
        let config = site.config().mapping(Mapping::All);
        let (engine, partition) = site.open_log_with(config, small_segments());
        let held = reader(&partition, Seek::Offset(END - 1)).next().wait().unwrap().unwrap();
        close(&engine);
        write_at(&log_file(site, 40), 7 * BATCH, &[0xff; 8192]);
        remove_files(site, 40, &INDEX_FILES);
        assert_eq!(cuts(&site.open()).len(), 1);
        assert!(is_mapped(&log_file(site, 40)));
        assert_eq!(contents(&held), [(END - 1, Entry::numbered(END - 1))]);
    });
}

#[test]
fn a_log_that_was_shortened_while_closed_is_an_error_even_with_everything_mapped() {
    on_every_setup_in_own_process(|site| {
        closed_log(site, small_segments().segment_bytes(200 * BATCH), 210);
        set_len(&log_file(site, 0), 10 * BATCH);
        let config = site.config().mapping(Mapping::All);
        let (_engine, partition) = site.open_log_with(config, small_segments());
        let loss = Loss::of(partition.fetch(190).wait().unwrap_err());
        assert!(loss.offsets().contains(&190), "{loss:?}");
        assert_eq!(fetch(&partition, 5), Some(Entry::numbered(5)));
    });
}

#[test]
fn with_mapping_off_files_emptied_under_a_running_engine_give_errors() {
    on_every_setup_in_own_process(|site| {
        let intact = five_segments(site);
        let config = site.config().mapping(Mapping::Off);
        let (_engine, partition) = site.open_log_with(config, small_segments());
        assert_intact(&partition, END, "before");
        for extension in INDEX_FILES {
            set_len(&segment_file(&site.log_dir(), 10, extension), 0);
        }
        assert_eq!(fetch(&partition, 15), Some(Entry::numbered(15)));
        set_len(&log_file(site, 10), 0);
        let loss = Loss::of(partition.fetch(15).wait().unwrap_err());
        assert!(loss.offsets().contains(&15), "{loss:?}");
        intact.restore();
        assert_intact(&partition, END, "restored");
    });
}
