//! Work that is due, or half done, does not depend on how long a process runs or on a wrong clock.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use uringlog::{Finding, ProblemKind, Record, Wait, verify};

use crate::kit::{eager, maintain, now, offsets_read, reconfigure, small};
use crate::support::disk::{file_names, segment_file};
use crate::support::entry::{append_each, numbered};
use crate::support::site::{close, on_every_setup};
use crate::support::waiting::{HOUR, eventually};

fn set_modified(path: &Path, time: SystemTime) {
    File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

#[test]
fn a_segment_written_while_the_clock_was_ahead_is_as_old_as_the_next() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(small());
        let mut entries = numbered(0..45);
        entries[0].timestamp = now() + 9000 * HOUR.as_millis() as i64;
        entries[35].timestamp = now();
        append_each(&partition, &entries);
        close(&engine);
        let log = |base_offset| segment_file(&site.log_dir(), base_offset, "log");
        let (ahead, behind) = (SystemTime::now() + 9000 * HOUR, SystemTime::now() - 2 * HOUR);
        site.base_offsets().into_iter().for_each(|it| set_modified(&log(it), ahead));

        let (_engine, partition) = site.reopen_log();
        reconfigure(&partition, |config| config.retention(Some(HOUR)));
        maintain(&partition);
        let health = partition.health();
        assert_eq!(health.problems[0].kind, ProblemKind::MaintenanceHeldBack);
        assert!(health.takes_appends() && partition.offsets().unwrap().start == 0);

        set_modified(&log(site.base_offsets()[1]), behind);
        maintain(&partition);
        assert!(partition.health().is_ok());
        assert_eq!(offsets_read(&partition), Vec::from_iter(site.base_offsets()[0]..45));
        assert!((26..=35).contains(&site.base_offsets()[0]), "{:?}", site.base_offsets());
    });
}

#[test]
fn empty_partitions_that_a_crashed_creation_left_are_removed_and_no_other_directory_is() {
    on_every_setup(|site| {
        close(&site.open_log(small()).0);
        for name in ["half-0", "half-1", "events-1", "used-0"] {
            fs::create_dir(site.dir.join(name)).unwrap();
            fs::write(segment_file(&site.dir.join(name), 0, "log"), "").unwrap();
        }
        fs::write(site.dir.join("used-0/notes"), "mine").unwrap();
        let _engine = site.open_with(eager(site));
        let dirs =
            || Vec::from_iter(file_names(&site.dir).into_iter().filter(|it| it.contains('-')));
        eventually("they are removed", || dirs() == ["events-0", "used-0"]);
    });
}

#[test]
fn a_kafka_partition_that_has_lost_its_segments_does_not_start_again() {
    on_every_setup(|site| {
        for file in ["partition.metadata", "leader-epoch-checkpoint"] {
            let site = site.beside(file);
            fs::create_dir_all(site.log_dir()).unwrap();
            fs::write(site.log_dir().join(file), "0\n").unwrap();
            let found = verify(&site.dir, site.config()).unwrap().findings;
            assert!(matches!(found[..], [Finding::Damage { .. }]), "{found:?}");
            let (_engine, partition) = site.open_log(small().segment_age(Duration::MAX));
            assert!(partition.append(Record::new("x")).wait().is_err());
            assert_eq!(partition.health().problems[0].kind, ProblemKind::Unrecovered);
        }
    });
}

#[test]
fn dropping_every_record_frees_the_active_segment_too() {
    on_every_setup(|site| {
        let (_engine, partition) = site.open_log(small());
        append_each(&partition, &numbered(0..15));
        for _ in 0..2 {
            partition.truncate_before(15).wait().unwrap();
            assert_eq!(site.base_offsets(), [15]);
        }
    });
}
