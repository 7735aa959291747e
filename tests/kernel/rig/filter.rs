//! Seccomp filters, as container runtimes and systemd install them.
#![allow(unsafe_code, reason = "seccomp has no safe wrapper among our dependencies")]

use libc::{BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, c_long, sock_filter};

pub const KILL: u32 = libc::SECCOMP_RET_KILL_PROCESS;
pub const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
pub const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

/// Gives `calls` one fate and the rest another, on this thread and those it starts.
pub fn install(calls: &[c_long], listed: u32, others: u32) {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let load_number = step(BPF_LD | libc::BPF_ABS, 0, 0);
    let test = |&call: &c_long| [step(BPF_JMP | BPF_JEQ, call as u32, 1), step(BPF_RET, listed, 0)];
    let tests = calls.iter().flat_map(test);
    let mut steps =
        Vec::from_iter([load_number].into_iter().chain(tests).chain([step(BPF_RET, others, 0)]));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the kernel only copies `program` and `steps`, which outlive the call.
    let failed =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) };
    assert_eq!(failed, 0, "{}", std::io::Error::last_os_error());
}
