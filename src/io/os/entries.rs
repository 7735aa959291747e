//! Creating, listing and removing a directory's entries, relative to a descriptor.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::root::Place;
use crate::io::DirEntry;

const OWN_DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Creates a file that must not exist yet, for the data directory's owner.
pub(super) fn create_file(place: &Place<'_>, flags: OFlags) -> io::Result<OwnedFd> {
    let owner = place.owner()?;
    let file = place.open(flags | OFlags::CREATE | OFlags::EXCL)?;
    if let Some(Err(error)) = owner.map(|owner| give(&file, owner)) {
        // Left behind, the file would lock its owner out.
        let _ = fs::unlinkat(place.dir(), place.name, AtFlags::empty());
        return Err(error.into());
    }
    Ok(file)
}

/// Creates a directory, for the data directory's owner.
pub(super) fn make_dir(place: &Place<'_>) -> io::Result<()> {
    let owner = place.owner()?;
    fs::mkdirat(place.dir(), place.name, Mode::from_raw_mode(0o777))?;
    if let Some(Err(error)) = owner.map(|owner| give(&place.open(OWN_DIRECTORY)?, owner)) {
        // Left behind, the directory would lock its owner out.
        let _ = fs::unlinkat(place.dir(), place.name, AtFlags::REMOVEDIR);
        return Err(error.into());
    }
    Ok(())
}

fn give(file: &OwnedFd, (owner, group): (Uid, Gid)) -> rustix::io::Result<()> {
    match fs::fchown(file, Some(owner), Some(group)) {
        // A container's root may lack the right, and some file systems have no owners.
        Err(error @ (Errno::PERM | Errno::INVAL | Errno::OPNOTSUPP)) => {
            tracing::warn!(%error, "cannot give a new file to the data directory's owner");
            Ok(())
        }
        other => other,
    }
}

fn read_entries(dir: &mut Dir) -> io::Result<Vec<(CString, FileType)>> {
    let mut entries = Vec::new();
    for entry in dir {
        let entry = entry?;
        if ![c".", c".."].contains(&entry.file_name()) {
            entries.push((entry.file_name().to_owned(), entry.file_type()));
        }
    }
    Ok(entries)
}

pub(super) fn list(place: &Place<'_>) -> io::Result<Vec<DirEntry>> {
    let mut dir = Dir::new(place.open(OFlags::DIRECTORY)?)?;
    let (entries, dir) = (read_entries(&mut dir)?, dir.fd()?);
    let describe = |(name, kind): (CString, _)| {
        let is_dir = match kind {
            FileType::Symlink | FileType::Unknown => fs::statat(dir, &name, AtFlags::empty())
                .is_ok_and(|info| FileType::from_raw_mode(info.st_mode).is_dir()),
            kind => kind.is_dir(),
        };
        Some(DirEntry { name: name.into_string().ok()?, is_dir })
    };
    Ok(entries.into_iter().filter_map(describe).collect())
}

/// Removes a directory and all in it. Of a link to a directory, it removes only the link.
pub(super) fn remove_tree(parent: BorrowedFd<'_>, name: &Path) -> io::Result<()> {
    let info = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if FileType::from_raw_mode(info.st_mode).is_symlink() {
        return Ok(fs::unlinkat(parent, name, AtFlags::empty())?);
    }
    let mut dir = Dir::new(fs::openat(parent, name, OWN_DIRECTORY, Mode::empty())?)?;
    for (entry, _) in read_entries(&mut dir)? {
        match fs::unlinkat(dir.fd()?, &entry, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(Errno::ISDIR) => {
                remove_tree(dir.fd()?.as_fd(), OsStr::from_bytes(entry.as_bytes()).as_ref())?
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}
