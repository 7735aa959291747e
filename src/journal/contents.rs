//! Reads the journal's files, whichever shards wrote them, and sorts their entries by partition.
//!
//! It can keep up with a live writer: a file that has been reused or removed takes its entries with
//! it, since they were first synced in their segments.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::future::join_all;

use crate::error::{Error, Result};
use crate::format::journal::{
    Destination, Entry, FIRST_FRAME, FileHeader, Frame, LARGEST_FILE, LARGEST_FRAME, NoFrame,
    SECTOR_LEN,
};
use crate::format::names::{self, JOURNAL_DIR};
use crate::format::version::Unreadable;
use crate::io::{BLOCK_LEN, Disk, File, OpenMode, if_found};
use crate::units::FilePosition;

const LARGEST_READ: usize = 4 * LARGEST_FRAME;

/// Frames that were durable and cannot be read. A file's last frame is never damage if the disk reads
/// it, since a crash can tear it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Damage {
    pub path: PathBuf,
    pub position: FilePosition,
}

/// Entries of one partition and one file that follow each other in a segment.
#[derive(Clone)]
pub(super) struct Run<Batches = Bytes> {
    pub salt: u64,
    pub destination: Destination,
    pub position: FilePosition,
    pub batches: Batches,
}

/// By the name of the partition's directory.
pub(super) type Runs<Batches> = BTreeMap<String, Vec<Run<Batches>>>;

#[derive(Default)]
pub(super) struct Contents {
    files: BTreeMap<PathBuf, FileProgress>,
    pub runs: Runs<Bytes>,
}

/// How far one use of a file has been read.
#[derive(Clone, Copy)]
struct FileProgress {
    /// `None` if the file's creation is unfinished, or it is damaged.
    header: Option<FileHeader>,
    end: FilePosition,
    previous_end: FilePosition,
    damage: Option<FilePosition>,
}

/// How a file is read.
#[derive(Clone, Copy)]
struct Reading {
    /// Whether to look for frames beyond the first bad one, up to the end of the file.
    passes_damage: bool,
    keeps_entries: bool,
}

const EVERYTHING: Reading = Reading { passes_damage: true, keeps_entries: true };

impl Contents {
    /// Reads every file to its end, past any damage.
    pub async fn load(disk: &Disk, data_dir: &Path) -> Result<(Self, Vec<Damage>)> {
        let mut contents = Self::default();
        contents.read(disk, data_dir, EVERYTHING).await?;
        let mut damage = contents.damage();
        // A live writer fills a file while it is being read, but never leaves the same gap twice.
        if !damage.is_empty() {
            let first = std::mem::take(&mut contents).files;
            contents.read(disk, data_dir, EVERYTHING).await?;
            let header = |files: &BTreeMap<_, FileProgress>, it: &Damage| {
                files.get(&it.path).map(|file| file.header)
            };
            let again = contents.damage();
            damage.retain(|it| {
                again.contains(it) && header(&first, it) == header(&contents.files, it)
            });
        }
        Ok((contents, damage))
    }

    /// The files of a journal that has no writer, and the damage in them.
    pub async fn survey(disk: &Disk, data_dir: &Path) -> Result<(Vec<PathBuf>, Vec<Damage>)> {
        let mut contents = Self::default();
        contents.read(disk, data_dir, Reading { keeps_entries: false, ..EVERYTHING }).await?;
        let damage = contents.damage();
        Ok((contents.files.into_keys().collect(), damage))
    }

    /// A file's entries, and any damage in it. A failing disk may show more than it did to `survey`.
    pub async fn runs_in(disk: &Disk, path: &Path) -> Result<(Runs<Bytes>, Option<Damage>)> {
        let scan = async |file| scan(disk, &file, None, EVERYTHING).await;
        let (progress, runs) = disk.with_file(path, OpenMode::ReadDirect, scan).await?;
        Ok((runs, progress.damage.map(|position| Damage { path: path.into(), position })))
    }

    /// Takes in the frames that have been written since.
    pub async fn refresh(&mut self, disk: &Disk, data_dir: &Path) -> Result<()> {
        self.read(disk, data_dir, Reading { passes_damage: false, ..EVERYTHING }).await
    }

    async fn read(&mut self, disk: &Disk, data_dir: &Path, how: Reading) -> Result<()> {
        let dir = data_dir.join(JOURNAL_DIR);
        let entries = if_found(disk.list(&dir).await)?.unwrap_or_default();
        let ours = entries.iter().filter(|it| !it.is_dir && names::is_journal_file(&it.name));
        let read = async |path: PathBuf| {
            let known = self.files.get(&path).copied();
            let scan = async |file| scan(disk, &file, known, how).await;
            if_found(disk.with_file(&path, OpenMode::ReadDirect, scan).await)
                .map(|it| Some((path, it?)))
        };
        let found = join_all(ours.map(|it| read(dir.join(&it.name)))).await;
        let found = found.into_iter().collect::<Result<Vec<_>>>()?;

        let old_files = std::mem::take(&mut self.files);
        for (path, (progress, runs)) in found.into_iter().flatten() {
            self.files.insert(path, progress);
            for (partition, runs) in runs {
                self.runs.entry(partition).or_default().extend(runs);
            }
        }
        let salts = Vec::from_iter(self.files.values().filter_map(|it| Some(it.header?.salt)));
        if old_files.values().filter_map(|it| it.header).any(|old| !salts.contains(&old.salt)) {
            self.runs.retain(|_, runs| {
                runs.retain(|run| salts.contains(&run.salt));
                !runs.is_empty()
            });
        }
        Ok(())
    }

    fn damage(&self) -> Vec<Damage> {
        let damage_in = |(path, file): (&PathBuf, &FileProgress)| {
            let follows = |other: &&FileProgress| {
                other
                    .header
                    .zip(file.header)
                    .is_some_and(|(it, ours)| it.previous_salt == ours.salt)
            };
            let ends_early =
                self.files.values().filter(follows).any(|it| it.previous_end > file.end);
            let position = file.damage.or(ends_early.then_some(file.end))?;
            Some(Damage { path: path.clone(), position })
        };
        self.files.iter().filter_map(damage_in).collect()
    }
}

/// Reads on from what is `known` of the file.
async fn scan(
    disk: &Disk,
    file: &File,
    known: Option<FileProgress>,
    Reading { passes_damage, keeps_entries }: Reading,
) -> Result<(FileProgress, Runs<Bytes>)> {
    let front = disk.read(file, FilePosition::ZERO..FIRST_FRAME, Vec::new()).await?;
    let header = match FileHeader::decode(&front) {
        Err(Unreadable::NewerVersion(it)) => {
            return Err(Error::newer_format(file.path().into(), it));
        }
        decoded => decoded.ok(),
    };
    let fresh =
        FileProgress { header, end: FIRST_FRAME, previous_end: FilePosition::ZERO, damage: None };
    let (mut progress, mut runs) =
        (known.filter(|it| it.header == header).unwrap_or(fresh), Runs::new());
    let Some(header) = header else {
        let is_damaged = passes_damage && may_have_frames(disk, file).await?;
        return Ok((
            FileProgress { damage: is_damaged.then_some(FilePosition::ZERO), ..fresh },
            Runs::new(),
        ));
    };

    let (mut at, mut window, mut used, mut bad_end) = (progress.end, Vec::new(), 0, None);
    let mut read_len = if passes_damage { LARGEST_READ } else { BLOCK_LEN };
    while at < header.end {
        let step = match Frame::parse(window.get(used..).unwrap_or_default(), header.salt, at) {
            Ok(frame) => {
                progress.damage = progress.damage.or((at > progress.end).then_some(progress.end));
                frame
                    .entries()
                    .filter(|_| keeps_entries)
                    .for_each(|entry| add(&mut runs, header.salt, &entry));
                progress.end = at + frame.padded_len() as u64;
                progress.previous_end = frame.previous_end;
                frame.padded_len()
            }
            Err(NoFrame::Invalid) if passes_damage => SECTOR_LEN,
            Err(NoFrame::Invalid) => break,
            Err(NoFrame::Incomplete) => {
                window.drain(..std::mem::take(&mut used).min(window.len()));
                let from = at + window.len() as u64;
                let range = from..header.end.min(from + read_len as u64);
                window = disk.read_noting_bad_blocks(file, range, window, &mut bad_end).await?;
                if at + window.len() as u64 == from {
                    // The file has been cut short.
                    progress.damage.get_or_insert(progress.end);
                    break;
                }
                read_len = LARGEST_READ.min(8 * read_len);
                0
            }
        };
        (at, used) = (at + step as u64, used + step);
    }
    // A block that the disk cannot read may have held the last frames.
    if bad_end > Some(progress.end) {
        progress.damage.get_or_insert(progress.end);
    }
    let freeze = |Run { salt, destination, position, batches }: Run<Vec<u8>>| Run {
        salt,
        destination,
        position,
        batches: batches.into_boxed_slice().into(),
    };
    let runs = runs.into_iter().map(|(name, runs)| (name, runs.into_iter().map(freeze).collect()));
    Ok((progress, runs.collect()))
}

/// For a file that has no header. One whose creation is unfinished has only zeros where frames go.
async fn may_have_frames(disk: &Disk, file: &File) -> Result<bool> {
    let (mut at, mut bad_end) = (FIRST_FRAME, None);
    loop {
        let range = at..at + LARGEST_READ as u64;
        let bytes = disk.read_noting_bad_blocks(file, range, Vec::new(), &mut bad_end).await?;
        let is_found = bad_end.is_some() || bytes.iter().any(|&byte| byte != 0);
        at += LARGEST_READ as u64;
        if is_found || bytes.len() < LARGEST_READ || at.get() >= LARGEST_FILE {
            return Ok(is_found);
        }
    }
}

fn add(runs: &mut Runs<Vec<u8>>, salt: u64, entry: &Entry<'_>) {
    let &Entry { partition, destination, position, batches } = entry;
    let runs = match runs.get_mut(partition) {
        Some(runs) => runs,
        None => runs.entry(partition.into()).or_default(),
    };
    let is_continued = |last: &&mut Run<Vec<u8>>| {
        last.destination == destination && last.position + last.batches.len() as u64 == position
    };
    match runs.last_mut().filter(is_continued) {
        Some(last) => last.batches.extend_from_slice(batches),
        None => runs.push(Run { salt, destination, position, batches: batches.into() }),
    }
}
