//! `verify` and `repair` on real files.

use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use uringlog::{Error, Finding, Inspection, Seek, TopicConfig, repair, verify};

use crate::support::disk::{self, segment_file};
use crate::support::entry::{Entry, replay};
use crate::support::entry::{append, append_each, drain, fetch, numbered, reader};
use crate::support::site::{Site, TOPIC, close, on_every_setup};

/// Ten records of 100 bytes to a segment.
fn small_segments() -> TopicConfig {
    TopicConfig::default().segment_bytes(1000).index_interval_bytes(150)
}

fn write_35_records(site: &Site) {
    let (engine, partition) = site.open_log(small_segments());
    append_each(&partition, &numbered(0..35));
    close(&engine);
}

fn verified(site: &Site) -> Inspection {
    let before = disk::fingerprint(&site.dir);
    let report = verify(&site.dir, site.config()).unwrap();
    assert_eq!(disk::fingerprint(&site.dir), before, "verify changed something");
    report
}

fn repaired(site: &Site) -> Inspection {
    let foreseen = format!("{:?}", verified(site).findings);
    let report = repair(&site.dir, site.config()).unwrap();
    assert_eq!(format!("{:?}", report.findings), foreseen);
    let after = verified(site);
    assert!(after.findings.is_empty(), "{after:?}");
    report
}

fn surviving_offsets(site: &Site) -> Vec<u64> {
    let records = drain(&mut reader(&site.reopen_log().1, Seek::Earliest));
    assert!(records.iter().all(|(offset, entry)| *entry == Entry::numbered(*offset)));
    records.into_iter().map(|(offset, _)| offset).collect()
}

#[test]
fn a_sound_log_is_counted_and_repair_leaves_it_as_it_is() {
    on_every_setup(|site| {
        write_35_records(site);
        let report = verified(site);
        assert_eq!((report.segments, report.records, report.bytes), (4, 35, 3500));
        let before = disk::fingerprint(&site.dir);
        assert!(repaired(site).findings.is_empty());
        assert_eq!(disk::fingerprint(&site.dir), before);
    });
}

#[test]
fn damage_is_named_and_repair_keeps_its_bytes_and_every_other_offset() {
    on_every_setup(|site| {
        write_35_records(site);
        let [sealed, last] = [10, 30].map(|base| segment_file(&site.log_dir(), base, "log"));
        disk::damage(&sealed, 380..381);
        disk::damage(&last, 410..420);
        let removed = [&fs::read(&sealed).unwrap()[300..400], &fs::read(&last).unwrap()[400..]]
            .map(Vec::from);

        let report = repaired(site);
        assert!(!report.is_sound());
        let named = report.findings.iter().map(|finding| match finding {
            Finding::Damage { cause: Error::Corrupt { path, position, offsets, .. }, .. } => {
                (path, *position, offsets.clone())
            }
            other => panic!("{other}"),
        });
        assert_eq!(named.collect::<Vec<_>>(), [(&sealed, 300, 13..14), (&last, 400, 34..35)]);
        assert_eq!(
            report.kept.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>(),
            removed
        );

        assert_eq!(surviving_offsets(site), (0..13).chain(14..34).collect::<Vec<_>>());
        let (_engine, partition) = site.reopen_log();
        assert_eq!(fetch(&partition, 13), None);
        assert_eq!(append(&partition, &Entry::numbered(35)).offset, 35);
    });
}

#[test]
fn a_damaged_loss_file_is_found_and_repair_stores_a_new_loss() {
    on_every_setup(|site| {
        write_35_records(site);
        let file = site.dir.join("uringlog.loss");
        fs::write(&file, "version=1\nfound=17").unwrap();
        let report = repaired(site);
        assert!(
            matches!(&report.findings[..], [Finding::BadMetadata { path, .. }] if *path == file),
            "{report:?}"
        );
        assert!(site.open().report().last_journal_loss.is_some());
    });
}

#[test]
fn a_segment_lost_after_a_repair_is_still_noticed() {
    on_every_setup(|site| {
        write_35_records(site);
        for (base, left) in [(20, 25), (0, 15)] {
            fs::remove_file(segment_file(&site.log_dir(), base, "log")).unwrap();
            let report = repaired(site);
            let [Finding::Damage { cause: Error::MissingOffsets { offsets, .. }, .. }] =
                &report.findings[..]
            else {
                panic!("{report:?}")
            };
            assert_eq!((offsets.clone(), surviving_offsets(site).len()), (base..base + 10, left));
        }
    });
}

#[test]
fn wrong_indexes_are_found_with_or_without_a_summary_and_rebuilt() {
    on_every_setup(|site| {
        write_35_records(site);
        let before = disk::fingerprint(&site.dir);
        for (extension, position) in
            [("index", 7), ("index", 3), ("timeindex", 7), ("timeindex", 11)]
        {
            for keeps_summary in [true, false] {
                disk::damage(&segment_file(&site.log_dir(), 10, extension), position..position + 1);
                if !keeps_summary {
                    fs::remove_file(segment_file(&site.log_dir(), 10, "summary")).unwrap();
                }
                assert!(matches!(repaired(site).findings[..], [Finding::BadIndexes { .. }]));
                assert_eq!(disk::fingerprint(&site.dir), before);
            }
        }
    });
}

#[test]
fn an_unfinished_write_is_not_damage() {
    on_every_setup(|site| {
        write_35_records(site);
        let last = segment_file(&site.log_dir(), 30, "log");
        fs::write(&last, [&fs::read(&last).unwrap()[..], b"torn"].concat()).unwrap();
        let report = repaired(site);
        assert!(report.is_sound());
        assert!(matches!(report.findings[..], [Finding::UnfinishedWrite { position: 500, .. }]));
        assert_eq!(fs::read(&report.kept[0]).unwrap(), b"torn");
    });
}

#[test]
fn repair_mends_metadata_and_restarts_a_partition_of_which_nothing_is_left() {
    on_every_setup(|site| {
        write_35_records(site);
        disk::damage(&site.dir.join(format!("{TOPIC}.topic")), 20..21);
        fs::write(site.log_dir().join("uringlog.mark"), "").unwrap();
        let report = repaired(site);
        assert!(matches!(
            report.findings[..],
            [Finding::BadMetadata { .. }, Finding::BadMetadata { .. }]
        ));
        assert_eq!(report.kept, [site.dir.join(format!("{TOPIC}.cut"))]);
        assert_eq!(replay(&site.reopen_log().1), numbered(0..35));

        let site = &site.beside("emptied");
        write_35_records(site);
        fs::remove_dir_all(site.log_dir()).unwrap();
        assert!(matches!(repaired(site).findings[..], [Finding::Damage { .. }]));
        assert_eq!(append(&site.reopen_log().1, &Entry::numbered(0)).offset, 0);
    });
}

#[test]
fn verify_works_beside_a_writer_and_repair_is_refused() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(small_segments());
        assert!(matches!(repair(&site.dir, site.config()), Err(Error::Locked { .. })));
        let is_writing = AtomicBool::new(true);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                append_each(&partition, &numbered(0..200));
                is_writing.store(false, Ordering::Relaxed);
            });
            loop {
                let (is_last, acknowledged) =
                    (!is_writing.load(Ordering::Relaxed), partition.offsets().unwrap().end);
                let report = verify(&site.dir, site.config()).unwrap();
                assert!(report.is_sound() && report.records >= acknowledged, "{report:?}");
                if is_last {
                    break;
                }
            }
        });
    });
}

#[test]
fn neither_creates_a_directory_that_is_not_there() {
    on_every_setup(|site| {
        assert!(matches!(verify(&site.dir, site.config()), Err(Error::Io { .. })));
        assert!(matches!(repair(&site.dir, site.config()), Err(Error::Io { .. })));
        assert!(!site.dir.exists());
    });
}

/// Leaves the partition as Kafka would have written it.
fn remove_our_files(site: &Site) {
    for name in disk::file_names(&site.log_dir()) {
        if name.ends_with(".summary") || name.ends_with(".mark") {
            fs::remove_file(site.log_dir().join(name)).unwrap();
        }
    }
}

fn edit_segment(site: &Site, base: u64, edit: impl FnOnce(&mut Vec<u8>)) {
    let path = segment_file(&site.log_dir(), base, "log");
    let mut bytes = fs::read(&path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn repair_gives_up_only_the_batches_that_were_hit() {
    // What it is, whether the log is Kafka's, the edit, and the batches that it hits.
    type Case = (&'static str, bool, fn(&mut Vec<u8>), Range<u64>);
    const CASES: [Case; 6] = [
        ("a write to the wrong place", false, |log| log.copy_within(300..400, 0), 0..1),
        (
            "a length that lands on a later batch",
            false,
            |log| log[110..112].copy_from_slice(&288u16.to_be_bytes()),
            1..2,
        ),
        (
            "a length that lands on the end",
            false,
            |log| log[110..112].copy_from_slice(&388u16.to_be_bytes()),
            1..2,
        ),
        ("a base offset raised into a gap", true, |log| log[107] += 2, 1..2),
        ("a magic of zero", true, |log| log[116] = 0, 1..2),
        ("a changed value", true, |log| log[190] ^= 1, 1..2),
    ];
    on_every_setup(|site| {
        for (name, is_kafkas, edit, hit) in CASES {
            for base in [10, 30] {
                let site = &site.beside(&format!("{name} in {base}"));
                write_35_records(site);
                if is_kafkas {
                    remove_our_files(site);
                }
                edit_segment(site, base, edit);
                assert!(!repaired(site).is_sound(), "{name} in {base}");
                let expected = (0..base + hit.start).chain(base + hit.end..35);
                assert_eq!(
                    surviving_offsets(site),
                    expected.collect::<Vec<_>>(),
                    "{name} in {base}"
                );
            }
        }
    });
}

#[test]
fn repair_never_takes_a_batch_inside_a_value_for_one_of_the_logs() {
    on_every_setup(|site| {
        write_35_records(site);
        let nested = fs::read(segment_file(&site.log_dir(), 0, "log")).unwrap()[700..800].to_vec();
        for carrier in [2, 7] {
            let site = &site.beside(&format!("carrier {carrier}"));
            let (engine, partition) = site.open_log(TopicConfig::default());
            let mut entries = numbered(0..8);
            entries[carrier].value = Some(nested.clone());
            append_each(&partition, &entries);
            close(&engine);
            edit_segment(site, 0, |log| log[100 * carrier + 16] ^= 1);
            repaired(site);
            let expected = (0..8).filter(|&offset| offset != carrier as u64);
            assert_eq!(surviving_offsets(site), expected.collect::<Vec<_>>());
        }
    });
}

#[test]
fn a_segment_lost_from_a_log_that_came_from_kafka_is_found_by_its_summary() {
    on_every_setup(|site| {
        for (base, left) in [(10, 25), (30, 30)] {
            let site = &site.beside(&format!("without {base}"));
            write_35_records(site);
            remove_our_files(site);
            assert_eq!(surviving_offsets(site).len(), 35);
            fs::remove_file(segment_file(&site.log_dir(), base, "log")).unwrap();
            assert!(matches!(repaired(site).findings[..], [Finding::Damage { .. }]));
            assert_eq!(surviving_offsets(site).len(), left);
        }
    });
}
