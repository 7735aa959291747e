//! Tells the process that opened an engine from a child that it has forked.
//!
//! The child has the engine's memory and none of its threads. Anything that waits for them would wait
//! for ever, and so would a lock that one of them held at the fork.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::error::{Error, Result};

/// How many forks lie between this process and the first that made a `Process`.
static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// Checking it costs one load, where asking for the process's id would cost a system call.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        static REGISTER: Once = Once::new();
        // SAFETY: the handler only adds to an atomic, which is allowed in a forked child. The call
        // fails only for lack of memory, and then a fork goes unnoticed.
        REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline(always)]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn check(self) -> Result<()> {
        if self.is_current() { Ok(()) } else { Err(Error::Forked) }
    }
}
