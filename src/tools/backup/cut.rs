//! Fixes an end for every log, such that the logs up to there hold all that has been acknowledged, no
//! commit past an end, and no half of an atomic append.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::kept_changing;
use crate::error::Result;
use crate::format::identity::Stamp;
use crate::format::names::{self, JOURNAL_DIR};
use crate::io::{Disk, if_found};
use crate::partition::log::Log;
use crate::partition::read::refresh_end;
use crate::runtime::{Core, Feed};
use crate::topics::{Catalog, StoredTopic, find_topics};
use crate::units::Offset;

/// A writer that is busy and cannot publish, as on a full disk, is waited for this long.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Cut {
    pub topics: BTreeMap<String, StoredTopic>,
    pub ends: Vec<End>,
}

pub(super) struct End {
    pub log: Arc<Log>,
    pub offset: Offset,
    /// Absent from a log that this release has never written.
    pub stamp: Option<Stamp>,
}

impl End {
    fn of(log: &Arc<Log>) -> Self {
        Self { stamp: log.stamp(), offset: log.end.get(), log: Arc::clone(log) }
    }

    /// Whether the log still has what it had below this end. It has not if a later record may have
    /// made compaction drop an earlier one.
    pub fn holds(&self) -> bool {
        let (mark, offsets) = (self.log.store.mark.get(), self.log.offsets());
        let unchanged = self.stamp.map_or(Offset::MAX, |it| mark.identity.unchanged_below(it));
        let highest = offsets.end.min(unchanged);
        (offsets.start.max(mark.rewritten_below)..=highest).contains(&self.offset)
    }
}

fn topics_in(catalog: &Catalog) -> BTreeMap<String, StoredTopic> {
    let layouts = catalog.all().into_iter().map(|topic| topic.layout.load_full());
    let stored = layouts.map(|layout| {
        let numbers = layout.partitions.iter().map(|partition| partition.number);
        (layout.name.clone(), StoredTopic::holding(layout.config.clone(), numbers))
    });
    stored.collect()
}

impl Cut {
    pub async fn take(disk: &Disk, core: &Core, to: &Path) -> Result<Self> {
        let (catalog, dir) = (&core.topics.catalog, &core.topics.dir);
        loop {
            let logs = catalog.logs_offsets_first();
            let cut = match dir.is_read_only {
                true => Self {
                    ends: ends_of_other_writer(disk, &dir.path, &logs, to).await?,
                    topics: find_topics(disk, &dir.path, &mut Vec::new()).await?.live,
                },
                false => Self {
                    ends: core.between_atomic_appends(|| logs.iter().map(End::of).collect()),
                    topics: topics_in(catalog),
                },
            };
            // A partition that the cut lacks could hold half of an atomic append.
            if cut.has_every_partition() {
                return Ok(cut);
            } else if dir.is_read_only {
                return Err(kept_changing(to, "a topic was created, grown or deleted", true));
            }
        }
    }

    fn has_every_partition(&self) -> bool {
        let is_listed = |end: &End| {
            names::parse_partition_dir(end.log.name()).is_some_and(|(name, number)| {
                self.topics.get(name).is_some_and(|topic| topic.partitions.contains_key(&number))
            })
        };
        self.topics.values().map(|topic| topic.partitions.len()).sum::<usize>() == self.ends.len()
            && self.ends.iter().all(is_listed)
    }
}

/// The ends that the files have. The first log is looked at first, since it may hold the commits.
async fn look(logs: &[Arc<Log>]) -> Result<Vec<End>> {
    let mut ends = Vec::new();
    for logs in <[_; 2]>::from(logs.split_at(logs.len().min(1))) {
        try_join_all(logs.iter().map(|log| refresh_end(log))).await?;
        ends.extend(logs.iter().map(End::of));
    }
    Ok(ends)
}

/// The files' own ends will do if they hold still, or if there is no journal and so no atomic append.
/// Otherwise the writer is busy, and publishes its ends.
async fn ends_of_other_writer(
    disk: &Disk,
    dir: &Path,
    logs: &[Arc<Log>],
    to: &Path,
) -> Result<Vec<End>> {
    let has_journal =
        async || if_found(disk.stat(&dir.join(JOURNAL_DIR)).await).map(|it| it.is_some());
    // The writer publishes nothing for a log that it could not open, which then stays as it is.
    let first_seen = look(logs).await?;
    let (mut feed, mut published) = (Feed::new(disk, dir).await?, BTreeMap::new());
    let (mut frames, give_up_at) = (None, disk.host().now() + PATIENCE);
    let mut before: Option<Vec<End>> = None;
    while disk.host().now() < give_up_at {
        feed.reopen(disk).await?;
        let new = feed.read(disk).await?;
        let count = *frames.insert(frames.map_or(0, |count| count + new.len()));
        published.extend(new.into_iter().flatten().map(|it| (it.partition, (it.stamp, it.end))));

        let had_journal = has_journal().await?;
        let ends = look(logs).await?;
        // The first new frame may have been put together before the backup began.
        if count >= 2 {
            let as_published = |end: End| match published.get(end.log.name()) {
                Some(&(stamp, offset)) => End { stamp: Some(stamp), offset, ..end },
                None => end,
            };
            return Ok(first_seen.into_iter().map(as_published).collect());
        }
        let is_same = |(old, new): (&End, &End)| (old.stamp, old.offset) == (new.stamp, new.offset);
        let is_still = before.is_some_and(|before| before.iter().zip(&ends).all(is_same));
        if is_still || !(had_journal || has_journal().await?) {
            return Ok(ends);
        }
        before = Some(ends);
        disk.sleep(PAUSE).await;
    }
    Err(kept_changing(
        to,
        "the writer, whose disk may be full, did not say what it had acknowledged",
        true,
    ))
}
