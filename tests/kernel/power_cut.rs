//! The file system is shut down under load, without flushing its journal, and mounted again.
//!
//! That loses the page cache and the uncommitted journal. It keeps whatever reached the loop
//! device, so a disk's own volatile cache is left to the simulation.

use std::fs::{self, File};

use crate::rig::crash::{Crash, crash_repeatedly};
use crate::rig::image::{FileSystem, Image};
use crate::rig::setups::{DEFAULT_SETUP, EVERY_SETUP, on_each, on_each_with_children};
use crate::rig::workload::write_until_killed;
use crate::support::site::Site;

/// Sparse, and far more than the workload needs.
const IMAGE_BYTES: u64 = 2 << 30;

fn cut_repeatedly(file_system: FileSystem) {
    let parent = move |site: &Site| {
        let image = Image::new(site, file_system, IMAGE_BYTES);
        crash_repeatedly(&image.site, Crash::PowerCut(&image));
    };
    on_each_with_children(&EVERY_SETUP, parent, write_until_killed);
}

#[test]
#[ignore = "needs root, to mount images"]
fn every_synced_record_survives_a_hundred_power_cuts_on_ext4() {
    cut_repeatedly(FileSystem::Ext4);
}

#[test]
#[ignore = "needs root, to mount images"]
fn every_synced_record_survives_a_hundred_power_cuts_on_xfs() {
    cut_repeatedly(FileSystem::Xfs);
}

/// The other two would pass if the cut lost nothing.
#[test]
#[ignore = "needs root, to mount images"]
fn a_cut_loses_a_write_that_was_not_synced() {
    for file_system in [FileSystem::Ext4, FileSystem::Xfs] {
        on_each(&DEFAULT_SETUP, move |site| {
            let image = Image::new(site, file_system, Image::SMALLEST);
            let path = image.site.beside("file").dir;
            fs::write(&path, "synced").unwrap();
            rustix::fs::syncfs(File::open(&path).unwrap()).unwrap();
            rustix::io::write(File::options().write(true).open(&path).unwrap(), b"cached").unwrap();
            image.cut_power();
            image.remount();
            assert_eq!(fs::read_to_string(&path).unwrap(), "synced", "{file_system:?}");
        });
    }
}
