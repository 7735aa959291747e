//! The choice of back end, on hosts that allow io_uring and on those that do not.

use std::time::Duration;
use std::{fs, io};

use uringlog::{Backend, Engine, Error, Fallback, TopicConfig};

use crate::support::child::on_every_setup_in_own_process;
use crate::support::entry::{append_each, numbered, replay};
use crate::support::site::{close, on_every_setup};

/// Makes `io_uring_setup` fail on this thread and those it starts, as Docker does with `EPERM`.
#[allow(unsafe_code)]
fn fail_ring_setup(errno: i32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let instruction = |code: u32, k: u32, skip_if_unequal: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_unequal,
        k,
    };
    let mut filter = [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0), // The system call's number.
        instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_io_uring_setup as u32, 1),
        instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` describes `filter`, and both outlive the call, which copies them.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    assert_eq!(status, 0, "{}", io::Error::last_os_error());
}

fn rings_in_this_process() -> usize {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
    targets.filter(|it| it.ends_with("anon_inode:[io_uring]")).count()
}

/// Without this, the scenarios that ask for `Auto` might never have met a ring.
#[test]
#[ignore = "needs a host that allows io_uring"]
fn auto_is_really_io_uring_with_a_ring_for_each_shard() {
    on_every_setup_in_own_process(|site| {
        let engine = site.open_with(site.config().backend(Backend::Auto).shards(2));
        let report = engine.report();
        assert_eq!(report.backend, Backend::Uring, "{report:?}");
        assert_eq!(report.write_mode, site.write_mode, "{report:?}");
        assert_eq!(rings_in_this_process(), 2);
    });
}

#[test]
fn the_syscall_back_end_makes_no_ring() {
    on_every_setup_in_own_process(|site| {
        let engine = site.open_with(site.config().backend(Backend::Syscall));
        assert_eq!(engine.report().backend, Backend::Syscall);
        assert_eq!(rings_in_this_process(), 0);
    });
}

#[test]
fn what_is_in_use_is_what_was_asked_for_or_the_report_says_why_not() {
    on_every_setup(|site| {
        let engine = site.open();
        let report = engine.report();
        let wanted = match site.backend {
            Backend::Auto => (Backend::Uring, site.write_mode),
            backend => (backend, site.write_mode),
        };
        let as_wanted = (report.backend, report.write_mode) == wanted;
        // Cached reads depend on the file system, and are not asked for.
        let is_why = |it: &Fallback| !matches!(it, Fallback::CachedReads { .. });
        assert_eq!(report.fallbacks.iter().any(is_why), !as_wanted, "{report:?}");
    });
}

#[test]
fn where_io_uring_is_forbidden_auto_falls_back_and_says_why() {
    on_every_setup_in_own_process(|site| {
        fail_ring_setup(libc::EPERM);
        let auto = site.config().backend(Backend::Auto).shards(2);
        let (engine, partition) = site.open_log_with(auto, TopicConfig::default());
        assert_eq!(engine.report().backend, Backend::Syscall);
        let why = String::from_iter(engine.report().fallbacks.iter().map(ToString::to_string));
        assert!(why.contains("io_uring") && why.contains("not permitted"), "{why}");

        append_each(&partition, &numbered(0..10));
        assert_eq!(replay(&partition), numbered(0..10));
    });
}

#[test]
fn where_io_uring_is_forbidden_insisting_on_it_is_a_clear_error() {
    on_every_setup_in_own_process(|site| {
        fail_ring_setup(libc::EPERM);
        let error = Engine::open(&site.dir, site.config().backend(Backend::Uring)).unwrap_err();
        assert!(matches!(error, Error::BackendUnavailable { .. }), "{error:?}");
        let why = error.to_string();
        assert!(why.contains("io_uring") && why.contains("not permitted"), "{why}");
        // The failed attempt must not keep the directory locked.
        close(&site.open());
    });
}

#[test]
fn where_a_ring_lacks_locked_memory_auto_falls_back_and_names_the_limit() {
    on_every_setup_in_own_process(|site| {
        fail_ring_setup(libc::ENOMEM);
        let engine = site.open_with(site.config().backend(Backend::Auto));
        assert_eq!(engine.report().backend, Backend::Syscall);
        assert!(
            engine.report().fallbacks[0].to_string().contains("ulimit -l"),
            "{:?}",
            engine.report()
        );
    });
}

/// A spinning shard never waits on its ring, and must collect completions all the same.
#[test]
fn a_shard_that_spins_between_appends_completes_them() {
    on_every_setup(|site| {
        let (engine, partition) =
            site.open_log_with(site.config().spin(Duration::from_secs(1)), TopicConfig::default());
        append_each(&partition, &numbered(0..20));
        close(&engine);
    });
}
