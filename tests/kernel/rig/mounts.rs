//! File systems that need no device, mounted in a namespace private to the calling thread.

use std::ffi::CString;
use std::fs;

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::image::enter_private_mount_namespace;
use crate::support::site::Site;

/// Runs `scenario` with its data directory on a new `tmpfs` or `overlay`.
pub fn on_file_system(site: &Site, kind: &str, scenario: impl FnOnce(&Site)) {
    enter_private_mount_namespace();
    let make = |name| {
        let dir = site.beside(&format!("{kind}-{name}")).dir;
        fs::create_dir(&dir).unwrap();
        dir
    };
    let options =
        ["lowerdir", "upperdir", "workdir"].map(|it| format!("{it}={}", make(it).display()));
    let options = CString::new(if kind == "overlay" { options.join(",") } else { String::new() });
    let mount_point = make("mount");
    mount(kind, &mount_point, kind, MountFlags::empty(), &*options.unwrap()).unwrap();
    scenario(&Site { dir: mount_point.join("data"), ..site.clone() });
    unmount(&mount_point, UnmountFlags::DETACH).unwrap();
}
