//! What a follower adds when its readers may see only acknowledged records.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;

use crate::format::batch::BatchHeader;
use crate::format::extent::LogPoint;
use crate::format::mark::Mark;
use crate::format::names::LOCK_FILE;
use crate::format::publication::PublishedEnd;
use crate::io::{Disk, Role};
use crate::partition::acknowledged::{Subscription, Subscriptions, acknowledged_below};
use crate::partition::log::Log;
use crate::partition::store::{LiveSegment, WriteCache};
use crate::units::Offset;

/// A writer that has records beyond its marks looks for followers ten times a second.
const PUBLICATION_WAIT: Duration = Duration::from_millis(500);
/// Once this much has come with the published ends, the follower looks at the files and frees it.
const MOST_CACHED: u64 = 256 << 10;

pub(super) struct Acknowledged {
    pub all: Arc<Subscriptions>,
    pub ours: Arc<Subscription>,
}

/// What was published before the files were looked at.
pub(super) struct Known(Option<PublishedEnd>);

impl Known {
    /// No record from here on may be shown, even once the writer has gone: its last sync may have failed.
    /// `mark` was read since. A log with no mark is Kafka's, which says nothing of acknowledgements.
    pub fn limit(&self, mark: Option<Mark>) -> Offset {
        let Some(mark) = mark else { return Offset::MAX };
        let published = self.0.as_ref().map(|it| acknowledged_below(it, &mark.identity));
        mark.durable.offset.max(published.unwrap_or_default())
    }
}

impl Acknowledged {
    pub fn of(log: &Log) -> Option<Self> {
        let all = log.store.resources.subscriptions.clone()?;
        Some(Self { ours: all.get(log.name()), all })
    }

    pub fn known(&self) -> Known {
        Known(self.ours.latest())
    }

    /// For when the files go beyond the limit. Says whether a writer has just begun to publish.
    pub async fn await_publication(&self, disk: &Disk, log: &Log) -> bool {
        let seen = self.all.publications.get();
        let lock = log.store.dir.with_file_name(LOCK_FILE);
        if self.all.is_live() || !disk.is_role_taken(&lock, Role::Writing).await.unwrap_or(true) {
            return false;
        }
        let begun = async { drop(self.all.publications.reach(seen + 1).await) };
        or(begun, or(disk.sleep(PUBLICATION_WAIT), log.store.resources.remote.stopping())).await;
        self.all.is_live()
    }

    /// Whether readers have all that has been published.
    pub fn is_caught_up(&self, log: &Log) -> bool {
        let is_shown = |it: PublishedEnd| it.end <= log.end.get() && Some(it.stamp) == log.stamp();
        self.all.is_live() && self.ours.latest().is_some_and(is_shown)
    }

    /// Shows readers the batches that came with the published ends, as far as they follow on from
    /// `live`, with no I/O. Gives the segment's new end.
    pub fn take_batches(&self, log: &Log, live: &LiveSegment) -> LogPoint {
        for published in self.ours.take_with_batches() {
            if append(log, live, &published).is_some() {
                log.end.advance(published.end);
            }
        }
        live.acknowledged().end
    }
}

fn append(log: &Log, live: &LiveSegment, published: &PublishedEnd) -> Option<()> {
    let (mut extent, rule) = (live.acknowledged(), log.store.settings().index_rule());
    let (start, mut rest) = (extent.end, &published.batches[..]);
    let follows_on = Some(published.stamp) == log.stamp()
        && published.segment == start.segment
        && start.offset == log.end.get();
    while follows_on && !rest.is_empty() {
        let fits =
            |it: &BatchHeader| it.base_offset == extent.end.offset && extent.end.can_index(it);
        let batch = BatchHeader::parse(rest).ok().filter(fits)?;
        rest = rest.get(batch.len..)?;
        if let Some(entries) = extent.add(&batch, rule) {
            live.put_entries(&extent, entries).ok()?;
        }
    }
    let mut cache = live.write_cache();
    let cache = cache.get_or_insert_with(|| WriteCache::new(start.position, Vec::new()));
    let is_kept = follows_on
        && extent.end.offset == published.end
        && extent.end.position - cache.start() <= MOST_CACHED
        && cache.try_reserve(published.batches.len(), &log.store.resources.write_cache_budget);
    is_kept.then(|| {
        cache.append(&published.batches);
        live.acknowledge(extent);
    })
}
