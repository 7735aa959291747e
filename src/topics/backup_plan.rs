//! `uringlog.unfinished`: the steps that turn one backup into the next.
//!
//! A backup first writes all that is new under temporary names, which leaves the last backup whole. It has
//! happened once its plan is durable. Each step can be repeated and needs only this directory, so the next
//! backup, or an engine that opens the directory, finishes the plan. A first backup starts with a plan that
//! cannot be finished, so that half of it never passes for a data directory.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result};
use crate::format::names::{self, UNFINISHED_FILE};
use crate::format::text_file;
use crate::format::version::FormatVersion;
use crate::io::{Disk, OpenMode, if_found};
use crate::units::FilePosition;

const LARGEST_PLAN: usize = 1 << 30;
const NOT_COPIED: &str = "copying";

/// Each path is relative to the backup's directory, and is the subject of no other step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Give the file its temporary file's contents.
    Replace(PathBuf),
    /// Put its temporary file's contents at this position.
    Append(PathBuf, FilePosition),
    Remove(PathBuf),
    RemoveTree(PathBuf),
}

#[derive(Default)]
pub(crate) struct BackupPlan(pub Vec<Step>);

impl Step {
    fn path(&self) -> &Path {
        let (Self::Replace(it) | Self::Append(it, _) | Self::Remove(it) | Self::RemoveTree(it)) =
            self;
        it
    }

    fn encode(&self) -> (&'static str, String) {
        let path = self.path().display();
        match self {
            Self::Replace(_) => ("replace", path.to_string()),
            Self::Append(_, position) => ("append", format!("{position} {path}")),
            Self::Remove(_) => ("remove", path.to_string()),
            Self::RemoveTree(_) => ("remove-tree", path.to_string()),
        }
    }

    fn decode((name, value): (&str, &str)) -> Option<Self> {
        let step = match name {
            "replace" => Self::Replace(value.into()),
            "append" => {
                let (position, path) = value.split_once(' ')?;
                Self::Append(path.into(), FilePosition(position.parse::<u32>().ok()?.into()))
            }
            "remove" => Self::Remove(value.into()),
            "remove-tree" => Self::RemoveTree(value.into()),
            _ => return None,
        };
        let is_inside = step.path().components().all(|it| matches!(it, Component::Normal(_)));
        (is_inside && step.path().file_name().is_some()).then_some(step)
    }

    async fn carry_out(&self, disk: &Disk, dir: &Path) -> Result<()> {
        let path = dir.join(self.path());
        let temporary = names::temporary(&path);
        match self {
            Self::Replace(_) => if_found(disk.rename(&temporary, &path).await).map(drop),
            Self::Remove(_) => disk.remove(&path).await,
            Self::RemoveTree(_) => disk.remove_tree(&path).await,
            Self::Append(_, position) => {
                let Some(info) = if_found(disk.stat(&temporary).await)? else { return Ok(()) };
                let source = disk.open(&temporary, OpenMode::Read).await?;
                let append = async |file| {
                    let end = disk.copy(&source, FilePosition::ZERO..info.end(), &file, *position);
                    disk.truncate(&file, end.await?).await?;
                    disk.sync(&file).await
                };
                disk.with_file(&path, OpenMode::Write { direct: false }, append).await?;
                disk.remove(&temporary).await
            }
        }
    }
}

impl BackupPlan {
    async fn store(disk: &Disk, dir: &Path, lines: Vec<(&str, String)>) -> Result<()> {
        let text = text_file::encode(FormatVersion::V2, lines);
        disk.replace_file(&dir.join(UNFINISHED_FILE), text).await?;
        disk.sync_dir(dir).await
    }

    /// Marks `dir` as holding no backup yet.
    pub async fn begin_first(disk: &Disk, dir: &Path) -> Result<()> {
        Self::store(disk, dir, vec![(NOT_COPIED, "true".into())]).await
    }

    /// Whether `begin_first` has been called, and no backup finished since.
    pub async fn is_first(disk: &Disk, dir: &Path) -> Result<bool> {
        let bytes = disk.read_file(&dir.join(UNFINISHED_FILE), 4096).await?.unwrap_or_default();
        Ok(text_file::decode(&bytes).is_ok_and(|lines| lines == [(NOT_COPIED, "true")]))
    }

    /// Every temporary file that it names must be durable, with its name.
    pub async fn commit(self, disk: &Disk, dir: &Path) -> Result<()> {
        Self::store(disk, dir, self.0.iter().map(Step::encode).collect()).await?;
        self.carry_out(disk, dir).await
    }

    async fn read(disk: &Disk, dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(UNFINISHED_FILE);
        let Some(bytes) = disk.read_file(&path, LARGEST_PLAN).await? else { return Ok(None) };
        let steps = text_file::decode(&bytes).ok();
        let steps = steps.and_then(|lines| lines.into_iter().map(Step::decode).collect());
        let reason = "it holds only part of a backup; run that backup again";
        steps.map(|steps| Some(Self(steps))).ok_or_else(|| Error::backup(dir, reason))
    }

    /// For whoever holds the directory's lock.
    pub async fn finish(disk: &Disk, dir: &Path) -> Result<()> {
        let Some(plan) = Self::read(disk, dir).await? else { return Ok(()) };
        // A killed process may have left the plan's name unsynced.
        disk.sync_dir(dir).await?;
        plan.carry_out(disk, dir).await
    }

    /// For whoever may change nothing.
    pub async fn check_finished(disk: &Disk, dir: &Path) -> Result<()> {
        let reason = "a backup to it is in its last step, or was stopped there; to finish that, run \
                      the backup again or open the directory for writing";
        Self::read(disk, dir).await?.map_or(Ok(()), |_| Err(Error::backup(dir, reason)))
    }

    async fn carry_out(self, disk: &Disk, dir: &Path) -> Result<()> {
        for step in &self.0 {
            step.carry_out(disk, dir).await?;
        }
        for changed in BTreeSet::from_iter(self.0.iter().filter_map(|step| step.path().parent())) {
            disk.sync_dir(&dir.join(changed)).await?;
        }
        disk.remove(&dir.join(UNFINISHED_FILE)).await?;
        disk.sync_dir(dir).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_cannot_name_a_path_outside_the_directory() {
        for path in ["/etc/passwd", "../other", "a/../../b", "", "."] {
            assert_eq!(Step::decode(("remove-tree", path)), None, "{path}");
        }
        let step = Step::Append("orders-0/00000000000000000000.log".into(), FilePosition(7));
        let (name, value) = step.encode();
        assert_eq!(Step::decode((name, &value)), Some(step));
    }
}
