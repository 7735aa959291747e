//! The engine's own files, damaged, lost or stale: marks, summaries, settings and the format file.

use std::fs;
use std::path::{Path, PathBuf};

use uringlog::{Engine, RecoveryEvent, Seek, TopicConfig};

use crate::observe::{Loss, assert_intact, cuts, log_files, losses};
use crate::stage::{
    END, INDEX_FILES, Snapshot, closed_log, five_segments, log_file, mark_file, noise,
    on_one_setup, place_of, remove_files, set_len, small_segments, zero,
};
use crate::support::disk::{damage, segment_file};
use crate::support::entry::{Entry, append, append_each, first_offset, numbered};
use crate::support::site::{Site, TOPIC, close, on_every_setup, topic};

type Fault = fn(&Path);

const FAULTS: [(&str, Fault); 5] = [
    ("removed", |path| fs::remove_file(path).unwrap()),
    ("emptied", |path| set_len(path, 0)),
    ("cut short", |path| set_len(path, 20)),
    ("zeros", |path| zero(path, 0..fs::metadata(path).unwrap().len())),
    ("noise", |path| fs::write(path, noise(100_000)).unwrap()),
];

fn settings_file(site: &Site) -> PathBuf {
    site.dir.join(format!("{TOPIC}.topic"))
}

fn metadata_files(site: &Site) -> [PathBuf; 6] {
    let summary = |base_offset| segment_file(&site.log_dir(), base_offset, "summary");
    let [format, lock] = ["uringlog.format", ".lock"].map(|name| site.dir.join(name));
    [mark_file(site), summary(10), summary(40), settings_file(site), format, lock]
}

fn ignored(engine: &Engine) -> Vec<PathBuf> {
    let paths = engine.report().recovery.iter().filter_map(|event| match event {
        RecoveryEvent::MetadataIgnored { path, .. } => Some(path.clone()),
        _ => None,
    });
    paths.collect()
}

fn expect_full_use(site: &Site, case: &str) {
    let before = log_files(site);
    let (engine, partition) = site.reopen_log();
    for offset in [15, 45] {
        let by_time = Seek::Timestamp(Entry::numbered(offset).timestamp);
        assert_eq!(first_offset(&partition, by_time), Some(offset), "{case}");
    }
    assert_eq!(log_files(site), before, "{case}");
    assert_eq!(append(&partition, &Entry::numbered(END)).offset, END, "{case}");
    close(&engine);
    assert_intact(&site.reopen_log().1, END + 1, case);
}

#[test]
fn the_log_is_whole_without_any_one_of_its_metadata_files_or_all_of_them() {
    on_one_setup(|site| {
        let intact = five_segments(site);
        for (name, fault) in FAULTS {
            for path in metadata_files(site) {
                intact.restore();
                fault(&path);
                expect_full_use(site, &format!("{} {name}", path.display()));
            }
            intact.restore();
            metadata_files(site).iter().for_each(|path| fault(path));
            expect_full_use(site, &format!("all {name}"));
        }
    });
}

#[test]
fn no_wrong_byte_of_a_summary_is_believed() {
    on_one_setup(|site| {
        let intact = five_segments(site);
        let path = segment_file(&site.log_dir(), 40, "summary");
        for byte in 0..intact.file(&path).len() as u64 {
            damage(&path, byte..byte + 1);
            assert_intact(&site.reopen_log().1, END, &format!("byte {byte}"));
            assert_eq!(fs::read(&path).unwrap(), intact.file(&path), "byte {byte}");
        }
    });
}

#[test]
fn no_changed_bit_of_the_settings_is_believed() {
    on_one_setup(|site| {
        let intact = closed_log(site, small_segments(), 1);
        let path = settings_file(site);
        for byte in 0..intact.file(&path).len() {
            // The lowest bit turns one digit into another.
            let mut text = intact.file(&path).to_vec();
            text[byte] ^= 1;
            fs::write(&path, text).unwrap();
            let engine = site.open();
            assert_eq!(ignored(&engine), std::slice::from_ref(&path), "byte {byte}");
            assert_eq!(
                engine.topic(TOPIC).unwrap().config(),
                TopicConfig::default().retention(None)
            );
        }
    });
}

#[test]
fn an_unusable_mark_is_reported_once_and_replaced() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for (name, fault) in FAULTS {
            intact.restore();
            fault(&mark_file(site));
            assert_eq!(ignored(&site.open()), [mark_file(site)], "{name}");
            assert_eq!(site.open().report().recovery.len(), 0, "{name}");
        }
    });
}

#[test]
fn either_half_of_a_torn_mark_still_tells_damage_from_a_torn_tail() {
    on_every_setup(|site| {
        five_segments(site);
        // One more write of the mark, so that both halves are past the damage.
        append(&site.reopen_log().1, &Entry::numbered(END));
        remove_files(site, 40, &INDEX_FILES);
        damage(&log_file(site, 40), 380..381);
        let damaged = Snapshot::of(&site.dir);
        for half in [0, 4096] {
            damaged.restore();
            damage(&mark_file(site), half + 20..half + 21);
            let (engine, partition) = site.reopen_log();
            let expected = Loss::at(place_of(site, 43), 43..44);
            assert_eq!(losses(&partition, END + 1, "torn mark"), [expected]);
            assert_eq!(cuts(&engine), []);
        }
    });
}

#[test]
fn metadata_from_an_earlier_close_hides_no_later_record() {
    on_every_setup(|site| {
        let early = closed_log(site, small_segments(), 15);
        append_each(&site.reopen_log().1, &numbered(15..END));
        let late = Snapshot::of(&site.dir);
        let mut stale = INDEX_FILES.map(|it| segment_file(&site.log_dir(), 10, it)).to_vec();
        stale.push(mark_file(site));
        for chosen in 1..1 << stale.len() {
            late.restore();
            for (_, path) in stale.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1) {
                fs::write(path, early.file(path)).unwrap();
            }
            expect_full_use(site, &format!("stale files {chosen:04b}"));
        }
    });
}

#[test]
fn a_topic_that_lost_its_settings_keeps_every_partition_even_the_empty_ones() {
    on_every_setup(|site| {
        let engine = site.open();
        let partition = topic(&engine, TopicConfig::default().partitions(4)).partition(1).unwrap();
        append_each(&partition, &numbered(0..3));
        close(&engine);
        let intact = Snapshot::of(&site.dir);
        for (name, fault) in FAULTS {
            intact.restore();
            fault(&settings_file(site));
            let topic = site.open().topic(TOPIC).unwrap();
            assert_eq!((topic.partition_count(), topic.partitions().len()), (4, 4), "{name}");
            assert_intact(&topic.partition(1).unwrap(), 3, name);
        }
    });
}
