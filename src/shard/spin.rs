//! Whether a shard with no work should keep looking for some, or sleep.

use std::time::Duration;

pub(super) struct Spin {
    longest: Duration,
    /// When it last ran out of work, if nothing has been in flight since.
    idle_since: Option<Duration>,
    /// Whether work came soon enough, the last time, for a spin to have caught it.
    pays: bool,
}

impl Spin {
    pub fn new(longest: Duration) -> Self {
        Self { longest, idle_since: None, pays: false }
    }

    /// Called at each step. It never spins with operations in flight: the kernel finishes a durable
    /// write on this CPU, and may not get to for a whole time slice.
    pub fn goes_on(&mut self, had_work: bool, is_idle: bool, now: Duration) -> bool {
        if let Some(since) = self.idle_since.take_if(|_| had_work || !is_idle) {
            self.pays = now - since < self.longest;
        }
        is_idle && now - *self.idle_since.get_or_insert(now) < self.longest && self.pays
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_spins_only_within_its_limit_after_a_short_wait_with_nothing_in_flight() {
        let mut spin = Spin::new(Duration::from_micros(100));
        let mut at = |micros, had_work, is_idle| {
            spin.goes_on(had_work, is_idle, Duration::from_micros(micros))
        };
        assert!(!at(0, true, true));
        assert!(!at(50, true, false), "a write is in flight");
        assert!(at(300, true, true) && at(399, false, true));
        assert!(!at(400, false, true), "the limit has passed");
        assert!(!at(900, true, true), "the last wait was long");
    }
}
