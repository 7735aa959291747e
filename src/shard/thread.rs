//! Starts a shard on a thread of its own, with the back end that the host allows.

use std::str::FromStr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use super::Shard;
use crate::error::{Error, Result};
use crate::io::os::{Root, SyscallDriver, UringDriver, block_file_size_signal, pin_this_thread};
use crate::io::{Driver, Host, Remote};

const MORE_THREADS: &str = "raise the thread limit (ulimit -u, or TasksMax), or use fewer shards";

/// How shards reach the disk. The files are the same either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring where the host allows it, and otherwise system calls.
    /// [`OpenReport::fallbacks`](crate::OpenReport::fallbacks) says why it fell back.
    #[default]
    Auto,
    /// io_uring, which needs Linux 5.11 or later.
    Uring,
    /// Plain system calls on worker threads.
    Syscall,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::Syscall => "syscall",
        })
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = [Self::Auto, Self::Uring, Self::Syscall].into_iter();
        all.find(|backend| backend.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::invalid_setting("backend", name, "auto, uring or syscall"))
    }
}

pub(crate) struct ThreadOptions {
    pub name: String,
    pub root: Arc<Root>,
    pub backend: Backend,
    pub cpu: Option<usize>,
    /// Where the threads that make blocking calls for this shard may run.
    pub worker_cpus: Vec<usize>,
    /// Whether to set the CPUs of those threads, a call that a sandbox may forbid.
    pub may_pin: bool,
    pub spin: Duration,
}

/// A running shard. Dropping this stops it and waits for its tasks to finish.
pub(crate) struct ShardThread {
    pub remote: Arc<Remote>,
    /// The CPU that it is in fact pinned to.
    pub cpu: Option<usize>,
    thread: Option<JoinHandle<()>>,
}

impl ShardThread {
    /// `options.backend` is not `Auto`: the caller falls back, so that all shards agree.
    pub fn start(host: Arc<dyn Host>, options: ThreadOptions) -> Result<Self> {
        let unavailable = |reason| Error::BackendUnavailable { reason };
        let (report, started) = mpsc::channel();
        let builder = thread::Builder::new().name(options.name.clone());
        let spawned = builder.spawn(move || {
            block_file_size_signal();
            let cpu = options.cpu.filter(|&cpu| pin_this_thread(cpu));
            let (root, cpus, may_pin) = (options.root, &*options.worker_cpus, options.may_pin);
            let driver: Box<dyn Driver> = match options.backend {
                Backend::Syscall => Box::new(SyscallDriver::new(root, may_pin.then_some(cpus))),
                Backend::Auto | Backend::Uring => match UringDriver::new(root, cpus, may_pin) {
                    Ok(driver) => Box::new(driver),
                    Err(error) => return drop(report.send(Err(explain_refused_ring(&error)))),
                },
            };
            let mut shard = Shard::new(host, driver, options.spin);
            drop(report.send(Ok((Arc::clone(shard.remote()), cpu))));
            while !shard.is_finished() {
                if let Err(error) = shard.step() {
                    return tracing::error!(shard = options.name, %error, "shard failed");
                }
            }
        });
        let thread = spawned.map_err(|error| {
            unavailable(format!("cannot create a thread: {error}; {MORE_THREADS}"))
        })?;
        let (remote, cpu) = started.recv().map_err(|_| Error::ShardFailed)?.map_err(unavailable)?;
        Ok(Self { remote, cpu, thread: Some(thread) })
    }

    pub fn is_this_thread(&self) -> bool {
        self.thread.as_ref().is_some_and(|shard| shard.thread().id() == thread::current().id())
    }

    /// Lets the shard finish with nobody waiting for it.
    pub fn detach(&mut self) {
        self.thread = None;
    }
}

impl Drop for ShardThread {
    fn drop(&mut self) {
        self.remote.stop();
        if let Some(thread) = self.thread.take() {
            // A panic has been reported to every waiter as an error already.
            let _ = thread.join();
        }
    }
}

fn explain_refused_ring(error: &io::Error) -> String {
    let cure = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "a seccomp profile (Docker's default is one) or the kernel.io_uring_disabled sysctl \
             forbids it; allow it there"
        }
        Some(libc::ENOMEM) => "raise the locked-memory limit (ulimit -l)",
        Some(libc::EMFILE) => "raise the descriptor limit (ulimit -n)",
        _ => "it needs Linux 5.11 or later, built with io_uring",
    };
    format!("io_uring is unavailable: {error}; {cure}, or use the syscall back end")
}
