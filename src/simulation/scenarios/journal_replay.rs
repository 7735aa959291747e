//! What a crash leaves in the journal: what comes back, what must not, and what is damage.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_lite::future::or;

use super::rig::{
    HOUR, Rig, append, back_up, file_names, is_on_journal, journal_files, journal_rigs, log_dir,
    read_all, segment_file, value,
};
use crate::format::journal::{FIRST_FRAME, FileHeader, Frame};
use crate::format::mark::Mark;
use crate::format::names::{self, JOURNAL_DIR, LOSS_FILE, MARK_FILE, RESERVE_FILE, SegmentFile};
use crate::io::sim::Fault;
use crate::io::{Op, OpenMode};
use crate::simulation::world::{BACKUP_DIR, DATA_DIR};
use crate::{
    AtomicAppend, BackupConfig, Commit, Engine, Finding, Partition, Record, RecoveryEvent,
};

/// Kills a process whose last records, three at least, are in the journal alone. Gives their end.
fn crash_with_entries(rig: &Rig) -> u64 {
    crash_with_more_entries(rig, 2).0
}

/// Appends `more` records after the journal's first. Also gives the file that has that first record.
fn crash_with_more_entries(rig: &Rig, more: u64) -> (u64, PathBuf) {
    let (_engine, partition) = rig.open();
    let next = rig.start_journal(&partition);
    let (path, _) = file_in_use(rig);
    rig.run(append(&partition, next..next + more)).unwrap();
    rig.kill();
    (next + more, path)
}

#[track_caller]
fn assert_entries_are_set_aside(engine: &Engine) {
    let is_it =
        |it: &_| matches!(it, RecoveryEvent::JournalEntriesDropped { kept_in: Some(_), .. });
    assert!(engine.report().recovery.iter().any(is_it), "{:?}", engine.report());
    assert!(engine.report().last_journal_loss.is_some());
}

fn open_read_only(rig: &Rig) -> (Engine, Partition) {
    let engine = rig.run(rig.launch(&rig.config, 2).open_read_only()).unwrap();
    let partition = engine.topic("events").unwrap().partition(0).unwrap();
    (engine, partition)
}

/// The file that has frames, and its bytes.
fn file_in_use(rig: &Rig) -> (PathBuf, Vec<u8>) {
    let files = journal_files(rig).into_iter().map(|it| (rig.machine().contents(&it).unwrap(), it));
    let has_frame = |(bytes, _): &(Vec<u8>, _)| {
        let header = FileHeader::decode(bytes);
        header.is_ok_and(|it| {
            Frame::parse(&bytes[FIRST_FRAME.index()..], it.salt, FIRST_FRAME).is_ok()
        })
    };
    Vec::from_iter(files).into_iter().find(has_frame).map(|(bytes, path)| (path, bytes)).unwrap()
}

#[test]
fn read_only_access_and_verify_see_the_journals_records_before_any_replay() {
    for rig in journal_rigs(0..5, 1) {
        let end = crash_with_entries(&rig);
        rig.cut_power();
        assert!(rig.numbers(&open_read_only(&rig).1).into_iter().eq(0..end));
        let verified = rig.run(rig.launch(&rig.config, 1).verify()).unwrap();
        assert!(verified.is_sound() && verified.records == end, "{verified:?}");
        assert_eq!(rig.run(rig.launch(&rig.config, 1).repair()).unwrap().records, end);
        assert_eq!((journal_files(&rig).len(), rig.survivors()), (0, end));
    }
}

#[test]
fn a_follower_has_each_record_as_soon_as_it_is_acknowledged_across_reuse_and_a_truncation() {
    for rig in journal_rigs(0..3, 1) {
        let (_engine, partition) = rig.open();
        let (_follower, followed) = open_read_only(&rig);
        for n in 0..120 {
            if n == 80 {
                rig.run(partition.truncate_from(70)).unwrap();
            }
            rig.run(append(&partition, n..n + 1)).unwrap();
            assert_eq!(
                rig.run(read_all(&followed)).unwrap(),
                rig.run(read_all(&partition)).unwrap()
            );
        }
    }
}

#[test]
fn entries_never_rely_on_an_epoch_that_is_only_cached() {
    for fault in [Fault::Fail(libc::EIO), Fault::Delay(HOUR)] {
        for rig in journal_rigs(0..10, 1) {
            rig.fill(3);
            let engine = rig.open().0;
            rig.run(engine.group("g").unwrap().commit(&[Commit::new("events", 0, 1)])).unwrap();
            rig.run(engine.close()).unwrap();

            // An open that cannot read the commits begins an epoch, which reaches one slot of the mark.
            let commits = names::partition_dir(Path::new(DATA_DIR), names::OFFSETS_TOPIC, 0);
            rig.plan(move |op| match op.describe().1 {
                path if path.starts_with(&commits) => Some(Fault::Fail(libc::EIO)),
                path => (path.ends_with(MARK_FILE) && op.is_sync()).then_some(fault),
            });
            rig.run(or(async { drop(rig.start().await) }, rig.sleep(Duration::from_secs(60))));
            rig.kill();

            // Retention waits for the mark, so making that durable must need no new file.
            rig.plan(|op| {
                let is_new = matches!(op, Op::Open { mode: OpenMode::Create { .. }, .. });
                (is_new && op.describe().1.starts_with(log_dir()))
                    .then_some(Fault::Fail(libc::ENOSPC))
            });
            let ((engine, partition), mut group) = (rig.open(), AtomicAppend::new());
            assert!(engine.report().recovery.is_empty(), "{:?}", engine.report().recovery);
            rig.heal();
            let record = value(3);
            assert_eq!(partition.epoch(), 1);
            rig.run(engine.append_atomic(group.append(&partition, Record::new(&record)))).unwrap();
            assert_eq!(rig.survivors(), 4);
        }
    }
}

#[test]
fn replay_brings_back_no_truncated_record() {
    for rig in journal_rigs(0..10, 1) {
        let (_engine, partition) = rig.open();
        let next = rig.start_journal(&partition);
        rig.run(append(&partition, next..next + 2)).unwrap();
        rig.run(partition.truncate_from(next - 1)).unwrap();
        rig.cut_power();
        assert_eq!(rig.numbers(&open_read_only(&rig).1).len() as u64, next - 1);
        assert_eq!(rig.survivors(), next - 1);
    }
}

#[test]
fn replay_puts_no_record_of_a_deleted_topic_in_the_next_topic_of_its_name() {
    for operations in 0..60 {
        for rig in journal_rigs(operations..operations + 1, 2) {
            let (engine, partition) = rig.open();
            rig.start_journal(&partition.topic().partition(1).unwrap());
            assert_eq!(rig.start_journal(&partition), 1, "an entry starts at the segment's start");
            rig.run(engine.delete_topic("events")).unwrap();
            rig.run_for(operations, engine.create_topic("events", rig.topic.clone()));
            assert_eq!(rig.survivors(), 0);
        }
    }
}

#[test]
fn no_failure_or_power_cut_at_any_step_of_replay_loses_a_record() {
    for step in 0..70 {
        for (fails, rig) in [true, false]
            .into_iter()
            .flat_map(|it| journal_rigs(step..step + 1, 1).map(move |rig| (it, rig)))
        {
            let end = crash_with_entries(&rig);
            let mut seen = 0;
            rig.plan(move |_| {
                seen += 1;
                (fails && seen == step + 1).then_some(Fault::Fail(libc::EIO))
            });
            let opened = rig.run_for(if fails { u64::MAX } else { step }, rig.start());
            let appended = opened.and_then(Result::ok).is_some_and(|(_engine, partition)| {
                rig.heal();
                rig.run(append(&partition, end..end + 1)).is_ok()
            });
            assert!((end + u64::from(appended)..=end + 1).contains(&rig.survivors()));
        }
    }
}

#[test]
fn a_lost_mark_loses_no_record_and_a_missing_segment_keeps_its_entries_for_its_return() {
    for rig in journal_rigs(0..3, 1) {
        let end = crash_with_entries(&rig);
        let path = segment_file(SegmentFile::Log, 0);
        let segment = rig.machine().contents(&path);
        rig.machine().tamper(&path, None);
        assert!(!rig.open().1.health().takes_appends());
        rig.kill();
        file_names(&rig, &log_dir())
            .iter()
            .for_each(|it| rig.machine().tamper(&log_dir().join(it), None));
        assert!(!rig.open().1.health().takes_appends());
        rig.kill();
        rig.machine().tamper(&path, segment);
        assert_eq!(rig.survivors(), end);
    }
}

#[test]
fn entries_for_a_missing_segment_are_reported_lost_if_the_log_can_go_on_in_another() {
    for rig in journal_rigs(0..3, 1) {
        let end = crash_with_entries(&rig);
        rig.machine().tamper(&segment_file(SegmentFile::Log, 0), None);
        rig.machine().tamper(&segment_file(SegmentFile::Log, end - 1), Some(Vec::new()));
        let (engine, partition) = rig.open();
        assert_entries_are_set_aside(&engine);
        assert_eq!(partition.epoch(), 1);
    }
}

#[test]
fn entries_for_a_later_segment_than_an_older_copy_has_are_set_aside_and_hide_no_newer_ones() {
    for mut rig in journal_rigs(0..3, 1) {
        rig.topic = rig.topic.clone().segment_bytes(20_000);
        rig.fill(2);
        let restore = back_up(&rig);
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 2..55)).unwrap();
        rig.start_journal(&partition);
        assert!(engine.stats().rolls > 0);
        rig.kill();
        restore();

        let (engine, partition) = rig.open();
        assert_entries_are_set_aside(&engine);
        let end = rig.start_journal(&partition);
        assert_eq!(rig.survivors(), end);
    }
}

#[test]
fn entries_from_after_a_truncation_do_not_go_into_a_copy_from_before_it() {
    for rig in journal_rigs(0..3, 1) {
        rig.fill(20);
        let restore = back_up(&rig);
        let (engine, partition) = rig.open();
        rig.run(partition.truncate_from(5)).unwrap();
        rig.run(append(&partition, 1005..1025)).unwrap();
        let copy = |it: &Engine| rig.run(it.backup(BACKUP_DIR, BackupConfig::default(), |_| ()));
        copy(&engine).unwrap();
        rig.start_journal(&partition);
        rig.kill();
        restore();
        // The file stays, so the next replay meets those entries again.
        rig.plan(|op| {
            (matches!(op, Op::Unlink { .. }) && is_on_journal(op))
                .then_some(Fault::Fail(libc::EACCES))
        });
        let (engine, partition) = rig.open();
        assert_entries_are_set_aside(&engine);
        assert_eq!(partition.epoch(), 2, "the entries have epoch 1");
        assert_eq!(partition.reused_since(1), Some(0), "no offset from that epoch holds");
        let refusal = copy(&engine).unwrap_err().to_string();
        assert!(refusal.contains("records that the data lacks"), "{refusal}");
        assert_eq!(rig.survivors(), 20);
    }
}

#[test]
fn entries_that_a_damaged_mark_cannot_place_are_set_aside() {
    for rig in journal_rigs(0..2, 1) {
        crash_with_entries(&rig);
        rig.machine().tamper(&segment_file(SegmentFile::Log, 0), Some(Vec::new()));
        rig.machine().tamper(&log_dir().join(MARK_FILE), Some(vec![1; Mark::FILE_LEN]));
        assert_entries_are_set_aside(&rig.open().0);
    }
}

/// A link to a disk that is not mounted is no directory either.
#[test]
fn entries_stay_if_their_partition_is_no_directory_and_no_topic_file_names_it() {
    for rig in journal_rigs(0..1, 1) {
        crash_with_entries(&rig);
        let file = file_in_use(&rig);
        rig.machine().tamper(&names::topic_file(Path::new(DATA_DIR), "events"), None);
        rig.machine().tamper(&log_dir(), None);
        rig.machine().tamper(&log_dir(), Some(Vec::new()));
        let error = rig.run(rig.launch(&rig.config, 1).open()).unwrap_err();
        assert!(error.to_string().contains("events-0"), "{error}");
        assert!(file_in_use(&rig) == file);
    }
}

#[test]
fn entries_outlast_a_failure_to_list_a_partition_that_no_topic_file_names() {
    for rig in journal_rigs(0..2, 1) {
        let end = crash_with_entries(&rig);
        rig.machine().tamper(&names::topic_file(Path::new(DATA_DIR), "events"), None);
        rig.once(
            Fault::Fail(libc::EIO),
            |op| matches!(op, Op::List { path } if **path == log_dir()),
        );
        let error = rig.run(rig.launch(&rig.config, 1).open()).unwrap_err();
        assert!(error.to_string().contains("events-0"), "{error}");
        assert_eq!(rig.survivors(), end);
    }
}

#[test]
fn a_bad_last_frame_is_a_torn_write_and_any_earlier_one_is_damage() {
    for (frame, rig) in
        [0, 2].into_iter().flat_map(|it| journal_rigs(0..2, 1).map(move |rig| (it, rig)))
    {
        let end = crash_with_entries(&rig);
        let ((path, mut bytes), position) = (file_in_use(&rig), FIRST_FRAME.get() + 512 * frame);
        bytes[position as usize + 100] ^= 1;
        rig.machine().tamper(&path, Some(bytes.clone()));

        let verified = rig.run(rig.launch(&rig.config, 1).verify()).unwrap();
        let is_it = |it: &Finding| matches!(it, Finding::BadJournal { position: at, .. } if *at == position);
        assert_eq!(verified.findings.iter().any(is_it), frame == 0, "{verified:?}");
        let (engine, partition) = rig.open();
        assert_eq!(rig.numbers(&partition).len() as u64, end - 3 + frame);
        let kept = engine.report().recovery.iter().find_map(|event| match event {
            RecoveryEvent::JournalDamaged { kept_in, .. } => {
                rig.machine().contents(kept_in.as_ref()?)
            }
            _ => None,
        });
        assert_eq!(kept, (frame == 0).then_some(bytes));
        let mark = rig.machine().contents(&log_dir().join(MARK_FILE)).unwrap();
        assert_eq!(
            Mark::decode_file(&mark).unwrap().identity.epochs.current,
            u64::from(frame == 0)
        );
    }
}

#[derive(Clone, Copy, Debug)]
enum Lost {
    FirstFrame,
    /// Only the next file shows this.
    LastFramesOfAFile,
    /// The later frames are whole.
    HeadersAndFirstFrame,
    WholeJournal,
}

fn lose_entries(rig: &Rig, lost: Lost) {
    let more = if matches!(lost, Lost::LastFramesOfAFile) { 9 } else { 2 };
    let (_, path) = crash_with_more_entries(rig, more);
    let mut bytes = rig.machine().contents(&path).unwrap();
    match lost {
        Lost::FirstFrame => bytes[FIRST_FRAME.index() + 100] ^= 1,
        Lost::LastFramesOfAFile => bytes[FIRST_FRAME.index() + 512..].fill(0),
        Lost::HeadersAndFirstFrame => bytes[..FIRST_FRAME.index() + 512].fill(0),
        Lost::WholeJournal => {
            return rig.machine().tamper(&Path::new(DATA_DIR).join(JOURNAL_DIR), None);
        }
    }
    rig.machine().tamper(&path, Some(bytes));
}

#[test]
fn no_crash_or_failure_in_recovery_or_repair_hides_a_loss() {
    let kinds =
        [Lost::FirstFrame, Lost::LastFramesOfAFile, Lost::HeadersAndFirstFrame, Lost::WholeJournal];
    for (lost, repairs, fails) in (0..16).map(|it| (kinds[it / 4], it & 1 > 0, it & 2 > 0)) {
        let mut was_interrupted = true;
        for (step, rig) in (0..).zip(journal_rigs(0..u64::MAX, 1)) {
            if !was_interrupted {
                break;
            }
            lose_entries(&rig, lost);
            let recover = async {
                let process = rig.launch(&rig.config, 1);
                match repairs {
                    true => process.repair().await.map(drop),
                    false => process.open().await?.close().await,
                }
            };
            if fails {
                let mut steps = 0..;
                rig.plan(move |_| (steps.next() == Some(step)).then_some(Fault::Fail(libc::EIO)));
                drop(rig.run(recover));
                was_interrupted = rig.machine().failed_operations > 0;
                rig.heal();
            } else {
                was_interrupted = rig.run_for(step, recover).is_none();
            }
            rig.cut_power();

            let (engine, partition) = rig.open();
            let loss = engine.report().last_journal_loss;
            let case = format!("step {step} of {:?}", (lost, repairs, fails));
            assert!(loss.is_some() && partition.epoch() > 0, "{case}");
            let epoch = partition.epoch();
            rig.run(engine.close()).unwrap();
            let (engine, partition) = rig.open();
            assert_eq!(
                (engine.report().last_journal_loss, partition.epoch()),
                (loss, epoch),
                "{case}"
            );
        }
    }
}

fn assert_repair_reports_a_loss(rig: &Rig) {
    let repaired = rig.run(rig.launch(&rig.config, 1).repair()).unwrap();
    let is_it = |it: &Finding| matches!(it, Finding::BadJournal { .. });
    assert!(repaired.findings.iter().any(is_it), "{repaired:?}");
    rig.heal();
    let (engine, partition) = rig.open();
    assert!(engine.report().last_journal_loss.is_some() && partition.epoch() > 0);
}

#[test]
fn an_unreadable_block_is_a_loss_even_if_no_frame_follows_it() {
    // The block of all three frames, alone and with the headers.
    for bad in [&[FIRST_FRAME.get()][..], &[0, 4096, FIRST_FRAME.get()]] {
        for rig in journal_rigs(0..2, 1) {
            let (_, path) = crash_with_more_entries(&rig, 2);
            bad.iter().for_each(|&position| rig.machine().spoil_block(&path, position));
            assert_repair_reports_a_loss(&rig);
        }
    }
}

#[test]
fn repair_replays_the_entries_of_a_partition_whose_mark_has_an_unreadable_block() {
    for (slot, rig) in [0, 0, 1, 1].into_iter().zip(journal_rigs(0..2, 1)) {
        let end = crash_with_entries(&rig);
        rig.machine().spoil_block(&log_dir().join(MARK_FILE), slot * 4096);
        rig.run(rig.launch(&rig.config, 1).repair()).unwrap();
        assert_eq!(rig.survivors(), end);
    }
}

#[test]
fn a_block_that_becomes_unreadable_during_a_repair_is_a_loss() {
    for rig in journal_rigs(0..2, 1) {
        let (_, path) = crash_with_more_entries(&rig, 2);
        // Replay syncs a file between its two readings of it.
        let mut is_bad = false;
        rig.plan(move |op| {
            is_bad |= matches!(op, Op::SyncData { file } if file.path() == path);
            let reads_frames = matches!(op, Op::Read { file, position, .. }
                if file.path() == path && *position == FIRST_FRAME.get());
            (is_bad && reads_frames).then_some(Fault::Fail(libc::EIO))
        });
        assert_repair_reports_a_loss(&rig);
    }
}

#[test]
fn on_a_full_disk_the_reserve_makes_room_to_note_a_loss() {
    for rig in journal_rigs(0..1, 1) {
        lose_entries(&rig, Lost::WholeJournal);
        let mut is_full = true;
        rig.plan(move |op| {
            is_full &=
                !matches!(op, Op::Truncate { file, len: 0 } if file.path().ends_with(RESERVE_FILE));
            (is_full && matches!(op, Op::Write { .. })).then_some(Fault::Fail(libc::ENOSPC))
        });
        let loss = rig.open().0.report().last_journal_loss;
        rig.cut_power();
        assert!(loss.is_some());
        assert_eq!(rig.open().0.report().last_journal_loss, loss);
    }
}

#[test]
fn a_loss_whose_sync_lacks_space_fails_the_open_and_is_found_again() {
    for rig in journal_rigs(0..1, 1) {
        lose_entries(&rig, Lost::WholeJournal);
        let (mut has_failed, note) = (false, names::temporary(Path::new(LOSS_FILE)));
        rig.plan(move |op| {
            let is_it = matches!(op, Op::SyncData { file } if file.path().ends_with(&note));
            (is_it && !std::mem::replace(&mut has_failed, true))
                .then_some(Fault::Fail(libc::ENOSPC))
        });
        let error = rig.run(rig.launch(&rig.config, 2).open()).unwrap_err();
        assert!(error.is_failed_sync(), "{error}");
        rig.cut_power();
        assert!(rig.open().0.report().last_journal_loss.is_some());
    }
}

#[test]
fn each_loss_has_its_own_time_and_a_damaged_note_of_one_counts_as_another() {
    for rig in journal_rigs(0..1, 1) {
        let last_loss = || {
            let loss = rig.open().0.report().last_journal_loss;
            assert_eq!(open_read_only(&rig).0.report().last_journal_loss, loss);
            rig.kill();
            loss
        };
        crash_with_entries(&rig);
        assert_eq!(last_loss(), None);

        let (path, later) = (Path::new(DATA_DIR).join(LOSS_FILE), 1_800_000_000_000);
        let note = "version=1\nfound=1800000000000\nepochs.raised=true\ncrc32c=cecb0796\n";
        rig.machine().tamper(&path, Some(note.into()));
        assert_eq!(last_loss(), Some(later));
        lose_entries(&rig, Lost::FirstFrame);
        assert_eq!(last_loss(), Some(later + 1));
        rig.machine().tamper(&path, Some(note.replace("18", "19").into()));
        assert!(last_loss().is_some_and(|it| it < later));
    }
}

#[test]
fn the_loss_of_a_files_last_frames_is_damage_if_the_journal_went_on_in_another_file() {
    for rig in journal_rigs(0..3, 1) {
        lose_entries(&rig, Lost::LastFramesOfAFile);
        let is_it = |it: &RecoveryEvent| matches!(it, RecoveryEvent::JournalDamaged { .. });
        assert!(rig.open().0.report().recovery.iter().any(is_it));
    }
}

#[test]
fn the_stale_frames_of_a_reused_file_are_neither_replayed_nor_taken_for_damage() {
    for rig in journal_rigs(0..10, 1) {
        let (_engine, partition) = rig.open();
        let count = rig.machine().rng.u64(100..120);
        rig.run(append(&partition, 0..count)).unwrap();
        rig.run(rig.sleep(Duration::from_millis(100)));
        rig.kill();
        let (engine, partition) = rig.open();
        assert!(engine.report().recovery.is_empty(), "{:?}", engine.report());
        assert!(rig.numbers(&partition).into_iter().eq(0..count));
    }
}
