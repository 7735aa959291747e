//! Files from a newer release, which this one could only harm by repairing.

use std::fs;
use std::path::Path;

use uringlog::{Engine, Error, Wait};

use crate::observe::{impaired, refusal};
use crate::stage::{BATCH, five_segments, log_file, mark_file, remove_files, write_at};
use crate::support::disk::fingerprint;
use crate::support::encode::overwrite;
use crate::support::site::{Site, TOPIC, on_every_setup};

/// Things that an open would put right, if it got that far.
fn invite_recovery(site: &Site) {
    write_at(&log_file(site, 40), 7 * BATCH, b"half a batch");
    remove_files(site, 10, &["index"]);
}

#[track_caller]
fn assert_names_version_2(error: &Error, file: &Path) {
    let Error::Unsupported { path, what, .. } = error else { panic!("{error}") };
    assert_eq!(path, file);
    assert!(what.contains("version 2"), "{what}");
}

#[test]
fn a_newer_directory_or_topic_is_refused_with_nothing_changed() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for name in ["uringlog.format", &format!("{TOPIC}.topic")] {
            intact.restore();
            invite_recovery(site);
            fs::remove_file(site.dir.join("uringlog.format")).unwrap();
            let (path, body) = (site.dir.join(name), "version=2\nsomething we cannot parse\n");
            let checksum = crc32c::crc32c(body.as_bytes());
            fs::write(&path, format!("{body}crc32c={checksum:08x}\n")).unwrap();

            let before = fingerprint(&site.dir);
            assert_names_version_2(&Engine::open(&site.dir, site.config()).unwrap_err(), &path);
            assert_eq!(fingerprint(&site.dir), before, "{name}");
        }
    });
}

#[test]
fn a_newer_mark_in_either_slot_closes_its_partition_with_nothing_changed() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for start in [0, 4096] {
            intact.restore();
            invite_recovery(site);
            let mut slot = intact.file(&mark_file(site))[start..][..104].to_vec();
            overwrite(&mut slot, 4, &2u32.to_be_bytes());
            slot.extend(crc32c::crc32c(&slot).to_be_bytes());
            write_at(&mark_file(site), start as u64, &slot);

            let before = fingerprint(&site.dir);
            let (engine, partition) = site.reopen_log();
            assert_eq!(impaired(&engine), [site.log_dir()]);
            assert_names_version_2(&partition.fetch(0).wait().unwrap_err(), &mark_file(site));
            assert_names_version_2(&refusal(&partition), &mark_file(site));
            drop((engine, partition));
            assert_eq!(fingerprint(&site.dir), before);
        }
    });
}
