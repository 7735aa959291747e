//! Holds committed offsets to the logs that they were made on.
//!
//! A commit counts only for the same topic, and only as far as the log still has the records that it
//! had then. Every reading of a commit applies that rule, so a group misses nothing even while its
//! commit cannot be rewritten.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::offsets::{Change, CommittedOffsets};
use crate::error::Result;
use crate::format::commit::{CommitKey, CommitValue};
use crate::format::identity::{Stamp, TopicId};
use crate::io::Disk;
use crate::partition::events::RecoveryEvent;
use crate::partition::log::Log;
use crate::partition::read::refresh_end;
use crate::partition::store::warn_unless_sync_failed;
use crate::topics::Catalog;
use crate::units::Offset;

fn log_of(catalog: &Catalog, key: &CommitKey) -> Option<Arc<Log>> {
    let layout = catalog.get(&key.topic)?.layout.load_full();
    Some(Arc::clone(&layout.partitions[layout.slot_of(key.partition).ok()?].log))
}

/// Where a group with this commit goes on in `log`.
pub(super) fn valid_offset(commit: &CommitValue, log: &Log) -> Offset {
    // A log that could not be recovered has no known end.
    if !log.health().is_readable() {
        return commit.offset;
    }
    let (identity, offsets) = (log.store.mark.get().identity, log.offsets());
    let unchanged = commit.stamp.map_or(Offset::MAX, |stamp| identity.unchanged_below(stamp));
    commit.offset.min(unchanged.clamp(offsets.start, offsets.end))
}

/// The commit as it would be made today, and no higher than `limit`. Lowering it drops its metadata.
pub(super) fn renewed(commit: &CommitValue, log: &Log, limit: Offset) -> CommitValue {
    let offset = valid_offset(commit, log).min(limit);
    let metadata = if offset == commit.offset { commit.metadata.clone() } else { String::new() };
    let stamp = log.stamp().filter(|_| log.health().is_readable());
    CommitValue { offset, metadata, stamp: stamp.or(commit.stamp) }
}

/// Like `renewed`, but a read-only engine first looks at what the writer has done.
pub(super) async fn current(
    catalog: &Catalog,
    key: &CommitKey,
    commit: &CommitValue,
) -> CommitValue {
    match log_of(catalog, key) {
        Some(log) if refresh_end(&log).await.is_ok() => renewed(commit, &log, Offset::MAX),
        _ => commit.clone(),
    }
}

pub(super) fn lowering(key: &CommitKey, committed: Offset, valid: Offset) -> RecoveryEvent {
    let CommitKey { group, topic, partition } = key.clone();
    let (committed, offset) = (committed.get(), valid.get());
    RecoveryEvent::CommitLowered { group, topic, partition, committed, offset }
}

/// Gives an id to each partition that has none: its topic's, or else the id in its topic's commits,
/// or else a new one.
pub(super) async fn identify_partitions(
    disk: &Disk,
    catalog: &Catalog,
    offsets: Option<&CommittedOffsets<'_>>,
) {
    let commits = offsets.into_iter().flat_map(CommittedOffsets::including_doubtful);
    let committed: HashMap<_, _> =
        commits.filter_map(|(key, value)| Some((&key.topic, value.stamp?.topic_id))).collect();
    let mut unidentified = Vec::new();
    for topic in catalog.all() {
        let layout = topic.layout.load();
        let stored = layout.logs().find_map(|log| log.topic_id());
        let known = stored.or(committed.get(&topic.name).copied());
        let id = known.unwrap_or_else(|| TopicId(disk.host().random()));
        let logs = layout.logs().filter(|log| log.topic_id().is_none());
        unidentified.extend(logs.map(|log| (Arc::clone(log), id)));
    }
    let identify = async |(log, id): (Arc<Log>, _)| {
        log.store.mark.change_identity(|identity| identity.topic_id = Some(id));
        store_identity(disk, &log).await;
    };
    stream::iter(unidentified).for_each_concurrent(Disk::BRIEF_DESCRIPTORS, identify).await;
}

/// If this fails, the partition's writer stores the identity before it appends.
async fn store_identity(disk: &Disk, log: &Log) {
    if log.health().is_writable() {
        let stored = log.store.mark.store_identity(&log.store.health.guard(disk)).await;
        let _fenced_if_failed = warn_unless_sync_failed(stored);
    }
}

/// Begins an epoch at the end of every log. A commit that cannot be read now may lie past that end,
/// and appends would hide that.
pub(super) async fn guard_against_unread_commits(disk: &Disk, catalog: &Catalog) {
    let begin_epoch = async |log: Arc<Log>| {
        let (epochs, end) = (log.store.mark.get().identity.epochs, log.end.get());
        if log.health().is_writable() && (epochs.current == 0 || epochs.start() != end) {
            log.store.mark.change_identity(|identity| identity.epochs.begin(end));
            store_identity(disk, &log).await;
        }
    };
    let logs = catalog.logs_but_offsets();
    stream::iter(logs).for_each_concurrent(Disk::BRIEF_DESCRIPTORS, begin_epoch).await;
}

/// A partition that some commit shows to be an older copy.
struct Restored {
    log: Arc<Log>,
    newest_epoch: u64,
    /// The commits that show it and have no stamp, so that no epoch can lower them.
    unstamped: Vec<CommitKey>,
}

/// Stamps every commit with its partition's identity, and lowers those that have outlived their
/// records. It runs before any append, which would hide that a commit lies past the end.
pub(super) async fn renew_all(
    disk: &Disk,
    catalog: &Catalog,
    offsets: &mut CommittedOffsets<'_>,
    events: &mut Vec<RecoveryEvent>,
) -> Result<()> {
    let (mut changes, mut restored) = (Vec::<Change>::new(), BTreeMap::new());
    let mut absent_topics = HashMap::new();
    for (key, old) in offsets.including_doubtful() {
        let new = match log_of(catalog, key) {
            Some(log) => {
                let new = renewed(old, &log, Offset::MAX);
                if let Some(epoch) = epoch_of_newer_copy(old, &log) {
                    let entry = restored.entry((key.topic.clone(), key.partition));
                    let found =
                        entry.or_insert(Restored { log, newest_epoch: 0, unstamped: Vec::new() });
                    found.newest_epoch = epoch.max(found.newest_epoch);
                    found.unstamped.extend(old.stamp.is_none().then(|| key.clone()));
                }
                new
            }
            // The stamp keeps the commit from counting for a topic that is created under this name.
            None => {
                let entry = absent_topics.entry(&key.topic);
                let topic_id = *entry.or_insert_with(|| TopicId(disk.host().random()));
                let stamp = Stamp { topic_id, epoch: 0, epoch_start: Offset::ZERO };
                CommitValue { stamp: old.stamp.or(Some(stamp)), ..old.clone() }
            }
        };
        if new != *old && offsets.get(key).is_ok() {
            events
                .extend((new.offset != old.offset).then(|| lowering(key, old.offset, new.offset)));
            changes.push((key.clone(), Some(new)));
        }
    }
    let stored = offsets.store(&changes).await;
    for Restored { log, newest_epoch, unstamped } in restored.into_values() {
        let lowered = |key| stored.clone().and(offsets.get(key).map(drop));
        if let Err(cause) = unstamped.iter().try_for_each(lowered) {
            events.push(RecoveryEvent::impaired(&log.store.dir, &log.health().fence(cause)));
        }
        // A commit from a later epoch, if left as it is, must not come to pass for one from ours.
        let is_ahead = newest_epoch > log.store.mark.get().identity.epochs.current;
        let is_left = stored.is_err() || offsets.check_whole().is_err();
        let start = if is_ahead && is_left { Offset::ZERO } else { log.end.get() };
        log.store.mark.change_identity(|it| it.epochs.begin_above(newest_epoch, start));
        store_identity(disk, &log).await;
    }
    stored
}

/// The commit's epoch, if the commit was made on a copy of `log` that had gone further.
fn epoch_of_newer_copy(commit: &CommitValue, log: &Log) -> Option<u64> {
    let identity = log.store.mark.get().identity;
    let is_same_topic = commit.stamp.is_none_or(|it| Some(it.topic_id) == identity.topic_id);
    let epoch = commit.stamp.map_or(0, |stamp| stamp.epoch);
    let unchanged = commit.stamp.map_or(Offset::MAX, |stamp| identity.unchanged_below(stamp));
    let went_further =
        epoch > identity.epochs.current || commit.offset.min(unchanged) > log.end.get();
    (log.health().is_readable() && is_same_topic && went_further).then_some(epoch)
}
