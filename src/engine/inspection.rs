//! Checking and mending a whole data directory.

use std::path::Path;

use super::directory::{self, StoredTopic};
use super::startup::Launch;
use super::{Engine, EngineConfig, Wait};
use crate::error::Result;
use crate::format::names;
use crate::io::Disk;
use crate::partition::{self, Finding, Inspection, LogSettings, RecoveryEvent};

/// Reads every batch, index and offset sequence in a data directory, and says what is wrong. It
/// blocks until done.
///
/// It changes no byte and takes no lock, so it works beside a running writer and on a read-only
/// copy. It runs on shards, as `config` describes.
///
/// # Errors
/// Damage is not an error: see [`Inspection::is_sound`]. The call fails only if the directory
/// cannot be listed, is from a newer release, or `config` is impossible on this host.
pub fn verify(dir: impl AsRef<Path>, config: EngineConfig) -> Result<Inspection> {
    let launch = Launch::on_threads(dir.as_ref(), &config)?;
    launch.verify().wait()
}

/// Mends what [`verify`] would find, as each [`Finding`] describes, and returns those findings. It
/// blocks until done, and leaves the directory cleanly closed.
///
/// **Damaged records are given up.** Their bytes go to the files in [`Inspection::kept`], and reads
/// skip their offsets from then on. Restore from a copy first if there is one. It needs room for a
/// second copy of one segment, and can be run again if it is interrupted.
///
/// # Errors
/// As for [`Engine::open`] and [`Engine::close`], but it does not create `dir`. A partition that it
/// cannot mend is a [`Finding::Incomplete`], and does not stop the others.
pub fn repair(dir: impl AsRef<Path>, config: EngineConfig) -> Result<Inspection> {
    Launch::on_threads(dir.as_ref(), &config)?.repair().wait()
}

impl Launch {
    pub(crate) async fn verify(&self) -> Result<Inspection> {
        let dir = self.dir.clone();
        self.remotes[0].run(async move |disk| inspect(&disk, &dir, partition::verify).await).await
    }

    pub(crate) async fn repair(self) -> Result<Inspection> {
        let dir = self.dir.clone();
        self.remotes[0].run(async move |disk| disk.stat(&dir).await).await?;
        self.claim().await?;
        let dir = self.dir.clone();
        let mend = async move |disk| {
            let mut report = inspect(&disk, &dir, partition::repair).await?;
            set_bad_settings_aside(&disk, &dir, &mut report).await.map(|()| report)
        };
        let mut report = self.remotes[0].run(mend).await?;

        // Opening and closing rebuilds the indexes.
        let engine: Engine = self.open_topics().await?;
        let closed = engine.close().await;
        let is_listed = |report: &Inspection, dir: &Path| {
            report
                .findings
                .iter()
                .any(|finding| matches!(finding, Finding::Incomplete { path, .. } if path == dir))
        };
        for event in &engine.report().recovery {
            if let RecoveryEvent::PartitionImpaired { path, cause } = event
                && !is_listed(&report, path)
            {
                report
                    .findings
                    .push(Finding::Incomplete { path: path.clone(), cause: cause.clone() });
            }
        }
        // A partition that is listed as unfinished may also fail to close, for the same reason.
        let is_complete =
            !report.findings.iter().any(|finding| matches!(finding, Finding::Incomplete { .. }));
        if is_complete {
            closed?;
        }
        Ok(report)
    }
}

async fn inspect(
    disk: &Disk,
    dir: &Path,
    each_partition: impl AsyncFn(&Disk, &Path, &LogSettings, &mut Inspection),
) -> Result<Inspection> {
    directory::has_format_file(disk, dir).await?;
    let (mut report, mut events) = (Inspection::new(), Vec::new());
    let (topics, _) = directory::find_topics(disk, dir, &mut events).await?;
    report.note_events(events);
    for (name, StoredTopic { partitions, config }) in topics {
        for number in partitions.into_keys() {
            each_partition(
                disk,
                &names::partition_dir(dir, &name, number),
                &config.log,
                &mut report,
            )
            .await;
        }
    }
    Ok(report)
}

async fn set_bad_settings_aside(disk: &Disk, dir: &Path, report: &mut Inspection) -> Result<()> {
    for finding in &report.findings {
        if let Finding::BadMetadata { path } = finding
            && path.parent() == Some(dir)
        {
            let kept_in = disk.unused_name(|copy| names::cut_settings(path, copy)).await?;
            disk.rename(path, &kept_in).await?;
            report.kept.push(kept_in);
        }
    }
    disk.sync_dir(dir).await
}
