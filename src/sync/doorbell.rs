//! Wakes a shard, with a system call only when it is asleep.
//!
//! Work published before a call of `ring` is seen after the next `answer`, and a shard that has been rung
//! since its last `answer` cannot fall asleep.

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::primitives::atomic::{AtomicU8, Ordering};

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

pub(crate) struct Doorbell {
    state: AtomicU8,
    /// Ends the back end's current wait, or else its next one.
    alarm: Waker,
}

impl Doorbell {
    pub fn new(alarm: Waker) -> Self {
        Self { state: AtomicU8::new(RUNG), alarm }
    }

    pub fn ring(&self) {
        if self.state.swap(RUNG, Ordering::AcqRel) == ASLEEP {
            self.alarm.wake_by_ref();
        }
    }

    #[cfg(test)]
    pub fn is_rung(&self) -> bool {
        self.state.load(Ordering::Acquire) == RUNG
    }

    /// Called by the shard before it looks for work. Says whether it had been rung.
    pub fn answer(&self) -> bool {
        self.state.swap(AWAKE, Ordering::AcqRel) == RUNG
    }

    /// Called by the shard when its wait ends, so that later calls of `ring` make no system call.
    pub fn wake_quietly(&self) {
        let _ = self.state.compare_exchange(ASLEEP, AWAKE, Ordering::AcqRel, Ordering::Acquire);
    }

    /// Called by the shard when it has found no work. False means that it must look again.
    pub fn fall_asleep(&self) -> bool {
        self.state.compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}
