//! The note that `write` leaves for `read`. It also marks a directory as the generator's.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use uringlog::{CleanupPolicy, Topic};

use super::{Deletions, KEY_BYTES, Recipe};
use crate::failure::refuse;

/// Where one partition's writing ended.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct End {
    pub offset: u64,
    /// The sum of the digests of its records.
    pub digest: u64,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Manifest {
    /// 2 if the log has something that a reader of version 1 would take for a mismatch.
    format_version: u32,
    #[serde(flatten)]
    pub recipe: Recipe,
    /// How many records each partition has been given.
    end_offsets: Vec<u64>,
    /// One for each partition, or none if producers have never raced.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    digests: Vec<u64>,
    /// Whether a sweep has deleted the records of its earlier steps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_truncated: bool,
    /// False from the start of a write until its final sync.
    pub complete: bool,
}

impl Manifest {
    pub const FILE_NAME: &str = "loadgen.json";

    pub fn new(recipe: Recipe, partitions: u32) -> Self {
        Self {
            format_version: if recipe.keys.is_some() || recipe.largest_record_size.is_some() {
                2
            } else {
                1
            },
            recipe,
            end_offsets: vec![0; partitions as usize],
            digests: Vec::new(),
            is_truncated: false,
            complete: false,
        }
    }

    pub fn partitions(&self) -> u32 {
        self.end_offsets.len() as u32
    }

    pub fn end(&self, partition: u32) -> End {
        let digest = self.digests.get(partition as usize).copied().unwrap_or(0);
        End { offset: self.end_offsets[partition as usize], digest }
    }

    /// Of the longest keys.
    pub fn key_size(&self) -> usize {
        let carry_numbers = !self.digests.is_empty() && self.recipe.keys.is_none();
        KEY_BYTES * (1 + usize::from(carry_numbers))
    }

    pub fn note_racing(&mut self) {
        self.digests.resize(self.end_offsets.len(), 0);
        self.format_version = 2;
    }

    pub fn note_truncation(&mut self) {
        (self.is_truncated, self.format_version) = (true, 2);
    }

    /// Notes where a write ended. The digests are those of that write's records alone.
    pub fn extend_to(&mut self, ends: &[End]) {
        self.end_offsets = ends.iter().map(|end| end.offset).collect();
        for (digest, end) in self.digests.iter_mut().zip(ends) {
            *digest = digest.wrapping_add(end.digest);
        }
    }

    pub fn deletions(&self, topic: &Topic) -> Deletions {
        let config = topic.config();
        let policy = config.get_cleanup_policy();
        let has_limit = config.get_retention().is_some() || config.get_retention_bytes().is_some();
        // Where producers race, a key recurs at no fixed distance.
        let distance = self.recipe.keys.map(|keys| if self.digests.is_empty() { keys } else { 1 });
        Deletions {
            from_start: self.is_truncated || has_limit && policy != CleanupPolicy::Compact,
            superseded_after: distance.filter(|_| policy != CleanupPolicy::Delete),
        }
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
            refuse!(
                "the last write to {} is still running, or did not finish and the directory has to be removed",
                dir.display()
            );
        }
        Ok(Some(manifest))
    }

    fn is_usable(&self) -> bool {
        let Recipe { record_size, keys, .. } = self.recipe;
        (1..=2).contains(&self.format_version)
            && keys != Some(0)
            && !self.end_offsets.is_empty()
            && (record_size..=i32::MAX as usize).contains(&self.recipe.largest_value())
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

    /// Fails unless every partition of `topic` holds the offsets that were written, and no others.
    pub fn check_offsets(&self, topic: &Topic) -> Result<()> {
        let may_start_late = self.deletions(topic).from_start;
        for (index, &end) in (0..).zip(&self.end_offsets) {
            let found = topic.partition(index)?.offsets()?;
            ensure!(
                found.end == end && (found.start == 0 || may_start_late),
                "mismatch in partition {index}: it holds offsets {found:?}, but 0..{end} were written"
            );
        }
        Ok(())
    }
}
