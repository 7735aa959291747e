//! One bad partition does not stop the others.

use std::fs;
use std::path::Path;

use uringlog::{Error, Record, Wait};

use crate::observe::{assert_intact, impaired, refusal};
use crate::stage::{Snapshot, set_len, small_segments};
use crate::support::disk::segment_file;
use crate::support::entry::{append_each, numbered};
use crate::support::site::{TOPIC, close, on_every_setup, topic};

type Fault = fn(&Path);

fn replace_with_directory(path: &Path) {
    fs::remove_file(path).unwrap();
    fs::create_dir(path).unwrap();
}

const FAULTS: [(&str, Fault); 6] = [
    ("no directory", |dir| fs::remove_dir_all(dir).unwrap()),
    ("a file for a directory", |dir| {
        fs::remove_dir_all(dir).unwrap();
        fs::write(dir, "").unwrap();
    }),
    ("no last segment", |dir| fs::remove_file(segment_file(dir, 10, "log")).unwrap()),
    ("a shortened last segment", |dir| set_len(&segment_file(dir, 10, "log"), 150)),
    ("an unreadable last segment", |dir| replace_with_directory(&segment_file(dir, 10, "log"))),
    ("an unreadable mark", |dir| replace_with_directory(&dir.join("uringlog.mark"))),
];

#[test]
fn a_partition_that_cannot_be_recovered_is_listed_and_reported_while_the_others_carry_on() {
    on_every_setup(|site| {
        let engine = site.open();
        for partition in topic(&engine, small_segments().partitions(3)).partitions() {
            append_each(&partition, &numbered(0..15));
        }
        close(&engine);
        let (intact, bad) = (Snapshot::of(&site.dir), site.dir.join(format!("{TOPIC}-1")));

        for (case, fault) in FAULTS {
            fault(&bad);
            let engine = site.open();
            assert_eq!(impaired(&engine), std::slice::from_ref(&bad), "{case}");
            let partitions = engine.topic(TOPIC).unwrap().partitions();
            assert_eq!(partitions.len(), 3, "{case}");
            let error = refusal(&partitions[1]);
            assert!(!matches!(error, Error::OutcomeUnknown { .. }), "{case}: {error}");
            assert!(error.to_string().contains(bad.to_str().unwrap()), "{case}: {error}");
            for partition in [&partitions[0], &partitions[2]] {
                append_each(partition, &numbered(15..25));
                assert_intact(partition, 25, case);
            }
            let other = engine.create_topic("other", small_segments()).wait().unwrap();
            assert_eq!(other.append(Record::new("new")).wait().unwrap().offset, 0, "{case}");
            drop((engine, partitions, other));

            fs::remove_dir_all(&site.dir).unwrap();
            fs::create_dir(&site.dir).unwrap();
            intact.restore();
        }
    });
}
