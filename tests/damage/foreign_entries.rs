//! A data directory that holds other people's files, or that another engine has open.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{Read, stdin};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use uringlog::{Engine, Error, RecoveryEvent, TopicConfig, Wait};

use crate::observe::{assert_intact, cuts};
use crate::stage::{BATCH, END, batches, five_segments, log_file, write_at};
use crate::support::child::{Child, tell_parent, with_children};
use crate::support::disk::{fingerprint, segment_file};
use crate::support::entry::{append_each, numbered};
use crate::support::site::{Site, TOPIC, close, on_every_setup};

fn topic_names(engine: &Engine) -> Vec<String> {
    engine.topics().iter().map(|topic| topic.name().to_owned()).collect()
}

/// Any write, rename or change of mode shows in these.
fn identity(path: &PathBuf) -> (u64, u64, i64, i64) {
    let metadata = fs::symlink_metadata(path).unwrap();
    (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec())
}

fn litter(dir: &Path) -> Vec<PathBuf> {
    let files = [&b"notes.txt"[..], b"file-0", b"7.log", b"00000000000000000010.log.bak", b"\xff"];
    let files = files.map(|name| dir.join(OsStr::from_bytes(name)));
    files.iter().for_each(|path| fs::write(path, "not ours").unwrap());
    let links = ["dangling", "dangling-0", "dangling.topic"].map(|name| dir.join(name));
    links.iter().for_each(|path| symlink("nowhere", path).unwrap());
    let dirs = ["lost+found", "empty-0", "folder.topic"].map(|name| dir.join(name));
    dirs.iter().for_each(|path| fs::create_dir(path).unwrap());
    fs::set_permissions(&dirs[0], Permissions::from_mode(0o000)).unwrap();
    [&files[..], &links, &dirs].concat()
}

#[test]
fn foreign_files_links_and_directories_are_ignored_and_left_alone() {
    on_every_setup(|site| {
        five_segments(site);
        let foreign = [litter(&site.dir), litter(&site.log_dir())].concat();
        let before: Vec<_> = foreign.iter().map(identity).collect();
        let (engine, partition) = site.reopen_log();
        assert_eq!(engine.report().recovery.len(), 0, "{:?}", engine.report());
        assert_eq!(topic_names(&engine), [TOPIC]);
        append_each(&partition, &numbered(END..55));
        assert_intact(&partition, 55, "among litter");
        close(&engine);
        assert_eq!(foreign.iter().map(identity).collect::<Vec<_>>(), before);
        // The scratch directory's removal could not list them.
        for dir in [&site.dir, &site.log_dir()] {
            fs::remove_dir(dir.join("lost+found")).unwrap();
        }
    });
}

#[test]
fn a_directory_of_notes_that_is_named_like_a_partition_is_no_topic() {
    on_every_setup(|site| {
        let backup = site.dir.join("backup-2024");
        fs::create_dir_all(&backup).unwrap();
        fs::write(backup.join("notes.txt"), "keep").unwrap();
        let before = fingerprint(&backup);
        let engine = site.open();
        assert_eq!((engine.topics().len(), engine.report().recovery.len()), (0, 0));
        close(&engine);
        assert_eq!(fingerprint(&backup), before);
    });
}

#[test]
fn a_copy_named_like_an_extra_partition_is_reported_and_changes_no_partition_count() {
    on_every_setup(|site| {
        let config = TopicConfig::default().partitions(4);
        site.open().create_topic("orders", config).wait().unwrap();
        for name in ["orders-4", "orders-20241225"] {
            let copy = site.dir.join(name);
            fs::create_dir(&copy).unwrap();
            // Torn, so that recovering it would show.
            fs::write(segment_file(&copy, 0, "log"), &batches(0..3)[..250]).unwrap();
            let before = fingerprint(&copy);

            let engine = site.open();
            let orders = engine.topic("orders").unwrap();
            assert_eq!((orders.partition_count(), orders.partitions().len()), (4, 4), "{name}");
            assert_eq!(topic_names(&engine), ["orders"]);
            match &engine.report().recovery[..] {
                [RecoveryEvent::StrayPartition { path, .. }] => assert_eq!(*path, copy),
                other => panic!("{name}: {other:?}"),
            }
            close(&engine);
            assert_eq!(fingerprint(&copy), before, "{name}");
            fs::remove_dir_all(copy).unwrap();
        }
    });
}

#[test]
fn a_second_open_changes_nothing_and_succeeds_once_the_holder_is_killed() {
    fn assert_refused_without_a_trace(site: &Site) {
        let before = fingerprint(&site.dir);
        let error = Engine::open(&site.dir, site.config()).unwrap_err();
        assert!(matches!(error, Error::Locked { .. }), "{error}");
        assert_eq!(fingerprint(&site.dir), before);
    }
    let parent = |site: &Site| {
        five_segments(site);
        let mut holder = Child::start(site);
        assert_eq!(holder.next_message().as_deref(), Some("holding"));
        assert_refused_without_a_trace(site);
        holder.kill();
        let (engine, partition) = site.reopen_log();
        assert_eq!(cuts(&engine).len(), 1);
        assert_intact(&partition, END, "after the kill");
    };
    let holder = |site: &Site| {
        let _engine = site.open();
        // Things that an open would put right, if it got that far.
        write_at(&log_file(site, 40), 7 * BATCH, b"half a batch");
        fs::remove_file(site.dir.join("uringlog.format")).unwrap();
        assert_refused_without_a_trace(site);
        tell_parent("holding");
        stdin().read_to_end(&mut Vec::new()).unwrap();
    };
    with_children(parent, holder);
}
