//! Hosts that forbid calls, limit the size of files, or have file systems of their own kind.

use std::io::ErrorKind;

use rustix::process::{Resource, Rlimit, getpriority_process, setrlimit};
use uringlog::{Backend, Engine, EngineConfig, Error, Fallback, Record, TopicConfig, Wait};

use crate::rig::filter::{self, ALLOW, KILL, REFUSE};
use crate::rig::mounts::on_file_system;
use crate::support::child::on_every_setup_in_own_process;
use crate::support::entry::{append_each, numbered, replay};
use crate::support::site::{Site, TOPIC, close, on_every_setup};

/// Gives the engine, closed.
fn exercise(site: &Site, config: EngineConfig) -> Engine {
    let topic = TopicConfig::default().segment_bytes(1024).set("retention.ms", "-1").unwrap();
    let (engine, partition) = site.open_log_with(config, topic);
    append_each(&partition, &numbered(0..40));
    partition.maintain().wait().unwrap();
    assert_eq!(replay(&partition), numbered(0..40));
    engine.delete_topic(TOPIC).wait().unwrap();
    close(&engine);
    engine
}

#[test]
fn where_only_registering_is_forbidden_auto_falls_back_and_says_why() {
    on_every_setup_in_own_process(|site| {
        filter::install(&[libc::SYS_io_uring_register], REFUSE, ALLOW);
        let engine = exercise(site, site.config().backend(Backend::Auto));
        assert_eq!(engine.report().backend, Backend::Syscall);
        assert!(matches!(engine.report().fallbacks[0], Fallback::Backend { .. }));
        let insisted = Engine::open(&site.dir, site.config().backend(Backend::Uring));
        assert!(matches!(insisted, Err(Error::BackendUnavailable { .. })), "{insisted:?}");
    });
}

#[test]
fn an_unpinned_engine_survives_a_filter_that_kills_for_scheduling_calls() {
    on_every_setup_in_own_process(|site| {
        filter::install(&[libc::SYS_sched_setaffinity, libc::SYS_setpriority], KILL, ALLOW);
        exercise(site, site.config().background_maintenance(true));
    });
}

#[test]
fn no_priority_is_set_where_no_maintenance_runs_in_the_background() {
    on_every_setup_in_own_process(|site| {
        filter::install(&[libc::SYS_setpriority], KILL, ALLOW);
        exercise(site, site.config().pin(true));
        let config = site.config().pin(true).background_maintenance(true);
        close(&Engine::open_read_only(&site.dir, config.clone()).unwrap());
        assert!(uringlog::verify(&site.dir, config).unwrap().is_sound());
    });
}

#[test]
fn background_maintenance_lets_other_threads_go_first() {
    on_every_setup_in_own_process(|site| {
        let _engine = site.open_with(site.config().pin(true).background_maintenance(true));
        let mut tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
        let is_cleaner = |name: String| name.trim() == "uringlog-clean";
        let task = tasks.find(|it| std::fs::read_to_string(it.join("comm")).is_ok_and(is_cleaner));
        let id = task.unwrap().file_name().unwrap().to_str().unwrap().parse().unwrap();
        let priority = getpriority_process(rustix::process::Pid::from_raw(id)).unwrap();
        assert_eq!(priority, (getpriority_process(None).unwrap() + 10).min(19));
    });
}

#[test]
fn appends_fill_a_file_size_limit_and_then_fail_clearly() {
    on_every_setup_in_own_process(|site| {
        // On a block, on a sector, and on neither.
        for limit in [100 << 10, 101 << 10, 100_001] {
            let site = site.beside(&limit.to_string());
            setrlimit(Resource::Fsize, Rlimit { current: Some(limit), maximum: None }).unwrap();
            let (engine, partition) = site.open_log(TopicConfig::default());
            let append = || partition.append(Record::new(&[7; 1000])).wait();
            let error = std::iter::repeat_with(append).find_map(Result::err).unwrap();
            assert!(matches!(error, Error::Io { .. }), "{error:?}");
            assert_eq!(error.io_error().unwrap().kind(), ErrorKind::FileTooLarge, "{error}");
            std::thread::sleep(std::time::Duration::from_millis(1200));
            assert!(!partition.health().takes_appends(), "the probe found room that is not there");
            let stored = partition.offsets().unwrap().end;
            assert!(stored > 85, "only {stored} records fitted");
            close(&engine);
            assert_eq!(replay(&site.reopen_log().1).len() as u64, stored);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_system_that_refuses_cached_reads_is_reported() {
    for (kind, in_memory) in [("tmpfs", true), ("overlay", false)] {
        on_every_setup(move |site| {
            on_file_system(site, kind, |site| {
                let engine = exercise(site, site.config());
                let reported = engine.report().fallbacks.iter().find_map(|it| match it {
                    Fallback::CachedReads { is_in_memory, .. } => Some(*is_in_memory),
                    _ => None,
                });
                let file = std::fs::File::open(site.dir.join("uringlog.format")).unwrap();
                let flags = rustix::io::ReadWriteFlags::NOWAIT;
                let tried =
                    rustix::io::preadv2(file, &mut [std::io::IoSliceMut::new(&mut [0])], 0, flags);
                assert_eq!(
                    reported,
                    (tried == Err(rustix::io::Errno::OPNOTSUPP)).then_some(in_memory)
                );
            })
        });
    }
}
