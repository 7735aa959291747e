//! Backups beside a writer, from its own engine and from a read-only one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, thread};

use futures_util::FutureExt;
use uringlog::{AtomicAppend, BackupConfig, BackupReport, Engine, Error, Record, Wait};

use crate::assert_fails;
use crate::kit::{
    assert_sound, commit_at, compacted, eager, keyed, maintain, offsets_read, read_all, small,
};
use crate::support::disk::{damage, fingerprint, segment_file};
use crate::support::entry::{append_each, numbered};
use crate::support::site::{Site, TOPIC, close, on_every_setup};
use crate::support::waiting::eventually;

fn back_up(engine: &Engine, to: &Site) -> uringlog::Result<BackupReport> {
    engine.backup(&to.dir, BackupConfig::default(), |_| ()).wait()
}

/// Checks that the copy is sound, and has what the source has.
#[track_caller]
fn assert_same(source: &Engine, copy: &Site) {
    let report = uringlog::verify(&copy.dir, copy.config()).unwrap();
    assert!(report.findings.is_empty(), "{report:?}");
    let contents = |engine: &Engine| {
        let partitions = engine.topics().into_iter().flat_map(|topic| topic.partitions());
        Vec::from_iter(
            partitions.map(|it| (it.topic().config(), it.offsets().unwrap(), read_all(&it))),
        )
    };
    let restored = copy.open();
    assert!(restored.report().recovery.is_empty(), "{:?}", restored.report().recovery);
    assert_eq!(contents(&restored), contents(source));
    close(&restored);
}

#[test]
fn a_second_backup_copies_only_what_is_new_and_follows_every_change() {
    on_every_setup(|site| {
        let ((engine, partition), copy) = (site.open_log(compacted()), site.beside("copy"));
        let copied = || {
            let report = back_up(&engine, &copy).unwrap();
            assert_same(&engine, &copy);
            report.copied_bytes
        };
        let append = |numbers: std::ops::Range<u64>| {
            let before = partition.size().wait().unwrap();
            append_each(&partition, &Vec::from_iter(numbers.map(|it| keyed(it, it % 30))));
            partition.size().wait().unwrap() - before
        };
        assert_eq!(append(0..25), copied());
        assert_eq!(0, copied());
        assert_eq!(append(25..27), copied());
        assert_eq!(append(27..60), copied());
        partition.truncate_before(12).wait().unwrap();
        assert_eq!(0, copied());
        // The same bytes in the same places, but for one record in the middle.
        partition.truncate_from(57).wait().unwrap();
        append_each(&partition, &[keyed(57, 28), keyed(58, 28), keyed(59, 29)]);
        assert!(copied() > 0);
        maintain(&partition);
        assert!(offsets_read(&partition).len() < 35 && copied() > 0);

        engine.create_topic("other", small().partitions(2)).wait().unwrap();
        copied();
        engine.delete_topic(TOPIC).wait().unwrap();
        copied();
        assert!(!copy.log_dir().exists());
    });
}

#[test]
fn a_destination_that_holds_something_else_is_refused_and_left_as_it_is() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..5));
        let refuses = |to: &Site, words: &str| {
            let before = fingerprint(&to.dir);
            assert_fails!(back_up(&engine, to), Error::Backup { reason, .. } if reason.contains(words));
            assert_eq!(fingerprint(&to.dir), before);
        };
        let [notes, data, foreign, older, used] =
            ["notes", "data2", "foreign", "older", "used"].map(|it| site.beside(it));
        fs::create_dir(&notes.dir).unwrap();
        fs::write(notes.dir.join("mine.txt"), "mine").unwrap();
        refuses(&notes, "mine.txt");
        let other = data.open_log(small()).0;
        back_up(&other, &foreign).unwrap();
        close(&other);
        refuses(&data, "is no backup");
        refuses(&foreign, "other topics");

        back_up(&engine, &older).unwrap();
        append_each(&partition, &numbered(5..6));
        back_up(&engine, &used).unwrap();
        assert_fails!(back_up(&older.reopen_log().0, &used), Error::Backup { reason, .. } if reason.contains("the data lacks"));

        let (restored, partition) = used.reopen_log();
        assert_fails!(back_up(&engine, &used), Error::Backup { reason, .. } if reason.contains("using it"));
        append_each(&partition, &numbered(6..7));
        close(&restored);
        refuses(&used, "written to");
        // The copy's mark still shows the append when its segment is gone.
        let segment = segment_file(&used.log_dir(), 0, "log");
        fs::remove_file(&segment).unwrap();
        refuses(&used, "written to");
        fs::create_dir(&segment).unwrap();
        assert_fails!(back_up(&engine, &used), Error::Io { path, .. } if *path == segment);
        for inside in [site.dir.clone(), site.dir.join("copy")] {
            assert_fails!(
                back_up(&engine, &Site { dir: inside, ..site.clone() }),
                Error::Backup { .. }
            );
        }
    });
}

#[test]
fn a_backup_that_is_stopped_spoils_nothing_and_is_taken_up_again() {
    on_every_setup(|site| {
        let ((engine, partition), copy) = (site.open_log(small()), site.beside("copy"));
        let stop_after = |bytes: u64| {
            let (slowly, done) =
                (BackupConfig::default().bytes_per_second(Some(5000)), AtomicU64::new(0));
            let mut backup = Box::pin(engine.backup(&copy.dir, slowly, |it| {
                assert_eq!(it.total_bytes, 100 * partition.offsets().unwrap().end);
                done.store(it.done_bytes, Ordering::Relaxed)
            }));
            eventually("it has got that far", || {
                backup.as_mut().now_or_never().is_some() || done.load(Ordering::Relaxed) >= bytes
            });
            drop(backup);
            let open = || Engine::open(&copy.dir, copy.config());
            eventually("it lets go", || !matches!(open(), Err(Error::Locked { .. })));
        };
        append_each(&partition, &numbered(0..300));
        stop_after(3000);
        assert_fails!(Engine::open(&copy.dir, copy.config()), Error::Backup { .. });
        assert_fails!(Engine::open_read_only(&copy.dir, copy.config()), Error::Backup { .. });
        assert!(back_up(&engine, &copy).unwrap().copied_bytes <= 28_000);

        append_each(&partition, &numbered(300..600));
        stop_after(33_000);
        assert_sound(&copy);
        assert_eq!(offsets_read(&copy.reopen_log().1), Vec::from_iter(0..300));
        assert!(back_up(&engine, &copy).unwrap().copied_bytes <= 28_000);
        assert_same(&engine, &copy);
    });
}

#[test]
fn damage_in_the_source_fails_the_backup_and_spares_the_last_one() {
    on_every_setup(|site| {
        let ((engine, partition), copy) = (site.open_log(small()), site.beside("copy"));
        append_each(&partition, &numbered(0..5));
        back_up(&engine, &copy).unwrap();
        append_each(&partition, &numbered(5..35));
        close(&engine);
        damage(&segment_file(&site.log_dir(), 10, "log"), 390..391);
        assert_fails!(back_up(&site.open(), &copy), Error::Corrupt { position: 300, .. });
        assert_sound(&copy);
        assert_eq!(offsets_read(&copy.reopen_log().1), Vec::from_iter(0..5));
    });
}

#[test]
fn a_segment_that_the_source_has_lost_stays_in_the_backup() {
    on_every_setup(|site| {
        let ((engine, partition), copy) = (site.open_log(small()), site.beside("copy"));
        append_each(&partition, &numbered(0..35));
        back_up(&engine, &copy).unwrap();
        close(&engine);
        fs::remove_file(segment_file(&site.log_dir(), 0, "log")).unwrap();
        assert_fails!(back_up(&site.open(), &copy), Error::MissingOffsets { .. });
        assert_eq!(offsets_read(&copy.reopen_log().1), Vec::from_iter(0..35));
    });
}

#[test]
fn data_that_was_restored_from_an_older_copy_does_not_replace_a_newer_backup() {
    on_every_setup(|site| {
        let ((engine, partition), [older, newer]) =
            (site.open_log(small()), ["older", "newer"].map(|it| site.beside(it)));
        append_each(&partition, &numbered(0..5));
        back_up(&engine, &older).unwrap();
        append_each(&partition, &numbered(5..35));
        back_up(&engine, &newer).unwrap();
        assert_fails!(back_up(&older.open(), &newer), Error::Backup { reason, .. } if reason.contains("older copy"));
        assert_same(&engine, &newer);
    });
}

#[test]
fn commits_made_while_trying_a_backup_out_are_replaced_and_newer_copied_ones_are_not() {
    on_every_setup(|site| {
        let ((engine, partition), [older, newer]) =
            (site.open_log(small()), ["older", "newer"].map(|it| site.beside(it)));
        append_each(&partition, &numbered(0..9));
        let commit = |engine: &Engine, offset| {
            engine.group("g").unwrap().commit(&[commit_at(&partition, offset)]).wait().unwrap()
        };
        let try_out = |copy: &Site| {
            let opened = copy.open();
            let found = opened.group("g").unwrap().committed().wait().unwrap()[0].offset;
            (7..9).for_each(|offset| commit(&opened, offset));
            close(&opened);
            found
        };
        commit(&engine, 1);
        back_up(&engine, &older).unwrap();
        back_up(&engine, &newer).unwrap();
        assert_eq!(try_out(&newer), 1);
        // The data then has fewer commits than the copy, as many, and more.
        for offsets in [&[][..], &[2, 3], &[4, 5, 6]] {
            offsets.iter().for_each(|&offset| commit(&engine, offset));
            back_up(&engine, &newer).unwrap();
            assert_same(&engine, &newer);
            assert_eq!(try_out(&newer), *offsets.last().unwrap_or(&1));
        }
        assert_fails!(back_up(&older.open(), &newer), Error::Backup { reason, .. } if reason.contains("older copy"));
    });
}

#[test]
fn a_directory_that_is_only_named_like_a_partition_is_left_in_the_destination() {
    on_every_setup(|site| {
        let ((engine, partition), copy) = (site.open_log(small()), site.beside("copy"));
        append_each(&partition, &numbered(0..5));
        back_up(&engine, &copy).unwrap();
        let weekly = Site { dir: copy.dir.join("weekly-1"), ..site.clone() };
        back_up(&engine, &weekly).unwrap();
        back_up(&engine, &copy).unwrap();
        assert_same(&engine, &weekly);
        assert_fails!(back_up(&weekly.open(), &copy), Error::Backup { reason, .. } if reason.contains("inside"));
    });
}

/// Step `n` of the writer appends `n` to a log that retention trims and to one that is compacted, and
/// commits `n` in the first, all in one atomic append. A third log keeps being truncated.
#[test]
fn a_backup_is_whole_under_rolls_retention_compaction_and_truncation() {
    on_every_setup(|site| {
        let (engine, copy) = (site.open_with(eager(site).shards(2)), site.beside("copy"));
        let configs = [small().retention_bytes(Some(3000)), compacted(), small()];
        let names = ["trimmed", "state", "scratch"];
        let first = |engine: &Engine, at: usize| {
            engine
                .topic_or_create(names[at], configs[at].clone())
                .wait()
                .unwrap()
                .partition(0)
                .unwrap()
        };
        let [trimmed, state, scratch] = [0, 1, 2].map(|at| first(&engine, at));
        let (group, is_done) = (engine.group("g").unwrap(), AtomicBool::new(false));
        // On a busy machine, a writer with no limit would outrun maintenance and the backup for good.
        let step_limit = AtomicU64::new(0);
        let allow_steps =
            |steps| step_limit.store(trimmed.offsets().unwrap().end + steps, Ordering::Relaxed);
        let write = || {
            for step in (0u64..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                while step >= step_limit.load(Ordering::Relaxed) && !is_done.load(Ordering::Relaxed)
                {
                    thread::sleep(Duration::from_millis(1));
                }
                let (key, value, mut append) =
                    ([step as u8 % 5], step.to_be_bytes(), AtomicAppend::new());
                append
                    .append(&trimmed, Record::new(&value))
                    .append(&state, Record::new(&value).key(&key));
                engine
                    .append_atomic(append.commit_offset(&group, commit_at(&trimmed, step)))
                    .wait()
                    .unwrap();
                if step % 40 == 0 {
                    append_each(&scratch, &numbered(0..15));
                    scratch.truncate_from(scratch.offsets().unwrap().end - 12).wait().unwrap();
                }
                thread::sleep(Duration::from_millis(1));
            }
        };
        let check = || {
            for round in 1..=6 {
                let passes = engine.stats().compactions;
                allow_steps(60);
                eventually("the logs have moved on", || engine.stats().compactions > passes);
                let acknowledged = trimmed.offsets().unwrap().end;
                let outside = Engine::open_read_only(&site.dir, site.config()).unwrap();
                allow_steps(100);
                back_up(if round % 2 == 0 { &engine } else { &outside }, &copy).unwrap();
                assert_sound(&copy);

                let restored = copy.open();
                let [trimmed, state] = [0, 1].map(|at| first(&restored, at));
                let end = trimmed.offsets().unwrap().end;
                assert!(end >= acknowledged && state.offsets().unwrap().end == end);
                assert_eq!(
                    restored.group("g").unwrap().committed().wait().unwrap()[0].offset,
                    end - 1
                );
                let latest =
                    BTreeMap::from_iter(read_all(&state).into_iter().map(|(at, it)| (it.key, at)));
                let expected =
                    BTreeMap::from_iter((0..end).map(|at| (Some(vec![at as u8 % 5]), at)));
                assert_eq!(latest, expected);
                close(&restored);
            }
        };
        thread::scope(|scope| {
            scope.spawn(write);
            let checked = scope.spawn(check).join();
            is_done.store(true, Ordering::Relaxed);
            checked.unwrap();
        });
        eventually("retention has run", || engine.stats().segments_deleted > 0);
    });
}
