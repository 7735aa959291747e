//! Holds a commit back, briefly, for the callers that the last commit released.
//!
//! Callers that each wait for one append come back within microseconds of their acknowledgement. If
//! the next commit left at once, they would split into groups that take turns, and each sync would
//! carry half of what it could. After a wait that gathers too few, commits wait less often.

use std::time::Duration;

/// A wait is also shorter than the commit before it, since taking turns would otherwise be as fast.
const LONGEST_WAIT: Duration = Duration::from_millis(1);
/// When waiting never helps, one commit in this many is held.
const LONGEST_PAUSE: u32 = 256;

#[derive(Default)]
pub(super) struct Linger {
    /// How many appends the next commit is expected to have, and when to give up on that.
    awaited: Option<(u64, Duration)>,
    /// Commits to let through after a fruitless wait. The pause grows faster than it shrinks, so that
    /// independent arrivals, which often come in time by chance, are seldom held.
    pause: u32,
    left_of_pause: u32,
}

impl Linger {
    /// A commit that `took` this long has released some appends, with others `queued` behind it.
    pub fn released(&mut self, appends: u64, queued: u64, took: Duration, now: Duration) {
        if self.left_of_pause > 0 {
            self.left_of_pause -= 1;
        } else if appends > 1 || queued > 0 {
            self.awaited = Some((queued + appends, now + LONGEST_WAIT.min(took * 3 / 4)));
        }
    }

    /// Whether more appends are expected than the `queued` ones.
    pub fn expects_more_than(&self, queued: u64) -> bool {
        self.awaited.is_some_and(|(expected, _)| queued < expected)
    }

    /// Ends the wait if it is over, and says whether the commit may leave.
    pub fn lets_go(&mut self, queued: u64, now: Duration) -> bool {
        let Some((expected, deadline)) = self.awaited else { return true };
        if queued >= expected {
            self.pause /= 2;
        } else if now >= deadline {
            self.left_of_pause = self.pause;
            self.pause = (4 * self.pause).clamp(1, LONGEST_PAUSE);
        } else {
            return false;
        }
        self.awaited = None;
        true
    }

    pub fn cancel(&mut self) {
        self.awaited = None;
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.awaited.map(|(_, deadline)| deadline)
    }
}
