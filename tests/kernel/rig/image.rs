//! A file system of the test's own, in a loop-mounted file.
//!
//! Mounts are made in a namespace private to the calling thread and those it starts, and their
//! loop devices detach on unmount. So the kernel releases both even if the test is killed.
#![allow(unsafe_code, reason = "namespaces and the shutdown ioctl have no safe wrapper")]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate, major, minor};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::support::site::Site;
use crate::support::waiting::eventually;

/// `EXT4_IOC_SHUTDOWN` and `XFS_IOC_GOINGDOWN` are the same request.
const SHUTDOWN: libc::Ioctl = libc::_IOR::<u32>(b'X' as u32, 125);
/// Stop at once, writing neither data nor the journal.
const NOLOGFLUSH: u32 = 2;
const BLOCK: u64 = 4096;

#[derive(Clone, Copy, Debug)]
pub enum FileSystem {
    Ext4,
    Xfs,
}

impl FileSystem {
    fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }

    fn mkfs_options(self) -> &'static [&'static str] {
        match self {
            // Stated, because the host's defaults may differ, and do for small images.
            Self::Ext4 => &["-O", "has_journal", "-b", "4096", "-m", "0"],
            Self::Xfs => &[],
        }
    }
}

pub struct Image {
    file_system: FileSystem,
    file: PathBuf,
    mount_point: PathBuf,
    /// The set-up that it was made for, with the data directory inside the image.
    pub site: Site,
}

impl Image {
    /// The least that `mkfs.xfs` accepts.
    pub const SMALLEST: u64 = 300 << 20;

    /// Makes a sparse image beside `site`'s directory, and mounts it.
    pub fn new(site: &Site, file_system: FileSystem, bytes: u64) -> Image {
        enter_private_mount_namespace();
        let (file, mount_point) = (site.beside("image").dir, site.beside("mount").dir);
        File::create_new(&file).unwrap().set_len(bytes).unwrap();
        fs::create_dir(&mount_point).unwrap();
        let mut mkfs = Command::new(format!("mkfs.{}", file_system.name()));
        run(mkfs.arg("-q").args(file_system.mkfs_options()).arg(&file));
        let site = Site { dir: mount_point.join("data"), ..site.clone() };
        let image = Image { file_system, file, mount_point, site };
        image.mount();
        image
    }

    fn mount(&self) {
        let options = ["-o", "loop", "-t", self.file_system.name()];
        run(Command::new("mount").args(options).arg(&self.file).arg(&self.mount_point));
    }

    /// The image's root directory. What is done through it cannot reach another file system.
    fn root(&self) -> File {
        let root = File::open(&self.mount_point).unwrap();
        let device = root.metadata().unwrap().dev();
        assert!(is_loop_device_of(device, &self.file), "this is not the test's own mount");
        root
    }

    /// Loses all that the file system has not sent to its device, and fails all later I/O.
    pub fn cut_power(&self) {
        let root = self.root();
        // SAFETY: the descriptor is open, and the request only reads the `u32` that it is given.
        let status = unsafe { libc::ioctl(root.as_raw_fd(), SHUTDOWN, &NOLOGFLUSH) };
        assert_eq!(status, 0, "cannot shut down: {}", io::Error::last_os_error());
    }

    pub fn remount(&self) {
        // A killed process's ring holds its files for a moment.
        eventually("the image is unmounted", || {
            match unmount(&self.mount_point, UnmountFlags::empty()) {
                Err(Errno::BUSY) => false,
                other => other.map(|()| true).unwrap(),
            }
        });
        self.mount();
    }

    /// Fails if anything still holds the file system.
    pub fn remount_at_once(&self) {
        unmount(&self.mount_point, UnmountFlags::empty()).unwrap();
        self.mount();
    }

    fn ballast(&self) -> PathBuf {
        self.mount_point.join("ballast")
    }

    /// Grows the ballast file until not one more block can be had.
    pub fn fill(&self) {
        let root = self.root();
        let ballast = File::options().create(true).append(true).open(self.ballast()).unwrap();
        // A sync can give back blocks that were freed or only reserved, so go on until none does.
        loop {
            rustix::fs::syncfs(&root).unwrap();
            let before = ballast.metadata().unwrap().len();
            let (mut len, mut step) = (before, 64 << 20);
            while step >= BLOCK {
                match fallocate(&ballast, FallocateFlags::empty(), len, step) {
                    Ok(()) => len += step,
                    Err(Errno::NOSPC) => step /= 2,
                    Err(error) => panic!("cannot grow the ballast: {error}"),
                }
            }
            if len == before {
                return;
            }
        }
    }

    /// Fills the image, and then gives back about this much.
    pub fn fill_leaving(&self, bytes: u64) {
        self.fill();
        let ballast = File::options().write(true).open(self.ballast()).unwrap();
        ballast.set_len(ballast.metadata().unwrap().len() - bytes).unwrap();
        ballast.sync_all().unwrap();
    }

    pub fn remove_ballast(&self) {
        // XFS frees a removed file's blocks in the background, and a truncated one's at once.
        File::create(self.ballast()).unwrap().sync_all().unwrap();
        fs::remove_file(self.ballast()).unwrap();
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // Lazily, because after a panic an engine may still have files open.
        let _ = unmount(&self.mount_point, UnmountFlags::DETACH);
    }
}

pub fn enter_private_mount_namespace() {
    // SAFETY: it takes no pointer, and leaves the descriptor table shared with other threads.
    let status = unsafe { libc::unshare(libc::CLONE_NEWNS) };
    assert_eq!(status, 0, "mounting needs root: {}", io::Error::last_os_error());
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
}

fn is_loop_device_of(device: u64, image: &Path) -> bool {
    let attribute = format!("/sys/dev/block/{}:{}/loop/backing_file", major(device), minor(device));
    match fs::read_to_string(attribute) {
        Err(error) if error.kind() == ErrorKind::NotFound => false,
        backing_file => Path::new(backing_file.unwrap().trim_end()) == image,
    }
}

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
