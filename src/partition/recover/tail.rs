//! Checks the batches above the durable point, where a crash may have torn a write.

use std::path::Path;

use crate::error::Result;
use crate::format::extent::LogPoint;
use crate::format::names::SegmentFile;
use crate::io::{Advice, Disk, OpenMode};
use crate::partition::edit::trim::{Excess, Trim};
use crate::partition::store::{Bounds, FileWindow, GapRule, HeaderWalk};
use crate::units::{FilePosition, Offset};

#[derive(Clone, Copy)]
pub(super) struct TailRules {
    pub gaps: GapRule,
    /// Whether what is accepted is made durable.
    pub syncs: bool,
    /// Whether the log goes on past a bad batch that good batches follow.
    pub passes_damage: bool,
}

#[derive(Default)]
pub(super) struct Tail {
    /// The end of each checked segment that stays in the log.
    pub ends: Vec<LogPoint>,
    /// All that follows the first torn write.
    pub trim: Trim,
}

/// Follows the log from `durable`, through the segments at `bases`, to its first torn write.
pub(super) async fn check_tail(
    disk: &Disk,
    dir: &Path,
    durable: LogPoint,
    bases: &[Offset],
    rules: TailRules,
) -> Result<Tail> {
    let mut tail = Tail::default();
    for &segment in bases {
        // Reads bypass the cache, since eviction spares mapped pages and read-only access cannot evict.
        // Preallocated zeros would also stop counting as a hole once they were cached.
        let file = disk.open(&SegmentFile::Log.path(dir, segment), OpenMode::ReadDirect).await?;
        let file_end = disk.stat(file.path()).await?.end();
        let is_whole = tail.trim.remove.is_empty()
            && tail.trim.shorten.iter().all(|excess| excess.torn.is_empty());
        let gaps = if is_whole { rules.gaps } else { GapRule::NO_GAPS };
        let start = match tail.ends.last() {
            None => durable,
            Some(previous) if gaps.allows(previous.offset, segment) => LogPoint::start_of(segment),
            // The segment does not start where the log so far ends, so all of it goes.
            Some(_) => {
                let mut bytes = FileWindow::new(disk, &file, file_end);
                let torn = FilePosition::ZERO..bytes.end_of_data(FilePosition::ZERO).await?;
                tail.trim.remove.push(Excess { segment, torn });
                continue;
            }
        };

        // After a failed sync, the page cache can hold bytes that the kernel will never write. So
        // only what is read back from the disk counts.
        if rules.syncs {
            disk.sync(&file).await?;
            if file_end > start.position {
                disk.advise(&file, Advice::Evict).await?;
            }
        }

        let bounds = Bounds::of_file(segment, file_end, rules.gaps);
        let mut walk = HeaderWalk::new(disk, &file, start, bounds);
        if rules.passes_damage {
            walk.at = walk.end_of_last_batch().await?;
        }
        while walk.next_intact().await?.is_ok() {}
        let end = walk.at;
        if end.position < file_end {
            let torn = end.position..walk.file.end_of_data(end.position).await?;
            tail.trim.shorten.push(Excess { segment, torn });
        }
        tail.ends.push(end);
    }
    Ok(tail)
}
