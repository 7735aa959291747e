//! Makes this process an ordinary user's, with the limits that distributions give one.
#![allow(unsafe_code, reason = "only libc changes the user of every thread")]

use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::fchown;
use std::{io, ptr};

use rustix::process::{
    DumpableBehavior, Resource, Rlimit, geteuid, set_dumpable_behavior, setrlimit,
};

use crate::support::site::Site;

const DESCRIPTORS: u64 = 1024;
const LOCKED_BYTES: u64 = 8 << 20;
const NOBODY: u32 = 65534;

/// For a child, since it cannot be undone. Gives `site` by a path that the new user can follow.
pub fn confine(site: &Site) -> Site {
    for (resource, limit) in [(Resource::Nofile, DESCRIPTORS), (Resource::Memlock, LOCKED_BYTES)] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
    }
    if !geteuid().is_root() {
        return site.clone();
    }

    let scratch = File::open(site.dir.parent().unwrap()).unwrap();
    fchown(&scratch, Some(NOBODY), Some(NOBODY)).unwrap();
    // SAFETY: the only pointer is to a list of no groups, which is not read.
    let dropped = unsafe {
        libc::setgroups(0, ptr::null()) == 0
            && libc::setgid(NOBODY) == 0
            && libc::setuid(NOBODY) == 0
    };
    assert!(dropped, "cannot change user: {}", io::Error::last_os_error());
    // Or its own files in /proc would stay root's.
    set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
    // The build directory may be inside root's home, so go by a descriptor that stays open.
    Site { dir: format!("/proc/self/fd/{}/data", scratch.into_raw_fd()).into(), ..site.clone() }
}

/// The number after `name` in a file of `/proc/self`.
pub fn own_figure(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}
