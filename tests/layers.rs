//! Each module of the library uses only the modules below it.

use std::fs;
use std::path::{Path, PathBuf};

/// The modules of `src`, from the top down.
const LIBRARY: &[&str] = &[
    "api",
    "tools",
    "runtime",
    "groups",
    "topics",
    "config",
    "partition",
    "journal",
    "shard",
    "io",
    "format",
    "sync",
    "error",
    "units",
];

/// The modules of `src/partition`, from the top down.
const PARTITION: &[&str] = &[
    "open",
    "maintenance",
    "follow",
    "write",
    "read",
    "log",
    "queue",
    "recover",
    "edit",
    "store",
    "events",
    "resources",
    "acknowledged",
    "write_load",
    "wake_times",
    "counters",
    "settings",
];

/// Entries of `src` that are outside the order, since they may use everything.
const UNORDERED: &[&str] = &["lib", "bin", "internals", "simulation"];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The module that a file defines, as its path from the crate's root.
fn module_of(file: &Path) -> Vec<String> {
    let relative = file.strip_prefix(src()).unwrap().with_extension("");
    let names = relative.iter().map(|name| name.to_str().unwrap().to_owned());
    names.filter(|name| name != "mod").collect()
}

/// Every `crate::` and `super::` path in `source`, from the crate's root. Comments and unit tests
/// are left out.
fn used_paths(module: &[String], source: &str) -> Vec<Vec<String>> {
    let code = source.split("mod tests {").next().unwrap();
    let lines = code.lines().map(|line| line.split("//").next().unwrap());
    let is_separator = |c: char| !(c.is_alphanumeric() || c == '_' || c == ':');
    let resolve = |word: &str| {
        let mut names = word.split("::").map(str::to_owned).peekable();
        let mut path = match names.next_if(|name| name == "crate") {
            Some(_) => Vec::new(),
            None if word.starts_with("super::") => module.to_vec(),
            None => return None,
        };
        while names.next_if(|name| name == "super").is_some() {
            path.pop();
        }
        path.extend(names);
        Some(path)
    };
    let words = lines.flat_map(|line| line.split(is_separator));
    words.filter(|word| word.contains("::")).filter_map(resolve).collect()
}

/// The uses in `source` that break `order`, which lists the children of the module `parent`.
fn upward_uses(parent: &[&str], order: &[&str], module: &[String], source: &str) -> Vec<String> {
    let rank = |path: &[String]| order.iter().position(|name| *name == path[parent.len()]);
    let is_inside = |path: &[String]| path.len() > parent.len() && path[..parent.len()] == *parent;
    if !is_inside(module) {
        return Vec::new();
    }
    let own = rank(module).unwrap_or_else(|| panic!("{module:?} has no place in the order"));
    // A path that names no module, as through a re-export, could hide any use.
    let is_upward =
        |path: &Vec<String>| is_inside(path) && rank(path).is_none_or(|used| used < own);
    let uses = used_paths(module, source).into_iter().filter(is_upward);
    uses.map(|path| format!("{} uses {}", module.join("::"), path.join("::"))).collect()
}

#[test]
fn no_module_uses_one_above_it() {
    let mut broken = Vec::new();
    for file in rust_files(&src()) {
        let (module, source) = (module_of(&file), fs::read_to_string(&file).unwrap());
        if !UNORDERED.contains(&&*module[0]) {
            broken.extend(upward_uses(&[], LIBRARY, &module, &source));
            broken.extend(upward_uses(&["partition"], PARTITION, &module, &source));
        }
    }
    assert_eq!(broken, Vec::<String>::new());
}

#[test]
fn an_upward_use_is_found_however_it_is_spelled() {
    let module = ["partition", "store", "segment"].map(String::from);
    let count = |source| {
        upward_uses(&[], LIBRARY, &module, source).len()
            + upward_uses(&["partition"], PARTITION, &module, source).len()
    };
    for source in [
        "use crate::api::Engine;",
        "use crate::Engine;",
        "use crate::partition::log::Log;",
        "use crate::partition::{log::Log};",
        "use super::super::log::Log;",
        "fn f(log: &crate::partition::log::Log) {}",
    ] {
        assert_eq!(count(source), 1, "{source}");
    }
    assert_eq!(count("use super::live::LiveSegment; use crate::io::Disk; // crate::Engine"), 0);
}
