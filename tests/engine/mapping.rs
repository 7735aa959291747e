//! The mappings and descriptors that the engine holds, as the kernel lists them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use uringlog::{Engine, EngineConfig, Mapping, Partition, Seek, TopicConfig};

use crate::support::disk::segment_file;
use crate::support::entry::{Entry, append_each, fetch, first_offset, numbered};
use crate::support::site::{Site, close, on_every_setup};
use crate::support::waiting::eventually;

/// Ten records to a segment.
fn fill(site: &Site, engine: EngineConfig, records: u64) -> (Engine, Partition) {
    let config = TopicConfig::default().segment_bytes(1000);
    let (engine, partition) = site.open_log_with(engine, config.index_interval_bytes(150));
    append_each(&partition, &numbered(0..records));
    (engine, partition)
}

fn look_up_everything(partition: &Partition) {
    for offset in partition.offsets().unwrap() {
        let entry = Entry::numbered(offset);
        let by_time = first_offset(partition, Seek::Timestamp(entry.timestamp));
        assert_eq!(by_time, Some(offset));
        assert_eq!(fetch(partition, offset), Some(entry));
    }
}

/// The site's mapped files, none of which may be writable.
fn mapped_files(site: &Site) -> BTreeSet<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let ours = maps.lines().filter_map(|line| {
        let (fields, path) = line.split_at(line.find(site.dir.to_str().unwrap())?);
        assert!(fields.contains(" r--"), "{line}");
        Some(PathBuf::from(path))
    });
    ours.collect()
}

fn open_files(site: &Site) -> Vec<PathBuf> {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    // Other tests close their descriptors while this lists them.
    let paths = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    paths.filter(|path| path.starts_with(&site.dir)).collect()
}

fn expect_sealed_files_mapped(site: &Site, engine: EngineConfig, extensions: &[&str]) {
    let (_engine, partition) = fill(site, engine, 25);
    let sealed = |extension| [0, 10].map(|base| segment_file(&site.log_dir(), base, extension));
    let expected: BTreeSet<_> = extensions.iter().copied().flat_map(sealed).collect();
    // Sealing goes on behind the appends, and files are mapped on first use.
    eventually("the sealed files are mapped", || {
        look_up_everything(&partition);
        mapped_files(site).is_superset(&expected)
    });
    assert_eq!(mapped_files(site), expected);
}

#[test]
fn by_default_sealed_indexes_are_mapped_and_nothing_else() {
    on_every_setup(|site| expect_sealed_files_mapped(site, site.config(), &["index", "timeindex"]));
}

#[test]
fn sealed_logs_are_mapped_on_request() {
    on_every_setup(|site| {
        let engine = site.config().mapping(Mapping::All);
        expect_sealed_files_mapped(site, engine, &["index", "timeindex", "log"]);
    });
}

#[test]
fn with_mapping_off_nothing_is_mapped() {
    on_every_setup(|site| {
        close(&fill(site, site.config(), 25).0);
        let (_engine, partition) = fill(site, site.config().mapping(Mapping::Off), 0);
        assert_eq!(partition.offsets().unwrap(), 0..25);
        look_up_everything(&partition);
        assert_eq!(mapped_files(site), BTreeSet::new());
    });
}

#[test]
fn reading_many_segments_keeps_few_of_them_open() {
    const LIMIT: usize = 32;
    on_every_setup(|site| {
        let (_engine, partition) = fill(site, site.config().max_open_files(LIMIT), 400);
        look_up_everything(&partition);
        // A listing is not atomic, so it may catch both an evicted file and its replacement.
        eventually("open files are within the limit", || {
            (1..=LIMIT).contains(&open_files(site).len())
        });
    });
}

#[test]
fn dropping_every_handle_gives_back_every_descriptor_and_mapping() {
    on_every_setup(|site| {
        let (engine, partition) = fill(site, site.config().mapping(Mapping::All), 25);
        look_up_everything(&partition);
        assert!(!open_files(site).is_empty());
        drop((engine, partition));
        assert_eq!(open_files(site), Vec::<PathBuf>::new());
        assert_eq!(mapped_files(site), BTreeSet::new());
    });
}
