//! Files and directories that keep what was written apart from what is durable.

use std::collections::BTreeMap;
use std::sync::Weak;

use fastrand::Rng;

pub const SECTOR: usize = 512;

pub type InodeId = usize;

/// The state that calls see, the state on the disk, and the numbered changes between the two.
pub struct Journal<State, Change> {
    pub cached: State,
    durable: State,
    unsynced: Vec<(u64, Change)>,
}

pub trait Apply<State> {
    fn apply(&self, state: &mut State);

    /// As much of it as happens to reach the disk, when each part does with this chance.
    fn apply_by_chance(&self, state: &mut State, chance: f64, rng: &mut Rng) {
        if rng.f64() < chance {
            self.apply(state);
        }
    }
}

impl<State: Clone + Default, Change: Apply<State>> Journal<State, Change> {
    pub fn new() -> Self {
        Self { cached: State::default(), durable: State::default(), unsynced: Vec::new() }
    }

    pub fn change(&mut self, number: u64, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push((number, change));
    }

    /// Leaves every other unsynced change at risk.
    pub fn make_last_change_durable(&mut self) {
        self.unsynced.pop().iter().for_each(|(_, change)| change.apply(&mut self.durable));
    }

    fn take_before(&mut self, number: u64) -> Vec<(u64, Change)> {
        self.unsynced.drain(..self.unsynced.partition_point(|(made, _)| *made < number)).collect()
    }

    pub fn sync_before(&mut self, number: u64) {
        self.take_before(number).iter().for_each(|(_, change)| change.apply(&mut self.durable));
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        let chance = [0.0, 0.3, 0.7, 0.95, 1.0][rng.usize(..5)];
        for (_, change) in self.unsynced.drain(..) {
            change.apply_by_chance(&mut self.durable, chance, rng);
        }
        self.cached.clone_from(&self.durable);
    }
}

pub enum FileChange {
    Write { position: usize, bytes: Vec<u8> },
    SetLen(usize),
}

impl FileChange {
    fn grow(file: &mut Vec<u8>, len: usize) {
        resize(file, file.len().max(len));
    }

    /// The write's bytes, cut at sector boundaries.
    pub fn sectors(position: usize, bytes: &[u8]) -> impl Iterator<Item = Self> {
        let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - position % SECTOR));
        [first].into_iter().chain(rest.chunks(SECTOR)).scan(position, |next, piece| {
            let position = std::mem::replace(next, *next + piece.len());
            Some(Self::Write { position, bytes: piece.to_vec() })
        })
    }
}

impl Apply<Vec<u8>> for FileChange {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { position, bytes } => {
                Self::grow(file, position + bytes.len());
                file[*position..][..bytes.len()].copy_from_slice(bytes);
            }
            Self::SetLen(len) => resize(file, *len),
        }
    }

    fn apply_by_chance(&self, file: &mut Vec<u8>, chance: f64, rng: &mut Rng) {
        match self {
            Self::Write { position, bytes } => {
                // The new size can reach the disk without the data.
                if rng.f64() < chance {
                    Self::grow(file, position + bytes.len());
                }
                Self::sectors(*position, bytes)
                    .filter(|_| rng.f64() < chance)
                    .for_each(|sector| sector.apply(file));
            }
            Self::SetLen(_) if rng.f64() < chance => self.apply(file),
            Self::SetLen(_) => {}
        }
    }
}

pub struct SimFile {
    pub bytes: Journal<Vec<u8>, FileChange>,
    pub modified: i64,
    /// How far writes, as opposed to reservations, have reached.
    pub written_len: usize,
    /// The length of each mapping.
    pub mappings: Vec<Weak<usize>>,
}

impl SimFile {
    /// Whether a durable write up to `end` would have only its own bytes to store.
    pub fn is_overwritten_by(&self, end: usize) -> bool {
        end <= self.written_len && end <= self.bytes.durable.len()
    }
    /// As Linux does: the pages stay cached and count as clean, so no later sync writes them.
    pub fn fail_sync_before(&mut self, number: u64, rng: &mut Rng) {
        for (_, change) in self.bytes.take_before(number) {
            let chance = if matches!(change, FileChange::SetLen(_)) { 1.0 } else { 0.5 };
            change.apply_by_chance(&mut self.bytes.durable, chance, rng);
        }
    }

    pub fn is_mapped(&self) -> bool {
        self.mappings.iter().any(|it| it.strong_count() > 0)
    }

    /// The contents without the clean pages, which exposes whatever a failed sync lost.
    pub fn uncached(&self) -> Vec<u8> {
        let mut bytes = self.bytes.durable.clone();
        self.bytes.unsynced.iter().for_each(|(_, change)| change.apply(&mut bytes));
        resize(&mut bytes, self.bytes.cached.len());
        bytes
    }

    /// Linux keeps the pages that are mapped, and reports success. Here a mapping keeps the whole file.
    pub fn evict(&mut self) {
        if !self.is_mapped() {
            self.bytes.cached = self.uncached();
        }
    }
}

pub type Entries = BTreeMap<String, InodeId>;

/// With both parts, it is a rename, and atomic.
pub struct DirChange {
    pub unlink: Option<String>,
    pub link: Option<(String, InodeId)>,
}

impl Apply<Entries> for DirChange {
    fn apply(&self, entries: &mut Entries) {
        self.unlink.as_ref().map(|name| entries.remove(name));
        entries.extend(self.link.clone());
    }
}

pub enum Inode {
    File(SimFile),
    Dir(Journal<Entries, DirChange>),
}

/// `Vec::resize` goes byte by byte where it comes from an unoptimised dependency.
fn resize(bytes: &mut Vec<u8>, len: usize) {
    static ZEROS: [u8; 4096] = [0; _];
    bytes.truncate(len);
    bytes.reserve(len - bytes.len());
    while bytes.len() < len {
        bytes.extend_from_slice(&ZEROS[..ZEROS.len().min(len - bytes.len())]);
    }
}
