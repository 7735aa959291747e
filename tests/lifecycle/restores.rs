//! A partition, or the committed offsets, are put back from another copy. No group misses a record.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use uringlog::{
    ConsumerConfig, Engine, Error, Finding, Partition, RecoveryEvent, Seek, Wait, repair, verify,
};

use crate::assert_fails;
use crate::kit::{assert_sound, commit_at, small};
use crate::support::disk::{copy_tree, damage, segment_file, segments};
use crate::support::entry::{append_each, numbered};
use crate::support::site::{Site, TOPIC, close, on_every_setup, topic};

const OFFSETS_DIR: &str = "__uringlog_offsets-0";

/// Opens the log, does `work`, and closes it.
fn with_log(site: &Site, work: impl FnOnce(&Engine, &Partition)) {
    let (engine, partition) = site.open_log(small());
    work(&engine, &partition);
    close(&engine);
}

fn append_and_commit(site: &Site, numbers: Range<u64>, commit: u64) {
    with_log(site, |engine, partition| {
        append_each(partition, &numbered(numbers));
        commit_as(engine, "g", partition, commit);
    });
}

#[track_caller]
fn commit_as(engine: &Engine, group: &str, partition: &Partition, offset: u64) {
    engine.group(group).unwrap().commit(&[commit_at(partition, offset)]).wait().unwrap();
}

fn copy_of(site: &Site, dir: &Path) -> PathBuf {
    let copy = site.beside("copy").dir;
    copy_tree(dir, &copy);
    copy
}

fn put_back(copy: &Path, dir: &Path) {
    fs::remove_dir_all(dir).unwrap();
    copy_tree(copy, dir);
}

/// Where a consumer of the group starts. Without a commit, that would be the end.
fn resumes_at(engine: &Engine, group: &str) -> uringlog::Result<u64> {
    let config = ConsumerConfig::default().group(group).start(Seek::Latest);
    Ok(engine.consumer(&[TOPIC], config).wait()?.lag().wait()?[0].offset)
}

fn lowerings(engine: &Engine) -> Vec<(u64, u64)> {
    let lowering = |event: &RecoveryEvent| match event {
        RecoveryEvent::CommitLowered { committed, offset, .. } => Some((*committed, *offset)),
        _ => None,
    };
    engine.report().recovery.iter().filter_map(lowering).collect()
}

/// `verify` and every open report the commit until it has been lowered, which appends do not undo.
#[track_caller]
fn assert_lowered(site: &Site, from: u64, to: u64) {
    let found = verify(&site.dir, site.config()).unwrap();
    let is_it = |finding: &Finding| matches!(finding, Finding::StaleCommit { committed, offset, .. } if (*committed, *offset) == (from, to));
    assert!(!found.is_sound() && found.findings.iter().any(is_it), "{found:?}");
    let read_only = Engine::open_read_only(&site.dir, site.config()).unwrap();
    assert_eq!(lowerings(&read_only), [(from, to)]);
    assert_eq!(read_only.group("g").unwrap().committed().wait().unwrap()[0].offset, to);
    with_log(site, |engine, partition| {
        assert_eq!(lowerings(engine), [(from, to)]);
        append_each(partition, &numbered(100..130));
    });
    with_log(site, |engine, _| {
        assert_eq!(lowerings(engine), []);
        assert_eq!(resumes_at(engine, "g").unwrap(), to);
    });
    assert_sound(site);
}

#[test]
fn a_commit_past_the_end_of_an_older_copy_is_lowered_to_that_end() {
    on_every_setup(|site| {
        append_and_commit(site, 0..10, 5);
        let copy = copy_of(site, &site.log_dir());
        append_and_commit(site, 10..20, 20);
        put_back(&copy, &site.log_dir());
        assert_lowered(site, 20, 10);
    });
}

#[test]
fn a_commit_within_a_copy_from_before_a_truncation_is_lowered_to_the_cut() {
    on_every_setup(|site| {
        append_and_commit(site, 0..20, 0);
        let copy = copy_of(site, &site.log_dir());
        with_log(site, |_, partition| partition.truncate_from(5).wait().unwrap());
        append_and_commit(site, 50..60, 12);
        put_back(&copy, &site.log_dir());
        assert_lowered(site, 12, 5);
    });
}

#[test]
fn an_older_copy_of_the_commits_is_held_to_the_truncations_since() {
    on_every_setup(|site| {
        append_and_commit(site, 0..20, 18);
        let copy = copy_of(site, &site.dir.join(OFFSETS_DIR));
        with_log(site, |_, partition| {
            for offset in [7, 15] {
                partition.truncate_from(offset).wait().unwrap();
                append_each(partition, &numbered(50..70));
            }
        });
        put_back(&copy, &site.dir.join(OFFSETS_DIR));
        assert_lowered(site, 18, 7);
    });
}

#[test]
fn a_commit_does_not_count_for_another_topic_of_the_same_name() {
    on_every_setup(|site| {
        append_and_commit(site, 0..20, 8);
        let other = site.beside("other");
        with_log(&other, |_, partition| append_each(partition, &numbered(50..80)));
        put_back(&other.log_dir(), &site.log_dir());
        assert_lowered(site, 8, 0);
    });
}

#[test]
fn nor_for_a_topic_that_is_created_after_its_own_was_removed_by_hand() {
    on_every_setup(|site| {
        append_and_commit(site, 0..20, 8);
        fs::remove_dir_all(site.log_dir()).unwrap();
        fs::remove_file(site.dir.join(format!("{TOPIC}.topic"))).unwrap();
        with_log(site, |engine, partition| {
            append_each(partition, &numbered(50..80));
            assert_eq!(resumes_at(engine, "g").unwrap(), 0);
        });
    });
}

#[test]
fn a_commit_within_an_older_copy_stands_and_so_does_one_whose_log_has_lost_its_mark() {
    on_every_setup(|site| {
        append_and_commit(site, 0..15, 5);
        let copy = copy_of(site, &site.log_dir());
        append_and_commit(site, 15..20, 12);
        put_back(&copy, &site.log_dir());
        assert_sound(site);
        fs::remove_file(site.log_dir().join("uringlog.mark")).unwrap();
        with_log(site, |engine, _| {
            assert_eq!(lowerings(engine), []);
            assert_eq!(resumes_at(engine, "g").unwrap(), 12);
        });
    });
}

#[test]
fn damage_among_the_commits_is_reported_and_holds_up_only_the_reading_of_those_that_it_may_hide() {
    on_every_setup(|site| {
        with_log(site, |engine, partition| {
            append_each(partition, &numbered(0..20));
            for (group, offset) in [("before", 18), ("damaged", 3), ("after", 17)] {
                commit_as(engine, group, partition, offset);
            }
        });
        let dir = site.dir.join(OFFSETS_DIR);
        let batch_end = segments(&dir)[0].batches()[2].position;
        damage(&segment_file(&dir, 0, "log"), batch_end - 1..batch_end);

        with_log(site, |engine, partition| {
            let report = &engine.report().recovery;
            let is_it = matches!(&report[..], [RecoveryEvent::PartitionImpaired { path, .. }] if *path == dir);
            assert!(is_it, "{report:?}");
            partition.truncate_from(10).wait().unwrap();
            append_each(partition, &numbered(50..70));
            assert_eq!(resumes_at(engine, "after").unwrap(), 10);
            assert_fails!(resumes_at(engine, "before"), Error::Corrupt { .. });
            assert_fails!(resumes_at(engine, "damaged"), Error::Corrupt { .. });
            commit_as(engine, "damaged", partition, 4);
            assert_eq!(resumes_at(engine, "damaged").unwrap(), 4);
            engine.create_topic("other", small()).wait().unwrap();
            engine.delete_topic("other").wait().unwrap();
        });

        repair(&site.dir, site.config()).unwrap();
        let engine = site.open();
        assert_eq!(topic(&engine, small()).partition_count(), 1);
        let resumed = ["before", "damaged", "after"].map(|it| resumes_at(&engine, it).unwrap());
        assert_eq!(resumed, [10, 4, 10]);
    });
}
