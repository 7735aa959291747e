//! Whole directories: listing, comparing and copying them, and making fixtures of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Sorted.
pub fn file_names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap_or_else(|error| panic!("{}: {error}", dir.display()));
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Every path below `dir`, with the length and checksum of those that are files.
pub fn fingerprint(dir: &Path) -> BTreeMap<PathBuf, Option<(usize, u32)>> {
    let mut found = BTreeMap::new();
    for name in file_names(dir) {
        let path = dir.join(name);
        if path.is_dir() {
            found.extend(fingerprint(&path));
            found.insert(path, None);
        } else {
            let bytes = fs::read(&path).unwrap();
            found.insert(path, Some((bytes.len(), crc32c::crc32c(&bytes))));
        }
    }
    found
}

/// Copies contents only: the originals may be read-only.
pub fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in file_names(from) {
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            copy_tree(&from, &to);
        } else {
            fs::write(to, fs::read(from).unwrap()).unwrap();
        }
    }
}

/// It changes if any name or byte below `dir` does.
pub fn fixture_checksum(dir: &Path) -> u32 {
    let listing = fingerprint(dir).into_iter().map(|(path, contents)| {
        format!("{} {contents:?}\n", path.strip_prefix(dir).unwrap().display())
    });
    crc32c::crc32c(String::from_iter(listing).as_bytes())
}

/// Runs `close`. If `URINGLOG_WRITE_FIXTURE` names a directory that does not exist, that gets a copy of
/// `dir` from before, as `killed`, and one from after, as `closed`.
pub fn copy_to_fixture(dir: &Path, close: impl FnOnce()) {
    // The first set-up to get here makes it, and none replaces one.
    let fixture = env::var_os("URINGLOG_WRITE_FIXTURE").map(PathBuf::from);
    let fixture = fixture.filter(|fixture| fs::create_dir(fixture).is_ok());
    fixture.iter().for_each(|fixture| copy_tree(dir, &fixture.join("killed")));
    close();
    fixture.iter().for_each(|fixture| copy_tree(dir, &fixture.join("closed")));
}
