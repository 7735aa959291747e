//! Chooses and guards the data directory. Only what this run made is ever removed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::{Manifest, TOPIC};
use crate::failure::refuse;
use crate::host;

/// What opening an engine leaves in its directory.
const ENGINE_FILES: [&str; 4] =
    ["uringlog.format", "uringlog.reserve", "uringlog.maintained", ".lock"];
/// A run that was killed leaves this directory.
const JOURNAL_DIR: &str = "uringlog.journal";
/// Where the engine keeps the commits of `mixed --consumers`.
const OFFSETS_TOPIC: &str = "__uringlog_offsets";

pub struct DataDir {
    path: PathBuf,
    /// What the directory holds now; `None` while it is empty.
    pub manifest: Option<Manifest>,
    /// Removes the directory when dropped.
    scratch: Option<TempDir>,
    created: bool,
    claimed: bool,
}

impl DataDir {
    /// A directory to write in: `requested` if it is new, empty or ours, else a scratch one.
    pub fn for_writing(requested: Option<&Path>) -> Result<Self> {
        let Some(path) = requested else {
            let scratch = make_scratch()?;
            let mut dir = Self::inspect(scratch.path())?;
            dir.scratch = Some(scratch);
            return Ok(dir);
        };
        let created = !path.exists();
        if created && let Err(error) = fs::create_dir_all(path) {
            refuse!("cannot create {}: {error}", path.display());
        }
        Ok(Self { created, ..Self::inspect(path)? })
    }

    pub fn for_reading(requested: Option<&Path>) -> Result<Self> {
        match requested {
            None => refuse!("`read` needs --dir, a directory left by `write`"),
            Some(path) if path.join(Manifest::FILE_NAME).exists() => Self::inspect(path),
            Some(path) => refuse!(
                "{0} was not left by `write`; run `uringlog-loadgen write --dir {0}` first",
                path.display()
            ),
        }
    }

    fn inspect(path: &Path) -> Result<Self> {
        let entries = match fs::read_dir(path) {
            Ok(entries) => entries,
            Err(error) => refuse!("cannot use {} as a directory: {error}", path.display()),
        };
        let manifest = Manifest::load(path)?;
        for entry in entries {
            let entry = entry.with_context(|| format!("cannot list {}", path.display()))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            // Opening the engine recovers every partition it finds, but leaves stray files alone.
            let harmless = manifest.as_ref().is_some_and(|manifest| {
                !entry.path().is_dir()
                    || name == JOURNAL_DIR
                    || name == format!("{OFFSETS_TOPIC}-0")
                    || is_partition(&name, manifest.partitions())
            });
            if !harmless && name != "lost+found" {
                refuse!(
                    "{} holds data that uringlog-loadgen did not make ({name}); \
                     give --dir a new or empty directory",
                    path.display()
                );
            }
        }
        Ok(Self {
            path: path.canonicalize()?,
            manifest,
            scratch: None,
            created: false,
            claimed: false,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_scratch(&self) -> bool {
        self.scratch.is_some()
    }

    /// Whether all that the directory holds is this run's.
    pub fn is_claimed(&self) -> bool {
        self.claimed
    }

    /// Writes the manifest. The first one claims the directory.
    pub fn save(&mut self, manifest: &Manifest) -> Result<()> {
        if self.manifest.is_some() {
            manifest.replace(&self.path)?;
        } else {
            manifest.create(&self.path)?;
            self.claimed = true;
        }
        self.manifest = Some(manifest.clone());
        Ok(())
    }

    /// Removes a scratch directory and makes another, so that a round starts as the first did.
    pub fn replace_scratch(&mut self) -> Result<()> {
        std::mem::replace(self, Self::for_writing(None)?).close()?;
        self.settle()
    }

    /// Waits for the writes that removing files has caused, which would fall in the next measurement.
    pub fn settle(&self) -> Result<()> {
        let synced = fs::File::open(&self.path).and_then(|dir| Ok(rustix::fs::syncfs(dir)?));
        synced.with_context(|| format!("cannot sync {}", self.path.display()))
    }

    /// Ends a run, reporting a scratch directory that would not go.
    pub fn close(self) -> Result<()> {
        let removed = self.scratch.map_or(Ok(()), TempDir::close);
        removed.with_context(|| format!("cannot remove {}", self.path.display()))
    }

    /// Ends a run that never got going. A directory it claimed is put back as it was, so that the
    /// corrected command can use it.
    pub fn abandon(self) {
        if let Some(manifest) = self.manifest.as_ref().filter(|_| self.claimed) {
            for index in 0..manifest.partitions() {
                let _ = fs::remove_dir_all(self.path.join(format!("{TOPIC}-{index}")));
            }
            let _ = fs::remove_dir_all(self.path.join(format!("{OFFSETS_TOPIC}-0")));
            let [topic, offsets] = [TOPIC, OFFSETS_TOPIC].map(|name| format!("{name}.topic"));
            for name in ENGINE_FILES.into_iter().chain([&*topic, &*offsets, Manifest::FILE_NAME]) {
                let _ = fs::remove_file(self.path.join(name));
            }
        }
        if self.created {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

fn is_partition(name: &str, partitions: u32) -> bool {
    name.rsplit_once('-').is_some_and(|(topic, index)| {
        topic == TOPIC && index.parse().is_ok_and(|index: u32| index < partitions)
    })
}

/// `/tmp` is often a tmpfs, where a sync does nothing, so places on a disk are tried first.
fn make_scratch() -> Result<TempDir> {
    let mut parents = [std::env::temp_dir(), "/var/tmp".into(), ".".into()];
    parents.sort_by_key(|parent| host::is_in_memory(parent));
    for parent in &parents {
        if let Ok(scratch) = TempDir::with_prefix_in("uringlog-loadgen-", parent) {
            return Ok(scratch);
        }
    }
    bail!("cannot make a scratch directory in any of {parents:?}; give --dir")
}
