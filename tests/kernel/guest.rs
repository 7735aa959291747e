//! What the host sees of an engine that is idle, or has closed.

use std::fs;
use std::time::Duration;

use uringlog::{Backend, TopicConfig};

use crate::rig::image::{FileSystem, Image};
use crate::support::child::on_every_setup_in_own_process;
use crate::support::entry::{append_each, numbered, replay};
use crate::support::site::close;
use crate::support::waiting::eventually;

/// The system call that the first shard is blocked in.
fn shard_waits_in() -> Option<libc::c_long> {
    let mut tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let is_shard = |name: String| name.trim() == "uringlog-0";
    let shard = tasks.find(|task| fs::read_to_string(task.join("comm")).is_ok_and(is_shard))?;
    fs::read_to_string(shard.join("syscall")).unwrap().split(' ').next()?.parse().ok()
}

/// A wait in `io_uring_enter` counts as iowait. The kernel's own counts cover the whole host.
#[test]
fn an_idle_shard_waits_outside_its_ring() {
    on_every_setup_in_own_process(|site| {
        let config = site.config().backend(Backend::Uring).spin(Duration::ZERO);
        let (_engine, partition) = site.open_log_with(config, TopicConfig::default());
        for round in 0..3 {
            append_each(&partition, &numbered(round..round + 1));
            eventually("the shard is parked", || shard_waits_in() == Some(libc::SYS_futex));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_system_can_be_unmounted_as_soon_as_its_engine_has_closed() {
    // A process of its own, since another test's child would hold our files until its `exec`.
    on_every_setup_in_own_process(|site| {
        let image = Image::new(site, FileSystem::Ext4, 32 << 20);
        for round in 0..5 {
            let (engine, partition) = image.site.open_log(TopicConfig::default());
            append_each(&partition, &numbered(round..round + 1));
            assert_eq!(replay(&partition), numbered(0..round + 1));
            close(&engine);
            image.remount_at_once();
        }
    });
}
