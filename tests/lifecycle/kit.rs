//! What these scenarios share.

use std::time::{Duration, SystemTime};

use uringlog::{CleanupPolicy, Commit, EngineConfig, Partition, Seek, TopicConfig, Wait};

use crate::support::entry::{Entry, drain, reader};
use crate::support::site::Site;

/// Ten numbered entries fill a segment, and none expires.
pub fn small() -> TopicConfig {
    TopicConfig::default()
        .segment_bytes(10 * Entry::BATCH_BYTES)
        .index_interval_bytes(250)
        .retention(None)
}

pub fn compacted() -> TopicConfig {
    small().cleanup_policy(CleanupPolicy::Compact)
}

/// Background work runs at once.
pub fn eager(site: &Site) -> EngineConfig {
    let soon = Duration::from_millis(5);
    site.config().background_maintenance(true).retention_check_interval(soon).cleaner_backoff(soon)
}

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

pub fn keyed(number: u64, key: u64) -> Entry {
    Entry { key: Some(key.to_string().into()), ..Entry::numbered(number) }
}

#[track_caller]
pub fn read_all(partition: &Partition) -> Vec<(u64, Entry)> {
    drain(&mut reader(partition, Seek::Earliest))
}

#[track_caller]
pub fn offsets_read(partition: &Partition) -> Vec<u64> {
    read_all(partition).into_iter().map(|(offset, _)| offset).collect()
}

#[track_caller]
pub fn maintain(partition: &Partition) {
    partition.maintain().wait().unwrap();
}

#[track_caller]
pub fn reconfigure(partition: &Partition, change: impl FnOnce(TopicConfig) -> TopicConfig) {
    partition.topic().reconfigure(change(partition.topic().config())).wait().unwrap();
}

#[track_caller]
pub fn assert_sound(site: &Site) {
    let report = uringlog::verify(&site.dir, site.config()).unwrap();
    assert!(report.is_sound(), "{report:?}");
}

/// Asserts that a result is the error that the pattern describes.
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $($pattern:tt)+) => {
        match $result {
            Err(error) => assert!(matches!(&error, $($pattern)+), "{error:?}"),
            Ok(_) => panic!("it did not fail"),
        }
    };
}

pub fn commit_at(partition: &Partition, offset: u64) -> Commit {
    Commit::new(partition.topic().name(), partition.index(), offset)
}
