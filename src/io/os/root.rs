//! Resolves paths under the data directory through a handle on it, so that an engine keeps to the
//! directory that it found first, whatever comes to stand at its path.
//!
//! There can be more partitions than descriptors, so a writer knows each subdirectory by its
//! identity instead. Every operation opens the subdirectory, checks that identity, and works through
//! that descriptor. An operation that changes anything also checks the subdirectory's watched file.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rustix::fs::{self, CWD, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::file_system::FileSystem;
use super::identity::Identity;
use crate::io::DISPLACED;
use crate::sync::unpoisoned;

/// Shared by an engine's drivers, and closed with the last of them.
pub(crate) struct Root {
    path: PathBuf,
    /// Opened by the first operation that finds the directory.
    handle: OnceLock<OwnedFd>,
    /// The lock file, once it is held. Only a writer knows its subdirectories, since a reader must
    /// follow one that a writer makes anew.
    lock: OnceLock<Known>,
    subdirectories: Mutex<HashMap<Box<OsStr>, Subdirectory>>,
}

#[derive(Clone)]
struct Subdirectory {
    identity: Option<Identity>,
    watched: Option<Arc<Known>>,
}

struct Known {
    name: Box<Path>,
    /// `None` where the file system keeps no identities. Then only a removal is noticed.
    identity: Option<Identity>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Read,
    Change,
    /// To remove or replace the name. What is known of it is forgotten.
    Unname,
}

/// A path, as the `*at` system calls take it.
pub(super) struct Place<'a> {
    base: BorrowedFd<'a>,
    subdirectory: Option<OwnedFd>,
    pub name: &'a Path,
    /// The data directory, if the place is in it.
    root: Option<BorrowedFd<'a>>,
}

impl Place<'_> {
    pub fn dir(&self) -> BorrowedFd<'_> {
        self.subdirectory.as_ref().map_or(self.base, AsFd::as_fd)
    }

    pub fn open(&self, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        fs::openat(self.dir(), self.name, flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))
    }

    /// Who should be given what is created here: the data directory's owner, if we run as root and
    /// that is another user. Nobody else may give a file away.
    pub fn owner(&self) -> io::Result<Option<(Uid, Gid)>> {
        let Some(root) = self.root.filter(|_| rustix::process::geteuid().is_root()) else {
            return Ok(None);
        };
        let info = fs::fstat(root)?;
        Ok((info.st_uid != 0).then(|| (Uid::from_raw(info.st_uid), Gid::from_raw(info.st_gid))))
    }
}

fn displaced(what: impl std::fmt::Display, how: &str) -> io::Error {
    io::Error::new(DISPLACED, format!("{what} has been {how} while the engine was open"))
}

/// `found` is what now has the name of `what`.
fn check(
    what: impl std::fmt::Display,
    known: Option<Identity>,
    found: rustix::io::Result<Identity>,
) -> io::Result<()> {
    match found {
        Ok(found) if known.is_none_or(|known| known.matches(found)) => Ok(()),
        Ok(_) | Err(Errno::NOTDIR) => Err(displaced(what, "replaced")),
        Err(Errno::NOENT) => Err(displaced(what, "moved or removed")),
        Err(error) => Err(error.into()),
    }
}

fn open_directory(dir: impl AsFd, name: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    fs::openat(dir, name.as_ref(), flags, Mode::empty())
}

impl Root {
    pub fn new(path: &Path) -> Arc<Self> {
        let (handle, lock, subdirectories) = Default::default();
        Arc::new(Self { path: path.into(), handle, lock, subdirectories })
    }

    fn handle(&self) -> io::Result<BorrowedFd<'_>> {
        if let Some(handle) = self.handle.get() {
            return Ok(handle.as_fd());
        }
        let opened = open_directory(CWD, &self.path)?;
        Ok(self.handle.get_or_init(|| opened).as_fd())
    }

    /// Nothing is changed without our lock file, since another writer may have made its own.
    fn handle_for(&self, intent: Intent) -> io::Result<BorrowedFd<'_>> {
        let handle = self.handle()?;
        if let Some(lock) = self.lock.get().filter(|_| intent != Intent::Read) {
            let found = Identity::at(handle, &lock.name);
            check("the data directory's lock file", lock.identity, found)?;
        }
        Ok(handle)
    }

    fn subdirectories(&self) -> MutexGuard<'_, HashMap<Box<OsStr>, Subdirectory>> {
        unpoisoned(self.subdirectories.lock())
    }

    /// The entry of the data directory that `path` starts with, and the rest of `path`.
    fn split<'a>(&self, path: &'a Path) -> Option<(&'a OsStr, &'a Path)> {
        let mut parts = path.strip_prefix(&self.path).ok()?.components();
        match parts.next() {
            None => Some((OsStr::new("."), Path::new(""))),
            Some(Component::Normal(first)) => Some((first, parts.as_path())),
            Some(_) => None,
        }
    }

    /// For work on the name `path` itself.
    pub(super) fn place<'a>(&'a self, path: &'a Path, intent: Intent) -> io::Result<Place<'a>> {
        let Some((first, rest)) = self.split(path) else {
            return Ok(Place { base: CWD, subdirectory: None, name: path, root: None });
        };
        if !rest.as_os_str().is_empty() {
            return self.enter(first, rest, intent);
        }
        if intent == Intent::Unname {
            self.forget(path);
        }
        let base = self.handle_for(intent)?;
        Ok(Place { base, subdirectory: None, name: first.as_ref(), root: Some(base) })
    }

    /// For opening the directory `path`.
    pub(super) fn directory<'a>(&'a self, path: &'a Path) -> io::Result<Place<'a>> {
        match self.split(path) {
            Some((first, rest)) if first != "." && rest.as_os_str().is_empty() => {
                self.enter(first, Path::new("."), Intent::Read)
            }
            _ => self.place(path, Intent::Read),
        }
    }

    /// For creating the directory `path`, which may be the data directory.
    pub(super) fn new_directory<'a>(&'a self, path: &'a Path) -> io::Result<Place<'a>> {
        if path == self.path && self.handle.get().is_none() {
            return Ok(Place { base: CWD, subdirectory: None, name: path, root: None });
        }
        self.place(path, Intent::Change)
    }

    fn enter<'a>(&'a self, first: &OsStr, name: &'a Path, intent: Intent) -> io::Result<Place<'a>> {
        let base = self.handle_for(intent)?;
        let known = self.subdirectories().get(first).cloned();
        let opened = open_directory(base, first);
        if let Some(known) = &known {
            let found = opened.as_ref().map_err(|&error| error).and_then(Identity::of);
            check(format_args!("the directory {}", first.display()), known.identity, found)?;
        }
        let dir = opened?;
        match known {
            None if self.lock.get().is_some() => {
                let identity =
                    Some(Identity::of(&dir)?).filter(|_| FileSystem::of(&dir).keeps_identities());
                let found = Subdirectory { identity, watched: None };
                self.subdirectories().entry(first.into()).or_insert(found);
            }
            Some(Subdirectory { watched: Some(watched), .. }) if intent != Intent::Read => {
                self.check_watched(first, &dir, &watched)?;
                if intent == Intent::Unname && *watched.name == *name {
                    self.set_watched(first, None);
                }
            }
            _ => {}
        }
        Ok(Place { base, subdirectory: Some(dir), name, root: Some(base) })
    }

    fn check_watched(&self, first: &OsStr, dir: &OwnedFd, watched: &Arc<Known>) -> io::Result<()> {
        let found = Identity::at(dir, &watched.name);
        let what = format_args!("the active segment {}", watched.name.display());
        check(what, watched.identity, found).or_else(|error| {
            // Another of our threads may have just removed the file, but stopped watching it first.
            let current = self.subdirectories().get(first).and_then(|it| it.watched.clone());
            if current.is_some_and(|it| Arc::ptr_eq(&it, watched)) { Err(error) } else { Ok(()) }
        })
    }

    fn set_watched(&self, first: &OsStr, watched: Option<Known>) {
        if let Some(subdirectory) = self.subdirectories().get_mut(first) {
            subdirectory.watched = watched.map(Arc::new);
        }
    }

    /// Accepts whatever is next found at `path`, if that is an entry of the data directory.
    pub(super) fn forget(&self, path: &Path) {
        if let Some((first, _)) = self.split(path).filter(|(_, rest)| rest.as_os_str().is_empty()) {
            self.subdirectories().remove(first);
        }
    }

    /// Notes that the lock file `path` is held, if it is the data directory's.
    pub(super) fn note_lock(&self, path: &Path, file: BorrowedFd<'_>) -> io::Result<()> {
        if let Some((name, _)) = self.split(path).filter(|(_, rest)| rest.as_os_str().is_empty()) {
            let identity = Some(Identity::of(file)?);
            self.lock.get_or_init(|| Known { name: Path::new(name).into(), identity });
        }
        Ok(())
    }

    /// Carries out `Op::Watch`.
    pub(super) fn watch(&self, path: &Path) -> io::Result<()> {
        let Some((first, name)) = self.split(path) else { return Ok(()) };
        self.check_path()?;
        let place = self.enter(first, name, Intent::Change)?;
        let Some(known) = self.subdirectories().get(first).cloned() else { return Ok(()) };
        if known.watched.is_none_or(|watched| *watched.name != *name) {
            let found = Identity::at(place.dir(), name);
            check(format_args!("the active segment {}", name.display()), None, found)?;
            let identity = known.identity.and(found.ok());
            self.set_watched(first, Some(Known { name: name.into(), identity }));
        }
        Ok(())
    }

    /// A directory that has only been moved is still the log. One whose path leads to another is
    /// not what the next engine will open.
    fn check_path(&self) -> io::Result<()> {
        let (handle, what) = (self.handle()?, "the data directory");
        match Identity::at(CWD, &self.path) {
            Ok(found) => check(what, Some(Identity::of(handle)?), Ok(found)),
            Err(_) if fs::fstat(handle)?.st_nlink == 0 => Err(displaced(what, "removed")),
            Err(_) => Ok(()),
        }
    }
}
