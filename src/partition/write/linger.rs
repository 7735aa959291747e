//! Holds a commit back, briefly, for the callers that the last commit released.
//!
//! Callers that each wait for one append come back within microseconds of their acknowledgement. If
//! the next commit left at once, they would split into groups that take turns, and each sync would
//! carry half of what it could. After a wait that gathers no records, commits wait less often.

use std::ops::Range;
use std::time::Duration;

use crate::units::Offset;

/// A wait lasts at most this share of the commit before it, and at most `LONGEST_WAIT`.
const SHARE_OF_COMMIT: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_millis(1);
/// When waiting never helps, one commit in this many is held.
const LONGEST_PAUSE: u32 = 256;

#[derive(Default)]
pub(super) struct Linger {
    /// The offset that admissions are expected to reach, and when to give up on that.
    awaited: Option<(Offset, Duration)>,
    /// Commits to let through after a fruitless wait. The pause grows faster than it shrinks, so that
    /// independent arrivals, which often come in time by chance, are seldom held.
    pause: u32,
    left_of_pause: u32,
}

impl Linger {
    /// A commit that `took` this long has released `records`, and the offsets in `queued` are next.
    pub fn released(&mut self, records: u64, queued: Range<Offset>, took: Duration, now: Duration) {
        if self.left_of_pause > 0 {
            self.left_of_pause -= 1;
        } else if records > 1 || !queued.is_empty() {
            let deadline = now + LONGEST_WAIT.min(took / SHARE_OF_COMMIT);
            self.awaited = Some((queued.end + records, deadline));
        }
    }

    /// The offset still to wait for, given that admissions have reached `admitted_end`.
    pub fn awaited(
        &mut self,
        admitted_end: impl FnOnce() -> Offset,
        now: Duration,
    ) -> Option<Offset> {
        let (offset, deadline) = self.awaited?;
        if admitted_end() >= offset {
            self.pause /= 2;
        } else if now >= deadline {
            self.left_of_pause = self.pause;
            self.pause = (4 * self.pause).clamp(1, LONGEST_PAUSE);
        } else {
            return Some(offset);
        }
        self.awaited = None;
        None
    }

    pub fn cancel(&mut self) {
        self.awaited = None;
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.awaited.map(|(_, deadline)| deadline)
    }
}
