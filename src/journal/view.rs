//! Shows read-only access the journal's entries as if they were in their segments.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::contents::{Contents, Damage};
use super::directory::find_loss;
use super::selection::{read_mark, select};
use crate::error::Result;
use crate::format::mark::Mark;
use crate::io::{Disk, Overlay, if_found};
use crate::sync::FairMutex;

pub(crate) struct JournalView {
    data_dir: PathBuf,
    /// Every shard that reads the segments must have been given it.
    pub overlay: Arc<Overlay>,
    refreshes_begun: AtomicU64,
    /// With the number of the last refresh that succeeded.
    contents: FairMutex<(Contents, u64)>,
}

impl JournalView {
    pub async fn load(disk: &Disk, data_dir: &Path) -> Result<(Self, Vec<Damage>)> {
        let (contents, mut damage) = Contents::load(disk, data_dir).await?;
        damage.extend(find_loss(disk, data_dir).await?);
        let view = Self {
            data_dir: data_dir.into(),
            overlay: Arc::default(),
            refreshes_begun: AtomicU64::new(0),
            contents: FairMutex::new((contents, 0)),
        };
        Ok((view, damage))
    }

    /// Has reads of the partition in `dir` find all that was acknowledged before this call. Gives the
    /// mark that the entries were held to. They do not count under a mark of another epoch.
    pub async fn update(&self, disk: &Disk, dir: &Path) -> Result<Option<Mark>> {
        let name = dir.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let begun_before = self.refreshes_begun.load(Ordering::Acquire);
        let runs = {
            let (contents, refresh) = &mut *self.contents.lock().await;
            // Partitions that ask together share a refresh.
            if *refresh <= begun_before {
                let number = self.refreshes_begun.fetch_add(1, Ordering::AcqRel) + 1;
                contents.refresh(disk, &self.data_dir).await?;
                *refresh = number;
            }
            contents.runs.get(name).cloned().unwrap_or_default()
        };
        let mark = read_mark(disk, dir).await?;
        self.overlay.set(dir, if_found(select(disk, dir, mark.as_ref(), &runs).await)?.flatten());
        if let Some(mark) = mark.filter(|mark| runs.iter().any(|run| run.is_behind(mark)))
            && let Some(runs) = self.contents.lock().await.0.runs.get_mut(name)
        {
            runs.retain(|run| !run.is_behind(&mark));
        }
        Ok(mark)
    }
}
