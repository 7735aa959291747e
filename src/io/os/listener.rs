//! Waits for changes to a directory's files, with inotify.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

pub(super) struct Listener {
    events: OwnedFd,
    watch: i32,
}

impl Listener {
    pub fn new(dir: &Path) -> io::Result<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let changes = WatchFlags::MODIFY | WatchFlags::MOVED_TO | WatchFlags::DELETE;
        inotify::add_watch(&events, dir, changes)
            .map(|watch| Self { events, watch })
            .map_err(From::from)
    }

    pub fn wait(&self, timeout: Duration) -> io::Result<()> {
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&self.events, PollFlags::IN)], Some(&timeout))? > 0 {
            // Which file has changed does not matter.
            rustix::io::read(&self.events, &mut [0; 4096])?;
        }
        Ok(())
    }

    /// The removal of the watch is itself an event, which ends a wait.
    pub fn stop(&self) -> io::Result<()> {
        Ok(inotify::remove_watch(&self.events, self.watch)?)
    }
}
