//! `uringlog.loss`, which says when the journal was last found to have lost records.
//!
//! Replay removes what shows a loss, and every partition then needs a new epoch. This file is stored
//! first, so that a crash between the two cannot hide the loss.

use std::path::Path;

use crate::error::{Error, Result};
use crate::format::names::LOSS_FILE;
use crate::format::text_file;
use crate::format::version::{FormatVersion, Unreadable};
use crate::io::Disk;

const FOUND: &str = "found";
const EPOCHS_RAISED: &str = "epochs.raised";

#[derive(Clone, Copy)]
pub(crate) struct Loss {
    /// In milliseconds since 1970. It differs for each loss.
    pub found: i64,
    /// Whether every partition has begun an epoch since.
    pub epochs_raised: bool,
}

impl Loss {
    /// A loss that is found now, after the `last`.
    pub(super) fn after(last: Option<Self>, disk: &Disk) -> Self {
        let earliest = last.map_or(i64::MIN, |it| it.found.saturating_add(1));
        Self { found: disk.host().wall_clock().max(earliest), epochs_raised: false }
    }

    /// A damaged file counts as a new loss, since it no longer says which loss it was for.
    pub async fn read(disk: &Disk, data_dir: &Path) -> Result<Option<Self>> {
        let path = data_dir.join(LOSS_FILE);
        let bytes = disk.read_file(&path, text_file::MAX_LEN).await?;
        match bytes.as_deref().map(Self::decode).transpose() {
            Ok(loss) => Ok(loss),
            Err(Unreadable::Damaged) => Ok(Some(Self::after(None, disk))),
            Err(Unreadable::NewerVersion(version)) => Err(Error::newer_format(path, version)),
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let [(FOUND, found), (EPOCHS_RAISED, raised), ..] = text_file::decode(bytes)?[..] else {
            return Err(Unreadable::Damaged);
        };
        let parsed = found.parse().ok().zip(raised.parse().ok());
        parsed
            .map(|(found, epochs_raised)| Self { found, epochs_raised })
            .ok_or(Unreadable::Damaged)
    }

    pub async fn store(self, disk: &Disk, data_dir: &Path) -> Result<()> {
        let lines =
            [(FOUND, self.found.to_string()), (EPOCHS_RAISED, self.epochs_raised.to_string())];
        // Release 1 passes over this file, so it needs no newer version.
        let bytes = text_file::encode(FormatVersion::V1, lines);
        disk.replace_file(&data_dir.join(LOSS_FILE), bytes).await?;
        disk.sync_dir(data_dir).await
    }
}
