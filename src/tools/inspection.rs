//! Runs `verify` or `repair` over every partition of a data directory.

use std::path::{Path, PathBuf};

use super::findings::{Finding, Inspection};
use super::repair::repair_partition;
use super::survey::verify_partition;
use crate::error::Result;
use crate::format::loss::Loss;
use crate::format::names::{self, LOSS_FILE, OFFSETS_TOPIC};
use crate::io::{Disk, FormatFile};
use crate::journal::{JournalDir, JournalView, replay};
use crate::partition::events::RecoveryEvent;
use crate::partition::settings::LogSettings;
use crate::runtime::Launch;
use crate::topics::{BackupPlan, DataDir, FoundTopics, find_topics};

pub(crate) async fn verify(launch: Launch) -> Result<Inspection> {
    let read = launch.on_control_shard(async |disk, dir| {
        let has_commits = disk.stat(&names::partition_dir(dir, OFFSETS_TOPIC, 0)).await.is_ok();
        let (mut report, topics) = find(disk, dir).await?;
        let (journal, damage) = JournalView::load(&disk.salvaging(), dir).await?;
        report.note_events(
            damage.into_iter().map(|it| RecoveryEvent::journal_damaged((it, None))).collect(),
        );
        disk.set_overlay(&journal.overlay);
        for (path, settings) in partitions(dir, &topics) {
            verify_partition(disk, &path, settings, &journal, &mut report).await;
        }
        Ok((report, has_commits))
    });
    let (mut report, has_commits) = read.await?;
    if has_commits {
        let runtime = launch.open_read_only().await?;
        runtime.core.close().await?;
        report.note_stale_commits(&runtime.report.recovery);
    }
    Ok(report)
}

pub(crate) async fn repair(launch: Launch) -> Result<Inspection> {
    // Claiming would create a directory that is not there.
    launch.on_control_shard(async |disk, dir| disk.stat(dir).await).await?;
    launch.claim().await?;
    let mended = launch.on_control_shard(async |disk, dir| {
        let (mut report, topics) = find(disk, dir).await?;
        let journal_dir =
            JournalDir::new(dir, &DataDir::establish(disk, dir.into(), &topics).await?.format);
        let mut replayed =
            replay(disk, &journal_dir, |name| topics.has_partition(name), true).await?;
        report.note_events(RecoveryEvent::of_replay(&replayed));
        for (path, settings) in partitions(dir, &topics) {
            match replayed.failures.remove(&path) {
                Some(cause) => report.findings.push(Finding::Incomplete { path, cause }),
                None => repair_partition(disk, &path, settings, &mut report).await,
            }
        }
        set_bad_settings_aside(disk, dir, &mut report).await.map(|()| report)
    });
    let mut report = mended.await?;

    // Opening and closing rebuilds the indexes, and raises the epochs if the journal lost records.
    let runtime = launch.open_topics().await?;
    let closed = runtime.core.close().await;
    for event in &runtime.report.recovery {
        if let RecoveryEvent::PartitionImpaired { path, cause } = event
            && !incomplete(&report).any(|listed| listed == path)
        {
            report.findings.push(Finding::Incomplete { path: path.clone(), cause: cause.clone() });
        }
    }
    report.note_stale_commits(&runtime.report.recovery);
    // A partition that is listed as incomplete may also fail to close, for the same reason.
    if incomplete(&report).next().is_none() {
        closed?;
    }
    Ok(report)
}

/// The partitions on which the work could not be finished.
fn incomplete(report: &Inspection) -> impl Iterator<Item = &Path> {
    report.findings.iter().filter_map(|finding| match finding {
        Finding::Incomplete { path, .. } => Some(path.as_path()),
        _ => None,
    })
}

/// The topics, and a report of what was wrong with the files beside the partitions.
async fn find(disk: &Disk, dir: &Path) -> Result<(Inspection, FoundTopics)> {
    FormatFile::read(disk, dir).await?;
    BackupPlan::check_finished(disk, dir).await?;
    let (mut report, mut events) = (Inspection::new(), Vec::new());
    let topics = find_topics(disk, dir, &mut events).await?;
    report.note_events(events);
    if Loss::is_damaged(disk, dir).await? {
        report.findings.push(Finding::BadMetadata { path: dir.join(LOSS_FILE) });
    }
    Ok((report, topics))
}

fn partitions<'a>(dir: &Path, topics: &'a FoundTopics) -> Vec<(PathBuf, &'a LogSettings)> {
    let of_topic = topics.live.iter().flat_map(|(name, topic)| {
        let path = move |&number| names::partition_dir(dir, name, number);
        topic.partitions.keys().map(move |number| (path(number), &topic.config.log))
    });
    of_topic.collect()
}

async fn set_bad_settings_aside(disk: &Disk, dir: &Path, report: &mut Inspection) -> Result<()> {
    for finding in &report.findings {
        if let Finding::BadMetadata { path } = finding
            && path.parent() == Some(dir)
            && !path.ends_with(LOSS_FILE)
        {
            let kept_in = disk.unused_name(|copy| names::cut_settings(path, copy)).await?;
            disk.rename(path, &kept_in).await?;
            report.kept.push(kept_in);
        }
    }
    disk.sync_dir(dir).await
}
