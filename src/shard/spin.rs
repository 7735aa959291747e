//! Whether a shard with no work should keep looking for some, or sleep.
//!
//! Spinning never yields the CPU: a thread that has yielded cannot be woken, and may lose a time slice.

use std::time::Duration;

/// After a spin that finds no work, this many short waits must pass before the next spin. The spin
/// itself may have kept the caller off the CPU.
const WAITS_AFTER_A_MISS: u32 = 32;

pub(super) struct Spin {
    longest: Duration,
    /// When the shard last ran out of work, if nothing has been in flight since.
    idle_since: Option<Duration>,
    short_waits_to_go: u32,
}

impl Spin {
    pub fn new(longest: Duration) -> Self {
        Self { longest, idle_since: None, short_waits_to_go: 1 }
    }

    /// Whether to keep spinning, asked at each step. The answer is no while I/O is in flight, since the
    /// kernel may need this CPU to finish a durable write.
    pub fn goes_on(&mut self, had_work: bool, is_idle: bool, now: Duration) -> bool {
        if let Some(since) = self.idle_since.take_if(|_| had_work || !is_idle) {
            self.short_waits_to_go = match now - since < self.longest {
                true => self.short_waits_to_go.saturating_sub(1),
                false => WAITS_AFTER_A_MISS,
            };
        }
        is_idle
            && now - *self.idle_since.get_or_insert(now) < self.longest
            && self.short_waits_to_go == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_spins_only_within_its_limit_after_short_waits_with_nothing_in_flight() {
        let mut spin = Spin::new(Duration::from_micros(100));
        let mut at = |micros, had_work, is_idle| {
            spin.goes_on(had_work, is_idle, Duration::from_micros(micros))
        };
        assert!(!at(0, true, true));
        assert!(!at(50, true, false), "a write is in flight");
        assert!(at(300, true, true) && at(399, false, true));
        assert!(!at(400, false, true), "the limit has passed");
        let resumed_after = (0..100).position(|wait| at(900 + 10 * wait, true, true));
        assert_eq!(resumed_after, Some(WAITS_AFTER_A_MISS as usize));
    }
}
