//! A real file system runs out of space. That is an error which clears when there is room.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use uringlog::{
    Engine, Error, Partition, ProblemKind, Record, RecoveryEvent, Seek, TopicConfig, Wait,
};

use crate::rig::crash::{Crash, run_and_crash};
use crate::rig::image::{FileSystem, Image};
use crate::rig::ledger::Ledger;
use crate::rig::setups::{EVERY_SETUP, on_each, on_each_with_children, open_exactly};
use crate::rig::workload::{STREAMS, open_after_crash, write_until_killed};
use crate::support::disk::{self, Segment};
use crate::support::entry::{Entry, fetch, first_offset, replay, with_records};
use crate::support::site::{Site, close, topic};
use crate::support::tree::copy_tree;
use crate::support::waiting::eventually;

const IN_FLIGHT: usize = 32;

/// Declares a test for each file system.
macro_rules! on_both_file_systems {
    ($name:ident, $run:expr) => {
        mod $name {
            use super::*;

            #[test]
            #[ignore = "needs root, to mount images"]
            fn on_ext4() {
                $run(FileSystem::Ext4);
            }

            #[test]
            #[ignore = "needs root, to mount images"]
            fn on_xfs() {
                $run(FileSystem::Xfs);
            }
        }
    };
}

fn on_small_images(file_system: FileSystem, scenario: fn(&Image)) {
    on_each(&EVERY_SETUP, move |site| scenario(&Image::new(site, file_system, Image::SMALLEST)));
}

fn is_lack_of_space(error: &Error) -> bool {
    match error {
        Error::Io { cause, .. } => cause.kind() == ErrorKind::StorageFull,
        Error::EarlierAppendFailed { cause, .. } => is_lack_of_space(cause),
        _ => false,
    }
}

/// A partition, and exactly what it must hold.
struct Log {
    site: Site,
    engine: Engine,
    partition: Partition,
    acknowledged: Vec<Entry>,
    /// Each attempt has its own number, so a refused record cannot pass for a later one.
    attempts: u64,
    value_bytes: usize,
}

impl Log {
    fn create(site: &Site, config: TopicConfig, value_bytes: usize) -> Log {
        let engine = open_exactly(site, site.config());
        let partition = topic(&engine, config).partition(0).unwrap();
        let (site, acknowledged) = (site.clone(), Vec::new());
        Log { site, engine, partition, acknowledged, attempts: 0, value_bytes }
    }

    /// Pipelines some appends, and says whether there was room for all of them.
    fn append_some(&mut self) -> bool {
        let mut producer = self.partition.producer();
        let send = |_| {
            self.attempts += 1;
            let entry = Entry::numbered(self.attempts).sized(self.value_bytes);
            // As a batch, so that each can have an index entry.
            let entries = [entry];
            let ack = with_records(&entries, |records| producer.send_batch(records).wait());
            (entries, ack)
        };
        let sent = Vec::from_iter((0..IN_FLIGHT).map(send));
        let mut had_room = true;
        for (entries, ack) in sent {
            match ack.and_then(Wait::wait) {
                Ok(at) => {
                    assert!(had_room, "an append was acknowledged behind one that failed");
                    assert_eq!(at.offset, self.acknowledged.len() as u64);
                    self.acknowledged.extend(entries);
                }
                Err(error) => {
                    assert!(is_lack_of_space(&error), "{error:?}");
                    had_room = false;
                }
            }
        }
        had_room
    }

    fn append_until_refused(&mut self) {
        while self.append_some() {}
    }

    fn check(&self) {
        let found = replay(&self.partition);
        assert_eq!(found.len(), self.acknowledged.len());
        assert!(found == self.acknowledged, "the records are not those acknowledged");
        for (offset, entry) in (0..).zip(&self.acknowledged).step_by(97) {
            assert!(fetch(&self.partition, offset).as_ref() == Some(entry), "offset {offset}");
            let by_time = first_offset(&self.partition, Seek::Timestamp(entry.timestamp));
            assert_eq!(by_time, Some(offset));
        }
    }

    fn reopen(&mut self) {
        (self.engine, self.partition) = self.site.reopen_log();
    }

    /// The indexes cannot be written, and `close` must say so.
    fn close_while_full(&self) {
        let error = self.engine.close().wait().unwrap_err();
        assert!(is_lack_of_space(&error), "{error:?}");
    }

    /// With room again, the engine that met the full disk appends, and leaves valid files.
    fn resume_and_finish(mut self, image: &Image) {
        image.remove_ballast();
        assert!(self.append_some(), "appends still fail");
        self.check();
        close(&self.engine);
        let segments = self.site.segments();
        let offsets = segments.iter().flat_map(Segment::batches).flat_map(|batch| batch.offsets);
        assert!(offsets.eq(0..self.acknowledged.len() as u64));
        self.reopen();
        assert!(self.engine.report().recovery.is_empty(), "{:?}", self.engine.report());
        self.check();
    }
}

fn fill_by_appending(image: &Image, config: TopicConfig) {
    let mut log = Log::create(&image.site, config, 3000);
    image.fill_leaving(4 << 20);
    log.append_until_refused();
    assert!(log.acknowledged.len() > 500, "refused after {} records", log.acknowledged.len());
    log.check();
    // A failure gives back what was reserved, so take that too.
    for _ in 0..3 {
        image.fill();
        log.append_until_refused();
        log.check();
    }
    log.resume_and_finish(image);
}

on_both_file_systems!(appends_to_one_segment_fail_cleanly_and_resume, |file_system| {
    on_small_images(file_system, |image| fill_by_appending(image, TopicConfig::default()))
});

on_both_file_systems!(appends_that_roll_fail_cleanly_and_resume, |file_system| {
    on_small_images(file_system, |image| {
        fill_by_appending(image, TopicConfig::default().segment_bytes(64 << 10))
    })
});

on_both_file_systems!(appends_without_preallocation_fail_cleanly_and_resume, |file_system| {
    on_small_images(file_system, |image| {
        fill_by_appending(image, TopicConfig::default().preallocate(false))
    })
});

fn close_and_reopen_while_full(image: &Image) {
    // With nothing reserved, trimming the segment makes no room for its indexes.
    let mut log = Log::create(&image.site, TopicConfig::default().preallocate(false), 3000);
    assert!(log.append_some());
    image.fill();
    log.close_while_full();
    log.reopen();
    log.check();
    log.append_until_refused();
    log.resume_and_finish(image);
}

on_both_file_systems!(closing_reports_the_lack_of_space_and_loses_nothing, |file_system| {
    on_small_images(file_system, close_and_reopen_while_full)
});

/// An index in a sparse, mapped file would end this process with SIGBUS.
fn grow_a_dense_index(image: &Image) {
    let mut log = Log::create(&image.site, TopicConfig::default().index_interval_bytes(0), 32);
    assert!(log.append_some());
    image.fill();
    let before = log.engine.stats().index_memory;
    // Appends go on in the space that the segment has reserved.
    log.append_until_refused();
    let growth = log.engine.stats().index_memory - before;
    assert!(growth >= 4 * 4096, "the indexes grew by only {growth} bytes");
    log.check();

    image.fill();
    log.close_while_full();
    log.reopen();
    log.check();
    log.resume_and_finish(image);
}

on_both_file_systems!(a_dense_index_grows_without_a_signal, |file_system| {
    on_small_images(file_system, grow_a_dense_index)
});

fn reopen_while_full_after_a_kill(image: &Image) {
    let (site, mut ledger) = (&image.site, Ledger::new());
    run_and_crash(site, Crash::Kill, &mut ledger);
    // A kill seldom tears a write, and a torn tail is what recovery needs room for.
    let dir = site.dir.join(format!("{}-0", STREAMS[0].topic));
    let last = disk::segment_file(&dir, *disk::base_offsets(&dir).last().unwrap(), "log");
    let mut last = File::options().append(true).open(last).unwrap();
    last.write_all(&vec![0xa5; 8 << 20]).unwrap();
    // XFS reserves as much again past the end, and would give that back to the recovery.
    last.set_len(last.metadata().unwrap().len()).and_then(|()| last.sync_all()).unwrap();
    drop(last);
    image.fill();

    let engine = open_exactly(site, site.config());
    let impairments = engine.report().recovery.iter().filter_map(|event| match event {
        RecoveryEvent::PartitionImpaired { cause, .. } => Some(cause),
        _ => None,
    });
    let impairments = Vec::from_iter(impairments);
    assert!(!impairments.is_empty(), "the torn tail found room: {:?}", engine.report());
    assert!(impairments.iter().all(|cause| is_lack_of_space(cause)), "{impairments:?}");
    ledger.check(&engine);

    image.remove_ballast();
    ledger.append_to_each(&engine);
    close(&engine);
    ledger.check_files(site);
    ledger.check(&open_after_crash(site));
}

on_both_file_systems!(reopening_after_a_kill_reads_everything_and_appends_resume, |file_system| {
    let parent = move |site: &Site| {
        reopen_while_full_after_a_kill(&Image::new(site, file_system, Image::SMALLEST));
    };
    on_each_with_children(&EVERY_SETUP, parent, write_until_killed)
});

fn find_a_loss_while_full(image: &Image) {
    let site = &image.site;
    let killed = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2/killed");
    copy_tree(&killed, &site.dir);
    // Fixtures leave the reserve out.
    fs::write(site.dir.join("uringlog.reserve"), vec![0; 1 << 20]).unwrap();
    let journal = site.dir.join("uringlog.journal/90fa44486fb74de2.journal");
    let file = File::options().write(true).open(&journal).unwrap();
    file.write_all_at(&[0xa5; 512], 8192).unwrap();
    // There will be no room for a copy of this, so the file stays, and each open finds the loss again.
    file.set_len(4 << 20).unwrap();
    drop(file);
    image.remount();

    let mut last_loss = None;
    for _ in 0..3 {
        image.fill();
        let loss = open_exactly(site, site.config()).report().last_journal_loss;
        assert!(loss > last_loss && journal.exists());
        last_loss = loss;
    }
}

on_both_file_systems!(the_reserve_makes_room_to_store_a_journals_loss, |file_system| {
    on_small_images(file_system, find_a_loss_while_full)
});

/// Frees a log of 8 MB in one of the ways, with no block free and an append being retried.
fn free_a_full_disk(image: &Image, free: impl Fn(&Engine, &Partition)) {
    let (site, config) = (&image.site, TopicConfig::default().preallocate(false).retention(None));
    let mut log = Log::create(site, config.clone(), 4000);
    let busy = log.engine.create_topic("busy", config).wait().unwrap();
    (0..64).for_each(|_| assert!(log.append_some()));
    let commit = |log: &Log| {
        let mut commit = uringlog::Commit::new(log.partition.topic().name(), 0, 20);
        commit.metadata = "m".repeat(4000);
        log.engine.group("readers").unwrap().commit(&[commit]).wait()
    };
    commit(&log).unwrap();
    close(&log.engine);
    image.fill();

    log.reopen();
    assert!(is_lack_of_space(&commit(&log).unwrap_err()));
    let busy = log.engine.topic(busy.name()).unwrap().partition(0).unwrap();
    let append = || busy.append(Record::new(&[7; 100_000])).wait();
    assert!(is_lack_of_space(&append().unwrap_err()));
    assert_eq!(busy.health().problems[0].kind, ProblemKind::OutOfSpace);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) && append().is_err() {
                thread::yield_now()
            }
        });
        let freed = catch_unwind(AssertUnwindSafe(|| free(&log.engine, &log.partition)));
        is_done.store(true, Ordering::Relaxed);
        freed.unwrap();
    });
    eventually("there is room again", || busy.health().is_ok());
    (0..40).for_each(|_| eventually("an append is taken", || append().is_ok()));
    log.engine.delete_topic("busy").wait().unwrap();
    close(&log.engine);
    fs::remove_dir_all(&site.dir).unwrap();
    image.remove_ballast();
}

fn free_a_full_disk_in_every_way(image: &Image) {
    free_a_full_disk(image, |engine, log| engine.delete_topic(log.topic().name()).wait().unwrap());
    free_a_full_disk(image, |_, log| log.truncate_from(10).wait().unwrap());
    free_a_full_disk(image, |_, log| {
        log.truncate_before(log.offsets().unwrap().end).wait().unwrap()
    });
    free_a_full_disk(image, |_, log| {
        log.topic().alter(|config| Ok(config.retention_bytes(Some(0)))).wait().unwrap();
        log.maintain().wait().unwrap();
    });
}

on_both_file_systems!(every_way_of_freeing_space_works_with_no_block_free, |file_system| {
    on_small_images(file_system, free_a_full_disk_in_every_way)
});
