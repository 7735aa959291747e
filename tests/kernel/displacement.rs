//! Directories and segments that are moved, removed or replaced under an open engine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use uringlog::{Engine, Error, Partition, Record, TopicConfig, Wait};

use crate::support::entry::{append_each, numbered, replay};
use crate::support::site::{Site, TOPIC, close, on_every_setup};

/// Longer than a writer goes on trusting its last look at its files.
const LEASE: Duration = Duration::from_millis(1100);
const FIRST_SEGMENT: &str = "00000000000000000000.log";

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => BTreeMap::from([(path.clone(), fs::read(path).unwrap())]),
    };
    fs::read_dir(dir).into_iter().flatten().flat_map(|entry| read(entry.unwrap().path())).collect()
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

/// Makes a closed log of other records at `site`.
fn make_other_log(site: &Site) {
    let (engine, partition) = site.open_log(TopicConfig::default());
    append_each(&partition, &numbered(100..120));
    close(&engine);
}

#[track_caller]
fn assert_fenced(partition: &Partition, why: &str) {
    let error = partition.append(Record::new(b"late")).wait().unwrap_err();
    assert!(error.to_string().contains(why), "{error}");
    let next = partition.append(Record::new(b"later")).wait();
    assert!(matches!(next, Err(Error::Fenced { .. })), "{next:?}");
}

/// Runs `displace` under a writer that has its files open, and under one that has not. It is also
/// given another log to take files from.
fn writer_stops_and_changes_nothing(displace: fn(&Site, &Site), why: &'static str) {
    for is_writing in [true, false] {
        on_every_setup(move |site| {
            let other = site.beside("other");
            make_other_log(&other);
            let (mut engine, mut partition) = site.open_log(TopicConfig::default());
            append_each(&partition, &numbered(0..3));
            if !is_writing {
                close(&engine);
                (engine, partition) = site.reopen_log();
            }
            displace(site, &other);
            thread::sleep(LEASE);
            let before = contents(&site.dir);
            assert_fenced(&partition, why);
            assert!(engine.close().wait().is_err());
            assert!(contents(&site.dir) == before, "the files at the old path have changed");
        });
    }
}

#[test]
fn a_removed_data_directory_fences_its_writer() {
    writer_stops_and_changes_nothing(|site, _| fs::remove_dir_all(&site.dir).unwrap(), "removed");
}

#[test]
fn a_replaced_data_directory_fences_its_writer() {
    let replace = |site: &Site, other: &Site| {
        fs::rename(&site.dir, site.beside("old").dir).unwrap();
        fs::rename(&other.dir, &site.dir).unwrap();
    };
    writer_stops_and_changes_nothing(replace, "the data directory has been replaced");
}

#[test]
fn a_removed_lock_file_fences_its_writer() {
    let remove = |site: &Site, _: &Site| fs::remove_file(site.dir.join(".lock")).unwrap();
    writer_stops_and_changes_nothing(remove, "lock file has been moved or removed");
}

#[test]
fn a_writer_that_lost_its_lock_file_trims_nothing_of_the_next_writer() {
    on_every_setup(|site| {
        let (first, partition) = site.open_log(TopicConfig::default());
        append_each(&partition, &numbered(0..3));
        thread::sleep(LEASE);
        fs::remove_file(site.dir.join(".lock")).unwrap();
        let (second, partition) = site.reopen_log();
        append_each(&partition, &numbered(3..20));
        close(&second);
        assert!(first.close().wait().is_err());
        assert_eq!(replay(&site.reopen_log().1), numbered(0..20));
    });
}

#[test]
fn a_removed_partition_fences_its_writer() {
    let remove = |site: &Site, _: &Site| fs::remove_dir_all(site.log_dir()).unwrap();
    writer_stops_and_changes_nothing(remove, "events-0 has been moved or removed");
}

/// On ext4 the copy is likely to get the inode numbers of the files that were removed.
#[test]
fn a_partition_restored_from_a_copy_fences_its_writer() {
    let restore = |site: &Site, other: &Site| {
        fs::remove_dir_all(site.log_dir()).unwrap();
        copy(&other.log_dir(), &site.log_dir());
    };
    writer_stops_and_changes_nothing(restore, "while the engine was open");
}

#[test]
fn a_removed_active_segment_fences_its_writer() {
    let remove =
        |site: &Site, _: &Site| fs::remove_file(site.log_dir().join(FIRST_SEGMENT)).unwrap();
    writer_stops_and_changes_nothing(remove, ".log has been moved or removed");
}

#[test]
fn a_replaced_active_segment_fences_its_writer() {
    let replace = |site: &Site, other: &Site| {
        let [from, to] = [other, site].map(|site| site.log_dir().join(FIRST_SEGMENT));
        fs::rename(from, to).unwrap();
    };
    writer_stops_and_changes_nothing(replace, ".log has been replaced");
}

#[test]
fn closing_trims_no_segment_that_has_replaced_the_one_just_rolled_to() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default().segment_bytes(1024));
        append_each(&partition, &numbered(0..40));
        close(&engine);
        let (engine, partition) = site.reopen_log();
        let segments = site.base_offsets().len();
        while site.base_offsets().len() == segments {
            append_each(&partition, &numbered(0..1));
        }
        // The first append after the roll may be acknowledged before the new segment is watched.
        thread::sleep(LEASE);
        let active = site.log_dir().join(format!("{:020}.log", site.base_offsets()[segments]));
        fs::remove_file(&active).unwrap();
        fs::write(&active, [7; 5000]).unwrap();
        drop((partition, engine));
        assert_eq!(fs::read(&active).unwrap(), [7; 5000]);
    });
}

#[test]
fn a_writer_follows_its_directory_and_leaves_a_new_one_alone() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default().segment_bytes(1024));
        append_each(&partition, &numbered(0..3));
        let moved = site.beside("moved");
        fs::rename(&site.dir, &moved.dir).unwrap();
        thread::sleep(LEASE);
        append_each(&partition, &numbered(3..40));
        engine.create_topic("second", TopicConfig::default()).wait().unwrap();
        assert!(!site.dir.exists());

        thread::sleep(LEASE);
        make_other_log(site);
        let before = contents(&site.dir);
        engine.delete_topic("second").wait().unwrap();
        close(&engine);
        assert!(contents(&site.dir) == before, "the new directory has changed");
        assert_eq!(replay(&moved.reopen_log().1), numbered(0..40));
    });
}

#[test]
fn a_read_only_engine_keeps_to_the_directory_that_it_opened() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        append_each(&partition, &numbered(0..3));
        close(&engine);
        let reader = Engine::open_read_only(&site.dir, site.config()).unwrap();
        fs::rename(&site.dir, site.beside("old").dir).unwrap();
        make_other_log(site);
        assert_eq!(replay(&reader.topic(TOPIC).unwrap().partition(0).unwrap()), numbered(0..3));
    });
}
