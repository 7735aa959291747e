//! The note that `write` leaves for `read`. It also marks a directory as the generator's.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use uringlog::Topic;

use super::Recipe;
use crate::failure::refuse;

/// Raised whenever the same recipe would give other bytes.
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Deserialize, Serialize)]
pub struct Manifest {
    format_version: u32,
    #[serde(flatten)]
    pub recipe: Recipe,
    /// How many records each partition holds.
    pub end_offsets: Vec<u64>,
    /// False from the start of a write until its final sync.
    pub complete: bool,
}

impl Manifest {
    pub const FILE_NAME: &str = "loadgen.json";

    pub fn new(recipe: Recipe, partitions: u32) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            recipe,
            end_offsets: vec![0; partitions as usize],
            complete: false,
        }
    }

    pub fn partitions(&self) -> u32 {
        self.end_offsets.len() as u32
    }

    pub fn records(&self) -> u64 {
        self.end_offsets.iter().sum()
    }

    /// The manifest of a finished write, or `None` if `dir` has no manifest.
    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(Self::FILE_NAME);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let parsed = serde_json::from_slice::<Self>(&bytes).ok();
        let Some(manifest) = parsed.filter(Self::is_usable) else {
            refuse!("{} is not a manifest that this version can use", path.display());
        };
        if !manifest.complete {
            refuse!("the last write to {} is still running or did not finish", dir.display());
        }
        Ok(Some(manifest))
    }

    fn is_usable(&self) -> bool {
        self.format_version == FORMAT_VERSION
            && !self.end_offsets.is_empty()
            && i32::try_from(self.recipe.record_size).is_ok()
    }

    /// Fails if there is a manifest already, so that two runs cannot claim one directory.
    pub fn create(&self, dir: &Path) -> Result<()> {
        let path = dir.join(Self::FILE_NAME);
        let mut file =
            File::create_new(&path).with_context(|| format!("cannot create {}", path.display()))?;
        self.write_to(&mut file, &path)
    }

    pub fn replace(&self, dir: &Path) -> Result<()> {
        let path = dir.join(Self::FILE_NAME);
        let failed = || format!("cannot replace {}", path.display());
        let mut draft = tempfile::NamedTempFile::new_in(dir).with_context(failed)?;
        let permissions = fs::metadata(&path).with_context(failed)?.permissions();
        draft.as_file().set_permissions(permissions).with_context(failed)?;
        self.write_to(draft.as_file_mut(), &path)?;
        draft.persist(&path).with_context(failed)?;
        Ok(())
    }

    fn write_to(&self, file: &mut File, path: &Path) -> Result<()> {
        let text = serde_json::to_string(self)? + "\n";
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Fails unless every partition of `topic` holds just the offsets that were written.
    pub fn check_offsets(&self, topic: &Topic) -> Result<()> {
        for (index, &end) in (0..).zip(&self.end_offsets) {
            let found = topic.partition(index)?.offsets()?;
            ensure!(
                found == (0..end),
                "mismatch in partition {index}: it holds offsets {found:?}, but 0..{end} were written"
            );
        }
        Ok(())
    }
}
