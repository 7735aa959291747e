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
fn assert_names_version_3(error: &Error, file: &Path) {
    let Error::Unsupported { path, what, .. } = error else { panic!("{error}") };
    assert_eq!(path, file);
    assert!(what.contains("version 3"), "{what}");
}

#[test]
fn a_newer_directory_or_topic_is_refused_with_nothing_changed() {
    on_every_setup(|site| {
        let intact = five_segments(site);
        for name in ["uringlog.format", &format!("{TOPIC}.topic")] {
            intact.restore();
            invite_recovery(site);
            fs::remove_file(site.dir.join("uringlog.format")).unwrap();
            let (path, body) = (site.dir.join(name), "version=3\nsomething we cannot parse\n");
            let checksum = crc32c::crc32c(body.as_bytes());
            fs::write(&path, format!("{body}crc32c={checksum:08x}\n")).unwrap();

            let before = fingerprint(&site.dir);
            assert_names_version_3(&Engine::open(&site.dir, site.config()).unwrap_err(), &path);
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
            overwrite(&mut slot, 4, &3u32.to_be_bytes());
            slot.extend(crc32c::crc32c(&slot).to_be_bytes());
            write_at(&mark_file(site), start as u64, &slot);

            let before = fingerprint(&site.dir);
            let (engine, partition) = site.reopen_log();
            assert_eq!(impaired(&engine), [site.log_dir()]);
            assert_names_version_3(&partition.fetch(0).wait().unwrap_err(), &mark_file(site));
            assert_names_version_3(&refusal(&partition), &mark_file(site));
            drop((engine, partition));
            assert_eq!(fingerprint(&site.dir), before);
        }
    });
}

#[test]
fn a_setting_that_this_release_does_not_know_is_refused_and_not_taken_for_damage() {
    on_every_setup(|site| {
        five_segments(site);
        let body = "version=1\npartitions=1\nnovelty=on\n";
        let checksum = crc32c::crc32c(body.as_bytes());
        fs::write(
            site.dir.join(format!("{TOPIC}.topic")),
            format!("{body}crc32c={checksum:08x}\n"),
        )
        .unwrap();
        let before = fingerprint(&site.dir);
        for error in [
            Engine::open(&site.dir, site.config()).unwrap_err(),
            uringlog::repair(&site.dir, site.config()).unwrap_err(),
        ] {
            assert!(error.to_string().contains("\"novelty\", from a newer release"), "{error}");
        }
        assert_eq!(fingerprint(&site.dir), before);
    });
}

#[test]
fn a_commit_in_a_newer_form_is_an_error_and_not_a_missing_commit() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(uringlog::TopicConfig::default());
        let key = b"\0\x01\0\x01g\0\x01t\0\0\0\0";
        partition.append(uringlog::Record::new(b"\0\x04 and more").key(key)).wait().unwrap();
        drop((engine, partition));
        fs::remove_file(site.dir.join(format!("{TOPIC}.topic"))).unwrap();
        fs::rename(site.log_dir(), site.dir.join("__uringlog_offsets-0")).unwrap();
        let error = site.open().group("g").unwrap().committed().wait().unwrap_err();
        assert!(matches!(error, Error::Unsupported { .. }), "{error}");
    });
}
