//! `uringlog.format`, which gives the newest format version of any file in a data directory, and says
//! whether the directory has a journal.
//!
//! The version rises, durably, before the first file of a newer version is written. So an older
//! release opens the directory for as long as it can read all of it, and otherwise refuses it unchanged.

use std::path::{Path, PathBuf};

use super::Disk;
use crate::error::{Error, Result};
use crate::format::names::FORMAT_FILE;
use crate::format::text_file;
use crate::format::version::{FormatVersion, Unreadable};
use crate::sync::FairMutex;

/// From format 2 on, a file without this line has a journal beside it.
const NO_JOURNAL: (&str, &str) = ("journal", "none");

/// What the file says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DirectoryFormat {
    pub version: FormatVersion,
    pub has_journal: bool,
}

impl DirectoryFormat {
    pub fn encode(self) -> Vec<u8> {
        let says_so = self.version > FormatVersion::V1 && !self.has_journal;
        text_file::encode(self.version, says_so.then(|| (NO_JOURNAL.0, NO_JOURNAL.1.into())))
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let version = text_file::version(bytes)?;
        let has_journal =
            version > FormatVersion::V1 && !text_file::decode(bytes)?.contains(&NO_JOURNAL);
        Ok(Self { version, has_journal })
    }
}

pub(crate) struct FormatFile {
    dir: PathBuf,
    state: FairMutex<State>,
}

#[derive(Default)]
struct State {
    /// What the file is known to hold durably.
    stored: Option<DirectoryFormat>,
    /// The version that the files other than the journal's need.
    needed: Option<FormatVersion>,
    has_journal: bool,
}

impl FormatFile {
    /// `None` if the file is absent or damaged. Fails if a newer release wrote the directory.
    pub async fn read(disk: &Disk, dir: &Path) -> Result<Option<DirectoryFormat>> {
        let path = dir.join(FORMAT_FILE);
        let bytes = disk.read_file(&path, text_file::MAX_LEN).await?;
        match bytes.as_deref().map(DirectoryFormat::decode) {
            Some(Err(Unreadable::NewerVersion(version))) => Err(Error::newer_format(path, version)),
            found => Ok(found.and_then(Result::ok)),
        }
    }

    pub fn new(dir: &Path, stored: Option<DirectoryFormat>) -> Self {
        let has_journal = stored.is_some_and(|it| it.has_journal);
        Self { dir: dir.into(), state: FairMutex::new(State { stored, needed: None, has_journal }) }
    }

    /// Call this before writing anything that needs format `needed`. The first call gives what the
    /// directory's files need already, and may lower the version to that.
    pub async fn require(&self, disk: &Disk, needed: FormatVersion) -> Result<()> {
        self.change(disk, |state| state.needed = state.needed.max(Some(needed))).await
    }

    /// Call this once the journal's directory is durably there, and before it goes.
    pub async fn set_has_journal(&self, disk: &Disk, has_journal: bool) -> Result<()> {
        self.change(disk, |state| state.has_journal = has_journal).await
    }

    async fn change(&self, disk: &Disk, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state.lock().await;
        change(&mut state);
        let least = if state.has_journal { FormatVersion::V2 } else { FormatVersion::V1 };
        let version = state.needed.map_or(least, |needed| needed.max(least));
        let format = DirectoryFormat { version, has_journal: state.has_journal };
        if state.stored != Some(format) {
            // After a failure the file may hold either form, so the next call writes it again.
            state.stored = None;
            disk.replace_file(&self.dir.join(FORMAT_FILE), format.encode()).await?;
            disk.sync_dir(&self.dir).await?;
            state.stored = Some(format);
        }
        Ok(())
    }
}
