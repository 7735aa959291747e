//! A mapped batch stays readable when its segment is truncated, whoever truncates it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use uringlog::{Batch, Mapping, Seek, TopicConfig, Wait};

use crate::rig::mounts::on_file_system;
use crate::support::child::{Child, on_every_setup_in_own_process, with_children};
use crate::support::entry::{Entry, append_each, contents, numbered, reader, replay};
use crate::support::site::{Site, close, on_every_setup};

/// Several pages into the first segment, which is sealed.
const HELD: u64 = 8;

fn entries() -> Vec<Entry> {
    numbered(0..20).into_iter().map(|entry| entry.sized(5000)).collect()
}

/// Leaves a closed log, and gives a batch that is mapped from it.
fn hold_batch(site: &Site) -> Batch {
    let (engine, partition) = site.open_log(TopicConfig::default().segment_bytes(64 << 10));
    append_each(&partition, &entries());
    close(&engine);
    let config = site.config().mapping(Mapping::All);
    let (engine, partition) = site.open_log_with(config, TopicConfig::default());
    let batch = reader(&partition, Seek::Offset(HELD)).next().wait().unwrap().unwrap();
    close(&engine);
    batch
}

fn truncate(site: &Site) {
    let (engine, partition) = site.reopen_log();
    partition.truncate_from(1).wait().unwrap();
    assert_eq!(replay(&partition), entries()[..1]);
    close(&engine);
}

fn first_segment_inode(site: &Site) -> u64 {
    fs::metadata(site.log_dir().join("00000000000000000000.log")).unwrap().ino()
}

fn batch_survives(site: &Site, truncate: impl FnOnce(&Site)) {
    let (batch, inode) = (hold_batch(site), first_segment_inode(site));
    truncate(site);
    assert_ne!(first_segment_inode(site), inode, "the mapped file was shortened in place");
    assert_eq!(contents(&batch), [(HELD, entries()[HELD as usize].clone())]);
}

#[test]
fn a_batch_survives_a_truncation_by_the_next_engine() {
    on_every_setup(|site| batch_survives(site, truncate));
}

#[test]
fn a_batch_survives_a_truncation_by_another_process() {
    let parent = |site: &Site| {
        batch_survives(site, |site| {
            assert_eq!(Child::start(site).next_message().as_deref(), Some("finished"))
        })
    };
    with_children(parent, truncate);
}

#[test]
#[ignore = "needs root"]
fn a_batch_survives_a_truncation_on_an_overlay() {
    on_every_setup(|site| on_file_system(site, "overlay", |site| batch_survives(site, truncate)));
}

/// A copy needs room, which a truncation may be meant to make.
#[test]
fn a_segment_that_is_no_longer_mapped_is_not_copied() {
    // A process of its own, since another test's child would share the mapping until its `exec`.
    on_every_setup_in_own_process(|site| {
        drop(hold_batch(site));
        let (inode, config) = (first_segment_inode(site), site.config().mapping(Mapping::All));
        let (_engine, partition) = site.open_log_with(config, TopicConfig::default());
        partition.truncate_from(1).wait().unwrap();
        assert_eq!(first_segment_inode(site), inode);
    });
}
